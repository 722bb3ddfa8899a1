"""Redshift's columns. `pg_catalog` has most, and slower sources are asked only about what it lacks."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ..lookup import Json, is_among, literal, name_of, tables_in
from ..names import Name
from ..postgres.columns import PostgresLookup


class RedshiftLookup(PostgresLookup):
    @classmethod
    def query(cls, names: Sequence[Name]) -> None:  # type: ignore[override]
        """No one query lists them all."""

    @classmethod
    def queries(cls, names: Sequence[Name]) -> list[str]:
        return [
            query(names) for query in (PostgresLookup.query, _late_binding_views, _spectrum_tables, _other_database)
        ]

    def tables(self, names: Sequence[Name]) -> Iterator[Json]:
        is_here = str(names[0].database).lower() == self.adapter.config.credentials.database.lower()
        queries = (PostgresLookup.query, _late_binding_views, _spectrum_tables) if is_here else (_other_database,)
        failure = None
        for query in queries:
            try:
                found = tables_in(self.rows(query(names)))
            except Exception as error:  # noqa: BLE001 - raised below, unless a later source has them all
                failure = error
                self.end_transaction()
                continue
            yield from found
            listed = {name_of(table).in_lower_case() for table in found}
            names = [name for name in names if name.in_lower_case() not in listed]
            if not names:
                return
        if failure:
            raise failure

    def may_keep_connection(self) -> bool:
        return True


def _late_binding_views(names: Sequence[Name]) -> str:
    return f"""
        select current_database(), view_schema, view_name, null, col_name, col_type, null
        from pg_get_late_binding_view_cols()
            cols(view_schema name, view_name name, col_name name, col_type varchar, col_num int)
        where lower(current_database()) = lower({literal(str(names[0].database))})
            and {is_among(names, "view_schema", "view_name")}
        order by col_num
    """


def _spectrum_tables(names: Sequence[Name]) -> str:
    """The view also lists those of the cluster's other databases."""
    return f"""
        select redshift_database_name, schemaname, tablename, null, columnname, external_type, null
        from svv_external_columns
        where redshift_database_name = {literal(str(names[0].database))}
            and {is_among(names, "schemaname", "tablename")}
        order by columnnum
    """


def _other_database(names: Sequence[Name]) -> str:
    """Another database of the cluster, or a datashare."""
    return f"""
        select database_name, schema_name, table_name, null, column_name, data_type, remarks,
            character_maximum_length, numeric_precision, numeric_scale
        from svv_all_columns
        where database_name = {literal(str(names[0].database))} and {is_among(names, "schema_name", "table_name")}
        order by ordinal_position
    """
