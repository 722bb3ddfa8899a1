"""Stores events for one destination, and runs the threads that list its queue and send.

Senders in any number of processes share a queue by two rules. An event is sent only by the sender that has claimed it.
It is claimed only once all that it follows has left the queue, but for the one case in `Sender._try`.
"""

import copy
import logging
import threading
import time

from airflow_dql_lineage.delivery.alerts import Alerts, OnError
from airflow_dql_lineage.delivery.attempt import Attempt
from airflow_dql_lineage.delivery.backoff import Pace
from airflow_dql_lineage.delivery.entry import Entry
from airflow_dql_lineage.delivery.errors import DeliveryError, OutboxError
from airflow_dql_lineage.delivery.queue import Queue
from airflow_dql_lineage.delivery.routes import Destination
from airflow_dql_lineage.delivery.tally import Outcome, Tally
from airflow_dql_lineage.delivery.workload import Workload

MAX_UNSTORED_BYTES = 128 * 2**20
SURVEY_EVERY = 0.1
SURVEY_SHARE = 0.1  # Of the time, so that listing a long queue does not starve the task.
_THREAD_NAME = "dql-lineage-outbox"


def running_threads() -> int:
    """How many threads the senders of this process have."""
    return sum(thread.name == _THREAD_NAME for thread in threading.enumerate())


