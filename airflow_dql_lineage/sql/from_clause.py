"""Fill a scope from a FROM clause and its joins."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace

from sqlglot import exp

from airflow_dql_lineage.sql.datatypes import element_of, place_in
from airflow_dql_lineage.sql.expressions import evaluate
from airflow_dql_lineage.sql.guard import describe
from airflow_dql_lineage.sql.pivots import pivoted
from airflow_dql_lineage.sql.scope import MISSING_COLUMN, Scope, Source
from airflow_dql_lineage.sql.table_functions import element_fields, function_fields, values_fields
from airflow_dql_lineage.sql.values import (
    Edge,
    Field,
    Relation,
    Role,
    Value,
    merge,
    unknown_columns,
    used_as,
    with_distinct_names,
)

# Elsewhere, the columns of USING move to the front.
_USING_KEEPS_ORDER = {"duckdb", "sqlite", "clickhouse"}


def alias_columns(node: exp.Expr, scope: Scope) -> list[str]:
    """List the names in `as t (a, b)`."""
    alias = node.args.get("alias")
    columns = alias.columns if isinstance(alias, exp.TableAlias) else []
    return [scope.rules.stored(name.this if isinstance(name, exp.ColumnDef) else name) for name in columns]


class FromClause:
    """Adds FROM items to a scope from left to right, and gathers the keys that they bring."""

    def __init__(self, scope: Scope, lookup: Callable[[exp.Expr], Relation | None]) -> None:
        self.scope = scope
        self.keys: set[Edge] = set()
        self._rules = scope.rules
        self._lookup = lookup
        """Gives the table, CTE or file that a node names; None if it names none."""

    def add(self, item: exp.Expr) -> None:
        """Add an item, and whatever is joined to it."""
        self.scope.absorb(self._read(item))
        if isinstance(item, exp.Table | exp.Subquery | exp.TableFromRows):
            self.add_joins(item)

    def add_joins(self, holder: exp.Expr) -> None:
        for join in holder.args.get("joins") or ():
            if join.kind == "ARRAY":
                self._array_join([join.this, *join.expressions])
            else:
                self._join(join)
            for pivot in join.args.get("pivots") or ():
                self.replace_all(pivot, pivoted(pivot, self.scope))
        for lateral in holder.args.get("laterals") or ():
            self.scope.absorb(self._read(lateral))

    def replace_all(self, clause: exp.Expr, relation: Relation) -> None:
        """Put the result of a clause such as PIVOT in place of everything read so far."""
        self.scope = Scope(self.scope.context, self.scope.outer)
        self.scope.add(self._source(clause, relation))

    def _read(self, item: exp.Expr) -> Scope:
        """Give a scope that holds just one item."""
        if isinstance(item, exp.Final) or (
            isinstance(item, exp.Lateral) and not item.args.get("alias") and isinstance(item.this, exp.Unnest)
        ):
            item = item.this
        inner = FromClause(Scope(self.scope.context, self.scope), self._lookup)
        if isinstance(item, exp.Subquery) and _is_bracketed_join(item):
            inner.add(item.this)
            if item.alias:
                inner.replace_all(item, Relation([field for _, field in inner.scope.columns]))
        else:
            inner.scope.add(inner._source(item, self._relation(item)))
        for pivot in item.args.get("pivots") or ():
            relation = pivoted(pivot, inner.scope)
            inner.replace_all(pivot, relation)
            if not pivot.alias:
                inner.scope.add_qualifier(Source(self._path(item), relation.fields, self._rules))
        if isinstance(item, exp.Table | exp.Subquery) and isinstance(item.parent, exp.Join):
            inner.add_joins(item)
        self.keys |= inner.keys
        return inner.scope

    def _source(self, item: exp.Expr, relation: Relation) -> Source:
        self.keys |= relation.keys
        if not (isinstance(item, exp.Unnest) and self._rules.name == "bigquery"):
            relation = relation.renamed(alias_columns(item, self.scope))
        fields = relation.fields + self._ordinal(item)
        if isinstance(item, exp.Unnest | exp.Lateral) and item.alias_column_names and self._rules.name != "snowflake":
            fields = [replace(field, prevails=True) for field in fields]
        if self._rules.name == "duckdb" and not isinstance(item, exp.Table):
            fields = with_distinct_names(fields, self._rules.key)
        return Source(self._path(item), fields, self._rules)

    def _ordinal(self, item: exp.Expr) -> list[Field]:
        """Give the column of UNNEST's WITH OFFSET or WITH ORDINALITY."""
        item = item.this if isinstance(item, exp.Lateral) else item
        offset = item.args.get("offset") if isinstance(item, exp.Unnest) else None
        if not offset:
            return []
        name = self._rules.stored(offset) if isinstance(offset, exp.Expr) else "ordinality"
        return [Field(name, merge([place_in(evaluate(array, self.scope)) for array in item.expressions]))]

    def _path(self, item: exp.Expr) -> tuple[str, ...]:
        alias = item.args.get("alias")
        if isinstance(alias, exp.TableAlias) and alias.this:
            return (self._rules.key_of(alias.this),)
        if isinstance(item, exp.Table) and isinstance(item.this, exp.Identifier | exp.Dot):
            return tuple(self._rules.key_of(part) for part in item.parts)
        return ()

    def _relation(self, item: exp.Expr) -> Relation:
        try:
            if relation := self._lookup(item):
                return relation
            body = item.this if isinstance(item, exp.Lateral | exp.Subquery) else item
            if isinstance(body, exp.Query) or (
                isinstance(item, exp.Subquery) and isinstance(body, exp.Pivot | exp.Values)
            ):
                is_lateral = isinstance(item, exp.Lateral) or self._rules.name == "duckdb"
                return self.scope.context.bind(body, self.scope if is_lateral else self.scope.outer)
            return Relation(self._generated(item))
        except Exception as error:  # noqa: BLE001 - an unforeseen shape must not cost the other items
            return Relation([unknown_columns(describe(error))])

    def _generated(self, item: exp.Expr) -> list[Field]:
        """Give the columns of an item that is neither a table nor a query."""
        scope = self.scope
        names = alias_columns(item, scope)
        alias = self._rules.stored(item.args["alias"].this) if item.alias and not names else ""
        if isinstance(item, exp.Values):
            return values_fields(item, scope)
        if isinstance(item, exp.Alias | exp.AtIndex | exp.Pivot):
            return self._navigated(item)
        if functions := item.args.get("rows_from"):
            return [field for function in functions for field in self._generated(function) if not field.hidden]
        if isinstance(item, exp.Table) and isinstance(item.this, exp.Identifier | exp.Dot):
            array = scope.resolve([self._rules.key_of(part) for part in item.parts]) or Value(gap=MISSING_COLUMN)
            return element_fields(array, alias or item.name, scope)
        if isinstance(item, exp.Unnest):
            return function_fields(item, scope, names[0] if names and self._rules.name == "bigquery" else alias)
        fields = function_fields(item.this, scope, alias)
        if item.args.get("ordinality"):
            fields.append(Field("ordinality", merge([field.value for field in fields]).derived()))
        return fields

    def _navigated(self, item: exp.Expr) -> list[Field]:
        """Read Redshift's `o.lines as line at position`, and its UNPIVOT of an object."""
        if isinstance(item, exp.Pivot):
            return self._navigated(item.this)
        if isinstance(item, exp.AtIndex):
            fields = self._navigated(item.this)
            return [*fields, Field(self._rules.stored(item.expression), fields[0].value, prevails=True)]
        name = self._rules.stored(item.args["alias"]) if item.alias else ""
        return [Field(name, evaluate(item, self.scope).derived(), prevails=True)]

    def _array_join(self, items: Iterable[exp.Expr]) -> None:
        """ClickHouse's ARRAY JOIN adds a column of items, or without an alias replaces the array."""
        for item in items:
            node = exp.column(item.name, item.db or None) if isinstance(item, exp.Table) else item
            field = Field(
                item.alias_or_name, element_of(evaluate(node, self.scope), self._rules), hidden=bool(item.alias)
            )
            columns = [(source, field if old.name == field.name else old) for source, old in self.scope.columns]
            if not any(old is field for _, old in columns):
                columns.append((Source((), [field], self._rules), field))
            self.scope.set_columns(columns)

    def _join(self, join: exp.Join) -> None:
        right = self._read(join.this)
        left = self.scope
        if join.kind in ("SEMI", "ANTI") and self._rules.name != "clickhouse":  # The right side only filters.
            self.scope = Scope(left.context, left.outer)
            self.scope.absorb(left)
        if shared := self._shared_names(join, right):
            self._join_using(join, shared, right)
        else:
            self.scope.absorb(right)
        for condition in filter(None, (join.args.get("on"), join.args.get("match_condition"))):
            self.keys |= key_edges(condition, Role.JOIN, self.scope)
        self.scope = left

    def _shared_names(self, join: exp.Join, right: Scope) -> list[str]:
        rules = self._rules
        if join.method != "NATURAL":
            names = (name.this if isinstance(name, exp.Column) else name for name in join.args.get("using") or ())
            return [rules.stored(name) for name in names]
        # A side whose columns are unknown may share any name.
        names_in_order = {
            rules.key(f.name): f.name for _, f in self.scope.columns + right.columns if not f.hidden and not f.wildcard
        }
        return [name for key, name in names_in_order.items() if self.scope.own_column(key) and right.own_column(key)]

    def _join_using(self, join: exp.Join, names: list[str], right: Scope) -> None:
        """Merge each shared column into one, whose value comes from the side that keeps its rows."""
        scope, key = self.scope, self._rules.key
        merged = {}
        for name in names:
            ours, theirs = (side.own_column(key(name)) or scope.context.lacking(key(name)) for side in (scope, right))
            if join.method != "NATURAL" or not (ours.gap or theirs.gap):
                self.keys |= used_as(ours.edges | theirs.edges, Role.JOIN)
                scope.context.key_gaps.update(filter(None, (ours.gap, theirs.gap)))
            if join.side == "FULL":
                merged[key(name)] = Field(name, merge([ours, theirs]).through(Role.TRANSFORMATION))
            else:
                # In an inner join the two are equal, so either will do.
                use_theirs = join.side == "RIGHT" or (not join.side and ours.gap and not theirs.gap)
                merged[key(name)] = Field(name, theirs if use_theirs else ours)
        nowhere = Source((), [], self._rules)
        columns = []
        for source, field in scope.columns:
            if key(field.name) not in merged or field.wildcard:
                columns.append((source, field))
            elif self._rules.name in _USING_KEEPS_ORDER:
                columns.append((source, replace(merged[key(field.name)], name=field.name)))
        placed = {key(field.name) for _, field in columns}
        front = [(nowhere, field) for name, field in merged.items() if name not in placed]
        rest = [(source, field) for source, field in right.columns if key(field.name) not in merged]
        self.scope.absorb(right)
        scope.set_columns(front + columns + rest)
        if self._rules.name == "snowflake":  # After USING, it does not refuse any other name that both sides hold.
            scope.leftmost_wins = True


def key_edges(node: exp.Expr, role: Role, scope: Scope) -> frozenset[Edge]:
    """Give the columns that a key reads. What cannot be traced is left out, since no column's value rests on it."""
    try:
        value = evaluate(node, scope)
    except Exception:  # noqa: BLE001 - an unforeseen shape must not cost the columns
        return frozenset()
    scope.context.key_gaps.update(filter(None, [value.gap]))
    return used_as(value.edges, role)


def _is_bracketed_join(item: exp.Subquery) -> bool:
    inner = item.this
    while isinstance(inner, exp.Subquery) and not any(map(inner.args.get, ("alias", "joins", "pivots"))):
        inner = inner.this
    return isinstance(inner, exp.Table | exp.Subquery)
