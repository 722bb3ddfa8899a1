"""What a live connection says of itself: where it is, and what its tables' columns are. It only ever reads."""

import sys
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from airflow_dql_lineage.lineage.catalog import Table
from airflow_dql_lineage.lineage.identity import Renames
from airflow_dql_lineage.lineage.naming import Warehouse
from airflow_dql_lineage.sql import Column, TableName


class Database:
    """One that cannot be asked. `fields` are those of a dbt profile, so that dbt's rules name its tables."""

    def __init__(self, fields: dict[str, Any], renames: Renames) -> None:
        self.warehouse = Warehouse(fields, ("unknown",), renames)

    def describe(self, name: TableName) -> Table | None:
        """The table under its stored name, if it is known to exist."""
        return None

    def find(self, written: TableName) -> Table | None:
        return next(filter(None, map(self.describe, self.candidates(written))), None)

    def candidates(self, written: TableName) -> list[TableName]:
        """What a name can mean, in the order in which the database tries."""
        return self.warehouse.candidates(written, None)

    def places(self, written: TableName, *, to_write: bool) -> list[TableName]:
        """Where a table that is not found may come to be. A new one is made in the first."""
        return [name for name in self.candidates(written) if not self.is_internal(name)]

    def is_internal(self, name: TableName) -> bool:
        """Whether it is temporary, or the database's own."""
        return False


def _table(name: TableName, columns: Sequence[Sequence[Any]], comment: str | None = None) -> Table:
    return Table(name, tuple(Column(column[0], column[1] or None) for column in columns), comment, live=True)


def real_path(path: str) -> str:
    return str(Path(path).expanduser().resolve())


class Sqlite(Database):
    def __init__(self, connection: Any, renames: Renames) -> None:
        self._connection = connection
        self._files = {schema: path for _, schema, path in self._rows("pragma database_list")}
        files = {schema.lower(): real_path(path) for schema, path in self._files.items() if path and schema != "temp"}
        schemas = sorted(map(str.lower, self._files), key=lambda schema: schema != "temp")
        super().__init__({"type": "sqlite", "files": files, "search_path": [(None, one) for one in schemas]}, renames)

    def candidates(self, written: TableName) -> list[TableName]:
        """What a name can mean among the attached databases. SQLite refuses a question about any other."""
        names = super().candidates(replace(written, schema=written.schema and written.schema.lower()))
        return [name for name in names if name.schema in {schema.lower() for schema in self._files}]

    def describe(self, name: TableName) -> Table | None:
        schema = str(name.schema).replace('"', '""')
        listing = (
            f"select name from \"{schema}\".sqlite_master where name = ? collate nocase and type in ('table', 'view')"
        )
        for (stored,) in self._rows(listing, name.name):
            columns = self._rows(
                "select name, type from pragma_table_xinfo(?, ?) where hidden != 1", stored, name.schema
            )
            return _table(TableName(None, name.schema, stored), columns)
        return None

    def is_internal(self, name: TableName) -> bool:
        return name.schema == "temp" or name.name.lower().startswith("sqlite_")

    def _rows(self, sql: str, *parameters: Any) -> list[list[Any]]:
        """Run a query and give plain rows, whatever row and text factories the connection's owner has set."""
        cursor = self._connection.cursor()
        cursor.row_factory = None
        rows = cursor.execute(sql, parameters).fetchall()
        return [[value.decode() if isinstance(value, bytes) else value for value in row] for row in rows]


def duckdb_fields(alias: str, path: str | None, kind: str = "duckdb") -> dict[str, str]:
    """Describe one DuckDB database. As dbt's driver lists a database: by its file's name, whatever its alias."""
    if kind == "motherduck":
        return {"kind": kind, "alias": alias, "name": alias}
    if kind not in ("duckdb", "sqlite") or not path or path.startswith(":memory:") or "://" in path:
        return {"kind": "other", "alias": alias}
    name = Path(path).name.lstrip(".").partition(".")[0]
    return {"kind": kind, "alias": alias or name, "name": name, "path": real_path(path)}


class DuckDb(Database):
    def __init__(self, connection: Any, renames: Renames) -> None:
        self._connection = connection
        current, path = self._rows("select current_database(), current_setting('search_path')")[0]
        places = [entry.replace('"', "").rpartition(".") for entry in (path or "").split(",") if entry]
        search_path = [("temp", "main"), *((one or current, schema) for one, _, schema in places), (current, "main")]
        listed = self._rows("select database_name, path, type from duckdb_databases() where not internal")
        databases = [duckdb_fields(*row) for row in sorted(listed, key=lambda row: row[0] != current)]
        fields = {"type": "duckdb", "databases": databases, "database": current, "search_path": search_path}
        super().__init__(fields, renames)

    def describe(self, name: TableName) -> Table | None:
        rows = self._rows(
            "select database_name, schema_name, table_name, column_name, data_type from duckdb_columns() where "
            "lower(database_name) = lower(?) and lower(schema_name) = lower(?) and lower(table_name) = lower(?) "
            "order by column_index",
            *(name.database, name.schema, name.name),
        )
        if not rows:
            return None
        comments = self._rows(
            "select comment from (select database_name, schema_name, table_name, comment from duckdb_tables() "
            "union all select database_name, schema_name, view_name, comment from duckdb_views()) "
            "where database_name = ? and schema_name = ? and table_name = ?",
            *rows[0][:3],
        )
        return _table(TableName(*rows[0][:3]), [row[3:] for row in rows], comments[0][0] if comments else None)

    def places(self, written: TableName, *, to_write: bool) -> list[TableName]:
        """Where a table that is not found may come to be. A bare name that is no table may be a data frame."""
        return super().places(written, to_write=to_write)[:1] if to_write or written.schema else []

    def is_internal(self, name: TableName) -> bool:
        is_catalog = str(name.schema).lower() in ("information_schema", "pg_catalog")
        return is_catalog or str(name.database).lower() in ("temp", "system")

    def _rows(self, sql: str, *parameters: Any) -> list[Any]:
        """Run a query without `execute`, which would drop the result that the connection's owner has yet to fetch."""
        return list(self._connection.sql(sql, params=parameters or None).fetchall())


