"""The outbox as an OpenLineage transport that wraps another."""

import logging
import math
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import attrs
from openlineage.client.transport import Config, Transport, get_default_factory

from airflow_dql_lineage import settings
from airflow_dql_lineage.delivery.alerts import OnError
from airflow_dql_lineage.delivery.entry import key
from airflow_dql_lineage.delivery.errors import OutboxError
from airflow_dql_lineage.delivery.queue import MAX_BYTES, Queue
from airflow_dql_lineage.delivery.routes import routes_of
from airflow_dql_lineage.delivery.sender import Sender, running_threads
from airflow_dql_lineage.delivery.shipment import Patience, Shipment
from airflow_dql_lineage.delivery.tally import Tally
from airflow_dql_lineage.delivery.task_time import waiting_budget
from airflow_dql_lineage.delivery.workload import Workload

log = logging.getLogger(__name__)

BACKLOG_SHARE = 10_000  # Planning more of other tasks' events would slow this one.
LONGEST_EMIT = 6.0  # Airflow's listener kills a hook after 10 s.
MOST_THREADS = 64  # Code that makes an emitter for each step, and closes none, must not run out of threads.


@attrs.define
class OutboxConfig(Config):
    transport: Transport | dict[str, Any] = attrs.field(repr=False)
    outbox: str = attrs.field(factory=settings.outbox, converter=str, repr=False)
    delivery_timeout: float = attrs.field(factory=settings.delivery_timeout, converter=float)
    max_bytes: int = attrs.field(default=MAX_BYTES, converter=int)
    # Hears of every failed attempt and storage fault, on the thread that met it.
    on_error: OnError | None = None

    @classmethod
    def from_dict(cls, params: dict[str, Any]) -> Self:
        given = {name: value for name, value in params.items() if name != "type" and value not in (None, "")}
        known = ("transport", "outbox", "delivery_timeout", "max_bytes")
        if not isinstance(given.get("transport"), dict) or "type" not in given["transport"]:
            raise OutboxError('OutboxTransport needs the transport to wrap: "transport": {"type": "http", "url": ...}')
        if unknown := sorted(given.keys() - known):
            raise OutboxError(f"OutboxTransport has no setting {', '.join(unknown)}. It has {', '.join(known)}.")
        try:
            return cls(**given)
        except (TypeError, ValueError):
            raise OutboxError("OutboxTransport's delivery_timeout and max_bytes must be numbers") from None


