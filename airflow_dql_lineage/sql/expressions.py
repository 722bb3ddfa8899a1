"""Trace one expression within a scope."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from sqlglot import exp

from airflow_dql_lineage.sql import stars
from airflow_dql_lineage.sql.datatypes import element_of, infer_type, is_array, member_of
from airflow_dql_lineage.sql.files import function_name
from airflow_dql_lineage.sql.operands import is_hash, operands, own_role
from airflow_dql_lineage.sql.scope import MISSING_COLUMN, Scope
from airflow_dql_lineage.sql.values import (
    CONSTANT,
    NULL_TYPE,
    Edge,
    Field,
    Role,
    Value,
    as_struct,
    combine,
    known_prefix,
    merge,
    used_as,
)

_KEYWORDS = re.compile(
    r"current_(user|role|schema|catalog|database|date|time|timestamp)|(session|system)_user|localtime(stamp)?"
    r"|sysdate|systimestamp|default"
)
_PSEUDO_COLUMNS = {
    "athena": r"\$\w+",
    "bigquery": r"_partition(time|date)|_table_suffix|_file_name|_dbt_max_partition",
    "clickhouse": r"_part|_partition_id|_table",
    "databricks": r"_metadata",
    "duckdb": r"rowid|user",
    "oracle": r"row(num|id)|level|connect_by_is(leaf|cycle)|ora_rowscn|user",
    "postgres": r"ctid|tableoid|[xc]m(in|ax)|user",
    "redshift": r"\$\w+|user",
    "snowflake": r"level|metadata\$\w+",
    "spark": r"_metadata",
    "sqlite": r"rowid|_rowid_|oid",
    "trino": r"\$\w+",
}
_TSQL_METHODS = re.compile(r"value|query|exist|nodes|tostring|st(as\w+|distance|area|length|intersects|contains)")
_DATE_PART = re.compile(
    r"(iso)?(year|quarter|month|week|day|hour|minute|(milli|micro|nano)?second|decade|century|millennium|dow|doy)s?"
    r"|epoch\w*|dayof\w+|weekday|date|yy(yy)?|qq?|mm?|wk|ww|dd?|dw|dy|hh?|mi|n|ss?|ms|us|ns|y|w"
)
_TAKES_LAMBDAS = re.compile(r"(?!json).*(list|array|transform|filter|apply|reduce|map).*")
_LEAVES = (exp.Literal, exp.Identifier, exp.DataType, exp.Null, exp.Boolean, exp.JSONPath)


def evaluate(node: exp.Expr, scope: Scope) -> Value:
    """Find where an expression's value comes from."""
    if isinstance(node, exp.Anonymous) and node.name.lower() in ("row", "tuple"):
        return _tuple(node, scope)
    handler = _HANDLERS.get(type(node))
    return handler(node, scope) if handler else _computed(node, scope)


def _computed(root: exp.Expr, scope: Scope, skip: exp.Expr | None = None) -> Value:
    """Gather what an operator or function reads. A loop, since `a + b + ...` is as deep as it is long."""
    edges: set[Edge] = set()
    gap = None
    found: dict[int, Value] = {}
    pending = [(root, Role.IDENTITY, False)]
    while pending:
        node, role, masked = pending.pop()
        if node is not root and (handler := _HANDLERS.get(type(node))):
            value = found[id(node)] = handler(node, scope)
            edges |= used_as(value.edges, role, masked)
            gap = gap or value.gap
            continue
        masked = masked or is_hash(node)
        for child, part in operands(node):
            if child is not skip and not isinstance(child, _LEAVES):
                pending.append((child, combine(role, part), masked))
    value = Value(frozenset(edges), gap, lambda: infer_type(root, found, scope.rules))
    if isinstance(root, exp.Case | exp.If | exp.Coalesce) and any(operand.members for operand in found.values()):
        value.members = _chosen_members(root, scope)
    return value


