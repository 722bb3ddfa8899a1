"""Tell what each name in a FROM clause is: a table, a CTE, a file, or none of them."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterator, Sequence
from itertools import takewhile
from math import inf

from sqlglot import exp

from airflow_dql_lineage.sql.dialects import Rules
from airflow_dql_lineage.sql.files import FileRead, default_alias, file_read, function_name
from airflow_dql_lineage.sql.model import TableName

Ctes = ChainMap[str, exp.CTE]

_RECURSIVE_WITHOUT_KEYWORD = {"tsql", "fabric", "oracle", "snowflake", "sqlite"}
_FORWARD_CTES = {"postgres", "bigquery", "sqlite"}
_PATHS_IN_FROM = {"bigquery", "redshift"}
_TAKE_A_NAME = {"duckdb": ("query_table",), "databricks": ("identifier", "table_changes"), "spark": ("identifier",)}
_HAS_DUAL = {"oracle", "mysql", "snowflake"}
_WRITES = (exp.Insert, exp.Create, exp.Merge, exp.Update, exp.Delete, exp.Into)
# Clauses that mention a table without reading it.
_NOT_READS = (exp.Lock, exp.Hint, exp.Reference, exp.Drop, exp.Use, exp.UserDefinedFunction, exp.Properties)
_HOLD_NO_READS = (exp.Identifier, exp.Column, exp.Literal, *_NOT_READS)
_TABLES = (exp.Table, exp.TableFromRows)


def name_parts(table: exp.Expr, rules: Rules) -> list[exp.Expr]:
    """List the identifiers of a table's name; none if it is a function, a stage or a variable."""
    this = table.this
    if text := _name_in_string(table, rules):
        return list(exp.to_table(text, dialect=rules.grammar).parts)
    if not isinstance(table, exp.Table) or not isinstance(this, exp.Identifier | exp.Dot):
        return []
    parts = list(table.parts)
    return parts if all(isinstance(part, exp.Identifier) for part in parts) else []


def _name_in_string(table: exp.Expr, rules: Rules) -> str | None:
    """Read Snowflake's `identifier('a.b')` and `table('a.b')`, and the like functions of others."""
    if isinstance(table.this, exp.Anonymous):
        takes_name = function_name(table.this) in _TAKE_A_NAME.get(rules.name, ()) and not table.text("db")
        return next((str(first.name) for first in table.this.expressions[:1] if first.is_string and takes_name), None)
    if rules.name not in ("snowflake", "databricks", "spark"):
        return None
    holder = table if isinstance(table, exp.TableFromRows) else table.this
    if isinstance(holder, exp.TableFromRows | exp.DynamicIdentifier) and holder.this.is_string:
        return str(holder.this.name)
    return None


def table_name(table: exp.Expr, rules: Rules) -> TableName | None:
    """Name the table that a node spells, without regard to CTEs."""
    parts = name_parts(table, rules)
    if not parts or file_read(table, rules):
        return None
    *path, name = (rules.stored(part) for part in parts)
    if parts[-1].args.get("temporary") or parts[-1].args.get("global_"):
        name = ("##" if parts[-1].args.get("global_") else "#") + name
    if path and _skips_schema(parts[-1]):
        return TableName(".".join(path), None, name)
    if len(path) > 2 and rules.name == "dremio":  # A source, then folders.
        return TableName(path[0], ".".join(path[1:]), name)
    return TableName(".".join(path[:-1]) or None, path[-1] if path else None, name)


def _skips_schema(name: exp.Expr) -> bool:
    """Tell whether a table is written as `database..name`, which Snowflake and SQL Server allow."""
    holder = name.parent
    if isinstance(holder, exp.Dot):
        return not isinstance(holder.this, exp.Expr)
    return holder is not None and bool(holder.args.get("catalog")) and not holder.args.get("db")


def from_items(node: exp.Expr) -> Iterator[exp.Expr]:
    """Yield the items of a query's FROM clause, with joins flattened."""
    clause = node.args.get("from_")
    for holder in [*([clause] if clause else []), *(node.args.get("joins") or [])]:
        yield holder.this
        if isinstance(holder.this, exp.Table):
            yield from from_items(holder.this)


