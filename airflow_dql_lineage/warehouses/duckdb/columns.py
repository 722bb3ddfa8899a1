"""The columns of DuckDB's tables, and of the files that it reads."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from ..lookup import SELECT_ONE, Json, Lookup, by_database, described, entry, is_among, literal, tables_in
from ..names import Name
from . import files


class DuckDbLookup(Lookup):
    unsafe_marks = ""
    check_query = SELECT_ONE

    @classmethod
    def can_name(cls, name: Name) -> bool:
        return True

    @classmethod
    def query(cls, names: Sequence[Name]) -> str:
        if not names[0].schema:
            return f"""
                select null a, null b, {literal(names[0].table)} c, null d, column_name, column_type, null e
                from (describe select * from {names[0].table})
            """
        return f"""
            select database_name, schema_name, table_name, t.comment as table_comment, column_name, data_type, c.comment
            from duckdb_columns() c join (
                select database_name, schema_name, table_name, comment from duckdb_tables()
                union all select database_name, schema_name, view_name, comment from duckdb_views()
            ) t using (database_name, schema_name, table_name)
            where lower(database_name) = lower({literal(str(names[0].database))})
                and {is_among(names, "schema_name", "table_name")}
            order by column_index
        """

    def can_connect(self) -> bool:
        """Connecting would create a file that is missing."""
        file = files.main_file(self.adapter)
        return not file or file.exists()

    def groups(self, names: Sequence[Name]) -> Iterable[Sequence[Name]]:
        return [*by_database(name for name in names if name.schema), *([name] for name in names if not name.schema)]

    def tables(self, names: Sequence[Name]) -> Iterator[Json]:
        # The query reads the whole catalog, and holds dbt up meanwhile. What it adds to DESCRIBE, a table's spelling
        # and comments, we know for the tables that dbt has just built.
        if just_built := [name for name in names if name in self.built]:
            yield from self._described(just_built)
        if others := [name for name in names if name not in just_built]:
            yield from tables_in(self.rows(self.query(others)))

    def _described(self, names: Sequence[Name]) -> Iterator[Json]:
        listed = self.rows("select database_name, schema_name from duckdb_schemas()")
        schemas = {(database.lower(), schema.lower()): schema for database, schema in listed}
        for name in names:
            stored = name._replace(schema=schemas.get(name.in_lower_case()[:2], name.schema))
            # A hook may have dropped it.
            with suppress(Exception):
                rows = self.rows(f"describe select * from {stored.quoted()}")
                yield entry(stored, (described(row[0], row[1]) for row in rows))
