"""The one connection on which we look up columns."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from ...warehouses.lookup import CONNECTION_NAME, Lookup

# The pause after each refusal in a row. After one more we stop: Snowflake and Redshift lock a user at the fifth.
PAUSES_SECONDS = (0.0, 60.0)


class OwnConnection:
    """Used by one thread. Between lookups dbt does not know of it, and so neither closes nor cancels it."""

    def __init__(self, lookup: Lookup) -> None:
        # None until the warehouse has been asked.
        self.is_kept: bool | None = None
        self._lookup = lookup
        self._manager = lookup.adapter.connections
        self._connection: Any = None
        self._refusals = 0
        self._next_try_at = 0.0

    @property
    def is_backing_off(self) -> bool:
        return time.monotonic() < self._next_try_at

    def forget_refusals(self) -> None:
        """The credentials have just been accepted, so trying them again locks nobody out."""
        self._refusals, self._next_try_at = 0, 0.0

    @property
    def is_open(self) -> bool:
        return self._connection is not None and self._connection.state == "open"

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Be the calling thread's connection. Raises if the warehouse refuses it."""
        try:
            self._open()
            yield
        except Exception:
            pause = PAUSES_SECONDS[self._refusals] if self._refusals < len(PAUSES_SECONDS) else math.inf
            self._refusals, self._next_try_at = self._refusals + 1, time.monotonic() + pause
            raise
        else:
            self.forget_refusals()
        finally:
            if self.is_kept and self.is_open:
                self._lookup.end_transaction()
            else:
                self.close()
            self._manager.clear_thread_connection()

    def recover(self) -> bool:
        """Make the connection usable after an error. True if it had broken, so the question is worth another try.

        A warehouse ends a session that has been idle for long, as ours is while dbt builds a slow model. Raises if
        the warehouse refuses a new one.
        """
        try:
            self._lookup.end_transaction()
            if self.is_kept:
                self._lookup.check_connection()
        except Exception:  # noqa: BLE001
            self.close()
            self._manager.clear_thread_connection()
            self._open()
            self._lookup.check_connection()  # Trino's client signs in only with a statement.
            return True
        return False

    def cancel(self) -> None:
        """End the query that hangs. Called on another thread, as some adapters need a second connection for it."""
        with suppress(Exception), self._lookup.adapter.connection_named(CONNECTION_NAME):
            if self.is_open:
                self._manager.cancel(self._connection)

    def close(self) -> None:
        if self.is_open:
            with suppress(Exception):
                self._manager.close(self._connection)
        self._connection = None

    def _open(self) -> None:
        with self._manager.lock:
            if self.is_open:
                self._manager.set_thread_connection(self._connection)
        self._connection = self._lookup.adapter.acquire_connection(CONNECTION_NAME)
        # dbt connects when the handle is first used.
        if self._connection.handle is not None and self.is_kept is None:
            self.is_kept = self._lookup.may_keep_connection()
