"""One stretch of sending, to all destinations, and the rules of how long its caller waits."""

import math
import time
from collections.abc import Callable
from dataclasses import astuple, dataclass
from typing import Any, Self

from airflow_dql_lineage.delivery.errors import describe
from airflow_dql_lineage.delivery.routes import Route
from airflow_dql_lineage.delivery.sender import Sender, Tally
from airflow_dql_lineage.delivery.serialise import serialise

BACKLOG_GRACE = 1.0
_THREAD_GRACE = 0.1
_TICK = 0.005


@dataclass
class Patience:
    """The seconds that a caller may still spend waiting in vain. Several waits can draw on one."""

    left: float

    @classmethod
    def within(cls, seconds: float) -> Self:
        """Keeps a tenth back for starting and stopping."""
        return cls(seconds * 0.9)


class Shipment:
    def __init__(self, senders: list[tuple[Route, Sender]]) -> None:
        self._routes = senders
        self._senders = [sender for _, sender in senders]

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
        return all(sender.began_clear for sender in self._senders)

    @property
    def caught_up(self) -> bool:
        return not any(sender.has_own for sender in self._senders)

    def wait_for_own(self, patience: Patience, limit: float = math.inf, *, retry: bool = True) -> None:
        """Wait for our own events, then give a backlog that is moving a moment more, then stop sending."""
        deadline = time.monotonic() + limit
        for sender in self._senders:
            sender.hurry()
        self._wait(lambda sender: sender.has_own and (retry or not sender.has_failed), patience, deadline)
        grace = min(deadline, time.monotonic() + BACKLOG_GRACE)
        self._wait(lambda sender: sender.has_work and not sender.has_failed, patience, grace)
        self._stop(patience, deadline)

    def wait_for_all(self, patience: Patience) -> None:
        self._wait(lambda sender: sender.has_work, patience, math.inf, holds_add_up=False)
        self._stop(patience, math.inf)

    def close(self) -> Tally:
        for sender in self._senders:
            sender.stop()
        tallies = [sender.close(_THREAD_GRACE / len(self._senders)) for sender in self._senders]
        *counts, reasons = zip(*map(astuple, tallies), strict=True)
        total = Tally(*map(sum, counts))  # type: ignore[arg-type]
        total.reason = "; ".join(filter(None, reasons))
        return total

    def _stop(self, patience: Patience, deadline: float) -> None:
        # A request that is cut off may have arrived all the same, and would be sent twice.
        for sender in self._senders:
            sender.stop()
        self._wait(lambda sender: sender.is_sending, patience, deadline)

    def _wait(
        self, busy: Callable[[Sender], bool], patience: Patience, deadline: float, *, holds_add_up: bool = True
    ) -> None:
        """Time that ends with an accepted event is free, except for what Retry-After took of it."""
        progress, stalled, then = self._progress(), 0.0, time.monotonic()
        while then < deadline and stalled < patience.left:
            left = patience.left - stalled
            waited_for = [s for s in self._senders if busy(s) and (s.is_sending or s.held_for() < left)]
            if not waited_for:
                break
            time.sleep(_TICK)
            elapsed = time.monotonic() - then
            then += elapsed
            if holds_add_up and all(sender.held_for() for sender in waited_for):
                patience.left -= elapsed
            elif progress == (progress := self._progress()):
                stalled += elapsed
            else:
                stalled = 0.0
        patience.left = max(0.0, patience.left - stalled)

    def _progress(self) -> int:
        return sum(sender.progress for sender in self._senders)
