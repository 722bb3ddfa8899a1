"""Tells the log, and the user's callback, what went wrong at one destination."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from airflow_dql_lineage.delivery.errors import OutboxError, describe
from airflow_dql_lineage.errors import DqlLineageError

log = logging.getLogger(__name__)

OnError = Callable[[DqlLineageError], object]


class Alerts:
    def __init__(self, destination: str, on_error: OnError | None) -> None:
        self._destination, self._on_error = destination, on_error
        self._logged: set[str] = set()

    def report(self, error: DqlLineageError, level: int = logging.ERROR) -> None:
        """Report a fault: to the log once for each message, and to the callback every time."""
        if str(error) not in self._logged:
            self._logged.add(str(error))
            log.log(level, "%s", error)
        if self._on_error:
            try:
                self._on_error(error)
            except Exception as failure:  # noqa: BLE001 - the callback is the user's
                log.error("The on_error callback raised %s", type(failure).__name__)

    @contextmanager
    def storage(self, action: str) -> Iterator[None]:
        """Report a fault of the store, and go on after the block."""
        try:
            yield
        except Exception as error:  # noqa: BLE001 - each object store has errors of its own
            self.report(OutboxError(f"The outbox for {self._destination} cannot {action}: {describe(error)}"))