def _chosen_members(choice: exp.Expr, scope: Scope) -> dict[str, Value] | None:
    """Keep the fields apart when CASE, IF or COALESCE chooses among structs."""
    parts = [
        pair
        for child, role in operands(choice)
        for pair in (operands(child) if child.arg_key == "ifs" else [(child, role)])
    ]
    conditions = merge([evaluate(node, scope) for node, role in parts if role is Role.CONDITIONAL])
    results = merge([evaluate(node, scope) for node, role in parts if role is not Role.CONDITIONAL])
    return results.through(Role.TRANSFORMATION, conditions.used_as(Role.CONDITIONAL)).members


def name_keys(node: exp.Expr, scope: Scope) -> list[str] | None:
    """Give the keys of a dotted name; None for any other expression."""
    parts: list[exp.Expr] = []
    while isinstance(node, exp.Dot):
        parts.insert(0, node.expression)
        node = node.this
    parts[:0] = node.parts if isinstance(node, exp.Column) else [node]
    return [scope.rules.key_of(part) for part in parts] if all(type(p) is exp.Identifier for p in parts) else None


def _column(node: exp.Column, scope: Scope) -> Value:
    this = node.this
    if isinstance(this, exp.Star):
        return _star(node, scope)
    keys = [scope.rules.key_of(node.args[part]) for part in ("catalog", "db", "table") if node.args.get(part)]
    if isinstance(this, exp.Parameter) and (source := scope.source(keys)):
        return _nth(source.fields, this.name)
    value = scope.resolve([*keys, scope.rules.key_of(this)])
    if (value is None or value.gap == MISSING_COLUMN) and is_keyword(node, scope.rules.name):
        return CONSTANT
    return value or Value(gap=MISSING_COLUMN)


def is_keyword(node: exp.Column, dialect: str) -> bool:
    """Tell whether a name that is no known column is a pseudo-column, a sequence or a date part."""
    name = node.name.lower()
    if _KEYWORDS.fullmatch(name) or re.fullmatch(_PSEUDO_COLUMNS.get(dialect, ""), name):
        return True
    if node.table:
        return name in ("nextval", "currval")
    call = node.parent
    in_date_function = call is not None and re.search("date|time", function_name(call)) is not None
    is_unit = node.arg_key == "unit" or (in_date_function and isinstance(call, exp.Anonymous))
    return is_unit and _DATE_PART.fullmatch(name) is not None


def _nth(fields: Sequence[Field], position: str) -> Value:
    shown = [field for field in fields if not field.hidden]
    if 0 < int(position) <= known_prefix(shown):
        return shown[int(position) - 1].value
    return Value(gap="it reads a column by its position among unknown columns")


def _positional(node: exp.Expr, scope: Scope) -> Value:
    """Trace DuckDB's `#1` and Snowflake's `$1`. Elsewhere such a node is a parameter."""
    if node.name.isdigit() and (isinstance(node, exp.PositionalColumn) or scope.rules.name == "snowflake"):
        return _nth([field for _, field in scope.columns], node.name)
    return CONSTANT


def _placeholder(node: exp.Placeholder, scope: Scope) -> Value:
    """The value of a parameter, which may really be a column. sqlglot reads the bound in `items[:n]` as a parameter."""
    is_bound = isinstance(node.parent, exp.Bracket | exp.Slice)
    return (scope.resolve([scope.rules.key(scope.rules.fold(node.name))]) if is_bound else None) or CONSTANT


def _dynamic_name(node: exp.Expr, scope: Scope) -> Value:
    if node.this.is_string:
        return evaluate(exp.to_column(node.this.name, dialect=scope.rules.grammar), scope)
    return Value(gap="it reads a column whose name is in a variable")


def _unit(node: exp.Var, scope: Scope) -> Value:
    """The value of a date unit, which may really be a column.

    sqlglot turns the column in `date_trunc(grain, d)` into a keyword.
    """
    if node.arg_key != "unit" or _DATE_PART.fullmatch(node.name.lower()):
        return CONSTANT
    is_expression = scope.rules.name in ("duckdb", "postgres", "trino", "athena") and isinstance(node.parent, exp.Func)
    value = scope.resolve([node.name.lower()]) if is_expression else None
    return value if value and not value.gap else CONSTANT


