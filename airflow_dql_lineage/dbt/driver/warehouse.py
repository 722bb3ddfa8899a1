"""What we ask of the warehouse, through the adapter that dbt has set up."""

from __future__ import annotations

import fcntl
import os
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

from .artifacts import Json
from .connection import connection_fields

# Above this many relations, dbt reads whole schemas.
RELATIONS_PER_QUERY = 100
CONNECTION_NAME = "dql_lineage"


def _adapters() -> list[Any]:
    from dbt.adapters.factory import FACTORY

    return list(FACTORY.adapters.values())


def has_adapter() -> bool:
    return bool(_adapters())


def current_adapter() -> Any:
    return _adapters()[0]


def _database_file(adapter: Any) -> Path | None:
    credentials = adapter.config.credentials
    path = credentials.type == "duckdb" and connection_fields(credentials)["databases"][0].get("path")
    return Path(path) if path else None


def wait_for_database_file() -> None:
    """DuckDB allows one writer. Its own lock is the only one that all processes know, so wait for that and keep it."""
    adapter = current_adapter()
    if adapter.type() != "duckdb":
        return
    adapter.config.credentials.keep_open = True
    if _is_locked(adapter):
        print("Another process has the DuckDB file open. Waiting for it to finish.")
        while _is_locked(adapter):
            time.sleep(0.25)


def close_database_file() -> None:
    """Older dbt-duckdb leaves this to the interpreter's shutdown, which we skip. The file would lack its log."""
    for adapter in _adapters():
        if adapter.type() == "duckdb" and adapter.connections._ENV:
            adapter.connections._ENV.close()


def _is_locked(adapter: Any) -> bool:
    file = _database_file(adapter)
    # Two processes that create the file at the same moment could leave it empty, which DuckDB refuses ever after.
    folder = os.open(file.parent if file and file.parent.is_dir() else ".", os.O_RDONLY)
    try:
        if file and not file.exists():
            fcntl.flock(folder, fcntl.LOCK_EX)
        with adapter.connection_named(CONNECTION_NAME):
            return not adapter.connections.get_thread_connection().handle
    except Exception as error:  # noqa: BLE001
        # dbt meets and reports any other fault itself.
        return "Could not set lock" in str(error)
    finally:
        os.close(folder)


def describe(relations: list[list[Any]]) -> Json:
    """Entries of catalog.json for those of the relations that exist. `unknown` are those we could not ask about."""
    tables: list[Json] = []
    # dbt's macros paste names into string literals unescaped.
    unknown = [relation for relation in relations if any(mark in str(part) for part in relation for mark in "'\\")]
    by_database = defaultdict(list)
    for relation in relations:
        if relation not in unknown:
            by_database[relation[0]].append(relation)
    for database, members in by_database.items():
        for start in range(0, len(members), RELATIONS_PER_QUERY):
            chunk = members[start : start + RELATIONS_PER_QUERY]
            try:
                tables += _look_up(current_adapter(), chunk)
            except Exception as error:  # noqa: BLE001
                print(f"Could not read columns from the database {database}: {error}")
                unknown += chunk
    return {"tables": tables, "unknown": unknown}


def _look_up(adapter: Any, names: list[list[Any]]) -> list[Json]:
    from dbt.adapters.capability import Capability

    if (file := _database_file(adapter)) and not file.exists():
        raise FileNotFoundError(file)  # Connecting would create it.
    relations = [adapter.Relation.create(database, schema, identifier) for database, schema, identifier in names]
    with adapter.connection_named(CONNECTION_NAME):
        if not adapter.supports(Capability.SchemaMetadataByRelations):
            return [table for relation in relations if (table := _from_columns(adapter, relation))]
        schemas = frozenset((relation.database, relation.schema) for relation in relations)
        catalog, errors = adapter.get_filtered_catalog([], schemas, set(relations))
    if errors:
        raise errors[0]
    return _from_catalog_rows([dict(zip(catalog.column_names, row)) for row in catalog])


def _from_columns(adapter: Any, relation: Any) -> Json | None:
    columns = {
        column.name: {"name": column.name, "type": column.dtype, "index": index}
        for index, column in enumerate(adapter.get_columns_in_relation(relation))
    }
    metadata = {"database": relation.database, "schema": relation.schema, "name": relation.identifier}
    return {"metadata": metadata, "columns": columns} if columns else None


def _from_catalog_rows(rows: list[Json]) -> list[Json]:
    tables: dict[tuple[str, ...], Json] = {}
    for row in rows:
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
