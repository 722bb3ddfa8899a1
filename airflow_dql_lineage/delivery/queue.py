"""The events that wait for one destination, as files. This module and entry.py are the stored format."""

import json
import threading
from collections.abc import Iterable
from contextlib import AbstractContextManager, suppress
from dataclasses import asdict, dataclass, field

from airflow_dql_lineage.delivery.entry import Entry
from airflow_dql_lineage.delivery.errors import OutboxError
from airflow_dql_lineage.delivery.folders import open_folder

FORMAT = "v1"
MAX_BYTES = 2**30
_WAITING, _ASIDE, _REASON = ".json", ".aside", ".reason"
_TROUBLE, _FULL = "trouble", "full"


@dataclass
class Trouble:
    """What the last sender ran into. It is only advice: senders overwrite it freely, and may lose it."""

    reason: str = ""
    at: float = 0.0
    retry_at: float = 0.0
    # For each suspect entry, the chance that its failures so far were bad luck.
    luck: dict[str, float] = field(default_factory=dict)


@dataclass
class Listing:
    waiting: list[Entry] = field(default_factory=list)
    aside: list[Entry] = field(default_factory=list)
    troubled: bool = False


class Queue:
    def __init__(self, location: str, name: str, max_bytes: int = MAX_BYTES, former_name: str | None = None) -> None:
        self.name = name
        self._location, self._former_name = location, former_name
        self._folder = open_folder(location, FORMAT, name)
        self._max_bytes = max_bytes
        self._lock = threading.Lock()
        self._has_looked = False
        self._bytes: int | None = None
        self._newest = 0
        self._aside: list[Entry] = []
        self._parsed: dict[str, dict[str, Entry | None]] = {}  # The last listing, which the next mostly repeats.

    def place(self, entry: Entry) -> Entry:
        """Stamp a new entry so that it follows all that wait, even if the clock was set back since they were stored."""
        if not self._has_looked:
            self._has_looked = True
            with suppress(Exception):  # Storing comes first, and reports a fault of the store.
                self.listing(quickly=True)
        with self._lock:
            self._newest = max(entry.stamp, self._newest + 1)
            return entry.with_stamp(self._newest)

    def make_room(self) -> bool:
        """If the queue is full, delete the oldest events that were set aside. Says whether it deleted any."""
        deleted = False
        while True:
            with self._lock:
                if not self._aside or (self._bytes or 0) < self._max_bytes:
                    return deleted
                oldest, *self._aside = self._aside
            self._folder.remove(oldest.name + _ASIDE)
            self._folder.remove(oldest.name + _REASON)
            self._count(-oldest.size)
            deleted = True

    def put(self, entry: Entry, body: bytes) -> None:
        if self._bytes is None:
            # The queue was too long to list in time, so a marker tells.
            self._bytes = self._max_bytes if self._read(_FULL) is not None else 0
        if self._bytes >= self._max_bytes:
            raise OutboxError(f"it has reached its size limit of {self._max_bytes:,} bytes")
        self._folder.write(entry.name + _WAITING, body)
        self._count(entry.size)

    def sync(self, entries: Iterable[Entry]) -> None:
        self._folder.sync(entry.name + _WAITING for entry in entries)

    def listing(self, *, quickly: bool = False) -> Listing:
        names = self._folder.names(quickly=quickly)
        found = Listing(self._entries(names, _WAITING), self._entries(names, _ASIDE), _TROUBLE in names)
        size = sum(entry.size for entry in found.waiting + found.aside)
        with self._lock:
            self._has_looked, self._bytes, self._aside = True, size, found.aside
            self._newest = max(self._newest, found.waiting[-1].stamp if found.waiting else 0)
        full = size >= self._max_bytes
        if full != (_FULL in names):
            with suppress(OSError):  # A queue that cannot be written to must still be read.
                self._write_or_remove(_FULL, b"" if full else None)
        return found

    def claim(self, entry: Entry, seconds: float) -> AbstractContextManager[bytes]:
        return self._folder.claim(entry.name + _WAITING, seconds)

    def remove(self, entry: Entry) -> None:
        self._folder.remove(entry.name + _WAITING)
        self._count(-entry.size)

    def set_aside(self, entry: Entry, reason: str) -> None:
        self._folder.move(entry.name + _WAITING, entry.name + _ASIDE)
        self._folder.write(entry.name + _REASON, reason.encode())
        with self._lock:
            self._aside = [*self._aside, entry]

    def reason(self, entry: Entry) -> str | None:
        """Why an entry was set aside, if it was."""
        text = self._read(entry.name + _REASON)
        return None if text is None else text.decode(errors="replace")

    def take_back(self, entry: Entry) -> None:
        self._folder.remove(entry.name + _REASON)
        self._folder.move(entry.name + _ASIDE, entry.name + _WAITING)

    def hand_over(self, other: "Queue") -> None:
        """Move every event to another destination's queue, where each keeps its place in time."""
        root = open_folder(self._location, FORMAT)
        for name in sorted(self._folder.names()):
            if name.endswith((_WAITING, _ASIDE, _REASON)):
                with suppress(FileNotFoundError):
                    root.move(f"{self.name}/{name}", f"{other.name}/{name}")

    def adopt_former(self) -> None:
        """Take over the events that wait for the same destination under its former name."""
        if self._former_name:
            former = Queue(self._location, self._former_name)
            former.hand_over(self)
            former.note(None)

    def trouble(self) -> Trouble:
        try:
            noted = json.loads(self._read(_TROUBLE) or b"")
            luck = {name: float(chance) for name, chance in noted["luck"].items()}
            return Trouble(str(noted["reason"]), float(noted["at"]), float(noted["retry_at"]), luck)
        except (OSError, ValueError, TypeError, KeyError, AttributeError):
            return Trouble()

    def note(self, trouble: Trouble | None) -> None:
        self._write_or_remove(_TROUBLE, json.dumps(asdict(trouble)).encode() if trouble else None)

    def _count(self, change: int) -> None:
        """Keep the size up to date between listings."""
        with self._lock:
            if self._bytes is not None:
                self._bytes += change

    def _write_or_remove(self, name: str, data: bytes | None) -> None:
        if data is None:
            self._folder.remove(name)
        else:
            self._folder.write(name, data)

    def _read(self, name: str) -> bytes | None:
        try:
            return self._folder.read(name)
        except FileNotFoundError:
            return None

    def _entries(self, names: list[str], suffix: str) -> list[Entry]:
        found = [name for name in names if name.endswith(suffix)]
        known = self._parsed.get(suffix, {})
        parsed = self._parsed[suffix] = {
            name: known.get(name) or Entry.parse(name.removesuffix(suffix)) for name in sorted(found)
        }
        return [entry for entry in parsed.values() if entry]
