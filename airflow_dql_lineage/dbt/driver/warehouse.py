"""The adapter that dbt has set up, and the one thing about a warehouse that needs care: DuckDB's file."""

from __future__ import annotations

import fcntl
import os
import time
from pathlib import Path
from typing import Any

from .connection import connection_fields

CONNECTION_NAME = "dql_lineage"


def _adapters() -> list[Any]:
    from dbt.adapters.factory import FACTORY

    return list(FACTORY.adapters.values())


def has_adapter() -> bool:
    return bool(_adapters())


def current_adapter() -> Any:
    return _adapters()[0]


def adapter_of(config: Any) -> Any:
    from dbt.adapters.factory import get_adapter

    return get_adapter(config)


def database_file(adapter: Any) -> Path | None:
    credentials = adapter.config.credentials
    path = credentials.type == "duckdb" and connection_fields(credentials)["databases"][0].get("path")
    return Path(path) if path else None


def wait_for_database_file() -> None:
    """Wait until no other process has DuckDB's file open.

    DuckDB allows one writer. Its own lock is the only one that all processes know, so wait for that and keep it.
    """
    adapter = current_adapter()
    if adapter.type() != "duckdb":
        return
    adapter.config.credentials.keep_open = True
    if _is_locked(adapter):
        print("Another process has the DuckDB file open. Waiting for it to finish.")
        while _is_locked(adapter):
            time.sleep(0.25)


def close_database_file() -> None:
    """Close DuckDB's file, which writes its log into it. Older dbt-duckdb leaves that to the garbage collector."""
    for adapter in _adapters():
        if adapter.type() == "duckdb" and adapter.connections._ENV:
            adapter.connections._ENV.close()


def _is_locked(adapter: Any) -> bool:
    file = database_file(adapter)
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


def search_path(adapter: Any) -> str | None:
    """Where Postgres looks for a bare table name. Roles and databases have settings of their own for that."""
    if adapter.type() not in ("postgres", "redshift"):
        return None
    try:
        with adapter.connection_named(CONNECTION_NAME):
            return str(adapter.execute("select array_to_string(current_schemas(false), ',')", fetch=True)[1][0][0])
    except Exception:  # noqa: BLE001
        return None  # The lookups that follow report an unreachable warehouse.
