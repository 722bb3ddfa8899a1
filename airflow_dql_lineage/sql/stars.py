"""Expand `*`, `t.*`, `struct.*` and COLUMNS(...), with their modifiers."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import replace
from fnmatch import fnmatchcase

from sqlglot import exp

from airflow_dql_lineage.sql.datatypes import spread
from airflow_dql_lineage.sql.scope import MISSING_COLUMN, Scope, Source
from airflow_dql_lineage.sql.values import Field, Value, as_struct, unknown_columns, wildcard

Evaluate = Callable[[exp.Expr, Scope], Value]
Columns = list[tuple[Source | None, Field]]

_PATTERNS = (exp.Like, exp.ILike, exp.Glob, exp.SimilarTo, exp.RegexpFullMatch)
_LIKE_TO_GLOB = str.maketrans({"%": "*", "_": "?", "*": "[*]", "?": "[?]", "[": "[[]"})


class _UnknownTestError(Exception):
    """A test on column names that only the warehouse can work out."""


def is_unpack(node: exp.Expr | None) -> bool:
    """Tell whether a node is DuckDB's `unpack(columns(...))`, which is `*columns(...)` spelled out."""
    return isinstance(node, exp.Anonymous) and node.name.lower() == "unpack"


def is_star(node: exp.Expr) -> bool:
    """Tell whether a node stands for several columns as they are."""
    if isinstance(node, exp.Not):
        return isinstance(node.this, _PATTERNS) and is_star(node.this)
    if isinstance(node, (exp.Column, *_PATTERNS)):
        return isinstance(node.this, exp.Star) or (isinstance(node.this, exp.Column) and node.this.is_star)
    return isinstance(node.expression if isinstance(node, exp.Dot) else node, exp.Star)


def expand(node: exp.Expr, scope: Scope, evaluate: Evaluate) -> list[Field]:
    """List the columns that a star or a COLUMNS expression stands for."""
    if isinstance(node, exp.Columns):
        selector = node.this
        return expand(selector, scope, evaluate) if is_star(selector) else _select(_own_fields(scope), selector)
    if isinstance(node, (exp.Not, *_PATTERNS)):
        pattern = node.this if isinstance(node, exp.Not) else node
        return _select(expand(pattern.this, scope, evaluate), node)
    columns: Columns
    if isinstance(node, exp.Dot):
        star, columns = node.expression, [(None, field) for field in spread(evaluate(node.this, scope), scope.rules)]
    elif isinstance(node, exp.Column):
        star, columns = node.this, _qualified([scope.rules.key_of(part) for part in node.parts[:-1]], scope)
    else:
        star, columns = node, list(scope.columns)
    columns = [column for column in columns if not column[1].hidden]
    return _modified(columns, star, scope, evaluate) if any(star.args.values()) else [field for _, field in columns]


def _own_fields(scope: Scope) -> list[Field]:
    return [field for _, field in scope.columns if not field.hidden]


def _qualified(keys: list[str], scope: Scope) -> Columns:
    around: Scope | None = scope
    while around:
        if source := around.source(keys):
            return [(source, field) for field in source.fields]
        around = around.outer
    return [(None, field) for field in spread(scope.resolve(keys) or Value(gap=MISSING_COLUMN), scope.rules)]


def _modified(columns: Columns, star: exp.Expr, scope: Scope, evaluate: Evaluate) -> list[Field]:
    """Apply EXCLUDE, REPLACE, RENAME and ILIKE."""
    rules = scope.rules

    def target(name: exp.Expr) -> tuple[str, str]:
        if not isinstance(name, exp.Column):
            return "", rules.key_of(name)
        return rules.key_of(name.args["table"]) if name.table else "", rules.key_of(name.this)

    columns, excepted = _less_members(columns, star.args.get("except_") or [], scope)
    excluded = {target(name) for name in excepted}
    renamed = {target(item.this): rules.stored(item.args["alias"]) for item in star.args.get("rename") or ()}
    replaced = {rules.key_of(item.args["alias"]): item for item in star.args.get("replace") or ()}
    if not any(field.wildcard for _, field in columns):
        named_here = {name for _, name in (*excluded, *renamed)} | replaced.keys()
        scope.context.missing.extend(sorted(named_here - {rules.key(field.name) for _, field in columns}))
    fields = []
    for source, field in columns:
        key = rules.key(field.name)
        spellings = [("", key), (source.path[-1] if source and source.path else "", key)]
        if field.wildcard:
            fields.append(field)
        elif excluded.isdisjoint(spellings):
            value = evaluate(replaced.pop(key), scope) if key in replaced else field.value
            name = next((renamed.pop(spelling) for spelling in spellings if spelling in renamed), field.name)
            fields.append(replace(field, name=name, value=value))
    if fields and fields[-1].wildcard and replaced:  # Their names and values are known, but not their places.
        named = [Field(rules.stored(item.args["alias"]), evaluate(item, scope)) for item in replaced.values()]
        fields += [*named, wildcard(fields[-1].value)]
    if pattern := star.args.get("ilike"):
        return _select(fields, exp.ILike(this=exp.Star(), expression=pattern.copy()))
    return fields


