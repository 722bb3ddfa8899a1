"""Reads the columns of relations through dbt's adapter, as entries of catalog.json."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from .artifacts import Json
from .warehouse import CONNECTION_NAME, database_file

# A database, a schema and a table. With neither of the first two, the third is SQL that reads a file in DuckDB.
Name = list[Any]

# Above this many relations, dbt reads whole schemas.
RELATIONS_PER_QUERY = 100
# Their catalog queries leave out sharded tables and Spectrum's.
INCOMPLETE_CATALOGS = ("bigquery", "redshift")


def describe(adapter: Any, names: list[Name]) -> Json:
    """`tables` are those that exist. `unknown` are the names that we could not ask about."""
    answer: Json = {"tables": [], "unknown": [name for name in names if not _can_ask(adapter, name)]}
    for chunk in _chunks([name for name in names if name not in answer["unknown"]]):
        try:
            with adapter.connection_named(CONNECTION_NAME):
                # One by one, so that what was found is kept if the rest fails.
                for table in _look_up(adapter, chunk) if chunk[0][1] else _look_into_file(adapter, chunk[0][2]):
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


def _look_into_file(adapter: Any, from_item: str) -> list[Json]:
    rows = adapter.add_query(f"describe select * from {from_item}", auto_begin=False)[1].fetchall()
    columns = {row[0]: {"name": row[0], "type": row[1], "index": index} for index, row in enumerate(rows)}
    return [{"metadata": {"database": None, "schema": None, "name": from_item}, "columns": columns}]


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
