"""Which columns a table must have for a query to run, where we have no full list of them."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from sqlglot import exp
from sqlglot.errors import SqlglotError
from sqlglot.optimizer.scope import Scope, traverse_scope

from airflow_dql_lineage.dql.graph import Node
from airflow_dql_lineage.sql import Column, Query, TableName

# Read in another warehouse's dialect, the unit in `dateadd(day, ...)` looks like a column.
_DATE_PARTS = {"year", "quarter", "month", "week", "day", "hour", "minute", "second"}


def columns_in_use(query: Query, meanings: Mapping[TableName, Node]) -> dict[TableName, tuple[Column, ...]]:
    """A column counts only if a single table can have it, or if a single one of them documents it."""
    statement = query.statements[-1]
    if any(map(_takes_star_by_position, statement.find_all(exp.Select))):
        return {}
    used: dict[TableName, dict[str, Column]] = defaultdict(dict)
    try:
        for scope in traverse_scope(statement):
            for identifier, table in _Owners(query, meanings).of_columns(scope):
                name = query.rules.stored(identifier)
                known = meanings[table].columns.get(name.lower())
                used[table].setdefault(query.rules.key(name), Column(name, known.type if known else None))
    except (SqlglotError, RecursionError):
        return {}
    return {table: tuple(columns.values()) for table, columns in used.items()}


def _takes_star_by_position(select: exp.Select) -> bool:
    """Then a part of the columns would be matched up wrongly."""
    holder = select.parent
    while isinstance(holder, exp.Subquery) and not holder.alias:
        holder = holder.parent
    renamed = isinstance(holder, exp.CTE | exp.Subquery) and bool(holder.alias_column_names)
    return (isinstance(holder, exp.SetOperation) or renamed) and select.is_star


class _Owners:
    def __init__(self, query: Query, meanings: Mapping[TableName, Node]) -> None:
        self._tables, self._meanings = query.references.tables, meanings

    def of_columns(self, scope: Scope) -> Iterator[tuple[exp.Expr, TableName]]:
        if not isinstance(select := scope.expression, exp.Select):
            return
        aliases = {one.alias.lower(): one for one in select.expressions if isinstance(one, exp.Alias)}
        for column in scope.find_all(exp.Column):
            if isinstance(column.this, exp.Identifier) and (table := self._owner(column, scope, aliases)):
                yield column.this, table
        for join in select.args.get("joins") or ():
            sources = _sources(scope)
            for key in (join.args.get("using") or ()) if len(sources) == 2 else ():
                for source in sources.values():
                    found = self._holders([source], key.name.lower())
                    yield from ((key, table) for table in found if table and len(found) == 1)

    def _owner(self, column: exp.Column, scope: Scope, aliases: Mapping[str, exp.Expr]) -> TableName | None:
        name = column.name.lower()
        if column.table:
            around: Scope | None = scope
            while around and column.table.lower() not in _sources(around):
                around = around.parent
            holders = self._holders([_sources(around)[column.table.lower()]] if around else [], name)
            in_doubt = False
        else:
            holders = self._holders(list(_sources(scope).values()), name)
            is_alias = name in aliases and column.find_ancestor(exp.Alias) is not aliases[name]
            is_unit = name in _DATE_PARTS and isinstance(column.parent, exp.Anonymous)
            in_doubt = is_alias or is_unit or scope.is_subquery
        if in_doubt or len(holders) > 1:
            holders = {table for table in holders if table and name in self._meanings[table].columns}
        return holders.pop() if len(holders) == 1 else None

    def _holders(self, sources: list[object], name: str) -> set[TableName | None]:
        """The tables that may have the column. None stands for anything else that may."""
        found: set[TableName | None] = set()
        seen = set(map(id, sources))
        for source in sources:
            if isinstance(source, Scope) and isinstance(source.expression, exp.Select):
                if name in (one.lower() for one in (*source.outer_columns, *source.expression.named_selects)):
                    return {None}
                behind = [one for one in _behind_stars(source) if id(one) not in seen]
                seen.update(map(id, behind))
                sources += behind
            elif (table := self._tables.get(id(source))) and (node := self._meanings.get(table)):
                if not node.has_all_columns or name in node.columns:
                    found.add(table)
            else:
                found.add(None)
        return found


def _sources(scope: Scope) -> dict[str, object]:
    return {alias.lower(): source for alias, (_, source) in scope.selected_sources.items()}


def _behind_stars(scope: Scope) -> Iterator[object]:
    sources = _sources(scope)
    for item in scope.expression.expressions:
        star = item.this if isinstance(item, exp.Column) else item
        if isinstance(star, exp.Star):
            alias = item.text("table").lower()
            if star.args.get("rename"):
                yield None
            else:
                yield from (source for name, source in sources.items() if alias in ("", name))
