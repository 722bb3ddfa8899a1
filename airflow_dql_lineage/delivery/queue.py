"""The events that wait for one destination, as files. This module and entry.py are the stored format."""

import json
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
    def __init__(self, location: str, name: str, max_bytes: int = MAX_BYTES) -> None:
        self.name = name
        self._location = location
        self._folder = open_folder(location, FORMAT, name)
        self._max_bytes = max_bytes
        self._bytes: int | None = None
        self._parsed: dict[str, dict[str, Entry | None]] = {}  # The last listing, which the next mostly repeats.

    def put(self, entry: Entry, body: bytes) -> None:
        if self._bytes is None:
            # A marker spares a short-lived writer the listing of a long queue.
            self._bytes = self._max_bytes if self._read(_FULL) is not None else 0
        if self._bytes >= self._max_bytes:
            raise OutboxError(f"it has reached its size limit of {self._max_bytes:,} bytes")
        self._folder.write(entry.name + _WAITING, body)
        self._bytes += entry.size

    def sync(self, entries: list[Entry]) -> None:
        self._folder.sync([entry.name + _WAITING for entry in entries])

    def listing(self) -> Listing:
        names = self._folder.names()
        found = Listing(self._entries(names, _WAITING), self._entries(names, _ASIDE), _TROUBLE in names)
        self._bytes = sum(entry.size for entry in found.waiting + found.aside)
        full = self._bytes >= self._max_bytes
        if full != (_FULL in names):
            with suppress(OSError):  # A queue that cannot be written to must still be read.
                self._write_or_remove(_FULL, b"" if full else None)
        return found

    def claim(self, entry: Entry, seconds: float) -> AbstractContextManager[bytes]:
        return self._folder.claim(entry.name + _WAITING, seconds)

    def remove(self, entry: Entry) -> None:
        self._folder.remove(entry.name + _WAITING)

    def set_aside(self, entry: Entry, reason: str) -> None:
        self._folder.move(entry.name + _WAITING, entry.name + _ASIDE)
        self._folder.write(entry.name + _REASON, reason.encode())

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

    def trouble(self) -> Trouble:
        try:
            noted = json.loads(self._read(_TROUBLE) or b"")
            luck = {name: float(chance) for name, chance in noted["luck"].items()}
            return Trouble(str(noted["reason"]), float(noted["at"]), float(noted["retry_at"]), luck)
        except (OSError, ValueError, TypeError, KeyError, AttributeError):
            return Trouble()

    def note(self, trouble: Trouble | None) -> None:
        self._write_or_remove(_TROUBLE, json.dumps(asdict(trouble)).encode() if trouble else None)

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
