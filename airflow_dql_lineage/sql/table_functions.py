"""The columns of UNNEST, FLATTEN, VALUES and other functions that return rows."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace

from sqlglot import exp

from airflow_dql_lineage.sql.datatypes import element_of, entry_fields, is_map, member_of, members_of, place_in, spread
from airflow_dql_lineage.sql.expressions import evaluate
from airflow_dql_lineage.sql.files import function_name
from airflow_dql_lineage.sql.scope import Scope
from airflow_dql_lineage.sql.values import CONSTANT, Field, Role, Value, merge, unknown_columns, wildcard

_JSON_EACH = "key value type atom id parent fullkey path"
_COLUMNS_OF = {
    "json_each": _JSON_EACH,
    "json_tree": _JSON_EACH,
    "split_to_table": "seq index value",
    "strtok_split_to_table": "seq index value",
    "string_split": "value",
    "open_json": "key value type",
    "numbers": "number",
    "variant_explode": "pos key value",
    "variant_explode_outer": "pos key value",
}
_POSTGRES_PAIRS = re.compile(r"(jsonb?_)?each(_text)?")
_ONE_COLUMN = re.compile(
    r"(exploding_)?generate_(series|subscripts)|range|jsonb?_(array_elements(_text)?|object_keys|path_query)"
    r"|regexp_(split_to_table|matches)|string_to_table"
)
# These take one document or array apart, into columns that the query names.
_OPENS_ITS_ARGUMENT = re.compile(
    r"(json|parse_url)_tuple|jsonb?_(to|populate)_record(set)?|(pos)?explode_\w+|unnest_bitmap|nodes"
)
_CHANGE_COLUMNS = {
    "appends": "_CHANGE_TYPE _CHANGE_TIMESTAMP",
    "changes": "_CHANGE_TYPE _CHANGE_TIMESTAMP _CHANGE_IS_FOR_UPDATE",
}
_FIRST_VALUES_COLUMN = {"duckdb": ("col", 0), "spark": ("col", 1), "databricks": ("col", 1), "mysql": ("column_", 0)}


def values_fields(node: exp.Values, scope: Scope) -> list[Field]:
    """Trace a VALUES list."""
    rows = [row.expressions if isinstance(row, exp.Tuple) else [row] for row in node.expressions]
    prefix, first = _FIRST_VALUES_COLUMN.get(scope.rules.name, ("column", 1))
    return [
        Field(scope.rules.fold(f"{prefix}{number}"), merge([evaluate(cell, scope) for cell in cells]), exact=False)
        for number, cells in enumerate(zip(*rows, strict=True), start=first)
    ]


def is_generator(node: exp.Expr, scope: Scope) -> bool:
    """Whether this item of a select list returns rows."""
    if isinstance(node, exp.Anonymous) and function_name(node) == "inline_outer":
        return True
    return isinstance(node, exp.Explode | exp.Inline) or bool(_stack_arguments(node, scope))


def function_fields(node: exp.Expr, scope: Scope, alias: str = "") -> list[Field]:
    """List the columns that a function returns, before any column list renames them."""
    if isinstance(node, exp.Unnest):
        return _unnest(node, scope, alias)
    if isinstance(node, exp.Explode | exp.Inline):
        return _flatten(node, scope) if scope.rules.name == "snowflake" else _explode(node, scope)
    if arguments := _stack_arguments(node, scope):
        rows, *values = arguments
        width = -(-len(values) // int(rows.name))
        cells = [evaluate(cell, scope) for cell in values]
        return [Field(f"col{index}", merge(cells[index::width])) for index in range(width)]
    is_built_in = isinstance(node, exp.Dot) and (scope.rules.name == "tsql" or node.this.name.lower() == "pg_catalog")
    name = function_name(node.expression if is_built_in else node)
    if name == "inline_outer":
        return spread(element_of(evaluate(node.expressions[0], scope), scope.rules), scope.rules)
    if name in _CHANGE_COLUMNS and scope.rules.name == "bigquery" and (table := node.find(exp.Table)):
        added = [Field(column, CONSTANT) for column in _CHANGE_COLUMNS[name].split()]
        return scope.context.bind(table, None).fields + added
    return _from_arguments(node, name, alias, scope)


def _from_arguments(node: exp.Expr, name: str, alias: str, scope: Scope) -> list[Field]:
    """List the columns of a function that makes them all from its arguments. Any other's are unknown."""
    value = evaluate(node, scope).derived()
    is_scalar = scope.rules.name == "postgres" and isinstance(node, exp.Func) and not isinstance(node, exp.Anonymous)
    if name in ("range", "generate_series") and scope.rules.name in ("spark", "databricks"):
        return [Field("id", value)]
    if _ONE_COLUMN.fullmatch(name):
        usual = "value" if "array_elements" in name or scope.rules.name in ("tsql", "fabric") else ""
        return _single(value, [usual, alias, *(["generate_series", "range"] if "series" in name else [name])])
    if names := _declared_columns(node, scope) or _usual_columns(name, scope):
        return [Field(column, value) for column in names]
    if name == "generator":  # Snowflake's gives rows without columns.
        return []
    if _OPENS_ITS_ARGUMENT.fullmatch(name):
        return [wildcard(value)]
    if is_scalar:
        return _single(value, [alias, name])
    return [unknown_columns("it comes from a table function whose columns are unknown")]


