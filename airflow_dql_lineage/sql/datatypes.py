"""Types: the insides of structs and arrays, and the type of an expression."""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import lru_cache

from sqlglot import exp
from sqlglot.errors import SqlglotError
from sqlglot.optimizer.annotate_types import annotate_types

from airflow_dql_lineage.sql.dialects import Rules, rules_for
from airflow_dql_lineage.sql.values import CONSTANT, NULL_TYPE, ByKey, Field, Guess, Key, Role, Value, wildcard

_MAX_TYPE_NESTING = 1_000
_NESTED = re.compile(r"(?i)[<\[]|\b(?:struct|array|map|row|object)\(")


@lru_cache(maxsize=1024)
def _parse(text: str, dialect: str) -> exp.DataType | None:
    if text.count("(") + text.count("<") > _MAX_TYPE_NESTING:
        return None
    try:
        return exp.DataType.build(text, dialect=rules_for(dialect).grammar)
    except (SqlglotError, ValueError):
        return None


def is_nested(type_name: str | None) -> bool:
    """Whether a type has fields or items, and so bears on a query's columns and edges."""
    return bool(_NESTED.search(type_name or ""))


def type_of(value: Value, rules: Rules) -> exp.DataType | None:
    """Parse a value's type, if it is known."""
    return _parse(text, rules.name) if (text := value.type) else None


def is_array(value: Value, rules: Rules) -> bool:
    return value.element is not None or bool(
        (kind := type_of(value, rules)) and kind.is_type(exp.DType.ARRAY, exp.DType.LIST)
    )


def is_map(value: Value, rules: Rules) -> bool:
    return value.entry is not None or bool((kind := type_of(value, rules)) and kind.is_type(exp.DType.MAP))


def entry_fields(value: Value, rules: Rules) -> list[Field]:
    """Turn a map into a column of keys and one of values."""
    return spread(value.entry, rules) if value.entry else [Field(name, value.derived()) for name in ("key", "value")]


def element_of(value: Value, rules: Rules) -> Value:
    """Give one item of an array."""
    if value.element:
        return value.element
    kind = type_of(value, rules)
    inner = kind.expressions if kind and kind.is_type(exp.DType.ARRAY, exp.DType.LIST) else []
    return value.derived(inner[0].sql(rules.grammar) if inner else None)


def place_in(array: Value) -> Value:
    """Give the position of an item. Among items that the query lists, it comes from no column."""
    return CONSTANT if array.at else array.derived()


def members_of(value: Value, rules: Rules) -> dict[str, Value] | None:
    """Give the fields of a struct; None for anything not known to be one."""
    if value.members:
        return value.members
    kind = type_of(value, rules)
    if not kind or not kind.is_type(exp.DType.STRUCT):
        return None
    fields = [field for field in kind.expressions if isinstance(field, exp.ColumnDef) and field.kind]
    return {field.name: value.derived(field.args["kind"].sql(rules.grammar)) for field in fields} or None


def member_of(value: Value, name: str, rules: Rules) -> Value:
    """Give one field of a struct, or of a document such as JSON."""
    if value.entry:
        return under_key(value, name, rules)
    members = members_of(value, rules) or {}
    if found := members.get(name) or next((v for key, v in members.items() if key.lower() == name.lower()), None):
        return found
    if isinstance(members, ByKey):
        return Value(typed=NULL_TYPE)
    if name.isdigit() and 0 < int(name) <= len(members):
        return list(members.values())[int(name) - 1]
    if value.members:
        return Value(gap="it reads a field that its struct does not have")
    # Spark reads a field of every item at once.
    return member_of(value.element, name, rules).derived() if value.element else value.derived()


def under_key(built: Value, key: Key | None, rules: Rules) -> Value:
    """Give what a map built in the query holds under a key; None for a key that is computed. Its keys only choose."""
    if built.at and key is not None:
        return built.at(key)
    keys, values = (field.value for field in entry_fields(built, rules))
    return values.through(Role.TRANSFORMATION, keys.used_as(Role.CONDITIONAL))


