"""Turn the items of a select list into named columns."""

from __future__ import annotations

import re

from sqlglot import exp

from airflow_dql_lineage.sql import stars
from airflow_dql_lineage.sql.datatypes import element_of, is_array, members_of, spread
from airflow_dql_lineage.sql.dialects import Rules
from airflow_dql_lineage.sql.expressions import evaluate
from airflow_dql_lineage.sql.files import function_name
from airflow_dql_lineage.sql.guard import describe
from airflow_dql_lineage.sql.scope import Scope
from airflow_dql_lineage.sql.table_functions import function_fields, is_generator
from airflow_dql_lineage.sql.values import Field, Relation, Role, Value, unknown_columns, wildcard


def project(item: exp.Expr, scope: Scope) -> list[Field]:
    """Trace one item of a select list. If that fails, it costs this item alone."""
    try:
        return _project(item, scope)
    except Exception as error:  # noqa: BLE001 - an unforeseen shape must not cost the other columns
        if isinstance(item, exp.Alias):
            return [Field(scope.rules.stored(item.args["alias"]), Value(gap=describe(error)))]
        return [unknown_columns(describe(error))]


def _project(item: exp.Expr, scope: Scope) -> list[Field]:
    rules = scope.rules
    alias = rules.stored(item.args["alias"]) if isinstance(item, exp.Alias) else ""
    node = item.this if isinstance(item, exp.Alias | exp.Aliases) else item
    if type(node) is exp.Column and type(node.this) is exp.Identifier and not scope.overrides:  # Most items are.
        value = evaluate(node, scope)
        return [Field(alias, value) if alias else Field(rules.stored(node.this), value, words=(node.name.lower(),))]
    if stars.is_star(node) or isinstance(node, exp.Apply):
        return _starred(node, alias, scope)
    if isinstance(item, exp.Aliases):
        return Relation(function_fields(node, scope)).renamed([rules.stored(name) for name in item.expressions]).fields
    if is_generator(node, scope) and (fields := _generated(node, alias, scope)):
        return fields
    if rules.name in ("duckdb", "clickhouse") and (selectors := _selectors(node)):
        return _for_each_column(node, selectors, alias, scope)
    defined = scope.overrides.get(alias)
    value = (defined and defined()) or evaluate(node, scope)
    return [Field(alias, value)] if alias else [Field(*_default_name(node, value, rules), words=_words(node))]


def _words(node: exp.Expr) -> tuple[str, ...]:
    parts = node.find_all(exp.Column, exp.AggFunc, exp.Anonymous)
    return tuple(function_name(part) or part.name.lower() for part in parts)


def _starred(node: exp.Expr, alias: str, scope: Scope) -> list[Field]:
    if isinstance(node, exp.Apply):  # ClickHouse applies a function to each column.
        fields = _starred(node.this, alias, scope)
        return [wildcard(f.value.derived()) if f.wildcard else Field("", f.value.derived(), False) for f in fields]
    fields = stars.expand(node, scope, evaluate)
    if alias and scope.rules.name == "duckdb":
        return [f if f.wildcard else Field(alias.replace("\\0", f.name), f.value) for f in fields]
    return fields


def _generated(node: exp.Expr, alias: str, scope: Scope) -> list[Field] | None:
    """Expand an unnest or explode that may give several columns."""
    rules = scope.rules
    if rules.name != "duckdb":
        return function_fields(node, scope) if not alias and rules.name in ("spark", "databricks", "hive") else None
    options = {option.name.lower(): option.expression for option in node.expressions if isinstance(option, exp.Binary)}
    depth = 1
    if "max_depth" in options:
        depth = int(options["max_depth"].name)
    elif options.get("recursive") == exp.true():
        depth = 1_000
    value = evaluate(node.this, scope)
    if not (value.members or value.element or value.type) and (depth > 1 or not alias):
        return ([Field(alias, value.derived(), hidden=True)] if alias else []) + spread(value, rules)
    while depth and is_array(value, rules):
        value, depth = element_of(value, rules), depth - 1
    return _flattened(Field(alias, value.through(Role.TRANSFORMATION), bool(alias)), depth, rules)


def _flattened(field: Field, depth: int, rules: Rules) -> list[Field]:
    members = members_of(field.value, rules) if depth else None
    if not members:
        return [field]
    fields = [Field(name, value, exact=not name.startswith("_col_")) for name, value in members.items()]
    return [leaf for member in fields for leaf in _flattened(member, depth - 1, rules)]


def _selectors(node: exp.Expr) -> list[exp.Expr]:
    """Find the COLUMNS(...) that repeat an expression, as against those unpacked into arguments."""
    if isinstance(node, exp.Column):
        return []
    nodes = node.dfs(prune=lambda inner: isinstance(inner, exp.Query))
    found = (inner for inner in nodes if isinstance(inner, exp.Columns) and not inner.args.get("unpack"))
    return [inner for inner in found if not stars.is_unpack(inner.find_ancestor(exp.Anonymous))]


def _for_each_column(node: exp.Expr, selectors: list[exp.Expr], alias: str, scope: Scope) -> list[Field]:
    if scope.rules.name == "clickhouse" and node is not selectors[0]:
        return [Field(alias, evaluate(node, scope), bool(alias))]
    fields = []
    for column in stars.expand(selectors[0], scope, evaluate):
        scope.substitutes.update({id(selector): column.value for selector in selectors})
        value = evaluate(node, scope)
        if column.wildcard:
            fields.append(wildcard(value))
        else:
            fields.append(Field(_fill(alias, column.name, selectors[0].this) or column.name, value, exact=False))
    return fields


def _fill(alias: str, name: str, selector: exp.Expr) -> str:
    r"""Fill in `\0` and the pattern's groups, as in `columns('(.*)_id') as '\1'`."""
    match = re.search(selector.name, name) if selector.is_string else None
    groups = [name, *(match.groups("") if match else ())]
    return re.sub(r"\\(\d)", lambda reference: groups[int(reference[1])], alias)


def _default_name(node: exp.Expr, value: Value, rules: Rules) -> tuple[str, Value, bool]:
    """Name a column that has no alias, and say whether the warehouse is sure to agree."""
    is_postgres = rules.name in ("postgres", "redshift")
    inner = node
    while isinstance(inner, exp.Paren) or (is_postgres and isinstance(inner, exp.Cast | exp.Window | exp.Filter)):
        inner = inner.this
    last = inner.expression if isinstance(inner, exp.Dot) else inner.this if isinstance(inner, exp.Column) else None
    if isinstance(last, exp.Identifier):
        return rules.stored(last), value, isinstance(node, exp.Column)
    return function_name(inner) if is_postgres else "", value, False
