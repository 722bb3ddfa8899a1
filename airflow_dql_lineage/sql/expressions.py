"""Trace one expression within a scope."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from sqlglot import exp

from airflow_dql_lineage.sql import containers, stars
from airflow_dql_lineage.sql.builtin_names import DATE_PART, is_keyword, is_option
from airflow_dql_lineage.sql.datatypes import cast_to, element_of, infer_type, is_array, member_of
from airflow_dql_lineage.sql.files import class_name, function_name
from airflow_dql_lineage.sql.operands import is_hash, operands, own_role, picks_by_key
from airflow_dql_lineage.sql.scope import MISSING_COLUMN, NOT_IN_ITEM, Scope
from airflow_dql_lineage.sql.subscripts import item_at, written_index
from airflow_dql_lineage.sql.values import (
    CONSTANT,
    NULL_TYPE,
    ByKey,
    Edge,
    Field,
    Role,
    Value,
    array_of,
    as_struct,
    combine,
    known_prefix,
    listed_array,
    merge,
    used_as,
)

_TSQL_METHODS = re.compile(r"value|query|exist|nodes|tostring|st(as\w+|distance|area|length|intersects|contains)")
_TAKES_LAMBDAS = re.compile(r"(?!json).*(list|array|transform|filter|apply|reduce|map).*")
_CHOICES = {exp.Case, exp.If, exp.Coalesce, exp.Concat, exp.DPipe, exp.Reverse}
_NESTED_TYPES = {exp.DType.STRUCT, exp.DType.ARRAY, exp.DType.MAP, exp.DType.VARIANT, exp.DType.OBJECT}
_LEAVES = (exp.Literal, exp.Identifier, exp.DataType, exp.Null, exp.Boolean, exp.JSONPath)


def evaluate(node: exp.Expr, scope: Scope) -> Value:
    """Find where an expression's value comes from."""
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
    if type(root) in _CHOICES and any(map(_has_parts, found.values())):
        chosen = _chosen(root, scope)
        value.members, value.element = chosen.members, chosen.element
        if isinstance(root, exp.Case | exp.If | exp.Coalesce):
            value.entry, value.at = chosen.entry, chosen.at
    return value


def _has_parts(value: Value) -> bool:
    return bool(value.members or value.at or value.entry or (value.element and value.element.members))


def _chosen(choice: exp.Expr, scope: Scope) -> Value:
    """Keep the fields apart when CASE, IF or COALESCE chooses among structs, or arrays of them are joined."""
    parts = [
        pair
        for child, role in operands(choice)
        for pair in (operands(child) if child.arg_key == "ifs" else [(child, role)])
    ]
    if isinstance(choice, exp.DPipe):
        parts = [(child, Role.TRANSFORMATION) for child in choice.flatten()]
    conditions = merge([evaluate(node, scope) for node, role in parts if role is Role.CONDITIONAL])
    results = merge([evaluate(node, scope) for node, role in parts if role is not Role.CONDITIONAL])
    return results.through(Role.TRANSFORMATION, conditions.used_as(Role.CONDITIONAL))


def _call(node: exp.Expr, scope: Scope) -> Value:
    """Trace a function that sqlglot has no class for."""
    name, arguments = node.name.lower(), node.expressions
    if name in ("row", "tuple"):
        return _tuple(node, scope)
    if name == "getvariable" and arguments and arguments[0].is_string:
        return _variable(arguments[0], scope)
    if name == "identifier" and arguments and scope.rules.name in ("spark", "databricks"):
        return _dynamic_name(exp.DynamicIdentifier(this=arguments[0].copy()), scope)
    is_qualified = isinstance(node.parent, exp.Dot) and node.arg_key == "expression"  # A method, or a user's own.
    if name in containers.FUNCTIONS and not is_qualified:
        return _container(node, scope)
    if len(arguments) == 2 and picks_by_key(node) and not is_qualified:
        return evaluate(arguments[0], scope).through(Role.AGGREGATION, _computed(node, scope, skip=arguments[0]))
    return _computed(node, scope)


def _container(node: exp.Expr, scope: Scope) -> Value:
    return containers.trace_call(node, scope, evaluate)


def _variable(name: exp.Expr, scope: Scope) -> Value:
    return scope.context.variables.get(f"@{name.name.lower()}", CONSTANT)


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
    if is_option(node, scope.rules.name):
        return CONSTANT
    keys = [scope.rules.key_of(node.args[part]) for part in ("catalog", "db", "table") if node.args.get(part)]
    if isinstance(this, exp.Parameter) and (source := scope.source(keys)):
        return _nth(source.fields, this.name)
    value = scope.resolve([*keys, scope.rules.key_of(this)])
    if (value is None or value.gap == MISSING_COLUMN) and is_keyword(node, scope.rules.name):
        return CONSTANT
    return value if value and value is not NOT_IN_ITEM else scope.context.lacking(scope.rules.key_of(this))


def _nth(fields: Sequence[Field], position: str) -> Value:
    shown = [field for field in fields if not field.hidden]
    if 0 < int(position) <= known_prefix(shown):
        return shown[int(position) - 1].value
    return Value(gap="it reads a column by its position among unknown columns")


