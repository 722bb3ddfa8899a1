"""Postgres's columns, from `pg_catalog`, which every role may read and no build locks."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from ..lookup import SELECT_ONE, Json, Lookup, by_database, is_among, literal, tables_in
from ..names import Name


class PostgresLookup(Lookup):
    keeps_connection = True
    check_query = SELECT_ONE
    # Roles and databases have settings of their own for this, which the profile does not show.
    search_path_query = "select array_to_string(current_schemas(false), ',') as path"
    unsafe_marks = "\\"

    @classmethod
    def query(cls, names: Sequence[Name]) -> str:
        return f"""
            select current_database(), nspname, relname, obj_description(c.oid, 'pg_class'),
                attname, format_type(atttypid, atttypmod), col_description(c.oid, attnum)
            from pg_class c join pg_namespace n on n.oid = relnamespace join pg_attribute on attrelid = c.oid
            where lower(current_database()) = lower({literal(str(names[0].database))})
                and {is_among(names, "nspname", "relname")}
                and relkind in ('r', 'v', 'f', 'p', 'm') and attnum > 0 and not attisdropped
            order by attnum
        """

    def groups(self, names: Sequence[Name]) -> Iterable[Sequence[Name]]:
        return by_database(names)

    def tables(self, names: Sequence[Name]) -> Iterable[Json]:
        return tables_in(self.rows(self.query(names)))

    def may_keep_connection(self) -> bool:
        """Not behind a pooler, which would make dbt queue for our connection. It reports a process id of its own."""
        told = self.adapter.connections.get_thread_connection().handle.get_backend_pid()
        return bool(self.rows("select pg_backend_pid()")[0][0] == told)
