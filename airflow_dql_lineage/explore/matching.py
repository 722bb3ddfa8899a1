"""Pairs the tables of two graphs, which may be two environments of one project."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace

from airflow_dql_lineage.explore.graph import Edge, Graph, Key, Link, Table

Identity = Callable[[Table], Hashable]

# Tried in turn on the tables that are left. A pair needs an identity that no other table on either side has.
IDENTITIES: tuple[Identity, ...] = (
    lambda table: (table.dbt_id, table.key),
    lambda table: table.dbt_id,
    lambda table: table.key,
    lambda table: table.name.lower(),
    # What dbt does not know goes by schema and name in another database, or by file name in another folder.
    lambda table: not table.dbt_id and table.kind == "table" and tuple(table.name.lower().split(".")[-2:]),
    lambda table: table.kind == "file" and table.label,
)


def under_new_names(old: Graph, new: Graph) -> Graph:
    """The old graph, with its tables and columns called as the new one calls them."""
    keys = _pair(old, new)

    alike = {key for key, other in keys.items() if old.tables[key].columns.keys() == new.tables[other].columns.keys()}

    def spelling(key: Key, column: str) -> str:
        return new.tables[keys[key]].spelling(column) if key in keys else column

    def respelled(parent: Key, child: Key, edge: Edge) -> Edge:
        source, target = spelling(parent, edge.source), edge.target and spelling(child, edge.target)
        return Edge(source, target, edge.flow, edge.use, edge.hook)

    def link(parent: Key, child: Key, found: Link) -> Link:
        if parent in alike and child in alike:
            return found
        return replace(found, edges=[respelled(parent, child, edge) for edge in found.edges])

    # A table without a partner may have the name that another one has taken over.
    taken = set(keys.values())
    names = {key: keys.get(key) or ((f"{key[0]} (old)", key[1]) if key in taken else key) for key in old.tables}
    renamed = [
        replace(
            table,
            key=names[key],
            columns={spelling(key, name): column for name, column in table.columns.items()},
            untraced=[spelling(key, name) for name in table.untraced],
            parents={names[parent]: link(parent, key, found) for parent, found in table.parents.items()},
        )
        for key, table in old.tables.items()
    ]
    return Graph({table.key: table for table in renamed})


def _pair(old: Graph, new: Graph) -> dict[Key, Key]:
    pairs: dict[Key, Key] = {}
    for identity in IDENTITIES:
        taken = set(pairs.values())
        ours = _unique((table for key, table in old.tables.items() if key not in pairs), identity)
        theirs = _unique((table for key, table in new.tables.items() if key not in taken), identity)
        pairs |= {key: theirs[mark] for mark, key in ours.items() if mark in theirs}
    return pairs


def _unique(tables: Iterable[Table], identity: Identity) -> dict[Hashable, Key]:
    groups = defaultdict(list)
    for table in tables:
        groups[identity(table)].append(table.key)
    return {mark: keys[0] for mark, keys in groups.items() if mark and len(keys) == 1}
