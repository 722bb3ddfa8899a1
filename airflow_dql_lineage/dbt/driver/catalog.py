"""Reads the columns of relations through dbt's adapter, as entries of catalog.json."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterator
from contextlib import suppress
from typing import Any

from .artifacts import Json
from .warehouse import CONNECTION_NAME, database_file

# A database, a schema and a table. With neither of the first two, the third is SQL that reads a file in DuckDB.
Name = list[Any]

# Above this many relations, dbt reads whole schemas.
RELATIONS_PER_QUERY = 100
# Their catalog queries leave out sharded tables and Spectrum's.
INCOMPLETE_CATALOGS = ("bigquery", "redshift")


def describe(adapter: Any, names: list[Name], built: Container[tuple[Any, ...]]) -> Json:
    """Look up the columns of these relations.

    `tables` are those that exist. `unknown` are the names that we could not ask about.
    """
    answer: Json = {"tables": [], "unknown": [name for name in names if not _can_ask(adapter, name)]}
    for chunk in _chunks([name for name in names if name not in answer["unknown"]]):
        try:
            with adapter.connection_named(CONNECTION_NAME):
                # One by one, so that what was found is kept if the rest fails.
                for table in _tables(adapter, chunk, built):
                    answer["tables"].append(table)
        except Exception as error:  # noqa: BLE001
            # The error about a file quotes its URL.
            place = f"the database {chunk[0][0]}: {error}" if chunk[0][1] else f"a file ({type(error).__name__})"
            print(f"Could not read columns from {place}")
            answer["unknown"] += chunk
    return answer


def _can_ask(adapter: Any, name: Name) -> bool:
    file = database_file(adapter)
    if file and not file.exists():
        return False  # Connecting would create it.
    if not name[1]:
        return bool(adapter.type() == "duckdb")
    # dbt's macros paste names into string literals unescaped. With a star, a name is BigQuery's pattern for many.
    return not any(mark in str(part) for part in name for mark in "'\\*")


def _chunks(names: list[Name]) -> Iterator[list[Name]]:
    """Apart by database, so that one which cannot be read costs the others nothing."""
    by_database = defaultdict(list)
    for name in names:
        if name[1]:
            by_database[name[0]].append(name)
        else:
            yield [name]
    for members in by_database.values():
        for start in range(0, len(members), RELATIONS_PER_QUERY):
            yield members[start : start + RELATIONS_PER_QUERY]


def _tables(adapter: Any, chunk: list[Name], built: Container[tuple[Any, ...]]) -> Iterator[Json]:
    if not chunk[0][1]:
        yield _described(adapter, chunk[0][2], chunk[0])
        return
    # DuckDB's catalog query reads the whole catalog, and holds dbt up meanwhile. What it adds to DESCRIBE, a table's
    # spelling and comments, we know for the tables that dbt has just built.
    if just_built := [name for name in chunk if adapter.type() == "duckdb" and tuple(name) in built]:
        listed = _rows(adapter, "select database_name, schema_name from duckdb_schemas()")
        schemas = {(database.lower(), schema.lower()): schema for database, schema in listed}
        for database, schema, table in just_built:
            stored = [database, schemas.get((database.lower(), schema.lower()), schema), table]
            quoted = ".".join('"{}"'.format(part.replace('"', '""')) for part in stored)
            # A hook may have dropped it.
            with suppress(Exception):
                yield _described(adapter, quoted, stored)
    if others := [name for name in chunk if name not in just_built]:
        yield from _look_up(adapter, others)


def _described(adapter: Any, from_item: str, name: Name) -> Json:
    rows = _rows(adapter, f"describe select * from {from_item}")
    columns = {row[0]: {"name": row[0], "type": row[1], "index": index} for index, row in enumerate(rows)}
    return {"metadata": dict(zip(("database", "schema", "name"), name)), "columns": columns}


def _rows(adapter: Any, sql: str) -> list[Any]:
    return list(adapter.add_query(sql, auto_begin=False)[1].fetchall())


def _look_up(adapter: Any, names: list[Name]) -> Iterator[Json]:
    from dbt.adapters.capability import Capability

    relations = [adapter.Relation.create(database, schema, identifier) for database, schema, identifier in names]
    # Asked about another database, Redshift's catalog query answers from its own.
    is_elsewhere = adapter.type() == "redshift" and names[0][0] != adapter.config.credentials.database.lower()
    if adapter.supports(Capability.SchemaMetadataByRelations) and not is_elsewhere:
        schemas = frozenset((relation.database, relation.schema) for relation in relations)
        catalog, errors = adapter.get_filtered_catalog([], schemas, set(relations))
        tables = _from_catalog_rows([dict(zip(catalog.column_names, row)) for row in catalog])
        yield from tables
        if errors:
            raise errors[0]
        listed = {(table["metadata"]["schema"].lower(), table["metadata"]["name"].lower()) for table in tables}
        unlisted = [one for one in relations if (one.schema.lower(), one.identifier.lower()) not in listed]
        relations = unlisted if adapter.type() in INCOMPLETE_CATALOGS else []
    yield from filter(None, (_from_columns(adapter, relation) for relation in relations))


def _from_columns(adapter: Any, relation: Any) -> Json | None:
    columns = {
        column.name: {"name": column.name, "type": column.dtype, "index": index}
        for index, column in enumerate(adapter.get_columns_in_relation(relation))
    }
    metadata = {"database": relation.database, "schema": relation.schema, "name": relation.identifier}
    return {"metadata": metadata, "columns": columns} if columns else None


def _from_catalog_rows(rows: list[Json]) -> list[Json]:
    tables: dict[tuple[str, ...], Json] = {}
    # BigQuery gives this name to the columns of an external table that it has not read.
    for row in (row for row in rows if row["column_name"] != "<unknown>"):
        key = row["table_database"], row["table_schema"], row["table_name"]
        if key not in tables:
            tables[key] = {
                "metadata": {**dict(zip(("database", "schema", "name"), key)), "comment": row.get("table_comment")},
                "stats": {name.split(":")[1]: {"value": row[name]} for name in row if name.endswith(":value")},
                "columns": {},
            }
        tables[key]["columns"][row["column_name"]] = {
            "name": row["column_name"],
            "type": row["column_type"],
            "index": int(row["column_index"]),
            "comment": row.get("column_comment"),
        }
    return list(tables.values())
