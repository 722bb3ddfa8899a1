"""Stores events for one destination and sends them from background threads.

Senders in any number of processes share a queue by two rules. An event is sent only by the sender that has claimed it.
It is claimed only once all that it follows has left the queue.
"""

import copy
import json
import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from enum import Enum, auto

from airflow_dql_lineage.delivery.entry import Entry
from airflow_dql_lineage.delivery.errors import Blame, DeliveryError, OutboxError, describe
from airflow_dql_lineage.delivery.folders import ClaimedError
from airflow_dql_lineage.delivery.pace import Pace
from airflow_dql_lineage.delivery.plan import Plan
from airflow_dql_lineage.delivery.queue import Listing, Queue
from airflow_dql_lineage.delivery.routes import Destination
from airflow_dql_lineage.errors import DqlLineageError

log = logging.getLogger(__name__)

OnError = Callable[[DqlLineageError], object]

MAX_UNSTORED_BYTES = 128 * 2**20
SURVEY_EVERY = 0.1
SURVEY_SHARE = 0.1  # Of the time, so that listing a long queue does not starve the task.


@dataclass
class Tally:
    """An event counts once for each destination."""

    delivered: int = 0
    waiting: int = 0
    set_aside: int = 0
    lost: int = 0  # Neither stored nor delivered.
    # The same for events that others stored.
    backlog_delivered: int = 0
    backlog_waiting: int = 0
    backlog_set_aside: int = 0
    reason: str = ""  # Of the latest failure.

    def __str__(self) -> str:
        own = {"delivered": self.delivered, "waiting": self.waiting, "set aside": self.set_aside, "lost": self.lost}
        others = {
            "delivered": self.backlog_delivered,
            "waiting": self.backlog_waiting,
            "set aside": self.backlog_set_aside,
        }
        parts = [f"{count} {what}" for what, count in own.items() if count]
        parts += [f"{count} of the backlog {what}" for what, count in others.items() if count]
        stuck = self.waiting or self.backlog_waiting or self.set_aside or self.backlog_set_aside or self.lost
        return (", ".join(parts) or "none") + (f" ({self.reason})" if stuck and self.reason else "")


class _Outcome(Enum):
    DELIVERED = auto()
    DELIVERED_BY_ANOTHER = auto()
    SET_ASIDE = auto()
    LOST = auto()
    FAILED = auto()


