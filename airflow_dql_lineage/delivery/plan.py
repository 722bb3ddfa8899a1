"""Which events may go next. Pure: no files, threads or clocks."""

import heapq
import random
from collections import defaultdict
from collections.abc import Collection

from airflow_dql_lineage.delivery.entry import NO_KEY, Entry

_URGENT, _BACKLOG = 0, 1


class Plan:
    """An event follows the previous event of its job, and the earlier events of its parent's run and of its children.

    Marquez makes up a parent that it does not know yet, as running, and that can overwrite the parent's end.

    Of `entries`, it holds `own`, `backlog` and whatever must go before them. Our own events, and those that they
    follow, are urgent and go first.
    """

    def __init__(self, entries: list[Entry], own: Collection[Entry], backlog: Collection[Entry]) -> None:
        entries = sorted(entries)
        urgent = _with_all_before(entries, own)
        planned = _with_all_before(entries, {*own, *backlog}) if backlog else urgent
        self._rank = dict.fromkeys(planned, _BACKLOG) | dict.fromkeys(urgent, _URGENT)
        self._blockers: dict[Entry, int] = {}
        self._followers: dict[Entry, list[Entry]] = defaultdict(list)
        for entry, earlier in _with_predecessors(planned):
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

    def offer(self, entry: Entry) -> None:
        if entry in self._rank and not self._blockers[entry]:
            heapq.heappush(self._ready, (self._rank[entry], entry))

    def finish(self, entry: Entry) -> None:
        self._rank.pop(entry, None)
        for follower in self._followers.pop(entry, ()):
            self._blockers[follower] -= 1
            self.offer(follower)


def _with_all_before(entries: list[Entry], wanted: Collection[Entry]) -> list[Entry]:
    """One light pass, which is all that the rest of a large backlog costs."""
    jobs: set[str] = set()
    runs: set[str] = set()
    parents: set[str] = set()
    found = []
    for entry in reversed(entries):
        if entry.job in jobs or entry.run in runs or entry.run in parents or entry.parent in runs or entry in wanted:
            found.append(entry)
            jobs.add(entry.job)
            runs |= {entry.run} - {NO_KEY}
            parents |= {entry.parent} - {NO_KEY}
    return found[::-1]


def _with_predecessors(entries: list[Entry]) -> list[tuple[Entry, set[Entry]]]:
    last_of_job: dict[str, Entry] = {}
    last_of_run: dict[str, Entry] = {}
    children: dict[str, list[Entry]] = defaultdict(list)  # Since the last event of their parent's run.
    pairs = []
    for entry in entries:
        earlier = (last_of_job.get(entry.job), last_of_run.get(entry.run), last_of_run.get(entry.parent))
        pairs.append((entry, {*filter(None, earlier), *children.pop(entry.run, ())}))
        if entry.parent != NO_KEY:
            children[entry.parent].append(entry)
        last_of_job[entry.job] = entry
        if entry.run != NO_KEY:
            last_of_run[entry.run] = entry
    return pairs
