"""Makes events of kept records again."""

import hashlib
import re
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from itertools import count

import msgspec

from airflow_dql_lineage.airflow.kept import holes
from airflow_dql_lineage.airflow.kept.records import DIGEST_LENGTH, MEGABYTE, Chunk, Entry, Parts, RecordError
from airflow_dql_lineage.airflow.kept.selection import KeptParts, Record, Selection

# What one run's events, and all parts and events together, may come to.
MOST_RUN_BYTES, MOST_BYTES = 64 * MEGABYTE, 1024 * MEGABYTE
MOST_EVENTS_OF_RUN = 10
_NAMED_PART = re.compile(b"%s(.{%d})" % (holes.PART, DIGEST_LENGTH))
_decode_values = msgspec.json.Decoder(list[int | float | None]).decode


class Restoration:
    """The events of a selection. `notices` is complete once they have all been taken."""

    def __init__(self, selection: Selection, parts: Iterable[KeptParts]) -> None:
        """`parts` are taken as they are needed, so the work can begin while the older ones are still on their way."""
        self.notices = list(selection.notices)
        self._selection = selection
        self._values = self._without_notices(parts)
        self._pools: dict[str, _Pool] = defaultdict(lambda: _Pool(self._list_more))

    def events(self) -> Iterator[tuple[str, bytes]]:
        """Each with the id of its DAG."""
        faults: Counter[tuple[str, str]] = Counter()
        yield from self._events(faults)
        deque(self._values, maxlen=0)
        self.notices += [
            f"Some lineage of {dag_id} is skipped, for {number} of its nodes: it {reason}. The next run restores it."
            for (dag_id, reason), number in faults.items()
        ]

    def _events(self, faults: Counter[tuple[str, str]]) -> Iterator[tuple[str, bytes]]:
        size = 0
        for record in self._selection.records:
            pool = self._pools[record.dag_id]
            for task, entry in _entries(record):
                before = pool.size
                try:
                    text = _filled(pool.text(entry.template), record, entry)
                    text = text.replace(holes.TASK_RUN, task, MOST_EVENTS_OF_RUN)
                except RecordError as error:
                    faults[record.dag_id, str(error)] += 1
                    text = b""
                if (size := size + len(text) + pool.size - before) > MOST_BYTES:
                    self.notices.append(
                        f"The lineage comes to more than {MOST_BYTES // MEGABYTE} MiB, and is cut short."
                    )
                    return
                events = text.split(holes.BETWEEN_EVENTS) if holes.BETWEEN_EVENTS in text else [text]
                yield from ((record.dag_id, event) for event in events if event)

    def _without_notices(self, parts: Iterable[KeptParts]) -> Iterator[tuple[str, str]]:
        for one in parts:
            if isinstance(one, str):
                self.notices.append(one)
            else:
                yield one

    def _list_more(self) -> bool:
        """Hand the next XCom of parts to its DAG's pool, if there is one left."""
        if found := next(self._values, None):
            self._pools[found[0]].add(Parts.of(found[1]))
        return bool(found)


class _Pool(dict[bytes, bytes]):
    """The parts of one DAG by their digests, unpacked when they are first needed."""

    def __init__(self, list_more: Callable[[], bool]) -> None:
        self.size = 0
        self._list_more = list_more
        self._chunks: dict[str, list[Chunk]] = defaultdict(list)
        self._faults: dict[Chunk, RecordError] = {}

    def add(self, parts: Parts) -> None:
        for chunk in parts.chunks:
            for name in chunk.digests():
                self._chunks[name].append(chunk)

    def text(self, template: str) -> bytes:
        """A template with the parts that it names."""
        texts = _NAMED_PART.split(self[template.encode()])
        texts[1::2] = map(self.__getitem__, texts[1::2])
        if sum(map(len, texts)) > MOST_RUN_BYTES:
            raise RecordError(f"unpacks to more than {MOST_RUN_BYTES // MEGABYTE} MiB")
        return b"".join(texts)

    def __missing__(self, digest: bytes) -> bytes:
        fault = RecordError("relies on a DAG run or a task that has been deleted or cleared")
        for chunk in self._holders(digest.decode(errors="replace")):
            try:
                self._unpack(chunk)
                return self[digest]
            except RecordError as error:
                fault = self._faults[chunk] = error
        raise fault

    def _holders(self, digest: str) -> Iterator[Chunk]:
        holders = self._chunks[digest]
        for place in count():
            while place == len(holders):
                if not self._list_more():
                    return
            yield holders[place]

    def _unpack(self, chunk: Chunk) -> None:
        if chunk in self._faults:
            raise RecordError(str(self._faults[chunk]))
        parts = chunk.parts()
        self.update(zip(map(str.encode, parts), parts.values(), strict=True))
        self.size += sum(map(len, parts.values()))


def _entries(record: Record) -> Iterator[tuple[bytes, Entry]]:
    """Each with its `airflow` facet. The try is not known of a task for which another has run dbt."""
    for task_id, entries in record.runs.entries.items():
        facet = {
            "dagRun": {"dag_id": record.dag_id, "run_id": record.run_id},
            "task": {"task_id": task_id or record.task_id},
            "taskInstance": {"map_index": record.map_index, "try_number": None if task_id else record.runs.try_number},
        }
        yield from ((msgspec.json.encode(facet), entry) for entry in entries)


def _filled(text: bytes, record: Record, entry: Entry) -> bytes:
    pieces: list[bytes] = []
    start = 0
    places = sorted(place for hole in (holes.TIME, holes.ID, holes.NUMBER) for place in _places(text, hole))
    try:
        for place, value in zip(places, _decode_values(entry.values), strict=True):
            pieces += text[start:place], _text(text[place : place + 1], value, record, entry)
            start = place + 1
    except (msgspec.DecodeError, ValueError, TypeError, OverflowError):
        raise RecordError("is damaged") from None
    return b"".join([*pieces, text[start:]])


def _places(text: bytes, hole: bytes) -> Iterator[int]:
    """In a long text with few holes, this is many times as fast as a pattern or a split."""
    place = -1
    while (place := text.find(hole, place + 1)) >= 0:
        yield place


def _text(hole: bytes, value: float | None, record: Record, entry: Entry) -> bytes:
    if hole == holes.NUMBER or not isinstance(value, int):
        return msgspec.json.encode(value)
    if hole == holes.TIME:
        return holes.as_time(record.runs.time + entry.ended + value).isoformat().encode()
    of_try = () if value == holes.DAG_RUN_ID else (record.writer, record.runs.time)
    return b"%s%012x" % (_start_of_id(record.dag_id, record.run_id, *of_try), value)


@lru_cache(maxsize=16)
def _start_of_id(*owner: object) -> bytes:
    """The first four groups of a made-up UUID."""
    digits = hashlib.sha256(repr(owner).encode()).hexdigest()
    return f"{digits[:8]}-{digits[8:12]}-8{digits[12:15]}-8{digits[15:18]}-".encode()
