"""Which item of an array or a map a subscript picks."""

from __future__ import annotations

from sqlglot import exp

from airflow_dql_lineage.sql.datatypes import element_of, under_key
from airflow_dql_lineage.sql.dialects import Rules
from airflow_dql_lineage.sql.values import NULL_TYPE, Key, Value

_FIRST_INDEX = {
    **dict.fromkeys(("bigquery", "databricks", "dremio", "hive", "redshift", "snowflake", "spark"), 0),
    **dict.fromkeys(("athena", "clickhouse", "doris", "duckdb", "postgres", "presto", "starrocks", "trino"), 1),
}


def literal_key(node: exp.Expr) -> Key | None:
    """Read a string or a whole number."""
    return node.name if node.is_string else int(node.to_py()) if node.is_int else None


def item_at(container: Value, key: Key | None, first: int | None, rules: Rules) -> Value:
    """Give one item of a map, or of an array whose indexes start at `first`. With None for either, it may be any."""
    if container.entry:
        return under_key(container, key, rules)
    if not container.at or not isinstance(key, int) or first is None:
        return element_of(container, rules)
    return Value(typed=NULL_TYPE) if 0 <= key < first else container.at(key if key < 0 else key - first)


def written_index(bracket: exp.Expr, index: exp.Expr, rules: Rules) -> tuple[Key | None, int | None]:
    """Give the key in `container[index]`, and the index of a first item, as far as each is known.

    sqlglot also reads `element_at` so, and BigQuery's `offset` and `ordinal`.
    """
    key, first = literal_key(index), bracket.args.get("offset")
    if first is None:
        first = _FIRST_INDEX.get(rules.name)
        # sqlglot takes 1 from some indexes that count from 1. What it makes so has no place in the text.
        if first and isinstance(key, int) and not any("start" in node.meta for node in index.walk()):
            key += 1
    return key, first
