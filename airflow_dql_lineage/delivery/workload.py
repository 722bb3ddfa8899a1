"""The events that one sender has taken on, and what has become of them. Pure: the sender holds the lock."""

import copy

from airflow_dql_lineage.delivery.entry import Entry
from airflow_dql_lineage.delivery.order import Plan
from airflow_dql_lineage.delivery.queue import Listing
from airflow_dql_lineage.delivery.tally import Outcome, Tally


class Workload:
    def __init__(self, backlog: int, run: str | None) -> None:
        """It takes on the oldest `backlog` events of the first listing. What waits of `run` counts as its own."""
        self.own: set[Entry] = set()
        self.backlog: set[Entry] = set()
        self.unstored: dict[Entry, bytes] = {}
        self.unstored_bytes = 0
        self.plan = Plan([], (), ())
        self.is_stale = True  # Some events are not in the plan yet.
        self.listing: Listing | None = None
        self.began_clear = False
        self.progress = 0  # Rises when an event that we are waiting for leaves the queue.
        self.tally = Tally()
        self._backlog_limit, self._run = backlog, run
        self._finished: set[Entry] = set()

    def add(self, entry: Entry, unstored: bytes | None) -> None:
        if unstored:
            self.unstored[entry] = unstored
            self.unstored_bytes += entry.size
        self.own.add(entry)
        self.is_stale = True

    def replan(self, listing: Listing | None, own: set[Entry], backlog: set[Entry]) -> None:
        """Plan anew. `own` and `backlog` are as they were before the listing began, which is None if it failed.

        A listing is no snapshot: it can show an event written meanwhile and miss its predecessor. So only events known
        before it began are planned, and those that they follow.
        """
        if listing is None:
            # Stored events can wait until their order is known.
            own, backlog = own & self.unstored.keys(), set()
        elif self.listing is None:
            self._adopt(listing)
        self.listing = listing or self.listing
        waiting = self.listing.waiting if self.listing else []
        listed = set(waiting)
        own &= self.own
        self._finished &= listed
        # In the listing's order, which is cheap to sort again.
        left = [entry for entry in waiting if entry not in self._finished]
        self.plan = Plan([*left, *(own - listed)], own, backlog)
        self.is_stale = len(own) < len(self.own) or (listing is not None and backlog is not self.backlog)

    def finish(self, entry: Entry, outcome: Outcome) -> None:
        if entry in self.own:
            self.tally.delivered += outcome in (Outcome.DELIVERED, Outcome.DELIVERED_BY_ANOTHER)
            self.tally.set_aside += outcome is Outcome.SET_ASIDE
            self.tally.lost += outcome is Outcome.LOST
        else:
            self.tally.backlog_delivered += outcome is Outcome.DELIVERED
            self.tally.backlog_set_aside += outcome is Outcome.SET_ASIDE
        self.progress += self.plan.is_urgent(entry) or not self.own
        self.unstored_bytes -= len(self.unstored.pop(entry, b""))
        self._finished.add(entry)
        self.plan.finish(entry)
        self.own.discard(entry)

    @property
    def has_work(self) -> bool:
        return self.is_stale or len(self.plan) > 0

    @property
    def has_emptied_queue(self) -> bool:
        return self.listing is not None and not self.has_work and self._finished.issuperset(self.listing.waiting)

    def final_tally(self, still_unstored: int) -> Tally:
        tally = copy.copy(self.tally)
        lost = min(still_unstored, len(self.unstored))  # One that was under way may have arrived since.
        tally.lost += lost
        tally.waiting = len(self.own) - lost
        if self.listing:
            tally.backlog_waiting = len(set(self.listing.waiting) - self._finished - self.own)
        return tally

    def _adopt(self, first: Listing) -> None:
        of_run = {entry for entry in first.waiting if entry.run == self._run} - self.own - self._finished
        self.began_clear = not of_run
        self.own |= of_run
        if others := set(first.waiting[: self._backlog_limit]) - self.own:
            self.backlog = others
