"""Which table a node finds after a change: none if it has moved to another schema, and its old one if it is renamed.

The two sides may be two environments, whose names differ with no change at all. When in doubt a node has not moved,
since it is the table that stays which can fail a build.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from airflow_dql_lineage.dbt.results import RELATION_TYPES, Json
from airflow_dql_lineage.lineage.compiled_project import FormerTables
from airflow_dql_lineage.lineage.manifest import Manifest, config, is_relation

# A node's id, and the database and the schema of a table that it had.
Place = tuple[str, str | None, str | None]
# A node, and in lower case the name that its schema or its database had.
Former = tuple[Json, str]


def with_moves(former: FormerTables, places: Sequence[Place], new: Manifest) -> FormerTables:
    """The former tables, with those marked that their nodes have left, and under the ids of nodes that inherit one."""
    left = moved(places, new)
    found = {one: replace(table, is_left=True) if one in left else table for one, table in former.items()}
    orphans = {
        _folded(database, schema, former[one].label): former[one]
        for one, database, schema in places
        if one in former and one not in new.nodes and not one.startswith("source.")
    }
    for one, node in new.nodes.items() if orphans else ():
        if one not in former and node["resource_type"] in RELATION_TYPES:
            name = _folded(node.get("database"), node["schema"], node.get("alias") or node["name"])
            found |= {one: orphans[name]} if name in orphans else {}
    return found


def _folded(*parts: str | None) -> tuple[str, ...]:
    return tuple((part or "").lower() for part in parts)


def moved(places: Iterable[Place], new: Manifest) -> set[str]:
    """A node that had several tables has moved if it has left them all."""
    known = [place for place in places if place[0] in new.nodes and is_relation(new.nodes[place[0]])]
    databases = _have_left("database", [(new.nodes[one], (name or "").lower()) for one, name, _ in known], new)
    schemas = _have_left("schema", [(new.nodes[one], (name or "").lower()) for one, _, name in known], new)
    stayed = {one for (one, *_), *left in zip(known, databases, schemas, strict=True) if not any(left)}
    return {one for one, *_ in known} - stayed


def _have_left(part: str, nodes: list[Former], new: Manifest) -> Iterator[bool]:
    """For each node, whether the former environment would now give it another `part` than it had."""
    named = [(node, was) for node, was in nodes if _is_fixed(node, part) and not config(node).get(f"target_{part}")]
    by_default = [(node, was) for node, was in named if not config(node).get(part)]
    keeps_default = _most_stay(by_default, part)
    keeps_custom = keeps_default or _most_stay([one for one in named if config(one[0]).get(part)], part)
    default = next((name for name, _ in Counter(was for _, was in by_default).most_common(1)), "")
    rules = [one for one in (new.content.get("macros") or {}).values() if f"generate_{part}_name" in one["name"]]
    has_own_rule = any(one["package_name"] != "dbt" for one in rules)

    for node, was in nodes:
        custom = str(config(node).get(part) or "").strip().lower()
        if not was or was == _now(node, part) or not _is_fixed(node, part):
            yield False
        elif config(node).get(f"target_{part}") or (keeps_custom if custom else keeps_default):
            yield True
        elif has_own_rule:
            yield False
        elif part == "database":
            yield bool(custom)
        else:  # dbt puts the target's schema and an underscore before a custom one.
            yield not was.endswith(f"_{custom}") if custom else was.startswith(f"{default}_")


def _now(node: Json, part: str) -> str:
    return str(node.get(part) or "").lower()


def _most_stay(nodes: list[Former], part: str) -> bool:
    """Whether both sides name such nodes alike. One that moves and one that stays are enough to show it."""
    return 0 < 2 * sum(was == _now(node, part) for node, was in nodes) >= len(nodes)


def _is_fixed(node: Json, part: str) -> bool:
    """Whether the node's config for this part is the same in every environment."""
    if node["resource_type"] == "source":
        return False
    written, code = node.get("unrendered_config") or {}, node.get("raw_code") or ""
    if any("{" in str(written.get(key)) for key in (part, f"target_{part}")):
        return False
    if part not in code:
        return True
    # What a model's own `config()` is given is stored only as it came out.
    values = re.findall(rf"""\b(?:target_)?{part}['"]?\s*[=:]\s*(['"][^'"{{]*['"]\s*[,)}}])?""", code)
    return not values or (all(values) and not re.search(r"\btarget\.|var\s*\(", code))
