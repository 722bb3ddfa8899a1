"""Match a query's columns to those of the relation that it wrote."""

from __future__ import annotations

import re
from collections.abc import Sequence

from airflow_dql_lineage.sql.datatypes import member_of
from airflow_dql_lineage.sql.dialects import Rules
from airflow_dql_lineage.sql.values import (
    AMBIGUOUS,
    Field,
    Value,
    known_prefix,
    match_wildcards,
    only,
    with_distinct_names,
)

_NOT_IN_QUERY = Value(gap="the query has no column of this name")
_NUMBERING = re.compile(r"([_:]\d+)+")
_SHORTEST_CUT_NAME = 60  # Postgres cuts a name at the last whole character within 63 bytes.


def match_outputs(fields: Sequence[Field], names: Sequence[str], rules: Rules, *, by_name: bool) -> dict[str, Value]:
    """Find each name's value: by name, by position where the warehouse made the name up, or among unknown columns."""
    placed = by_position(fields, names) if not by_name or _line_up(fields, names) else {}
    wanted = {name.lower() for name in names}
    named = _ByName(fields, wanted, rules)
    unknown = [field for field in fields if field.wildcard]
    values: dict[str, Value] = {}
    for name in names:
        here, value = placed.get(name), named.find(name)
        if here and _may_be_called(here, name, wanted, is_taken=value is not None):
            value = here.value
        elif value is None and rules.name == "bigquery" and (parent := values.get(name.rpartition(".")[0])):
            value = member_of(parent, name.rpartition(".")[2], rules)
        elif value is None and (maybe := match_wildcards(unknown, name)):
            # A table that outlives its query has columns of its own, which look like those of a dynamic pivot.
            value = maybe if maybe.gap or not by_name else None
        values[name] = value or _NOT_IN_QUERY
    return values


def _line_up(fields: Sequence[Field], names: Sequence[str]) -> bool:
    """Tell whether a table that may be older than its query has just the query's columns, in the same order."""
    if len(fields) != len(names) or any(field.wildcard for field in fields):
        return False
    pairs = zip(fields, map(str.lower, names), strict=True)
    unmatched = [(field, name) for field, name in pairs if field.name.lower() != name]
    if any(field.exact for field, _ in unmatched):
        return False
    # Two columns without names could have changed places.
    return len(unmatched) == 1 or all(
        [other for _, other in unmatched if all(word in other for word in field.words)] == [name]
        for field, name in unmatched
    )


class _ByName:
    """A query's columns by name, exact or else in any letter case."""

    def __init__(self, fields: Sequence[Field], wanted: set[str], rules: Rules) -> None:
        self._exact: dict[str, Value] = {}
        self._any_case: dict[str, list[Value]] = {}
        head = known_prefix(fields)
        own = {field.name.lower() for field in fields}
        for field in with_distinct_names(fields[:head], rules.key):
            self._add(field.name, field.value)
        for field in fields[head:]:
            # DuckDB leaves a repeated name with its first holder, which may be among the unknown columns.
            numbered = f"{field.name.lower()}_1"
            is_displaced = numbered in wanted and numbered not in own
            if not field.wildcard and field.name not in self._exact:
                self._add(field.name, Value(gap=AMBIGUOUS) if is_displaced else field.value)

    def _add(self, name: str, value: Value) -> None:
        self._exact[name] = value
        self._any_case.setdefault(name.lower(), []).append(value)

    def find(self, name: str) -> Value | None:
        alike = self._any_case.get(name.lower())
        return self._exact.get(name) or (only(alike) if alike else None)


def by_position(fields: Sequence[Field], names: Sequence[str]) -> dict[str, Field]:
    """Pair names with the columns whose places are certain."""
    head, tail = known_prefix(fields), known_prefix(fields[::-1])
    if head == len(fields):
        return dict(zip(names, fields, strict=True)) if len(names) == head else {}
    if head + tail > len(names):
        return {}
    pairs = [*zip(names, fields[:head], strict=False), *zip(names[::-1], fields[::-1][:tail], strict=False)]
    return dict(pairs)


def _may_be_called(field: Field, name: str, wanted: set[str], *, is_taken: bool) -> bool:
    """Tell whether the warehouse may have given this name to the column in its place."""
    own, name = field.name.lower(), name.lower()
    if own == name:
        return True
    is_numbered = own in wanted and name.startswith(own) and _NUMBERING.fullmatch(name, len(own)) is not None
    is_cut = len(name.encode()) >= _SHORTEST_CUT_NAME and own.startswith(name)
    return not is_taken and (is_numbered or is_cut or not field.exact)
