"""Compares two sides, of which one or both are dbt projects."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from airflow_dql_lineage.dbt.results import Json
from airflow_dql_lineage.explore.build import build_graph
from airflow_dql_lineage.explore.diff import Diff, Side, compare
from airflow_dql_lineage.explore.findings import Finding, LogicEdit
from airflow_dql_lineage.explore.graph import Graph, Table
from airflow_dql_lineage.explore.runs import History
from airflow_dql_lineage.gate.edits import Edit, Version, edits, everything
from airflow_dql_lineage.gate.failures import NOT_LISTED, Failures
from airflow_dql_lineage.gate.moves import with_moves
from airflow_dql_lineage.gate.scope import within_reach
from airflow_dql_lineage.gate.selection import NOTHING, as_selection, differing
from airflow_dql_lineage.gate.unchanged import Unchanged
from airflow_dql_lineage.lineage.compiled_project import CompiledProject, FormerTables
from airflow_dql_lineage.lineage.kept_columns import FormerTable
from airflow_dql_lineage.lineage.manifest import Manifest, config
from airflow_dql_lineage.lineage.masking import Masker
from airflow_dql_lineage.lineage.project import DbtProject
from airflow_dql_lineage.sql import Column

VIEWS = ("view", "materialized_view", "external")
# Others have things to select from that are no table or view, such as streams.
LIST_ALL_THEY_CAN_READ = ("duckdb", "postgres")
WHOLE_PROJECT = "its on-run-start hooks, or a macro in the place of one of dbt's"


@dataclass
class Checked:
    diff: Diff
    # What could not be traced in the new project.
    gaps: list[str]
    # The value for dbt's --select, if it was asked for.
    selection: str | None = None


def check_against_events(old: Graph, connected: DbtProject, masker: Masker) -> Checked:
    """What a project changes of the tables that events tell of."""
    places = [(table.dbt_id, *table.dbt_place) for table in old.tables.values() if table.dbt_id and table.dbt_place]
    latest = _latest_tables(old)
    former = with_moves({name: _as_former(table) for name, table in latest.items()}, places, connected.manifest)
    unchanged = Unchanged(old, latest)
    project = CompiledProject(connected, masker, former, guessed=(), is_unchanged=unchanged.proves)
    new = _side(project, project.events())
    unchanged.add_links(new.graph)
    failures = Failures(project)

    def is_news(finding: Finding) -> bool:
        """Events do not tell whether the SQL has changed, but what could not be traced then is no fault now."""
        before = latest.get(finding.dbt_id)
        if finding.kind == "unresolved" and finding.columns and before and before.is_written and not finding.refresh:
            return not {*map(before.spelling, finding.columns)} <= {*before.untraced}
        if finding.reason == NOT_LISTED and before and before.is_written:
            return project.relations.warehouse.adapter in LIST_ALL_THEY_CAN_READ
        return finding.kind != "ignored"

    findings = [one for node in project.manifest.nodes.values() for one in failures.of(node) if is_news(one)]
    diff = compare(Side(old), new, _masked(findings, masker))
    return Checked(_without_unsteady_edges(diff, project), project.gaps())


def check_events(connected: DbtProject, masker: Masker, new: Graph) -> Checked:
    """How the tables that events tell of differ from a project."""
    project = CompiledProject(connected, masker, {}, guessed=())
    diff = compare(_side(project, project.events()), Side(new))
    return Checked(_without_unsteady_edges(diff, project), project.gaps())


def check_projects(old: DbtProject, new: DbtProject, masker: Masker, *, select: bool = False) -> Checked:
    """What one project changes of another."""
    rewritten = _rewritten(old.manifest, new.manifest)
    scope = within_reach(old.manifest, new.manifest) if old.variables == new.variables else None
    before = CompiledProject(old, masker, {}, rewritten, scope)
    old_side = _side(before, before.events())
    places = [(one, node.get("database"), node.get("schema")) for one, node in old.manifest.nodes.items()]
    after = CompiledProject(new, masker, with_moves(_former_of(before), places, new.manifest), rewritten, scope)
    new_side = _side(after, after.events(before if old.relations.warehouse is new.relations.warehouse else None))
    versions = Version(before, old.variables), Version(after, new.variables)
    edited = dict(edits(*versions))
    told = [_told(unique_id, edit, masker) for unique_id, edit in edited.items() if edit.reason]
    if versions[0].of_project() != versions[1].of_project():
        edited |= dict.fromkeys(after.traced, everything())
        told.append(LogicEdit(f"project.{after.manifest.metadata.get('project_name')}", WHOLE_PROJECT, ()))
    diff = compare(old_side, new_side, _masked(_new_failures(before, after, scope), masker), told)
    selection = as_selection(after.manifest.nodes, differing(versions[1], edited)) if select else None
    return Checked(diff, after.gaps(), selection)


def check_unparsed(reader: str, name: str) -> Checked:
    """The verdict on a project that does not parse, since this reader refers to a node that it lacks."""
    finding = Finding("fails", reader, "it refers to {}, which the project does not have", (name,))
    return Checked(compare(Side(Graph({})), Side(Graph({})), [finding]), [], NOTHING)


def _rewritten(old: Manifest, new: Manifest) -> set[str]:
    """The nodes whose SQL is not the same, but for the names of the environment."""

    def sql(node: Json) -> str:
        code = str(node.get("compiled_code"))
        return code.replace(str(node.get("schema")), "").replace(str(node.get("database")), "")

    return {one for one, node in new.nodes.items() if one in old.nodes and sql(old.nodes[one]) != sql(node)}


def _new_failures(before: CompiledProject, after: CompiledProject, scope: set[str] | None) -> Iterator[Finding]:
    """What the old project has too is none of this change's doing, or is no failure at all."""
    earlier, later = Failures(before), Failures(after)
    for unique_id, node in after.manifest.nodes.items():
        if scope is not None and unique_id not in scope:
            continue
        old = before.manifest.nodes.get(unique_id)
        if node["resource_type"] == "test" and old and old.get("compiled_code") == node.get("compiled_code"):
            parents = [parent["unique_id"] for parent in after.manifest.parents(node)]
            if all(before.traced.get(one) is after.traced.get(one) for one in parents):
                continue
        if found := list(later.of(node)):
            known = {(one.reason, name) for one in (earlier.of(old) if old else ()) for name in one.names or [""]}
            yield from (one for one in found if any((one.reason, name) not in known for name in one.names or [""]))


