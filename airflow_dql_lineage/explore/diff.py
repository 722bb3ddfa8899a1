"""What differs between two graphs, and what each difference breaks."""

from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from airflow_dql_lineage.explore.datatypes import Basis, is_retyped
from airflow_dql_lineage.explore.findings import Finding, LogicEdit
from airflow_dql_lineage.explore.graph import DQL_PREFIXES, Edge, Flow, Graph, Key, Link, Table, fold
from airflow_dql_lineage.explore.hooks import has_hook_edges, with_remaining_hooks, without_hooks
from airflow_dql_lineage.explore.impact import Node, Reached, Step, Walker
from airflow_dql_lineage.explore.matching import under_new_names

# That of what dbt has and no dataset stands for, such as a test.
DBT_NAMESPACE = "dbt"


class Side(NamedTuple):
    graph: Graph
    # Its name, if it is a project. That has all its nodes, so one that it lacks is deleted. Its types are inferred.
    project: str | None = None
    # The columns whose types are guesses, each with its table's dbt id.
    guessed: Container[tuple[str | None, str]] = ()

    def type_of(self, table: Table, column: str) -> tuple[str | None, Basis]:
        is_inferred = self.project and table.has_writer
        # A file has fewer types than a table.
        is_guess = (table.dbt_id, column) in self.guessed or table.materialized == "external" or table.kind == "file"
        basis = (Basis.GUESSED if is_guess else Basis.STATED) if is_inferred else Basis.OBSERVED
        return table.columns[column].type, basis


@dataclass
class Change:
    # "added", "removed", "retyped", or the kind of its finding.
    kind: str
    node: Node
    old_type: str | None = None
    new_type: str | None = None
    # The change upstream that this one only passes on, as `select *` does. That one lists what both break.
    cause: Node | None = None
    steps_from_cause: int = 0
    breaks: list[Reached] = field(default_factory=list)
    finding: Finding | None = None


class LogicChange(NamedTuple):
    key: Key
    reason: str
    # Empty for every column.
    columns: list[str]
    moves: list[Reached]


class EdgeChange(NamedTuple):
    # "added" or "removed".
    kind: str
    source: Node
    target: Node
    # Empty where the value flows.
    use: str = ""


@dataclass
class Diff:
    # The new graph, and those tables of the old one that a change or its effect may name.
    graph: Graph
    changes: list[Change]
    edges: list[EdgeChange]
    # Tables whose columns only one side knows.
    not_compared: list[Key]
    logic: list[LogicChange] = field(default_factory=list)

    @property
    def is_breaking(self) -> bool:
        return any(change.breaks for change in self.changes)


def compare(old_side: Side, new_side: Side, findings: Sequence[Finding] = (), edits: Sequence[LogicEdit] = ()) -> Diff:
    """What has changed between two graphs, with what the code of the new one has shown."""
    new = new_side.graph
    old = under_new_names(old_side.graph, new)
    both = [(table, new.tables[key]) for key, table in sorted(old.tables.items()) if key in new.tables]
    foreign = _of_other_projects(old, new_side.project)
    after = _after(old, new, bool(new_side.project), foreign)
    keys = _keys_of([*(one.dbt_id for one in findings), *(one.dbt_id for one in edits)], new, after)
    changes = [change for change in _table_changes(old, new) if change.node.key not in foreign]
    changes += [change for pair in both for change in _column_changes(*pair, old_side, new_side)]
    walker = Walker(after)
    _add_effects(changes, old, walker)
    _add_findings(changes, findings, keys, after, walker)
    logic = [_logic_change(edit, after.tables[keys[edit.dbt_id]], walker) for edit in edits]
    changes.sort(key=lambda change: (not change.breaks, change.steps_from_cause, change.node.key))
    if not (has_hook_edges(old) and has_hook_edges(new)):  # A side without any may be unable to see them.
        both = [(without_hooks(before), without_hooks(now)) for before, now in both]
    edges = [edge for pair in both if pair[1].is_written for edge in _edge_changes(*pair, old, new)]
    not_compared = [after.key for before, after in both if bool(before.columns) != bool(after.columns)]
    return Diff(after, changes, edges, not_compared, sorted(logic, key=lambda change: change.key))


