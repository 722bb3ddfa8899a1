"""Which events may go next. Pure: no files, threads or clocks.

An event follows two kinds of earlier events.

By run: the previous event of its job, and the events of its parent's run and of its children. Marquez makes up a parent
that it does not know yet, as running, and that can overwrite the parent's end.

By dataset: a read follows the last write, and a write follows the last write and the reads since. Marquez hangs what an
event says of an input on the version that is current when the event arrives. If there is none it makes one, and two
readers at once would make two. So the first read, and the first after each write, counts as a write.
"""

import heapq
import random
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from functools import lru_cache
from typing import NamedTuple

from airflow_dql_lineage.delivery.entry import ANY_DATASET, NO_KEY, Entry

_URGENT, _BACKLOG = 0, 1


class _Use(NamedTuple):
    entry: Entry
    shares: frozenset[str]  # Datasets that other events may name at the same time.
    holds: frozenset[str]  # Those that it must have to itself.


class Plan:
    """The order of sending. Of `entries`, it holds `own`, `backlog` and whatever must go before them.

    Our own events, and those that they follow, are urgent and go first.
    """

    def __init__(self, entries: list[Entry], own: Collection[Entry], backlog: Collection[Entry]) -> None:
        uses = list(_uses(sorted(entries)))
        urgent = _with_all_before(uses, own)
        planned = _with_all_before(uses, {*own, *backlog}) if backlog else urgent
        self._rank = {use.entry: _BACKLOG for use in planned} | {use.entry: _URGENT for use in urgent}
        self.ahead_of_own = {use.entry for use in urgent if use.entry not in own}
        self._by_run = dict(_earlier_by_run([use.entry for use in planned]))
        self._blockers: dict[Entry, int] = {}
        self._followers: dict[Entry, list[Entry]] = defaultdict(list)
        for entry, by_dataset in _earlier_by_dataset(planned):
            earlier = by_dataset | self._by_run[entry]
            self._blockers[entry] = len(earlier)
            for other in earlier:
                self._followers[other].append(entry)
        self._ready = sorted((rank, entry) for entry, rank in self._rank.items() if not self._blockers[entry])

    def __len__(self) -> int:
        return len(self._rank)

    def is_urgent(self, entry: Entry) -> bool:
        return self._rank.get(entry) == _URGENT

    def take(self, *, any_one: bool = False) -> Entry | None:
        """The next event whose turn has come. Either `finish` it or `offer` it again."""
        while self._ready:
            if any_one:
                _, entry = self._ready.pop(random.randrange(len(self._ready)))
                heapq.heapify(self._ready)
            else:
                _, entry = heapq.heappop(self._ready)
            if entry in self._rank:
                return entry
        return None

    def out_of_turn(self, failures: Counter[Entry], busy: Collection[Entry]) -> Entry | None:
        """An event that waits only because of its datasets: the oldest of those that have failed least."""
        held_back = (
            entry
            for entry in self._rank
            if self._blockers[entry] and entry not in busy and self._rank.keys().isdisjoint(self._by_run[entry])
        )
        return min(held_back, key=lambda entry: (failures[entry], entry), default=None)

    def offer(self, entry: Entry) -> None:
        if entry in self._rank and not self._blockers[entry]:
            heapq.heappush(self._ready, (self._rank[entry], entry))

    def finish(self, entry: Entry) -> None:
        """Let its followers go. If it went out of turn, they still wait until its turn has come."""
        self._rank.pop(entry, None)
        self.ahead_of_own.discard(entry)
        over = [] if self._blockers.get(entry) else [entry]
        while over:
            for follower in self._followers.pop(over.pop(), ()):
                self._blockers[follower] -= 1
                self.offer(follower)
                if follower not in self._rank and not self._blockers[follower]:
                    over.append(follower)


def _uses(entries: list[Entry]) -> Iterator[_Use]:
    read_since_write: set[str] = set()
    for entry in entries:
        yield _Use(entry, *_shared_and_held(entry.reads, entry.writes | (entry.reads - read_since_write)))
        if ANY_DATASET in entry.writes:
            read_since_write.clear()
        read_since_write |= entry.reads
        read_since_write -= entry.writes


@lru_cache(maxsize=2**14)  # A backlog is mostly the same builds again.
def _shared_and_held(reads: frozenset[str], holds: frozenset[str]) -> tuple[frozenset[str], frozenset[str]]:
    """The keys that an event shares and those that it holds alone.

    Whatever names a dataset shares ANY_DATASET, and so keeps its place beside an event that holds it.
    """
    return ((reads | {ANY_DATASET}) - holds if reads or holds else frozenset()), holds


def _with_all_before(uses: list[_Use], wanted: Collection[Entry]) -> list[_Use]:
    """Add all that must go before these events, in one light pass, so that the rest of a large backlog costs little."""
    jobs: set[str] = set()
    runs: set[str] = set()
    parents: set[str] = set()
    named: set[str] = set()
    held: set[str] = set()
    found = []
    for use in reversed(uses):
        entry = use.entry
        by_run = entry.job in jobs or entry.run in runs or entry.run in parents or entry.parent in runs
        if by_run or not named.isdisjoint(use.holds) or not held.isdisjoint(use.shares) or entry in wanted:
            found.append(use)
            jobs.add(entry.job)
            runs |= {entry.run} - {NO_KEY}
            parents |= {entry.parent} - {NO_KEY}
            named |= use.shares | use.holds
            held |= use.holds
    return found[::-1]


def _earlier_by_run(entries: list[Entry]) -> Iterator[tuple[Entry, set[Entry]]]:
    last_of_job: dict[str, Entry] = {}
    last_of_run: dict[str, Entry] = {}
    children: dict[str, list[Entry]] = defaultdict(list)  # Since the last event of their parent's run.
    for entry in entries:
        earlier = (last_of_job.get(entry.job), last_of_run.get(entry.run), last_of_run.get(entry.parent))
        yield entry, {*filter(None, earlier), *children.pop(entry.run, ())}
        if entry.parent != NO_KEY:
            children[entry.parent].append(entry)
        last_of_job[entry.job] = entry
        if entry.run != NO_KEY:
            last_of_run[entry.run] = entry


def _earlier_by_dataset(uses: list[_Use]) -> Iterator[tuple[Entry, set[Entry]]]:
    last_holder: dict[str, Entry] = {}
    sharers: dict[str, list[Entry]] = defaultdict(list)  # Since the last holder.
    for entry, shares, holds in uses:
        earlier = {last_holder[dataset] for dataset in shares | holds if dataset in last_holder}
        for dataset in holds:
            earlier.update(sharers.pop(dataset, ()))
            last_holder[dataset] = entry
        for dataset in shares:
            sharers[dataset].append(entry)
        yield entry, earlier