def _stack_arguments(node: exp.Expr, scope: Scope) -> list[exp.Expr]:
    """The arguments, if this is Hive's STACK. Older releases of sqlglot have no class for it."""
    if isinstance(node, exp.Anonymous):
        is_stack = function_name(node) == "stack" and scope.rules.name in ("hive", "spark", "databricks")
        return node.expressions if is_stack else []
    return [node.this, *node.expressions] if node.key == "stack" else []


def _usual_columns(function: str, scope: Scope) -> list[str]:
    is_pair = scope.rules.name == "postgres" and _POSTGRES_PAIRS.fullmatch(function)
    return scope.rules.fold("key value" if is_pair else _COLUMNS_OF.get(function, "")).split()


def _declared_columns(node: exp.Expr, scope: Scope) -> list[str]:
    """Read the column list of JSON_TABLE, OPENJSON or XMLTABLE."""
    kinds = (exp.JSONColumnDef, exp.OpenJSONColumnDef, exp.ColumnDef)
    nodes = node.dfs(prune=lambda inner: isinstance(inner, exp.DataType))
    return [scope.rules.stored(inner.this) for inner in nodes if isinstance(inner, kinds) and inner.this]


def _single(value: Value, names: Sequence[str]) -> list[Field]:
    """Give one column that answers to several names, since engines and their versions differ."""
    first, *others = dict.fromkeys(name for name in names if name)
    return [Field(first, value, exact=False), *(Field(name, value, hidden=True) for name in others)]


def _unnest(node: exp.Unnest, scope: Scope, alias: str) -> list[Field]:
    rules = scope.rules
    arrays = [evaluate(array, scope) for array in node.expressions]
    if rules.name in ("trino", "presto", "athena"):
        width = len(node.alias_column_names)
        return [field for array in arrays for field in _trino_columns(array, width - len(arrays) + 1, scope)]
    if len(arrays) > 1:
        return [Field("unnest", element_of(array, rules), exact=False) for array in arrays]
    return element_fields(arrays[0], alias, scope)


def element_fields(array: Value, alias: str, scope: Scope) -> list[Field]:
    """List the columns of one unnested array."""
    item = element_of(array, scope.rules)
    if scope.rules.name != "bigquery":
        first, *others = _single(item, [alias, "unnest"])
        return [replace(first, prevails=scope.rules.name != "duckdb"), *others]
    if members_of(item, scope.rules):
        return [*spread(item, scope.rules), Field(alias, item, hidden=True, prevails=True)]
    fields = [Field(alias, item, exact=bool(alias), prevails=True)]
    if not item.type and not array.element and (item.edges or item.gap):  # It may yet be a struct.
        fields.append(Field("", spread(item, scope.rules)[0].value, hidden=True, wildcard=True))
    return fields


def _trino_columns(array: Value, most: int, scope: Scope) -> list[Field]:
    """A map gives two columns and an array of rows one for each field, if the column list has room."""
    item = element_of(array, scope.rules)
    if is_map(array, scope.rules):
        return entry_fields(array, scope.rules)
    if most == 1 or (item.type and not members_of(item, scope.rules)):
        return [Field("", item, exact=False)]
    return spread(item, scope.rules)


def _flatten(node: exp.Expr, scope: Scope) -> list[Field]:
    """Snowflake's FLATTEN. The parts of an input built in the query stay apart, unless it goes several levels deep."""
    arguments = {}
    for usual, one in zip(("input", "path", "outer", "recursive", "mode"), node.iter_expressions(), strict=False):
        arguments[one.this.name.lower() if isinstance(one, exp.Kwarg) else usual] = (
            one.expression if isinstance(one, exp.Kwarg) else one
        )
    opened = evaluate(arguments.pop("input"), scope)
    path = arguments.get("path")
    if path and path.is_string and re.fullmatch(r"\w+(\.\w+)*", path.name):
        for step in arguments.pop("path").name.split("."):
            opened = member_of(opened, step, scope.rules)
    key = item = index = whole = merge([opened, *(evaluate(one, scope) for one in arguments.values())]).derived()
    if arguments.keys() <= {"outer", "mode"}:
        if opened.entry:
            index, key, item = CONSTANT, *(field.value for field in entry_fields(opened, scope.rules))
        elif opened.members:  # The keys are written in the query.
            key = index = CONSTANT
            item = merge(list(opened.members.values())).through(Role.TRANSFORMATION)
        elif opened.at:
            key = index = CONSTANT
        item = opened.element or item
    columns = {"SEQ": CONSTANT, "KEY": key, "PATH": key, "INDEX": index, "VALUE": item, "THIS": whole}
    return [Field(name, value) for name, value in columns.items()]


def _explode(node: exp.Expr, scope: Scope) -> list[Field]:
    rules = scope.rules
    array = evaluate(node.this, scope)
    item = element_of(array, rules)
    if isinstance(node, exp.Inline):
        return spread(item, rules)
    position = [Field("pos", place_in(array))] if isinstance(node, exp.Posexplode) else []
    if is_map(array, rules):
        return [*position, *entry_fields(array, rules)]
    return [*position, Field("col", item) if array.element or array.type else wildcard(item)]
