"""Match a query's columns to those of the relation that it wrote."""

from __future__ import annotations

import re
from collections.abc import Sequence

from airflow_dql_lineage.sql.datatypes import member_of
from airflow_dql_lineage.sql.dialects import Rules
from airflow_dql_lineage.sql.values import Field, Value, known_prefix, match_wildcards

_NOT_IN_QUERY = Value(gap="the query has no column of this name")
_POSTGRES_NAME_BYTES = 63


def match_outputs(fields: Sequence[Field], names: Sequence[str], rules: Rules, *, by_name: bool) -> dict[str, Value]:
    """Find each name's value: by name, by position where the warehouse made the name up, or among unknown columns."""
    placed = {} if by_name else by_position(fields, names)
    exact: dict[str, Field] = {}
    loose: dict[str, list[Field]] = {}
    for field in fields:
        if not field.wildcard:
            exact.setdefault(field.name, field)
            loose.setdefault(field.name.lower(), []).append(field)
    wanted = {name.lower() for name in names}
    unknown = [field for field in fields if field.wildcard]
    values: dict[str, Value] = {}
    for name in names:
        here, alike = placed.get(name), loose.get(name.lower(), [])
        if here and _was_renamed(here, name, wanted, is_taken=bool(alike)):
            values[name] = here.value
        elif named := exact.get(name) or (alike[0] if len(alike) == 1 or (alike and rules.ignores_case) else None):
            # DuckDB gives a repeated name to its first holder, which may be among unknown columns.
            is_displaced = unknown and f"{name.lower()}_1" in wanted and f"{name.lower()}_1" not in loose
            values[name] = (
                unknown[0].value if is_displaced and fields.index(named) > known_prefix(fields) else named.value
            )
        elif rules.name == "bigquery" and (parent := values.get(name.rpartition(".")[0])):
            values[name] = member_of(parent, name.rpartition(".")[2], rules)
        else:
            value = match_wildcards(unknown, name)
            # A table that outlives its query has columns of its own, which look like those of a dynamic pivot.
            values[name] = value if value and (value.gap or not by_name) else _NOT_IN_QUERY
    return values


def by_position(fields: Sequence[Field], names: Sequence[str]) -> dict[str, Field]:
    """Pair names with the columns whose places are certain."""
    head, tail = known_prefix(fields), known_prefix(fields[::-1])
    if head == len(fields):
        return dict(zip(names, fields, strict=True)) if len(names) == head else {}
    if head + tail > len(names):
        return {}
    pairs = [*zip(names, fields[:head], strict=False), *zip(names[::-1], fields[::-1][:tail], strict=False)]
    return dict(pairs)


def _was_renamed(field: Field, name: str, wanted: set[str], *, is_taken: bool) -> bool:
    """Tell whether the warehouse may have given this name to the column in its place."""
    own = field.name.lower()
    if own == name.lower():
        return True
    if not own:
        return not is_taken
    is_numbered = own in wanted and re.fullmatch(rf"{re.escape(own)}([_:]\d+)+", name.lower()) is not None
    is_cut = len(name.encode()) >= _POSTGRES_NAME_BYTES - 3 and own.startswith(name.lower())
    return (is_numbered and not is_taken) or is_cut or (not field.exact and not is_taken)
