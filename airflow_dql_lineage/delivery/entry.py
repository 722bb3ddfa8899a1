"""A stored event's name. It holds all that ordering needs, so a backlog is planned without opening a file."""

import hashlib
import re
import secrets
import time
from typing import Any, NamedTuple, Self

NO_KEY = "0"
_NAME = re.compile(r"(\d{19})-[0-9a-f]{8}-([0-9a-f]+)-([0-9a-f]+)-([0-9a-f]+)-(\d+)")
_last_stamp = 0


class Entry(NamedTuple):
    name: str  # Sorts by the time of storing.
    job: str
    run: str
    parent: str
    size: int

    @classmethod
    def parse(cls, name: str) -> Self | None:
        match = _NAME.fullmatch(name)
        return cls(name, match[2], match[3], match[4], int(match[5])) if match else None

    @classmethod
    def new(cls, event: dict[str, Any], size: int) -> Self:
        subject = event.get("job") or event.get("dataset") or {}
        run = event.get("run", {})
        job_key = key(f"{subject.get('namespace')}\n{subject.get('name')}")
        run_key = key(run.get("runId"))
        parent_key = key(run.get("facets", {}).get("parent", {}).get("run", {}).get("runId"))
        name = f"{_stamp():019d}-{secrets.token_hex(4)}-{job_key}-{run_key}-{parent_key}-{size}"
        return cls(name, job_key, run_key, parent_key, size)

    @property
    def stored_at(self) -> float:
        return int(self.name[:19]) / 1e9


def key(text: str | None) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:12] if text else NO_KEY


def _stamp() -> int:
    """Nanoseconds that rise even if the clock stands still or is set back."""
    global _last_stamp
    _last_stamp = stamp = max(time.time_ns(), _last_stamp + 1)
    return stamp
