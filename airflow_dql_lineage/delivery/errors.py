"""What goes wrong in delivery, in words that are safe to store and to log."""

import os
from enum import Enum, auto

from airflow_dql_lineage.errors import DqlLineageError


class OutboxError(DqlLineageError):
    """The outbox is set up wrongly, or cannot be read or written."""


class Blame(Enum):
    RECEIVER = auto()  # Says nothing about the event: try again for as long as it takes.
    UNKNOWN = auto()  # Try again, and suspect the event if others pass meanwhile.
    EVENT = auto()  # Refused for good.


class DeliveryError(DqlLineageError):
    """The receiver did not take an event."""

    def __init__(self, reason: str, blame: Blame = Blame.UNKNOWN, retry_after: float = 0.0) -> None:
        super().__init__(reason)
        self.blame = blame
        self.retry_after = retry_after


class TooLargeError(DeliveryError):
    """The receiver refused an event for its size."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason, Blame.EVENT)


def describe(error: BaseException) -> str:
    """Name an error without its text, in which libraries quote URLs, headers and tokens."""
    if isinstance(error, DqlLineageError):
        return str(error)
    name = type(error).__name__
    cause: BaseException | None = error
    for _ in range(10):
        if cause is None:
            break
        # Subclasses from other modules, such as ssl's and socket's, have their own numbering.
        if isinstance(cause, OSError) and isinstance(cause.errno, int):
            return os.strerror(cause.errno) if type(cause).__module__ == "builtins" else type(cause).__name__
        cause = cause.__cause__ or cause.__context__
    return name
