"""One stretch of sending, to all destinations, and the rules of how long its caller waits."""

import math
import time
from collections.abc import Callable
from dataclasses import astuple, dataclass, field
from typing import Any, Self

from airflow_dql_lineage.delivery.errors import describe
from airflow_dql_lineage.delivery.routes import Route
from airflow_dql_lineage.delivery.sender import Sender
from airflow_dql_lineage.delivery.serialise import serialise
from airflow_dql_lineage.delivery.tally import Tally
from airflow_dql_lineage.delivery.task_time import time_to_alarm

LONGEST_BEHIND_BACKLOG = 30.0
BACKLOG_GRACE = 1.0
TASK_END = 5.0  # What a task may need after its delivery, for its Assets and callbacks.
_THREAD_GRACE = 0.1
_TICK = 0.005


@dataclass
class Patience:
    """The seconds that a caller may still wait. Several waits can draw on one."""

    left: float  # While the receiver takes nothing.
    behind_backlog: float = field(default_factory=lambda: LONGEST_BEHIND_BACKLOG)  # While older events go first.

    @classmethod
    def within(cls, seconds: float) -> Self:
        """The patience for a wait of `seconds` in all. A tenth is kept back for starting and stopping."""
        return cls(seconds * 0.9)


class Shipment:
    def __init__(self, senders: list[tuple[Route, Sender]]) -> None:
        self._routes = senders
        self._senders = [sender for _, sender in senders]
        self._task_deadline: float | None = None
        self._gave_up = ""  # Why, if it was not for a failure.

    def add(self, event: Any) -> None:
        """Store an event. It is serialised once, unless transformers make it differ between destinations."""
        plain = None
        for route, sender in self._routes:
            if not route.transformers:
                sender.add(*(plain := plain or serialise(event)))
                continue
            try:
                changed = route.transform(event)
            except Exception as error:  # noqa: BLE001 - a transformer is the user's, and serves only this destination
                sender.lose(f"its transformer raised {describe(error)}")
            else:
                if changed is not None:
                    sender.add(*serialise(changed))

    def start(self) -> None:
        for sender in self._senders:
            sender.start()

    def began_clear(self, patience: Patience) -> bool:
        """Whether nothing of our run was waiting at the start."""
        self._wait(lambda sender: sender.is_starting, patience, math.inf)
        return all(sender.work.began_clear for sender in self._senders)

    @property
    def caught_up(self) -> bool:
        return not any(sender.work.own for sender in self._senders)

    def wait_for_own(self, patience: Patience, limit: float = math.inf, *, retry: bool = True) -> None:
        """Wait for our own events, then give a backlog that is moving a moment more, then stop sending."""

        def is_awaited(sender: Sender) -> bool:
            if sender.work.own and sender.work.plan.ahead_of_own and patience.behind_backlog <= 0:
                self._gave_up = "they stay queued in order, behind older events"
                return False
            return bool(sender.work.own) and (retry or not sender.has_failed)

        deadline = time.monotonic() + limit
        for sender in self._senders:
            sender.hurry()
        self._wait(is_awaited, patience, deadline)
        grace = min(deadline, time.monotonic() + (0 if self._gave_up else BACKLOG_GRACE))
        self._wait(lambda sender: sender.work.has_work and not sender.has_failed, patience, grace)
        self._stop(patience, deadline)

    def wait_for_all(self, patience: Patience) -> None:
        self._wait(lambda sender: sender.work.has_work, patience, math.inf, holds_add_up=False)
        self._stop(patience, math.inf)

    def close(self, limit: float = math.inf) -> Tally:
        """Stop sending and count what became of the events. The threads get a moment to end, `limit` at most."""
        for sender in self._senders:
            sender.stop()
        flush_until = time.monotonic() + time_to_alarm() / 4
        grace = min(_THREAD_GRACE, limit) / len(self._senders)
        tallies = [sender.close(grace, flush_until) for sender in self._senders]
        *counts, reasons = zip(*map(astuple, tallies), strict=True)
        total = Tally(*map(sum, counts))  # type: ignore[arg-type]
        total.reason = "; ".join(
            filter(None, [*reasons, self._gave_up if total.waiting or total.backlog_waiting else ""])
        )
        return total

    def _stop(self, patience: Patience, deadline: float) -> None:
        # A request that is cut off may have arrived all the same, and would be sent twice.
        for sender in self._senders:
            sender.stop()
        self._wait(lambda sender: sender.is_sending, patience, deadline)

    def _wait(
        self, busy: Callable[[Sender], bool], patience: Patience, deadline: float, *, holds_add_up: bool = True
    ) -> None:
        """Wait while a sender is `busy`, until the deadline or the end of the patience.

        A pause costs patience only if no accepted event ends it, so a slow receiver is waited for. Time under a
        Retry-After always costs, unless `holds_add_up` is off: else a receiver could hold a task for ever.
        """
        progress, stalled, then = self._progress(), 0.0, time.monotonic()
        while then < deadline and stalled < patience.left:
            left = patience.left - stalled
            waited_for = [s for s in self._senders if busy(s) and (s.is_sending or s.held_for() < left)]
            if not waited_for:
                break
            if self._task_is_out_of_time():
                self._gave_up = "they stay queued in order, since the task's execution_timeout is near"
                patience.left = 0.0
                break
            time.sleep(_TICK)
            elapsed = time.monotonic() - then
            then += elapsed
            if any(sender.work.plan.ahead_of_own for sender in waited_for):
                patience.behind_backlog -= elapsed
            if holds_add_up and all(sender.held_for() for sender in waited_for):
                patience.left -= elapsed
            elif progress == (progress := self._progress()):
                stalled += elapsed
            else:
                stalled = 0.0
        patience.left = max(0.0, patience.left - stalled)

    def _task_is_out_of_time(self) -> bool:
        """Whether waiting must end, to leave the task `TASK_END` or half of what it had when the waiting began."""
        if self._task_deadline is None:
            left = time_to_alarm()
            self._task_deadline = time.monotonic() + max(left - TASK_END, left / 2)
        return time.monotonic() >= self._task_deadline

    def _progress(self) -> int:
        return sum(sender.work.progress for sender in self._senders)