def _keys_of(dbt_ids: Iterable[str], new: Graph, after: Graph) -> dict[str, Key]:
    """The key for each dbt id and each name. What is no dataset is added to the graph `after` the change."""
    keys = {table.dbt_id or table.name: key for key, table in new.tables.items()}
    for dbt_id in dbt_ids:
        if dbt_id not in keys:
            key = keys[dbt_id] = DBT_NAMESPACE, dbt_id
            after.tables[key] = Table(key, dbt_id.partition(".")[0].replace("_", " "), dbt_id)
    return keys


def _of_other_projects(old: Graph, project: str | None) -> set[Key]:
    """What other dbt projects build. If events have nothing under this project's name, it may have been renamed."""
    if not project or not any(table.project == project for table in old.tables.values()):
        return set()
    return {key for key, table in old.tables.items() if table.project not in (None, project)}


def _family(table: Table) -> str:
    if table.is_hook_made:
        return "hook"
    return "dbt" if table.dbt_id else "dql" if table.kind in DQL_PREFIXES.values() else "other"


def _table_changes(old: Graph, new: Graph) -> Iterator[Change]:
    """A side with nothing of DQL's, say, is silent about DQL: those tables were neither added nor removed."""
    for kind, having, lacking in (("removed", old, new), ("added", new, old)):
        families = {_family(table) for table in lacking.tables.values() if table.has_writer}
        skipped = _behind_failures(having, lacking)
        for key, table in having.tables.items():
            is_covered = _family(table) in families or not families
            if key not in lacking.tables and key not in skipped and table.has_writer and is_covered:
                yield Change(kind, Node(key, None))


def _behind_failures(having: Graph, lacking: Graph) -> set[Key]:
    """The tables downstream of a failed model or test.

    A build skips what is downstream of a failed model or test, and sends no event for it.
    """
    failed = [
        Node(key, None)
        for key, table in lacking.tables.items()
        if key in having.tables
        and (
            (table.has_writer and not table.is_written)
            or any(check.outcome == "failed" for check in table.checks.values())
        )
    ]
    return {one.node.key for one in Walker(having).walk(failed)}


def _after(old: Graph, new: Graph, whole_project: bool, foreign: Container[Key]) -> Graph:
    """The readers once the change is made. One that the new side does not rule out still reads as it did."""
    tables = dict(new.tables)

    def links(table: Table) -> dict[Key, Link]:
        return {} if whole_project and table.dbt_id and table.key not in foreign else table.parents

    for key, table in old.tables.items():
        current = tables.get(key)
        if current and table.kind == "exposure":
            unseen = {parent: link for parent, link in links(table).items() if parent not in new.tables}
            tables[key] = replace(current, parents=unseen | current.parents)
        elif current and not current.is_written and table.is_written:
            tables[key] = replace(current, parents=current.parents | links(table), untraced=table.untraced)
        elif not current and table.kind == "exposure" and key not in foreign:
            tables[key] = replace(table, parents={one: it for one, it in links(table).items() if one not in new.tables})
        elif not current:
            tables[key] = replace(table, parents=links(table))
    return Graph(with_remaining_hooks(tables, old, new) if whole_project else tables)


def _column_changes(old: Table, new: Table, old_side: Side, new_side: Side) -> Iterator[Change]:
    if not old.columns or not new.columns:
        return
    for name, column in old.columns.items():
        now = new.columns.get(name)
        if not now:
            yield Change("removed", Node(new.key, name), old_type=column.type)
        elif column.type != now.type and is_retyped(
            old_side.type_of(old, name), new_side.type_of(new, name), new.key[0]
        ):
            yield Change("retyped", Node(new.key, name), column.type, now.type)
    for name, column in new.columns.items():
        if name not in old.columns:
            yield Change("added", Node(new.key, name), new_type=column.type)


def _add_effects(changes: list[Change], old: Graph, walker: Walker) -> None:
    harmful = {change.node: change for change in changes if change.kind != "added"}
    old_walker = Walker(old)
    followers = {
        node: [
            step.node
            for step in old_walker.steps(node)
            if node.column and step.flow <= Flow.HASHED and step.node in harmful
            if harmful[step.node].kind == change.kind
        ]
        for node, change in harmful.items()
    }
    following = {node for nodes in followers.values() for node in nodes}
    # First causes come first. Those that follow are left only where they form a cycle.
    for change in sorted(harmful.values(), key=lambda change: change.node in following):
        if change.cause:
            continue
        group, steps = [change.node], {change.node: 0}
        for node in group:
            fresh = {one: steps[node] + 1 for one in followers[node] if one not in steps}
            steps |= fresh
            group += fresh
        for follower in (harmful[node] for node in group[1:] if not harmful[node].cause):
            follower.cause, follower.steps_from_cause = change.node, steps[follower.node]
        change.breaks = _one_a_table(walker.walk(group if change.kind == "removed" else group[:1]))