class Sender:
    def __init__(
        self, queue: Queue, destination: Destination, on_error: OnError | None, *, backlog: int, run: str | None
    ) -> None:
        """It also sends the oldest `backlog` events that waited at its start. What waits of `run` counts as its own."""
        self.progress = 0  # Rises when an event that we are waiting for leaves the queue.
        self.began_clear = False
        self._queue, self._destination, self._on_error = queue, destination, on_error
        self._backlog_limit, self._run = backlog, run
        self._lock = threading.Condition()
        self._survey_now = threading.Event()
        self._threads: list[threading.Thread] = []
        self._stopped = False
        self._pace = Pace()
        self._plan = Plan([], (), ())
        self._surveyed = False
        self._stale = True  # Some events are not in the plan yet.
        self._listing: Listing | None = None
        self._own: set[Entry] = set()
        self._backlog: set[Entry] = set()
        self._unstored: dict[Entry, bytes] = {}
        self._unstored_bytes = 0
        self._flying: set[Entry] = set()
        self._finished: set[Entry] = set()
        self._tally = Tally()
        self._logged: set[str] = set()
        self._noted_at = 0.0

    def start(self) -> None:
        for work in [self._survey_until_stopped] + [self._send_until_stopped] * self._destination.connections:
            self._threads.append(threading.Thread(target=work, name="dql-lineage-outbox", daemon=True))
            self._threads[-1].start()

    def add(self, entry: Entry, body: bytes) -> None:
        stored = False
        with self._storage("store an event; sending it is still tried"):
            self._queue.put(entry, body)
            stored = True
        if not stored and self._unstored_bytes > MAX_UNSTORED_BYTES:
            self.lose("too many events that could not be stored are in memory")
            return
        with self._lock:
            if not stored:
                self._unstored[entry] = body
                self._unstored_bytes += entry.size
            self._own.add(entry)
            self._stale = True

    def lose(self, reason: str) -> None:
        with self._lock:
            self._tally.lost += 1
        self._report(OutboxError(f"A lineage event for {self._queue.name} is lost: {reason}"))

    def hurry(self) -> None:
        """Somebody has begun to wait: skip the rests that we chose ourselves."""
        with self._lock:
            for entry in self._pace.rested(everyone=True):
                self._plan.offer(entry)
            self._lock.notify_all()
        self._survey_now.set()

    @property
    def has_own(self) -> bool:
        return bool(self._own)

    @property
    def is_starting(self) -> bool:
        return not self._surveyed

    @property
    def has_work(self) -> bool:
        return self._stale or len(self._plan) > 0

    @property
    def is_sending(self) -> bool:
        return bool(self._flying)

    @property
    def has_failed(self) -> bool:
        return bool(self._tally.reason)

    def held_for(self) -> float:
        return self._pace.held_for()

    def stop(self) -> None:
        """Take no more events. A request that is under way runs on."""
        with self._lock:
            self._stopped = True
            self._lock.notify_all()
        self._survey_now.set()

    def close(self, grace: float) -> Tally:
        """Give the threads `grace` seconds to end, and make what is left durable."""
        self.stop()
        with self._lock:
            left, unstored = sorted(self._own), dict(self._unstored)
        lost = 0
        for entry in sorted(unstored):
            lost += 1
            with self._storage("store an event"):
                self._queue.put(entry, unstored[entry])
                lost -= 1
        if left:
            with self._storage("flush events to disk"):
                self._queue.sync(left)
        deadline = time.monotonic() + grace
        for thread in self._threads:
            thread.join(max(0.0, deadline - time.monotonic()))
        return self._final_tally(lost)

    def _final_tally(self, lost: int) -> Tally:
        with self._lock:
            tally = copy.copy(self._tally)
            lost = min(lost, len(self._unstored))  # One that was under way may have arrived since.
            tally.lost += lost
            tally.waiting = len(self._own) - lost
            if self._listing:
                tally.backlog_waiting = len(set(self._listing.waiting) - self._finished - self._own)
            tally.reason = tally.reason or (self._pace.trouble.reason if self._pace.held_for() else "")
        if tally.lost:
            self._report(OutboxError(f"{tally.lost} lineage events are lost: they were neither stored nor delivered"))
        return tally

    def _survey_until_stopped(self) -> None:
        while not self._stopped:
            began = time.monotonic()
            self._survey_now.clear()
            first = self._listing is None
            if self._stale:
                self._survey()
            self._note_trouble()
            if not (first and self._listing and self._stale):
                self._survey_now.wait(max(SURVEY_EVERY, (time.monotonic() - began) / SURVEY_SHARE))
        self._note_trouble()

    def _survey(self) -> None:
        """List the queue and plan anew.

        A listing is no snapshot: it can show an event written meanwhile and miss its predecessor. So only events known
        before it began are planned, and those that they follow.
        """
        with self._lock:
            own, backlog = set(self._own), self._backlog
        listing = None
        with self._storage("be listed"):
            found = self._queue.listing()
            if found.troubled and self._listing is None and not self.has_failed:
                self._pace.trouble = self._queue.trouble()
                self._noted_at = self._pace.trouble.at
            listing = found
        with self._lock:
            if listing is None:
                # Stored events can wait until their order is known.
                own, backlog = own & self._unstored.keys(), set()
            elif self._listing is None:
                self._adopt(listing)
            self._listing = listing or self._listing
            waiting = self._listing.waiting if self._listing else []
            listed = set(waiting)
            own &= self._own
            self._finished &= listed
            # In the listing's order, which is cheap to sort again.
            left = [entry for entry in waiting if entry not in self._finished]
            self._plan = Plan([*left, *(own - listed)], own, backlog)
            self._stale = len(own) < len(self._own) or (listing is not None and backlog is not self._backlog)
            self._surveyed = True
            self._lock.notify_all()

    def _adopt(self, first: Listing) -> None:
        of_run = {entry for entry in first.waiting if entry.run == self._run} - self._own - self._finished
        self.began_clear = not of_run
        self._own |= of_run
        if others := set(first.waiting[: self._backlog_limit]) - self._own:
            self._backlog = others

    def _note_trouble(self) -> None:
        with self._lock:
            trouble = copy.deepcopy(self._pace.trouble) if self._pace.trouble.at else None
            over = self._stopped and not self.has_work and self._listing is not None
            if trouble and over and self._listing and self._finished.issuperset(self._listing.waiting):
                trouble = None
            elif not trouble or trouble.at == self._noted_at:
                return
        self._noted_at = trouble.at if trouble else 0.0
        with self._storage("note why events wait"):
            self._queue.note(trouble)

    def _send_until_stopped(self) -> None:
        while entry := self._take():
            outcome = self._attempt(entry)
            with self._lock:
                self._flying.remove(entry)
                if outcome is _Outcome.FAILED:
                    self._pace.rest(entry)
                else:
                    self._finish(entry, outcome)

    def _take(self) -> Entry | None:
        with self._lock:
            while not self._stopped:
                for rested in self._pace.rested():
                    self._plan.offer(rested)
                if pause := self._pace.paused_for():
                    self._lock.wait(pause)
                    continue
                # In an outage any event will do for a probe, and a few bad ones must not pass for an outage for ever.
                entry = self._plan.take(any_one=self._pace.outage)
                if entry is None:
                    due = min(self._pace.resting.values(), default=None)
                    self._lock.wait(None if due is None else due - time.monotonic())
                elif entry not in self._flying and entry not in self._pace.resting:
                    self._flying.add(entry)
                    self._pace.trying()
                    self._lock.notify()
                    return entry
        return None

    def _attempt(self, entry: Entry) -> _Outcome:
        unstored = self._unstored.get(entry)
        claim = nullcontext(unstored) if unstored else self._queue.claim(entry, self._destination.longest_send)
        outcome = _Outcome.FAILED
        with self._storage("be read"):
            try:
                with claim as body:
                    outcome = self._send(entry, body, stored=not unstored)
            except ClaimedError:
                pass
            except FileNotFoundError:
                refused = entry in self._own and self._queue.reason(entry) is not None
                outcome = _Outcome.SET_ASIDE if refused else _Outcome.DELIVERED_BY_ANOTHER
            except (PermissionError, IsADirectoryError) as error:
                if outcome is _Outcome.FAILED:
                    self._queue.set_aside(entry, reason := f"the file cannot be read: {describe(error)}")
                    self._report(OutboxError(f"A lineage event for {self._queue.name} was set aside: {reason}"))
                    outcome = _Outcome.SET_ASIDE
        return outcome

    def _send(self, entry: Entry, body: bytes, *, stored: bool) -> _Outcome:
        if stored and entry in self._own:
            with self._storage("flush an event to disk"):
                self._queue.sync([entry])
        try:
            _check_intact(body)
            self._destination.send(body)
        except Exception as error:  # noqa: BLE001 - no fault of a transport may end this thread
            failure = error if isinstance(error, DeliveryError) else DeliveryError(describe(error))
            return self._failed(entry, failure, stored=stored)
        with self._lock:
            self._pace.accepted()
        if stored:
            with self._storage("remove a delivered event, which will be sent again"):
                self._queue.remove(entry)
        else:
            with suppress(Exception):  # The write that seemed to fail may only have been slow.
                self._queue.remove(entry)
        return _Outcome.DELIVERED

    def _failed(self, entry: Entry, error: DeliveryError, *, stored: bool) -> _Outcome:
        with self._lock:
            self._tally.reason = str(error)
            at_fault = self._pace.failed(entry, error)
        if not at_fault:
            self._report(DeliveryError(f"Lineage for {self._queue.name} is delayed: {error}"), logging.WARNING)
            return _Outcome.FAILED
        reason = str(error) if error.blame is Blame.EVENT else f"{error}, again and again while other events passed"
        self._report(DeliveryError(f"A lineage event for {self._queue.name} was set aside: {reason}", Blame.EVENT))
        if not stored:
            return _Outcome.LOST
        with self._storage("set an event aside"):
            self._queue.set_aside(entry, reason)
        return _Outcome.SET_ASIDE

    def _finish(self, entry: Entry, outcome: _Outcome) -> None:
        if entry in self._own:
            self._tally.delivered += outcome in (_Outcome.DELIVERED, _Outcome.DELIVERED_BY_ANOTHER)
            self._tally.set_aside += outcome is _Outcome.SET_ASIDE
            self._tally.lost += outcome is _Outcome.LOST
        else:
            self._tally.backlog_delivered += outcome is _Outcome.DELIVERED
            self._tally.backlog_set_aside += outcome is _Outcome.SET_ASIDE
        self.progress += self._plan.is_urgent(entry) or not self._own
        self._unstored_bytes -= len(self._unstored.pop(entry, b""))
        self._pace.trouble.luck.pop(entry.name, None)
        self._finished.add(entry)
        self._plan.finish(entry)
        self._own.discard(entry)

    @contextmanager
    def _storage(self, action: str) -> Iterator[None]:
        """Report a fault of the store, and go on after the block."""
        try:
            yield
        except Exception as error:  # noqa: BLE001 - each object store has errors of its own
            self._report(OutboxError(f"The outbox for {self._queue.name} cannot {action}: {describe(error)}"))

    def _report(self, error: DqlLineageError, level: int = logging.ERROR) -> None:
        if str(error) not in self._logged:
            self._logged.add(str(error))
            log.log(level, "%s", error)
        if self._on_error:
            try:
                self._on_error(error)
            except Exception as failure:  # noqa: BLE001 - the callback is the user's
                log.error("The on_error callback raised %s", type(failure).__name__)


def _check_intact(body: bytes) -> None:
    try:
        json.loads(body)
    except ValueError:
        raise DeliveryError("the stored file is damaged", Blame.EVENT) from None