def _positional(node: exp.Expr, scope: Scope) -> Value:
    """Trace DuckDB's `#1` and Snowflake's `$1`. Elsewhere such a node is a parameter or a variable."""
    if node.name.isdigit() and (isinstance(node, exp.PositionalColumn) or scope.rules.name == "snowflake"):
        return _nth([field for _, field in scope.columns], node.name)
    return _variable(node, scope)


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
    if node.arg_key != "unit" or DATE_PART.fullmatch(node.name.lower()):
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
        value = scope.resolve(keys)
        return value if value and value is not NOT_IN_ITEM else scope.context.lacking(keys[-1])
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
        key, first = written_index(node, index, scope.rules)
        is_from_zero = first == 0 and isinstance(node, exp.Bracket) and not isinstance(base.members, ByKey)
        return member_of(base, str(int(key or 0) + is_from_zero), scope.rules)
    part = (
        base.rearranged()
        if isinstance(index, exp.Slice)
        else item_at(base, *written_index(node, index, scope.rules), scope.rules)
    )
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
    value = as_struct(fields)
    if value.members and scope.rules.name == "snowflake":
        value.members = ByKey(value.members)
    return value


def _tuple(node: exp.Expr, scope: Scope) -> Value:
    return as_struct([Field("", evaluate(item, scope)) for item in node.expressions])


def _array(node: exp.Array, scope: Scope) -> Value:
    if not node.expressions:
        return Value(typed=_computed(node, scope).typed, element=Value(typed=NULL_TYPE))
    items = [evaluate(child, scope) for child in node.expressions]
    is_listed = not any(_is_several(child, scope.rules.name) for child in node.expressions)
    return listed_array(items) if is_listed else array_of(merge(items))


def _is_several(item: exp.Expr, dialect: str) -> bool:
    """Tell whether an item of an array stands for any number of them, as a star or `array(select ...)` does."""
    is_all_rows = isinstance(item, exp.Query | exp.Values) and len(item.parent.expressions if item.parent else ()) == 1
    # `table_syntax` writes Snowflake's `** array` as `~ array`.
    is_spread = stars.is_unpack(item) or (dialect == "snowflake" and isinstance(item, exp.BitwiseNot))
    return is_all_rows or is_spread or stars.is_star(item) or isinstance(item, exp.Columns | exp.Comprehension)


def _distinct(node: exp.Distinct, scope: Scope) -> Value:
    if len(node.expressions) != 1:
        return _computed(node, scope)
    return evaluate(node.expressions[0], scope).through(Role.TRANSFORMATION)


def _within_group(node: exp.WithinGroup, scope: Scope) -> Value:
    return _carried(node, scope) if isinstance(node.this, exp.ArrayAgg) else _computed(node, scope)


def _carried(node: exp.Expr, scope: Scope) -> Value:
    """Trace a node that returns its first operand's values, so that the fields of a struct stay apart."""
    if not isinstance(node.this, exp.Expr):
        return _computed(node, scope)
    others = _computed(node, scope, skip=node.this)
    if isinstance(node, exp.Window):
        others = merge([others, *_named_windows(node, scope)])
    value = evaluate(node.this, scope).through(own_role(node), others)
    if value.members and isinstance(node, exp.Min | exp.Max):
        return containers.ranked(value)
    is_array_of_values = isinstance(node, exp.ArrayAgg) or node.args.get("count")  # `max_by(value, key, 3)`
    return Value(value.edges, value.gap, element=value) if is_array_of_values else value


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
    """Keep the fields of a struct apart through a cast."""
    if node.to.this not in _NESTED_TYPES:
        return _computed(node, scope)
    return cast_to(evaluate(node.this, scope), node.to, scope.rules)


_CARRIERS = (
    *(exp.Window, exp.Filter, exp.Order, exp.Limit, exp.IgnoreNulls, exp.RespectNulls, exp.HavingMax),
    *(exp.ArrayAgg, exp.AnyValue, exp.First, exp.Last, exp.Min, exp.Max, exp.ArgMin, exp.ArgMax),
    *(exp.Lag, exp.Lead, exp.FirstValue, exp.LastValue, exp.NthValue),
)
_HANDLERS: dict[type[exp.Expr], Callable[[Any, Scope], Value]] = {
    **{kind: _container for kind in exp.ALL_FUNCTIONS if class_name(kind) in containers.FUNCTIONS},
    **dict.fromkeys((exp.Anonymous, exp.AnonymousAggFunc, exp.CombinedAggFunc), _call),
    exp.Column: _column,
    exp.Distinct: _distinct,
    exp.WithinGroup: _within_group,
    exp.Dot: _dot,
    exp.Null: lambda _node, _scope: Value(typed=NULL_TYPE),
    exp.Var: _unit,
    exp.Placeholder: _placeholder,
    exp.DynamicIdentifier: _dynamic_name,
    exp.Struct: _struct,
    exp.Array: _array,
    exp.ToMap: lambda node, scope: containers.braced_map(node, scope, evaluate),
    exp.Lambda: _lambda,
    exp.Comprehension: _comprehension,
    exp.Exists: _exists,
    **dict.fromkeys((exp.Cast, exp.TryCast), _cast),
    **dict.fromkeys((exp.Explode, exp.ExplodeOuter), _unnested),
    exp.Tuple: _tuple,
    **dict.fromkeys((exp.Alias, exp.Paren, exp.StarMap), lambda node, scope: evaluate(node.this, scope)),
    **dict.fromkeys((exp.Star, exp.Columns), _star),
    **dict.fromkeys((exp.PositionalColumn, exp.Parameter), _positional),
    **dict.fromkeys((exp.Bracket, exp.StructExtract), _subscript),
    **dict.fromkeys((exp.Subquery, exp.Select, exp.Union, exp.Except, exp.Intersect), _subquery),
    **dict.fromkeys(_CARRIERS, _carried),
}
