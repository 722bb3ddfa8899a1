"""Keeps our column lookups, which run beside dbt's own queries, from ever failing or holding up dbt."""

from __future__ import annotations

import contextvars
import threading
import time
from collections.abc import Callable
from concurrent import futures
from contextlib import nullcontext
from typing import Any

from ...warehouses import kind_of
from ...warehouses.names import Name
from . import patches
from .artifacts import Json
from .catalog import Catalog
from .connection import OwnConnection

# How long we wait without any answer from the warehouse.
LIMIT_SECONDS = 120.0
# A server counts a connection for a moment after it is closed.
CLOSING_SECONDS = 0.5
_THREAD_NAME = "dql-lineage-lookups"


class Lookups:
    def __init__(self, adapter: Any) -> None:
        # The database, schema and name of each relation that this run has built.
        self.built: set[tuple[Any, ...]] = set()
        self.runs_beside_dbt = False
        self._lookup = kind_of(adapter.type()).lookup(adapter, self.built)
        self._connection = OwnConnection(self._lookup)
        self._catalog = Catalog(self._lookup, self._connection)
        # dbt keeps its invocation in context variables, which the adapter needs.
        self._context = contextvars.copy_context()
        self._worker = futures.ThreadPoolExecutor(1, _THREAD_NAME)
        self._busy = threading.Lock()
        self._ended_at = 0.0
        self._given_up = False
        self._cancelling: threading.Thread | None = None

    def describe(self, names: list[list[Any]]) -> Json:
        answer = self._on_own_thread(lambda: self._catalog.describe([Name(*name) for name in names]))
        return answer or {"tables": [], "unknown": names}

    def search_path(self) -> str | None:
        """The schemas in which the warehouse looks for a bare table name, if it has to be asked for them."""
        return self._on_own_thread(self._catalog.search_path) if self._lookup.search_path_query else None

    def close(self) -> None:
        self._on_own_thread(self._connection.close)

    def give_way_to_dbt(self) -> None:
        """Make lookups safe beside dbt's own queries. Unless this succeeds, they must wait for dbt's end."""
        if self._lookup.runs_beside_dbt:
            patches.guard_connections(
                self._lookup.adapter, self._close_all_between_lookups, self._cancel_all, self._open_at_the_limit
            )
            self.runs_beside_dbt = True

    def _on_own_thread(self, ask: Callable[[], Any]) -> Any:
        """The result of `ask`, or None if it fails or hangs."""
        with self._busy:
            try:
                return None if self._given_up else self._result(self._worker.submit(self._context.copy().run, ask))
            except futures.TimeoutError:
                print(f"The warehouse has not listed columns within {LIMIT_SECONDS:.0f} s, and is not asked again.")
                self._given_up = True
                threading.Thread(target=self._context.copy().run, args=(self._connection.cancel,), daemon=True).start()
            except Exception as error:  # noqa: BLE001
                print(f"Could not read columns ({type(error).__name__})")
            finally:
                self._ended_at = time.monotonic()
        return None

    def _result(self, lookup: futures.Future[Any]) -> Any:
        """Wait for as long as answers keep coming."""
        while True:
            progress = self._catalog.progress
            try:
                return lookup.result(LIMIT_SECONDS)
            except futures.TimeoutError:
                if self._catalog.progress == progress:
                    raise

    def _close_all_between_lookups(self, close_all: Any, *args: Any, **kwargs: Any) -> Any:
        """Let a lookup finish first: at its end dbt closes the connections that are in use, ours included."""
        with self._busy:
            return close_all(*args, **kwargs)

    def _cancel_all(self, cancel_all: Any, *args: Any, **kwargs: Any) -> Any:
        """Note the thread that cancels dbt's queries. It connects with a lock in hand that a lookup needs to finish."""
        self._cancelling = threading.current_thread()
        try:
            return cancel_all(*args, **kwargs)
        finally:
            self._cancelling = None

    def _open_at_the_limit(self, open_one: Any, *args: Any, **kwargs: Any) -> Any:
        """If dbt is refused a connection, give up ours and try again: it may be the last that the warehouse allows.

        From then on, ours is open only during a lookup.
        """
        began = time.monotonic() - CLOSING_SECONDS
        is_ours = threading.current_thread().name.startswith(_THREAD_NAME)
        try:
            opened = open_one(*args, **kwargs)
        except Exception:
            may_be_our_fault = self._connection.is_open or self._busy.locked() or self._ended_at > began
            if is_ours or not may_be_our_fault:
                raise
        else:
            if not is_ours:
                self._connection.forget_refusals()
            return opened
        with nullcontext() if threading.current_thread() is self._cancelling else self._busy:
            if not self._given_up:
                self._connection.is_kept = False
                self._connection.close()
                self._ended_at = time.monotonic()
            time.sleep(CLOSING_SECONDS)
            return open_one(*args, **kwargs)