def _star(node: exp.Expr, scope: Scope) -> Value:
    if substitute := scope.substitutes.get(id(node)):
        return substitute
    if isinstance(node.parent, exp.Count) and not isinstance(node, exp.Columns):
        return CONSTANT
    return as_struct(stars.expand(node, scope, evaluate))


def _dot(node: exp.Dot, scope: Scope) -> Value:
    right = node.expression
    if isinstance(right, exp.Star):
        return _star(node, scope)
    if keys := name_keys(node, scope):
        return scope.resolve(keys) or Value(gap=MISSING_COLUMN)
    if isinstance(right, exp.Identifier | exp.Literal):
        return member_of(evaluate(node.this, scope), right.name, scope.rules)
    # `x.f()` is a method of the column x where there are methods, else a function in the schema x.
    if keys := name_keys(node.this, scope):
        dialect = scope.rules.name
        is_method = dialect == "duckdb" or (dialect == "tsql" and _TSQL_METHODS.fullmatch(right.name.lower()))
        receiver = (scope.resolve(keys) if is_method else None) or CONSTANT
    else:
        receiver = evaluate(node.this, scope)
    call = evaluate(right, scope)
    return Value(used_as(receiver.edges, own_role(right), is_hash(right)) | call.edges, receiver.gap or call.gap)


def _subscript(node: exp.Expr, scope: Scope) -> Value:
    base = evaluate(node.this, scope)
    index = node.expression if isinstance(node, exp.StructExtract) else next(iter(node.expressions), exp.Null())
    if index.is_string or isinstance(index, exp.Identifier):
        return member_of(base, index.name, scope.rules)
    if base.members and index.is_int:
        shift = scope.rules.grammar.INDEX_OFFSET if isinstance(node, exp.Bracket) else 0  # sqlglot counts these from 0.
        return member_of(base, str(int(index.name) + shift), scope.rules)
    part = base if isinstance(index, exp.Slice) else element_of(base, scope.rules)
    return part.through(Role.TRANSFORMATION, _computed(node, scope, skip=node.this))


def _struct(node: exp.Struct, scope: Scope) -> Value:
    fields: list[Field] = []
    for item in node.expressions:
        if stars.is_star(item):
            fields += stars.expand(item, scope, evaluate)
        elif isinstance(item, exp.PropertyEQ) and not isinstance(item.this, exp.Identifier | exp.Literal):
            return _computed(node, scope)  # A map, whose keys are data.
        elif isinstance(item, exp.PropertyEQ):
            fields.append(Field(item.this.name, evaluate(item.expression, scope)))
        else:
            fields.append(Field(item.output_name, evaluate(item, scope)))
    return as_struct(fields)


def _tuple(node: exp.Expr, scope: Scope) -> Value:
    return as_struct([Field("", evaluate(item, scope)) for item in node.expressions])


def _array(node: exp.Array, scope: Scope) -> Value:
    if not node.expressions:
        return _computed(node, scope)
    item = merge([evaluate(child, scope) for child in node.expressions]).through(Role.TRANSFORMATION)
    return Value(item.edges, item.gap, element=item)


def _carried(node: exp.Expr, scope: Scope) -> Value:
    """Trace a node that returns its first operand's values, so that the fields of a struct stay apart."""
    if not isinstance(node.this, exp.Expr):
        return _computed(node, scope)
    others = _computed(node, scope, skip=node.this)
    if isinstance(node, exp.Window):
        others = merge([others, *_named_windows(node, scope)])
    value = evaluate(node.this, scope).through(own_role(node), others)
    return Value(value.edges, value.gap, element=value) if isinstance(node, exp.ArrayAgg) else value


def _named_windows(window: exp.Expr, scope: Scope) -> Iterable[Value]:
    remaining = dict(scope.windows)
    while (name := window.args.get("alias")) and (base := remaining.pop(name.name.lower(), None)):
        yield _computed(base, scope)
        window = base


def _unnested(node: exp.Expr, scope: Scope) -> Value:
    value = evaluate(node.this, scope)
    return element_of(value, scope.rules) if is_array(value, scope.rules) else value.derived()


