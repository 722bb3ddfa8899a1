"""Keeps our column lookups, which run beside dbt's own queries, from ever failing or holding up dbt."""

from __future__ import annotations

import contextvars
import threading
import time
from concurrent import futures
from contextlib import suppress
from typing import Any

from . import catalog, patches
from .artifacts import Json
from .warehouse import CONNECTION_NAME

LIMIT_SECONDS = 120.0
# A server counts a connection for a moment after it is closed.
CLOSING_SECONDS = 0.5


class Lookups:
    def __init__(self, adapter: Any) -> None:
        # The database, schema and name of each relation that this run has built.
        self.built: set[tuple[Any, ...]] = set()
        self.runs_beside_dbt = False
        self._adapter = adapter
        # dbt keeps its invocation in context variables, which the adapter needs.
        self._context = contextvars.copy_context()
        self._worker = futures.ThreadPoolExecutor(1)
        self._busy = threading.Lock()
        self._ended_at = 0.0
        self._given_up = False

    def describe(self, names: list[catalog.Name]) -> Json:
        with self._busy:
            try:
                if not self._given_up:
                    lookup = self._worker.submit(
                        self._context.copy().run, catalog.describe, self._adapter, names, self.built
                    )
                    return lookup.result(LIMIT_SECONDS)
            except futures.TimeoutError:
                print(f"The warehouse has not listed columns within {LIMIT_SECONDS:.0f} s, and is not asked again.")
                self._given_up = True
                threading.Thread(target=self._context.copy().run, args=(self._cancel,), daemon=True).start()
            except Exception as error:  # noqa: BLE001
                print(f"Could not read columns ({type(error).__name__})")
            finally:
                self._ended_at = time.monotonic()
        return {"tables": [], "unknown": names}

    def give_way_to_dbt(self) -> None:
        """Make lookups safe beside dbt's own queries. Unless this succeeds, they must wait for dbt's end."""
        patches.guard_connections(self._adapter, self._close_all_between_lookups, self._open_even_at_the_limit)
        self.runs_beside_dbt = True

    def _close_all_between_lookups(self, close_all: Any, *args: Any, **kwargs: Any) -> Any:
        """Let a lookup finish first: at its end dbt closes the connections of all threads, ours included."""
        with self._busy:
            return close_all(*args, **kwargs)

    def _open_even_at_the_limit(self, open_one: Any, *args: Any, **kwargs: Any) -> Any:
        """Try a refused connection again after the lookup, which may have taken the last that the warehouse allows."""
        began = time.monotonic() - CLOSING_SECONDS
        try:
            return open_one(*args, **kwargs)
        except Exception:
            if _is_ours(kwargs.get("connection") or args[0]) or not (self._busy.locked() or self._ended_at > began):
                raise
        with self._busy:
            time.sleep(CLOSING_SECONDS)
            return open_one(*args, **kwargs)

    def _cancel(self) -> None:
        connections = self._adapter.connections
        stuck = [one for one in list(connections.thread_connections.values()) if _is_ours(one) and one.state == "open"]
        for connection in stuck:
            with suppress(Exception), self._adapter.connection_named(CONNECTION_NAME):
                connections.cancel(connection)


def _is_ours(connection: Any) -> bool:
    """Whether a lookup opened this connection. dbt names that of a catalog query after the information schema."""
    return str(getattr(connection, "name", "")).endswith((CONNECTION_NAME, ".information_schema"))