class OutboxTransport(Transport):
    """Stores each event before it is sent, and removes it once the receiver has taken it."""

    kind = "outbox"
    config_class = OutboxConfig

    def __init__(self, config: OutboxConfig) -> None:
        self.config = config
        wrapped = config.transport
        self.wrapped = get_default_factory().create(dict(wrapped)) if isinstance(wrapped, dict) else wrapped
        self.routes = routes_of(self.wrapped)
        self._patience = Patience.within(config.delivery_timeout)
        self._batches: dict[tuple[int, int], Shipment] = {}  # By process and thread.
        self._backgrounds: dict[int, Shipment] = {}  # By process: a fork has none of its parent's threads.

    @classmethod
    def around(cls, transport: Transport, /, **changes: Any) -> "OutboxTransport":
        """The transport behind an outbox with our settings, unless the user has named one with their own.

        `changes` are fields of `OutboxConfig`. Those that are None stay as they are.
        """
        changes = {name: value for name, value in changes.items() if value is not None}
        if isinstance(transport, OutboxTransport):
            return cls(attrs.evolve(transport.config, **{"transport": transport, **changes})) if changes else transport
        return cls(OutboxConfig(**{"transport": transport, **changes}))

    def emit(self, event: Any) -> None:
        """Store an event and send it before returning, as the caller may be about to exit.

        While the receiver takes nothing, one call waits for half of the timeout at most, since a run's START and end
        often come from two processes. Once a process has spent the whole timeout, calls only store, and a background
        thread sends until it has caught up. They also only store once the task's `waiting_budget` is spent.
        """
        if batch := self._batches.get((os.getpid(), threading.get_ident())):
            batch.add(event)
            return
        may_wait = waiting_budget.left() > 0
        if (background := self._backgrounds.get(os.getpid())) and background.caught_up and may_wait:
            self._close_background(0)
            background, self._patience = None, Patience.within(self.config.delivery_timeout)
        if not background and not (may_wait and self._patience.left > 0):
            if running_threads() >= MOST_THREADS:
                self.send(event, Patience(0), 0)
                return
            background = self._backgrounds[os.getpid()] = self.shipment()
            background.start()
        if background:
            background.add(event)
            return
        whole, patience = Patience.within(self.config.delivery_timeout), self._patience
        share = Patience(before := min(patience.left, whole.left / 2), patience.behind_backlog)
        with waiting_budget.spending() as limit:
            tally = self.send(event, share, min(LONGEST_EMIT, limit))
        if not (tally.waiting or tally.lost):
            self._patience = whole
        elif share.behind_backlog > 0:
            self._patience = Patience(patience.left - (before - share.left), share.behind_backlog)
        else:
            self._patience = Patience(0)
        if tally.waiting:
            log.warning("A lineage event waits in the outbox: %s", tally.reason or "the receiver has not taken it yet")

    def send(
        self, event: Any, patience: Patience, limit: float, *, backlog: int = BACKLOG_SHARE, retry: bool = True
    ) -> Tally:
        """Store one event and wait for its delivery, for `limit` seconds at most."""
        shipment, deadline = self.shipment(backlog=backlog), time.monotonic() + limit
        try:
            shipment.add(event)
            if patience.left > 0:
                shipment.start()
                shipment.wait_for_own(patience, deadline - time.monotonic(), retry=retry)
        finally:
            tally = shipment.close()
        return tally

    @contextmanager
    def batch(self) -> Iterator[Tally]:
        """Inside, this thread's `emit` only stores. Leaving waits for delivery and fills in the tally."""
        shipment, tally = self.shipment(), Tally()
        shipment.start()
        here = (os.getpid(), threading.get_ident())
        outer = self._batches.get(here)
        self._batches[here] = shipment
        try:
            yield tally
        finally:
            del self._batches[here]
            if outer:
                self._batches[here] = outer
            with waiting_budget.spending() as limit:
                try:
                    shipment.wait_for_own(Patience.within(self.config.delivery_timeout), limit)
                finally:
                    vars(tally).update(vars(shipment.close(limit)))

    def shipment(self, *, backlog: int = BACKLOG_SHARE, run_id: str | None = None) -> Shipment:
        run = key(run_id) if run_id else None
        on_error = self.config.on_error
        return Shipment(
            [
                (route, Sender(self.queue(route.name), route.destination, on_error, Workload(backlog, run)))
                for route in self.routes
            ]
        )

    def queue(self, name: str) -> Queue:
        former_name = next((route.former_name for route in self.routes if route.name == name), None)
        return Queue(self.config.outbox, name, self.config.max_bytes, former_name)

    def close(self, timeout: float = -1) -> bool:
        """Finish sending and close the connections. A dead receiver is not waited for: the outbox keeps the rest."""
        caught_up = self._close_background(math.inf if timeout < 0 else timeout)
        for route in self.routes:
            route.destination.close()
        return self.wrapped.close(timeout) and caught_up

    def _close_background(self, limit: float) -> bool:
        if not (background := self._backgrounds.pop(os.getpid(), None)):
            return True
        # The timeout is spent, so only a receiver that is plainly back is waited for.
        with waiting_budget.spending() as left:
            background.wait_for_own(Patience(self.config.delivery_timeout / 10), min(limit, left))
            tally = background.close(left)
        return not (tally.waiting or tally.lost)