def _side(project: CompiledProject, events: Iterable[bytes]) -> Side:
    history = History()
    history.read((str(project.relations.project_dir), event) for event in events)
    guessed = {
        (unique_id, column.name)
        for unique_id, traced in project.traced.items()
        for column in (traced.table.columns if traced.table else ())
        if column.is_guess
    }
    name = project.masker.node_id(str(project.manifest.metadata.get("project_name")))
    return Side(build_graph(history), name, guessed)


def _latest_tables(graph: Graph) -> dict[str, Table]:
    """By dbt id, or else by name. Of two tables that one node has built, the later counts."""
    tables = sorted(graph.tables.values(), key=lambda one: one.last_run.time.timestamp() if one.last_run else 0)
    return {table.dbt_id or table.name: table for table in tables}


def _as_former(table: Table) -> FormerTable:
    edges = [edge for link in table.parents.values() for edge in link.edges]
    by_hooks = {edge.target for edge in edges if edge.hook} - {edge.target for edge in edges if not edge.hook}
    untraced = frozenset(name.lower() for name in (*table.untraced, *by_hooks) if name)
    columns = tuple(Column(name, column.type) for name, column in table.columns.items())
    return FormerTable(table.label, columns, table.materialized in VIEWS, untraced, bool(table.query_digest))


def _former_of(project: CompiledProject) -> FormerTables:
    former: dict[str, FormerTable] = {}
    for unique_id, traced in project.traced.items():
        for one in traced.reads.inputs:
            if one.table:
                name = one.node["unique_id"] if one.node else one.dataset.name
                former.setdefault(name, FormerTable(one.table.name.name, one.table.columns))
        if traced.table:
            is_view = config(project.manifest.nodes[unique_id]).get("materialized") in VIEWS
            former[unique_id] = FormerTable(traced.table.name.name, traced.table.columns, is_view)
    return former


def _without_unsteady_edges(diff: Diff, project: CompiledProject) -> Diff:
    """Some SQL differs from one run to the next, so the edges of a run say nothing about a change to it."""

    def is_steady(dbt_id: str | None) -> bool:
        return not (dbt_id in project.traced and project.code.conditional(project.manifest.nodes[dbt_id]))

    return replace(diff, edges=[edge for edge in diff.edges if is_steady(diff.graph.tables[edge.target.key].dbt_id)])


def _told(unique_id: str, edit: Edit, masker: Masker) -> LogicEdit:
    return LogicEdit(masker.node_id(unique_id), edit.reason, tuple(map(masker.label, edit.recomputed)))


def _masked(findings: Iterable[Finding], masker: Masker) -> list[Finding]:
    return [
        one._replace(
            dbt_id=masker.node_id(one.dbt_id),
            names=tuple(map(masker.label, one.names)),
            columns=tuple(map(masker.label, one.columns)),
            refresh=one.refresh and masker.node_id(one.refresh),
        )
        for one in dict.fromkeys(findings)
    ]