class Sender:
    def __init__(self, queue: Queue, destination: Destination, on_error: OnError | None, work: Workload) -> None:
        self.work = work
        self._queue, self._destination = queue, destination
        self._alerts = Alerts(queue.name, on_error)
        self._pace = Pace()
        self._lock = threading.Condition()
        self._survey_now = threading.Event()
        self._threads: list[threading.Thread] = []
        self._flying: set[Entry] = set()
        self._stopped = False
        self._surveyed = False
        self._noted_at = 0.0

    def start(self) -> None:
        for work in [self._survey_until_stopped] + [self._send_until_stopped] * self._destination.connections:
            self._threads.append(threading.Thread(target=work, name=_THREAD_NAME, daemon=True))
            self._threads[-1].start()

    def add(self, entry: Entry, body: bytes) -> None:
        entry = self._queue.place(entry)
        stored = self._store(entry, body, "store an event; sending it is still tried")
        if not stored and self.work.unstored_bytes > MAX_UNSTORED_BYTES:
            self.lose("too many events that could not be stored are in memory")
            return
        with self._lock:
            self.work.add(entry, None if stored else body)

    def lose(self, reason: str) -> None:
        with self._lock:
            self.work.tally.lost += 1
        self._alerts.report(OutboxError(f"A lineage event for {self._queue.name} is lost: {reason}"))

    def hurry(self) -> None:
        """Skip the rests that we chose ourselves, since somebody has begun to wait."""
        with self._lock:
            self._end_rests()
        self._survey_now.set()

    @property
    def is_starting(self) -> bool:
        return not self._surveyed

    @property
    def is_sending(self) -> bool:
        return bool(self._flying)

    @property
    def has_failed(self) -> bool:
        return bool(self.work.tally.reason)

    def held_for(self) -> float:
        return self._pace.held_for()

    def stop(self) -> None:
        """Take no more events. A request that is under way runs on."""
        with self._lock:
            self._stopped = True
            self._lock.notify_all()
        self._survey_now.set()

    def close(self, grace: float, flush_until: float) -> Tally:
        """Make what is left durable, and give the threads `grace` seconds to end."""
        self.stop()
        with self._lock:
            left, unstored = sorted(self.work.own), sorted(self.work.unstored.items())
        still_unstored = sum(not self._store(entry, body, "store an event") for entry, body in unstored)
        if left:
            with self._alerts.storage("flush events to disk"):
                self._queue.sync(entry for entry in left if time.monotonic() < flush_until)
        deadline = time.monotonic() + grace
        for thread in self._threads:
            thread.join(max(0.0, deadline - time.monotonic()))
        with self._lock:
            tally = self.work.final_tally(still_unstored)
            tally.reason = tally.reason or (self._pace.trouble.reason if self._pace.held_for() else "")
        if tally.lost:
            loss = f"{tally.lost} lineage events are lost: they were neither stored nor delivered"
            self._alerts.report(OutboxError(loss))
        return tally

    def _store(self, entry: Entry, body: bytes, action: str) -> bool:
        with self._alerts.storage(action):
            if self._queue.make_room():
                full = (
                    f"The outbox for {self._queue.name} is full, so the oldest events that were set aside are deleted"
                )
                self._alerts.report(OutboxError(full), logging.WARNING)
            self._queue.put(entry, body)
            return True
        return False

    def _survey_until_stopped(self) -> None:
        with self._alerts.storage("take over the events under its former name"):
            self._queue.adopt_former()
        while not self._stopped:
            began = time.monotonic()
            self._survey_now.clear()
            first = self.work.listing is None
            if self.work.is_stale:
                self._survey()
            self._note_trouble()
            if not (first and self.work.listing and self.work.is_stale):
                self._survey_now.wait(max(SURVEY_EVERY, (time.monotonic() - began) / SURVEY_SHARE))
        self._note_trouble()

    def _survey(self) -> None:
        """List the queue and plan anew."""
        with self._lock:
            own, backlog = set(self.work.own), self.work.backlog
        listing = None
        with self._alerts.storage("be listed"):
            found = self._queue.listing()
            if found.troubled and self.work.listing is None and not self.has_failed:
                self._pace.resume(self._queue.trouble())
                self._noted_at = self._pace.trouble.at
            listing = found
        with self._lock:
            self.work.replan(listing, own, backlog)
            self._surveyed = True
            self._lock.notify_all()

    def _note_trouble(self) -> None:
        with self._lock:
            trouble = copy.deepcopy(self._pace.trouble) if self._pace.trouble.at else None
            if trouble and self._stopped and self.work.has_emptied_queue:
                trouble = None
            elif not trouble or trouble.at == self._noted_at:
                return
        self._noted_at = trouble.at if trouble else 0.0
        with self._alerts.storage("note why events wait"):
            self._queue.note(trouble)

    def _send_until_stopped(self) -> None:
        while entry := self._take():
            if witness := self._try(entry, in_turn=True):
                self._try(witness, in_turn=False)

    def _take(self) -> Entry | None:
        with self._lock:
            while not self._stopped:
                for rested in self._pace.rested():
                    self.work.plan.offer(rested)
                if pause := self._pace.paused_for():
                    self._lock.wait(pause)
                    continue
                # In an outage any event will do for a probe, and a few bad ones must not pass for an outage for ever.
                entry = self.work.plan.take(any_one=self._pace.outage)
                if entry is None:
                    due = min(self._pace.resting.values(), default=None)
                    self._lock.wait(None if due is None else due - time.monotonic())
                elif entry not in self._flying and entry not in self._pace.resting:
                    self._flying.add(entry)
                    self._pace.trying()
                    self._lock.notify()
                    return entry
        return None

    def _try(self, entry: Entry, *, in_turn: bool) -> Entry | None:
        """Attempt an event. If it is stuck, return another to send out of turn at once.

        An event is set aside only if others pass while it fails, and one bad event can hold back all others by way of
        their datasets. In a real outage the other fails too, and the order holds.
        """
        began, stuck = time.monotonic(), False

        def is_at_fault(error: DeliveryError) -> bool:
            nonlocal stuck
            with self._lock:
                self.work.tally.reason = str(error)
                stuck = in_turn and self._pace.is_stuck(entry, error, began)
                return self._pace.failed(entry, error)

        is_own, unstored = entry in self.work.own, self.work.unstored.get(entry)
        outcome = Attempt(self._queue, self._destination, self._alerts, entry, is_own, unstored, is_at_fault).run()
        with self._lock:
            self._flying.remove(entry)
            if outcome is Outcome.FAILED:
                self._pace.rest(entry)
                return self._take_out_of_turn() if stuck and not self._stopped else None
            self._pace.trouble.luck.pop(entry.name, None)
            self.work.finish(entry, outcome)
            if outcome is Outcome.DELIVERED:
                self._pace.accepted(in_turn=in_turn)
                if not in_turn:
                    self._end_rests()
        return None

    def _take_out_of_turn(self) -> Entry | None:
        if entry := self.work.plan.out_of_turn(self._pace.failures, self._flying):
            self._flying.add(entry)
        return entry

    def _end_rests(self) -> None:
        for entry in self._pace.rested(everyone=True):
            self.work.plan.offer(entry)
        self._lock.notify_all()
