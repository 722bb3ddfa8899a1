"""Which events may go next. Pure: no files, threads or clocks."""

import heapq
import random
from collections import defaultdict
from collections.abc import Collection

from airflow_dql_lineage.delivery.entry import NO_KEY, Entry

_URGENT, _BACKLOG = 0, 1


class Plan:
    """An event follows the previous event of its job, and the latest earlier event of its parent's run.

    The plan holds `own`, `backlog`, and whatever in `entries` must go before them. Our own events, and those that they
    follow, are urgent and go first.
    """

    def __init__(self, entries: list[Entry], own: Collection[Entry], backlog: Collection[Entry]) -> None:
        self._rank = {entry: _BACKLOG for entry in entries if entry in backlog} | dict.fromkeys(own, _URGENT)
        self._blockers: dict[Entry, int] = {}
        self._followers: dict[Entry, list[Entry]] = defaultdict(list)
        for entry, earlier in reversed(_with_predecessors(entries)):
            if entry in self._rank:
                self._blockers[entry] = len(earlier)
                for other in earlier:
                    self._followers[other].append(entry)
                    self._rank[other] = min(self._rank[entry], self._rank.get(other, _BACKLOG))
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


def _with_predecessors(entries: list[Entry]) -> list[tuple[Entry, set[Entry]]]:
    last_of_job: dict[str, Entry] = {}
    last_of_run: dict[str, Entry] = {}
    pairs = []
    for entry in sorted(entries):
        earlier = (last_of_job.get(entry.job), last_of_run.get(entry.run), last_of_run.get(entry.parent))
        pairs.append((entry, {other for other in earlier if other}))
        last_of_job[entry.job] = entry
        if entry.run != NO_KEY:
            last_of_run[entry.run] = entry
    return pairs