def _less_members(columns: Columns, names: list[exp.Expr], scope: Scope) -> tuple[Columns, list[exp.Expr]]:
    """Apply Spark's `except (column.field)`, and give the names of whole columns that are left to exclude."""
    rules, whole = scope.rules, []
    for name in names:
        keys = [rules.key_of(part) for part in name.parts] if isinstance(name, exp.Column) else []
        start = next((length for length in range(len(keys) - 1, 0, -1) if scope.source(keys[:length])), 0)
        if len(keys) - start > 1 and rules.name in ("databricks", "spark"):
            item = scope.source(keys[:start]) if start else None
            columns = [
                (source, _less_member(field, keys[start:], scope) if item in (None, source) else field)
                for source, field in columns
            ]
        else:
            whole.append(name)
    return columns, whole


def _less_member(field: Field, path: list[str], scope: Scope) -> Field:
    """Take a field out of a struct built in the query. A stored struct keeps its one origin."""
    if scope.rules.key(field.name) != path[0] or not field.value.members:
        return field
    members = (Field(name, value) for name, value in field.value.members.items())
    kept = [_less_member(member, path[1:], scope) for member in members if [scope.rules.key(member.name)] != path[1:]]
    return replace(field, value=as_struct(kept))


def _select(fields: list[Field], test: exp.Expr) -> list[Field]:
    try:
        return [field for field in fields if field.wildcard or _passes(field.name, test)]
    except (_UnknownTestError, re.error):
        return [unknown_columns("it is picked by a test on column names that cannot be worked out")]


def _passes(name: str, test: exp.Expr) -> bool:
    if isinstance(test, exp.Lambda | exp.Paren):
        return _passes(name, test.this)
    if isinstance(test, exp.Not):
        return not _passes(name, test.this)
    if isinstance(test, exp.And | exp.Or):
        return (all if isinstance(test, exp.And) else any)(_passes(name, side) for side in test.flatten())
    if test.is_string:
        return re.search(test.name, name) is not None
    if isinstance(test, exp.Array):
        return name.lower() in [_text(item).lower() for item in test.expressions]
    return _compares(name, test) != bool(test.args.get("negate"))


def _compares(name: str, test: exp.Expr) -> bool:
    if not isinstance(test.this, exp.Identifier | exp.Column | exp.Star):
        raise _UnknownTestError
    if isinstance(test, exp.In):
        return name in map(_text, test.expressions)
    text = _text(test.expression)
    comparisons: dict[type[exp.Expr], Callable[[], object]] = {
        exp.EQ: lambda: name == text,
        exp.NEQ: lambda: name != text,
        exp.Like: lambda: fnmatchcase(name, text.translate(_LIKE_TO_GLOB)),
        exp.ILike: lambda: fnmatchcase(name.lower(), text.lower().translate(_LIKE_TO_GLOB)),
        exp.Glob: lambda: fnmatchcase(name, text),
        exp.StartsWith: lambda: name.startswith(text),
        exp.EndsWith: lambda: name.endswith(text),
        exp.Contains: lambda: text in name,
        exp.RegexpLike: lambda: re.search(text, name),
        exp.RegexpFullMatch: lambda: re.fullmatch(text, name),
        exp.SimilarTo: lambda: re.fullmatch(text, name),
    }
    if type(test) not in comparisons:
        raise _UnknownTestError
    return bool(comparisons[type(test)]())


def _text(node: exp.Expr | None) -> str:
    if node is None or not node.is_string:
        raise _UnknownTestError
    return node.name