class BusyDuckDb(DuckDb):
    """Asked through a second session, which does not share the first one's search path. So no name may be in doubt."""

    def candidates(self, written: TableName) -> list[TableName]:
        schemas = self._rows("select database_name, schema_name from duckdb_schemas()")
        given = [part.lower() for part in (written.database, written.schema) if part]
        names = [TableName(database, schema, written.name) for database, schema in schemas]
        return [
            name
            for name, (database, schema) in zip(names, (map(str.lower, pair) for pair in schemas), strict=True)
            if not self.is_internal(name) and given in ([], [schema], [database], [database, schema])
        ]

    def find(self, written: TableName) -> Table | None:
        found = list(filter(None, map(self.describe, self.candidates(written))))
        return found[0] if len(found) == 1 else None

    def places(self, written: TableName, *, to_write: bool) -> list[TableName]:
        return super().places(written, to_write=to_write) if len(self.candidates(written)) == 1 else []


def open_duckdb(connection: Any, renames: Renames, stack: ExitStack) -> DuckDb:
    """A way to ask DuckDB that spares unfetched rows: version 1 would drop them, and 2 would refuse the query."""
    duckdb = sys.modules["duckdb"]
    may_have_rows = [column[0] for column in connection.description or ()] not in ([], ["Count"], ["Success"])
    if not (may_have_rows and duckdb.__version__.startswith("1.")):
        with suppress(duckdb.Error):
            return DuckDb(connection, renames)
    return BusyDuckDb(stack.enter_context(connection.cursor()), renames)


class Postgres(Database):
    """A Postgres database, asked through psycopg 2 or 3."""

    _IDLE = 0

    def __init__(self, connection: Any, renames: Renames) -> None:
        self._connection, info = connection, connection.info
        search_path = [(None, schema) for schema in self._rows("select current_schemas(true)::text[]")[0][0]]
        self._database = info.dbname
        kind = "redshift" if ".redshift" in info.host and info.host.endswith("amazonaws.com") else "postgres"
        place = {"host": info.host, "port": info.port, "database": info.dbname, "search_path": search_path}
        super().__init__({"type": kind, **place}, renames)

    def describe(self, name: TableName) -> Table | None:
        columns = self._rows(
            "select a.attname, pg_catalog.format_type(a.atttypid, a.atttypmod), "
            "pg_catalog.obj_description(c.oid, 'pg_class') from pg_catalog.pg_attribute a "
            "join pg_catalog.pg_class c on c.oid = a.attrelid join pg_catalog.pg_namespace n on n.oid = c.relnamespace "
            "where n.nspname = %s and c.relname = %s and c.relkind in ('r', 'v', 'm', 'f', 'p') "
            "and a.attnum > 0 and not a.attisdropped order by a.attnum",
            *(name.schema, name.name),
        )
        return _table(name, columns, columns[0][2]) if columns and name.database == self._database else None

    def is_internal(self, name: TableName) -> bool:
        return str(name.schema).startswith("pg_") or name.schema == "information_schema"

    def _rows(self, sql: str, *parameters: Any) -> list[Any]:
        """Run a query, and end the transaction if the query opened it. One that was open is left as it is."""
        connection = self._connection
        was_idle = connection.info.transaction_status == self._IDLE
        # Both go around the row factories of the connection's owner.
        if psycopg2 := hasattr(connection, "get_dsn_parameters") and sys.modules["psycopg2"]:
            cursor = psycopg2.extensions.cursor(connection)
        else:
            cursor = sys.modules["psycopg"].Cursor(connection, row_factory=lambda _: tuple)
        try:
            with cursor:
                cursor.execute(sql, parameters)
                return list(cursor.fetchall())
        finally:
            if was_idle and connection.info.transaction_status != self._IDLE:
                connection.rollback()


class Inspected(Database):
    """Any other database, through SQLAlchemy's inspector."""

    def __init__(self, inspector: Any, fields: dict[str, Any], renames: Renames) -> None:
        self._inspector, self._dialect = inspector, inspector.dialect
        schema = self._stored(inspector.default_schema_name or "")
        super().__init__(fields | ({"search_path": schema} if schema else {}), renames)
        self._database = self.warehouse.complete(TableName(None, None, ""), fields.get("database")).database

    def describe(self, name: TableName) -> Table | None:
        schema, table = (self._for_inspector(part or "") for part in (name.schema, name.name))
        if name.database != self._database or not self._inspector.has_table(table, schema):
            return None
        columns = self._inspector.get_columns(table, schema)
        return _table(name, [(self._stored(one["name"]), one["type"].compile(self._dialect)) for one in columns])

    def _stored(self, name: str) -> str:
        """A name as the database stores it. SQLAlchemy gives those of Snowflake and Oracle in lower case."""
        return str(self._dialect.denormalize_name(name)) if self._dialect.requires_name_normalize else name

    def _for_inspector(self, name: str) -> Any:
        return self._dialect.normalize_name(name) if self._dialect.requires_name_normalize else name
