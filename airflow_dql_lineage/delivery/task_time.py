"""How much of a task's `execution_timeout` may go into waiting for the receiver."""

import math
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager

# Small, since the task's own work comes after each wait, and nobody knows how long that takes.
WAITING_SHARE = 0.1
# Two readings of one alarm differ by less than this many seconds.
_SAME_ALARM = 0.5


def time_to_alarm() -> float:
    """The seconds until the task that runs this code times out. Airflow sets this timer to `execution_timeout`."""
    return signal.getitimer(signal.ITIMER_REAL)[0] or math.inf


class WaitingBudget:
    """The seconds that all emitters of a process may still wait. Each new alarm brings a new budget."""

    def __init__(self) -> None:
        self._alarm_at = self._left = math.inf

    def left(self) -> float:
        """The seconds left, which are endless while no alarm is set."""
        if (seconds := time_to_alarm()) == math.inf:
            return math.inf
        alarm_at = time.monotonic() + seconds
        if abs(alarm_at - self._alarm_at) > _SAME_ALARM:
            self._alarm_at, self._left = alarm_at, seconds * WAITING_SHARE
        return max(0.0, self._left)

    @contextmanager
    def spending(self) -> Iterator[float]:
        """Yield the seconds left, and take the block's time off them."""
        left, began = self.left(), time.monotonic()
        try:
            yield left
        finally:
            self._left -= time.monotonic() - began


waiting_budget = WaitingBudget()