def _lambda(node: exp.Lambda, scope: Scope) -> Value:
    names = [scope.rules.key_of(parameter) for parameter in node.expressions]
    body = evaluate(node.this, scope.with_locals(dict.fromkeys(names, CONSTANT)))
    if len(names) == 1 and _is_json_arrow(node):
        return merge([body, scope.resolve(names) or Value(gap=MISSING_COLUMN)]).derived()
    return body.derived()


def _is_json_arrow(node: exp.Lambda) -> bool:
    """Whether what looks like a lambda is the JSON operator.

    sqlglot reads the JSON operator in `f(doc -> 'key')` as a lambda.
    """
    start = node.this
    while isinstance(start, exp.Binary | exp.Cast):
        start = start.this
    return isinstance(start, exp.Literal) and not (node.parent and _TAKES_LAMBDAS.fullmatch(function_name(node.parent)))


def _comprehension(node: exp.Comprehension, scope: Scope) -> Value:
    items = evaluate(node.args["iterator"], scope)
    variables = [node.expression, *filter(None, [node.args.get("position")])]
    inner = scope.with_locals({scope.rules.key(variable.name): CONSTANT for variable in variables})
    return merge([items, _computed(node, inner, skip=node.args["iterator"])]).derived()


def _subquery(node: exp.Expr, scope: Scope) -> Value:
    """Trace a query used as a value. Its keys decide this value alone, so they are among its edges."""
    relation = scope.context.bind(node, scope)
    is_row = len(relation.fields) != 1 or node.unnest().args.get("kind") == "STRUCT"
    value = as_struct(relation.fields) if is_row else relation.fields[0].value
    return value.through(Role.IDENTITY, Value(relation.keys))


def _exists(node: exp.Exists, scope: Scope) -> Value:
    if not isinstance(node.this, exp.Query):  # Spark's function over arrays.
        return _computed(node, scope)
    relation = scope.context.bind(node.this, scope)
    return Value(relation.keys, typed="BOOLEAN")


def _cast(node: exp.Cast, scope: Scope) -> Value:
    """Keep the fields of a struct apart through a cast, which may rename them."""
    if not node.to.is_type(exp.DType.STRUCT, exp.DType.ARRAY):
        return _computed(node, scope)
    inner = evaluate(node.this, scope)
    value = inner.derived(node.to.sql(scope.rules.grammar))
    names = [field.name for field in node.to.expressions]
    if inner.members and len(names) == len(inner.members):
        by_name = set(names) == set(inner.members)
        members = inner.members if by_name else dict(zip(names, inner.members.values(), strict=True))
        value.members = {name: members[name].derived() for name in names}
    return value


_CARRIERS = (
    *(exp.Window, exp.Filter, exp.Order, exp.Limit, exp.IgnoreNulls, exp.RespectNulls, exp.HavingMax),
    *(exp.ArrayAgg, exp.AnyValue, exp.First, exp.Last, exp.Min, exp.Max, exp.ArgMin, exp.ArgMax),
    *(exp.Lag, exp.Lead, exp.FirstValue, exp.LastValue, exp.NthValue),
)
_HANDLERS: dict[type[exp.Expr], Callable[[Any, Scope], Value]] = {
    exp.Column: _column,
    exp.Dot: _dot,
    exp.Null: lambda _node, _scope: Value(typed=NULL_TYPE),
    exp.Var: _unit,
    exp.Placeholder: _placeholder,
    exp.DynamicIdentifier: _dynamic_name,
    exp.Struct: _struct,
    exp.Array: _array,
    exp.Lambda: _lambda,
    exp.Comprehension: _comprehension,
    exp.Exists: _exists,
    exp.Cast: _cast,
    exp.Explode: _unnested,
    exp.Tuple: _tuple,
    **dict.fromkeys((exp.Alias, exp.Paren), lambda node, scope: evaluate(node.this, scope)),
    **dict.fromkeys((exp.Star, exp.Columns), _star),
    **dict.fromkeys((exp.PositionalColumn, exp.Parameter), _positional),
    **dict.fromkeys((exp.Bracket, exp.StructExtract), _subscript),
    **dict.fromkeys((exp.Subquery, exp.Select, exp.Union, exp.Except, exp.Intersect), _subquery),
    **dict.fromkeys(_CARRIERS, _carried),
}