def first_branch(query: exp.Expr) -> exp.Expr:
    """Find the leftmost branch of a set operation."""
    while isinstance(query, exp.SetOperation | exp.Subquery):
        query = query.this
    return query


class References:
    """What every table node of some statements refers to. Nodes are keyed by identity."""

    def __init__(self, statements: Sequence[exp.Expr], rules: Rules) -> None:
        self._rules = rules
        self.tables: dict[int, TableName] = {}
        self.ctes: dict[int, exp.CTE] = {}
        self.paths: set[int] = set()
        """Items such as `o.lines` in `from orders o, o.lines`, which unnest a column."""
        self.written: list[TableName] = []
        self.files: dict[int, FileRead] = {}
        self._reads: list[tuple[float, TableName]] = []
        self._targets: set[int] = set()
        self._may_recurse: set[int] = set()
        self._anchors: set[int] = set()
        for statement in statements:
            self._walk(statement)

    @property
    def read(self) -> list[TableName]:
        """The tables read, in the order of the text."""
        return [name for _, name in sorted(self._reads, key=lambda read: read[0])]

    def is_recursive(self, cte: exp.CTE) -> bool:
        """Tell whether a CTE reads itself."""
        tables = cte.find_all(exp.Table) if id(cte) in self._may_recurse else ()
        return any(self.ctes.get(id(table)) is cte for table in tables)

    def _walk(self, statement: exp.Expr) -> None:
        # A loop, since unions and chains of operators are as deep as they are long.
        pending: list[tuple[exp.Expr, Ctes]] = [(statement, ChainMap())]
        while pending:
            node, ctes = pending.pop()
            if id(node) in self._anchors:
                ctes = ctes.parents
            if clause := node.args.get("with_"):
                ctes = self._enter(clause, ctes, pending)
            if isinstance(node, _WRITES):
                self._note_targets(node)
            elif isinstance(node, _TABLES):
                self._note_table(node, ctes)
            elif isinstance(node, exp.Unnest) and (table := _mistaken_for_path(node, self._rules)):
                node.replace(table)
                self._note_table(table, ctes)
            for child in node.iter_expressions(reverse=True):
                if child is not clause and not isinstance(child, _HOLD_NO_READS):
                    pending.append((child, ctes))

    def _enter(self, clause: exp.Expr, outer: Ctes, pending: list[tuple[exp.Expr, Ctes]]) -> Ctes:
        """Queue the bodies of a WITH clause, each with the CTEs that it can see."""
        rules = self._rules
        recursive = clause.args.get("recursive") or rules.name in _RECURSIVE_WITHOUT_KEYWORD
        named = [(rules.key_of(cte.args["alias"].this), cte) for cte in clause.expressions]
        visible = dict(named) if recursive and rules.name in _FORWARD_CTES else {}
        bodies = []
        for key, cte in named:
            ctes = outer.new_child({name: other for name, other in visible.items() if other is not cte})
            if recursive and isinstance(cte.this.unnest(), exp.SetOperation):
                ctes = ctes.new_child({key: cte})
                self._may_recurse.add(id(cte))
                self._anchors.add(id(first_branch(cte.this)))  # There the name still means a table.
            bodies.append((cte.this, ctes))
            if not cte.args.get("scalar"):
                visible[key] = cte
        pending.extend(reversed(bodies))
        return outer.new_child(visible)

    def _note_targets(self, statement: exp.Expr) -> None:
        if isinstance(statement, exp.Create) and statement.kind not in ("TABLE", "VIEW"):
            self._targets.update(id(table) for table in statement.this.find_all(exp.Table))
            return
        for target in statement.args.get("tables") or [statement.this]:
            table = target.this if isinstance(target, exp.Schema) else target
            if isinstance(table, exp.Table):
                aliased = self._aliased_target(statement, table)
                self._targets.update((id(table), id(aliased)))
                if name := table_name(aliased, self._rules):
                    self.written.append(name)
                    self.tables[id(aliased)] = name

    def _aliased_target(self, statement: exp.Expr, target: exp.Table) -> exp.Expr:
        """Find `t` in `update x ... from t as x` and `delete x from t as x`."""
        if target.db or not isinstance(statement, exp.Update | exp.Delete):
            return target
        items = [*from_items(statement), statement.this, *from_items(statement.this)]
        return next((item for item in items if item.alias.lower() == target.name.lower()), target)

    def _note_table(self, table: exp.Expr, ctes: Ctes) -> None:
        if id(table) in self._targets:
            return
        rules = self._rules
        parts = name_parts(table, rules)
        if len(parts) == 1 and (cte := ctes.get(rules.key_of(parts[0]))):
            self.ctes[id(table)] = cte
        elif len(parts) > 1 and rules.name in _PATHS_IN_FROM and _is_path(table, parts, rules):
            self.paths.add(id(table))
        elif (name := table_name(table, rules)) is None:
            self._note_files(table)
        elif not is_dual(name, rules) and not _is_array_join(table):
            self.tables[id(table)] = name
            self._reads.append((min(node.meta.get("start", inf) for node in table.this.walk()), name))

    def _note_files(self, table: exp.Expr) -> None:
        if not (read := file_read(table, self._rules)):
            return
        if not table.args.get("alias") and not table.text("db"):
            table.set("alias", exp.TableAlias(this=exp.to_identifier(default_alias(table, len(self.files)))))
        self.files[id(table)] = read
        if len(read.tables) == 1:
            self.tables[id(table)] = next(iter(read.tables))