def spread(value: Value, rules: Rules) -> list[Field]:
    """Turn a struct into columns."""
    if members := members_of(value, rules):
        return [Field(name, member) for name, member in members.items()]
    if value.gap is None and len({column for column, role, _ in value.edges if role.is_direct}) > 1:
        return [wildcard(Value(gap="it comes from a struct whose fields are unknown"))]
    return [wildcard(value.derived())]


def cast_to(value: Value, kind: exp.DataType, rules: Rules) -> Value:
    """Give a value a nested type, which may rename the fields of a struct."""
    result, parts = value.derived(kind.sql(rules.grammar)), kind.expressions
    if not parts or value.entry:  # Snowflake's VARIANT, OBJECT and ARRAY have no parts.
        kept = value.through(Role.TRANSFORMATION)
        result.members, result.element, result.entry = kept.members, kept.element, kept.entry
        result.at = kept.at
    elif value.element and value.element.members and isinstance(parts[0], exp.DataType):
        result.element = cast_to(value.element, parts[0], rules)
    elif value.members and len(parts) == len(value.members) and kind.is_type(exp.DType.STRUCT):
        names = [part.name for part in parts]
        by_name = set(names) == set(value.members)
        members = value.members if by_name else dict(zip(names, value.members.values(), strict=True))
        result.members = {name: members[name].derived() for name in names}
    if parts and value.element and (at := value.at) and isinstance(inner := parts[0], exp.DataType):
        result.at = lambda place: cast_to(at(place), inner, rules)
    return result


def infer_type(node: exp.Expr, operands: Mapping[int, Value], rules: Rules) -> str | None:
    """Ask sqlglot for an expression's type, given the values of some of its nodes by identity."""
    if isinstance(node, exp.Cast):
        return node.to.sql(rules.grammar)
    if not rules.guesses_types and not any(is_nested(one.type) for one in operands.values()):
        return None
    copy = node.copy()
    for original, twin in list(zip(node.dfs(), copy.dfs(), strict=True)):
        if operand := operands.get(id(original)):
            stand_in = exp.Column()
            stand_in.type = type_of(operand, rules) or exp.DataType.build(exp.DType.UNKNOWN)
            twin.replace(stand_in)
    try:
        kind = annotate_types(copy, dialect=rules.grammar, overwrite_types=False).type
    except (SqlglotError, AttributeError, TypeError, ValueError):
        return None
    if not kind or any(part.is_type(exp.DType.UNKNOWN) for part in kind.find_all(exp.DataType)):
        return None
    if _is_widened(copy, kind):
        return None
    return NULL_TYPE if kind.is_type(exp.DType.NULL) else Guess(kind.sql(rules.grammar))


def _is_widened(annotated: exp.Expr, kind: exp.DataType) -> bool:
    """Whether the warehouse may give this number a wider type than sqlglot does.

    Each warehouse sizes sums and decimal results in its own way, and sqlglot follows none of them.
    """
    if not kind.is_type(*exp.DataType.NUMERIC_TYPES) or isinstance(annotated, exp.Count):
        return False
    nodes = list(annotated.dfs(prune=lambda node: isinstance(node, exp.Cast | exp.Predicate | exp.Count)))
    if any(isinstance(node, exp.Literal) and node.is_number and not node.is_int for node in nodes):
        return True
    if any(isinstance(node, exp.Sum | exp.Avg) and not node.this.is_type(exp.DType.DOUBLE) for node in nodes):
        return True
    decimals = [node.type for node in nodes if node.is_type(exp.DType.DECIMAL)]
    is_computed = any(
        isinstance(node, exp.Binary | exp.Round) and not isinstance(node, exp.Predicate | exp.Connector)
        for node in nodes
    )
    return bool(decimals) and (is_computed or any(other != kind for other in decimals))