def _add_findings(
    changes: list[Change], findings: Iterable[Finding], keys: dict[str, Key], after: Graph, walker: Walker
) -> None:
    """A failure that a removed column causes is among what that breaks. Any other finding is a change of its own."""
    removed = {change.node: change for change in changes if change.kind == "removed"}
    by_name = {(node.key, fold(node.column)): change for node, change in removed.items() if node.column}
    for finding in findings:
        table = after.tables[keys[finding.dbt_id]]
        holder = keys.get(finding.lost_from or "")
        if holder and holder != table.key and (loss := by_name.get((holder, fold(finding.names[0])))):
            cause = removed[loss.cause] if loss.cause else loss
            if not any(one.node.key == table.key for one in cause.breaks):
                cause.breaks.append(_itself(Node(table.key, None), loss.steps_from_cause + 1, loss.node))
            continue
        for node in _nodes(table, finding.columns):
            change = Change(finding.kind, node, finding=finding)
            if finding.is_failure:
                change.breaks = [_itself(node, 0, node), *_one_a_table(walker.walk([node]))]
            changes.append(change)


def _itself(node: Node, depth: int, previous: Node) -> Reached:
    return Reached(node, depth, Flow.VALUE, previous, Step(node, Flow.VALUE))


def _logic_change(edit: LogicEdit, table: Table, walker: Walker) -> LogicChange:
    moves = _one_a_table(walker.walk(_nodes(table, edit.columns)))
    return LogicChange(table.key, edit.reason, [*map(table.spelling, edit.columns)], moves)


def _nodes(table: Table, columns: Iterable[str]) -> list[Node]:
    """These columns, or without any the table as a whole."""
    return [Node(table.key, table.spelling(name)) for name in columns] or [Node(table.key, None)]


def _one_a_table(reached: list[Reached]) -> list[Reached]:
    """A table whose columns are named need not be named again as a whole, unless that says more."""
    strongest: dict[Key, Flow] = {}
    for one in reached:
        if one.node.column is not None:
            strongest[one.node.key] = min(one.flow, strongest.get(one.node.key, one.flow))
    kept = [one for one in reached if one.node.column is not None or one.flow < strongest.get(one.node.key, len(Flow))]
    return sorted(kept, key=lambda one: (one.depth, one.node.key, one.node.column or ""))


def _edge_changes(before: Table, after: Table, old: Graph, new: Graph) -> Iterator[EdgeChange]:
    """Leaves out the edges of columns that came or went, and edges that only one side could have traced."""
    if not before.is_written:
        return
    unsure = {*before.untraced, *after.untraced}
    if before.columns and after.columns:
        unsure |= before.columns.keys() ^ after.columns.keys()
    for kind, one, other, graph in (("removed", before, after, old), ("added", after, before, new)):
        for key, link in sorted(one.parents.items()):
            if key not in other.parents:
                if not graph.is_seed_file(graph.tables[key]):
                    yield EdgeChange(kind, Node(key, None), Node(after.key, None))
            elif not other.parents[key].opaque and bool(old.tables[key].columns) == bool(new.tables[key].columns):
                for edge in _lacking(link, other.parents[key], after):
                    if edge.target not in unsure:
                        use = "hashed" if edge.flow is Flow.HASHED else edge.use
                        yield EdgeChange(kind, Node(key, edge.source), Node(after.key, edge.target), use)


def _lacking(link: Link, other: Link, reader: Table) -> list[Edge]:
    """The edges of `link` that `other` lacks.

    An incremental model filters in some runs and not in others, with no change to its code. A name is no edge.
    """
    if link.edges == other.edges:
        return []
    kept = {(edge.source, edge.target, edge.flow) for edge in other.edges}
    varying = "filter" if reader.materialized == "incremental" else None
    lacking = (edge for edge in link.edges if (edge.source, edge.target, edge.flow) not in kept)
    return [edge for edge in lacking if edge.use not in (varying, "named")]