def is_dual(name: TableName, rules: Rules) -> bool:
    """Tell whether a name is the built-in table of one row."""
    return rules.name in _HAS_DUAL and name.name.lower() == "dual" and name.schema in (None, "SYS")


def _is_array_join(table: exp.Expr) -> bool:
    return isinstance(table.parent, exp.Join) and table.parent.kind == "ARRAY"


def _is_surely_table(item: exp.Expr, parts: Sequence[exp.Expr], rules: Rules) -> bool:
    """Tell whether a dotted name is a table's, even if an earlier FROM item is called like its first part.

    That holds for dbt's three quoted parts, and for BigQuery's parts in one pair of quotes. On Redshift a path needs an
    alias, and does not start with what the same FROM clause shows to be a schema.
    """
    is_quoted = all(part.args.get("quoted") for part in parts)
    if is_quoted and (len(parts) == 3 or len({part.meta.get("start") for part in parts}) == 1):
        return True
    select = item.parent_select
    if rules.name != "redshift" or not select or not isinstance(item.parent, exp.Join):
        return False
    earlier = takewhile(lambda other: other is not item, from_items(select))
    is_named = bool(item.args.get("alias"))
    return not is_named or any(other.text("db").lower() == parts[0].name.lower() for other in earlier)


def _mistaken_for_path(unnest: exp.Unnest, rules: Rules) -> exp.Table | None:
    """Give the table that sqlglot has turned into an UNNEST, as it does any name that starts like an earlier item."""
    is_written = "offset" in unnest.args or len(unnest.expressions) != 1
    if is_written or rules.name not in _PATHS_IN_FROM or not isinstance(path := unnest.expressions[0], exp.Column):
        return None
    if not 1 < len(path.parts) < 4 or not _is_surely_table(unnest, path.parts, rules):
        return None
    # It has made a column's name of the alias.
    alias = exp.TableAlias(this=unnest.args["alias"].columns[0]) if unnest.alias_column_names else None
    return exp.Table(this=path.this, db=path.args["table"], catalog=path.args.get("db"), alias=alias)


def _is_path(table: exp.Expr, parts: Sequence[exp.Expr], rules: Rules) -> bool:
    """Tell whether a dotted name starts with an earlier FROM item, of its own query or an enclosing one."""
    head, inside = parts[0].name.lower(), set()
    node: exp.Expr | None = table
    while node is not None and not isinstance(node, exp.CTE):
        inside.add(id(node))
        for item in from_items(node) if isinstance(node, exp.Select) else ():
            if id(item) in inside:
                break
            if head in (item.alias_or_name.lower(), *(name.lower() for name in item.alias_column_names)):
                return not _is_surely_table(table, parts, rules)
        node = node.parent
    return False
