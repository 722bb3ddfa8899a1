"""A stored event's name. It holds all that ordering needs, so a backlog is planned without opening a file."""

import hashlib
import re
import secrets
import time
from collections.abc import Iterable
from functools import lru_cache
from typing import Any, NamedTuple, Self

NO_KEY = "0"
# Stands among the writes of an event whose datasets its name does not list.
ANY_DATASET = "any"
# Short keys let many fit into a file name's 255 bytes. Two datasets that share one only cost some speed.
_DATASET_KEY_LENGTH = 5
_MAX_DATASETS = 30
_NAME = re.compile(r"\d{19}-[0-9a-f]{8}-([0-9a-f]+)-([0-9a-f]+)-([0-9a-f]+)-(\d+)(?:-r([0-9a-f]*)-w([0-9a-f]*))?")
_last_stamp = 0


class Entry(NamedTuple):
    name: str  # Sorts by the time of storing.
    job: str
    run: str
    parent: str
    size: int
    reads: frozenset[str]
    writes: frozenset[str]

    @classmethod
    def parse(cls, name: str) -> Self | None:
        if not (match := _NAME.fullmatch(name)):
            return None
        job, run, parent, size, reads, writes = match.groups()
        written = frozenset([ANY_DATASET]) if writes is None else _split(writes)
        return cls(name, job, run, parent, int(size), _split(reads or ""), written)

    @classmethod
    def new(cls, event: dict[str, Any], size: int) -> Self:
        run = event.get("run", {})
        job_key = _name_key(event.get("job") or event.get("dataset") or {})
        run_key = key(run.get("runId"))
        parent_key = key(run.get("facets", {}).get("parent", {}).get("run", {}).get("runId"))
        name = f"{_stamp():019d}-{secrets.token_hex(4)}-{job_key}-{run_key}-{parent_key}-{size}{_datasets_part(event)}"
        entry = cls.parse(name)
        assert entry
        return entry

    @property
    def stamp(self) -> int:
        return int(self.name[:19])

    @property
    def stored_at(self) -> float:
        return self.stamp / 1e9

    def with_stamp(self, stamp: int) -> Self:
        return self._replace(name=f"{stamp:019d}{self.name[19:]}")


def key(text: str | None) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:12] if text else NO_KEY


def _name_key(subject: dict[str, Any]) -> str:
    return key(f"{subject.get('namespace')}\n{subject.get('name')}")


def _datasets_part(event: dict[str, Any]) -> str:
    """List what the event reads and writes, unless that is too much for a name.

    An input with results, such as those of tests, counts as written: a catalog shows the last to arrive.
    """
    inputs = event.get("inputs", [])
    with_results = [dataset for dataset in inputs if dataset.get("inputFacets")]
    writes = _dataset_keys([*event.get("outputs", []), *with_results, *filter(None, [event.get("dataset")])])
    reads = _dataset_keys(inputs) - writes
    if len(reads) + len(writes) > _MAX_DATASETS:
        return ""
    return f"-r{''.join(sorted(reads))}-w{''.join(sorted(writes))}"


def _dataset_keys(datasets: Iterable[dict[str, Any]]) -> set[str]:
    return {_name_key(dataset)[:_DATASET_KEY_LENGTH] for dataset in datasets}


@lru_cache(maxsize=2**14)  # A backlog is mostly the same builds again.
def _split(keys: str) -> frozenset[str]:
    return frozenset(keys[at : at + _DATASET_KEY_LENGTH] for at in range(0, len(keys), _DATASET_KEY_LENGTH))


def _stamp() -> int:
    """Nanoseconds that rise even if the clock stands still or is set back."""
    global _last_stamp
    _last_stamp = stamp = max(time.time_ns(), _last_stamp + 1)
    return stamp
