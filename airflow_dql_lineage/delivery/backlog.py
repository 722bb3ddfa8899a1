"""Looking at an outbox and emptying it, outside of any task."""

import logging
import re
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from airflow_dql_lineage.delivery.errors import OutboxError, describe
from airflow_dql_lineage.delivery.folders import open_folder
from airflow_dql_lineage.delivery.queue import FORMAT, MAX_BYTES, Queue
from airflow_dql_lineage.delivery.shipment import Patience
from airflow_dql_lineage.delivery.tally import Tally
from airflow_dql_lineage.delivery.transport import OutboxTransport
from airflow_dql_lineage.urls import place_of

log = logging.getLogger(__name__)

REPLAY_TIMEOUT = 10.0
_REASONS_READ = 100  # Each is a request to an object store.


@dataclass(frozen=True)
class QueueStatus:
    destination: str
    waiting: int
    waiting_bytes: int
    waiting_since: float | None
    reason: str
    set_aside: int
    set_aside_reasons: dict[str, int]  # Of the newest.


def status(location: str, max_bytes: int = MAX_BYTES) -> list[QueueStatus]:
    """Every destination that has events in the outbox, whether or not it is still configured."""
    with _readable(location):
        if later := [name for name in open_folder(location).names() if re.fullmatch(r"v\d+", name) and name != FORMAT]:
            log.warning("The outbox also holds format %s, which needs a later release.", ", ".join(later))
        found = [_status(Queue(location, name, max_bytes)) for name in _queue_names(location)]
    return [queue for queue in found if queue.waiting or queue.set_aside]


def configured_names(transport: OutboxTransport) -> set[str]:
    """The queues that this transport sends."""
    return {name for route in transport.routes for name in (route.name, route.former_name) if name}


def _queue_names(location: str) -> list[str]:
    return sorted(name for name in open_folder(location, FORMAT).names() if re.fullmatch(r"[a-z0-9][a-z0-9.-]*", name))


def _status(queue: Queue) -> QueueStatus:
    listing = queue.listing()
    return QueueStatus(
        destination=queue.name,
        waiting=len(listing.waiting),
        waiting_bytes=sum(entry.size for entry in listing.waiting),
        waiting_since=listing.waiting[0].stored_at if listing.waiting else None,
        reason=queue.trouble().reason if listing.waiting else "",
        set_aside=len(listing.aside),
        set_aside_reasons=dict(Counter(queue.reason(entry) or "unknown" for entry in listing.aside[-_REASONS_READ:])),
    )


def redirect(transport: OutboxTransport, source: str, target: str | None = None) -> None:
    """Give the events of a destination that is no longer configured to one that is."""
    configured = [route.name for route in transport.routes]
    if target is None and len(configured) == 1:
        target = configured[0]
    if target is None or target not in configured:
        raise OutboxError(f"Name the destination to send to, one of: {', '.join(configured)}")
    if source in configured:
        raise OutboxError(f"{source} is still configured, so its events stay with it")
    with _readable(transport.config.outbox):
        if source not in (known := _queue_names(transport.config.outbox)):
            raise OutboxError(f"The outbox has no destination {source!r}. It has: {', '.join(known) or 'none'}")
        transport.queue(source).hand_over(transport.queue(target))


def replay(transport: OutboxTransport, timeout: float = REPLAY_TIMEOUT, *, set_aside: bool = False) -> Tally:
    """Send what waits for the configured destinations, until none is left or none was taken for `timeout` seconds."""
    with _readable(transport.config.outbox):
        for route in transport.routes:
            queue = transport.queue(route.name)
            queue.adopt_former()
            listing = queue.listing()  # Also turns an unreadable outbox into an error, not into "nothing waits".
            for entry in listing.aside if set_aside else ():
                queue.take_back(entry)
            if listing.troubled and (trouble := queue.trouble()).retry_at:
                # Whoever asks for a replay wants an attempt now.
                queue.note(replace(trouble, retry_at=0.0))
    shipment = transport.shipment(backlog=sys.maxsize)
    try:
        shipment.start()
        shipment.wait_for_all(Patience(timeout))
    finally:
        tally = shipment.close()
    return tally


@contextmanager
def _readable(location: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # noqa: BLE001 - each object store has errors of its own
        raise OutboxError(f"The outbox at {place_of(location)}: {describe(error)}") from None
