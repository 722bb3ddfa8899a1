"""Keeps a fault in what we add to a task from failing that task."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def logging_faults(log: logging.Logger, purpose: str) -> Iterator[None]:
    """Log an error of the block, and go on after it. `purpose` completes "Could not ..."."""
    try:
        yield
    except Exception:
        log.exception("Could not %s; dbt is not affected", purpose)
