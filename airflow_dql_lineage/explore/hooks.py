"""What `diff` makes of dbt's hooks. Only events show their edges, and a compiled project only their code."""

from collections.abc import Mapping
from dataclasses import replace

from airflow_dql_lineage.explore.graph import Graph, Key, Link, Table

_BUILT_BY_DBT = ("model", "seed", "snapshot")


def has_hook_edges(graph: Graph) -> bool:
    return any(link.hooks for table in graph.tables.values() for link in table.parents.values())


def without_hooks(table: Table) -> Table:
    parents = {
        key: Link([edge for edge in link.edges if not edge.hook], link.opaque) if link.hooks else link
        for key, link in table.parents.items()
        if not link.is_only_hooks
    }
    return replace(table, parents=parents)


def with_remaining_hooks(after: Mapping[Key, Table], old: Graph, project: Graph) -> dict[Key, Table]:
    """The tables after a change, where hooks read what they did unless the project's code rules that out."""
    tables = {key: without_hooks(table) for key, table in after.items()}
    for key, table in old.tables.items():
        if table.kind in _BUILT_BY_DBT and key not in project.tables:
            continue
        for parent, link in table.parents.items():
            if remaining := _remaining(link, old.tables[parent], project):
                own = tables[key].parents.get(parent, Link())
                tables[key].parents[parent] = Link(own.edges + remaining.edges, own.opaque or remaining.opaque)
    return tables


def _remaining(link: Link, parent: Table, project: Graph) -> Link | None:
    """A hook has been mended if its code no longer names the table or column that is gone."""
    now = project.tables.get(parent.key)
    is_deleted = parent.kind in _BUILT_BY_DBT and not now
    names = {parent.label.lower(), (parent.dbt_id or "").rpartition(".")[2].lower()}
    code = {hook: project.hook_words[hook] for hook in link.hooks if hook in project.hook_words}
    code = {hook: words for hook, words in code.items() if not is_deleted or names & words}

    def is_read(column: str, words: frozenset[str]) -> bool:
        is_gone = now and now.columns and column not in now.columns
        return not is_gone or "*" in words or words.issuperset(column.lower().split())

    edges = [edge for edge in link.edges if edge.hook in code and is_read(edge.source, code[edge.hook])]
    return Link(edges, link.opaque) if code else None
