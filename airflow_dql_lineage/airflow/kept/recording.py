"""Splits events into parts, which stay the same from run to run, and the few values that do not.

It goes by where a facet stands and by what a value looks like, so a new facet needs no change here.
"""

import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from functools import lru_cache
from typing import Any

import msgspec
from msgspec import Raw

from airflow_dql_lineage.airflow.kept import holes
from airflow_dql_lineage.airflow.kept.records import Entry, Runs, digest

# The page shows none of these, and they may differ in each run.
LEFT_OUT = ("externalQuery", "nominalTime", "sql")
# A longer facet is a part of its own, so that all who name a dataset share its schema.
LONGEST_INLINE = 160
SLOT_LENGTH = 8
# Most facets repeat from one run to the next. So many of the latest are not hashed again.
FACETS_REMEMBERED = 512
# A run that differs in one of these does not outdate the last: it is of another target, or has skipped other nodes.
PART_OF_SLOT = ("dbt_target", "dbt_skipped")
_VARYING = re.compile(
    r"(?P<id>[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12})"
    r"|(?P<time>\d{4}-\d\d-\d\dT[\d:.]+(Z|[+-]\d\d:\d\d))"
    r"|(?P<count>0|[1-9]\d{0,15})(?P<unit> [a-z]+)?",
    re.ASCII,
)
_encode = msgspec.json.Encoder().encode


class Recording:
    """The runs of one try of a task."""

    def __init__(self, week: str, began: datetime, try_number: int, dag_run_id: str) -> None:
        self.runs = Runs(week, holes.as_microseconds(began), try_number, {})
        self._ids = {dag_run_id: holes.DAG_RUN_ID}
        self._seen: set[str] = set()
        self._new_parts: dict[str, bytes] = {}
        self._inline_or_part = lru_cache(FACETS_REMEMBERED)(self._as_inline_or_part)
        # By a run facet's JSON: what stands for it, and the values of its holes.
        self._split_facets: dict[bytes, tuple[Raw, list[float]]] = {}
        # Of the run that is being added.
        self._values: list[float] = []
        self._ended = 0

    def add(self, events: Sequence[Any], task_id: str = "") -> None:
        """Add the events of one run, in their order. A COMPLETE says all of its datasets that those before it do."""
        last = events[-1]
        succeeded = last.eventType.value == "COMPLETE"
        self._values, self._ended = [], holes.as_microseconds(datetime.fromisoformat(last.eventTime))
        earlier = [event for event in events[:-1] if not (succeeded and (event.inputs or event.outputs))]
        template = holes.BETWEEN_EVENTS.join(map(self._event, [*earlier, last]))
        entry = Entry(
            _slot(events),
            int(succeeded),
            self._ended - self.runs.time,
            self._part(template),
            Raw(_encode(self._values)),
        )
        self.runs.entries.setdefault(task_id, []).append(entry)

    def new_parts(self, known: Collection[str]) -> list[tuple[str, bytes]]:
        """The parts that have come up since the last call, and are not among these digests."""
        parts, self._new_parts = self._new_parts, {}
        return [(name, text) for name, text in parts.items() if name not in known]

    def _event(self, event: Any) -> bytes:
        # The values are noted in the order in which their holes stand in the text.
        return _encode(
            {
                "eventType": event.eventType.value,
                "eventTime": self._with_holes(event.eventTime),
                "run": {"runId": self._with_holes(event.run.runId), "facets": self._run_facets(event.run)},
                "job": self._named(event.job),
                "inputs": [self._dataset(one, "inputFacets") for one in event.inputs or ()],
                "outputs": [self._dataset(one, "outputFacets") for one in event.outputs or ()],
            }
        )

    def _run_facets(self, run: Any) -> dict[str, Raw]:
        return {"airflow": Raw(holes.TASK_RUN)} | self._of_run(run.facets)

    def _dataset(self, dataset: Any, side: str) -> dict[str, Any]:
        of_run = getattr(dataset, side, None) or {}
        return self._named(dataset, but=of_run) | ({side: self._of_run(of_run)} if of_run else {})

    def _named(self, subject: Any, but: Collection[str] = ()) -> dict[str, Any]:
        left_out, facets = (*LEFT_OUT, *but), subject.facets or {}
        lasting = {name: self._inline_or_part(_encode(one)) for name, one in facets.items() if name not in left_out}
        return {"namespace": subject.namespace, "name": subject.name, "facets": lasting}

    def _of_run(self, facets: Mapping[str, Any] | None) -> dict[str, Raw]:
        return {name: self._split(facet) for name, facet in (facets or {}).items() if name not in LEFT_OUT}

    def _split(self, facet: Any) -> Raw:
        """Note the facet's values, and return the rest."""
        if known := self._split_facets.get(whole := _encode(facet)):
            self._values += known[1]
            return known[0]
        start, text = len(self._values), _encode(self._with_holes(msgspec.to_builtins(facet)))
        rest = self._inline_or_part(text)
        if holes.TIME not in text:  # A time is noted relative to its run's end.
            self._split_facets[whole] = rest, self._values[start:]
        return rest

    def _as_inline_or_part(self, text: bytes) -> Raw:
        return Raw(text if len(text) <= LONGEST_INLINE else holes.PART + self._part(text).encode())

    def _part(self, text: bytes) -> str:
        if (name := digest(text)) not in self._seen:
            self._seen.add(name)
            self._new_parts[name] = text
        return name

    def _with_holes(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._text_with_hole(value, found) if (found := _VARYING.fullmatch(value)) else value
        if isinstance(value, dict):
            return {name: self._with_holes(item) for name, item in value.items() if item is not None}
        if isinstance(value, list | tuple):
            return list(map(self._with_holes, value))
        return self._hole(holes.NUMBER, value) if type(value) in (int, float) else value

    def _text_with_hole(self, text: str, found: re.Match[str]) -> Raw | str:
        if found["id"]:
            return self._hole(b'"%s"' % holes.ID, self._ids.setdefault(text, len(self._ids)))
        if found["count"]:
            return self._hole(b'"%s%s"' % (holes.NUMBER, (found["unit"] or "").encode()), int(found["count"]))
        with suppress(ValueError):  # It only looks like a time.
            return self._hole(b'"%s"' % holes.TIME, holes.as_microseconds(datetime.fromisoformat(text)) - self._ended)
        return text

    def _hole(self, mark: bytes, value: float) -> Raw:
        self._values.append(value)
        return Raw(mark)


def _slot(events: Sequence[Any]) -> str:
    """A job's runs replace each other only if they are about the same tables."""
    last = events[-1]
    datasets = [one for event in events for one in event.outputs or ()] or last.inputs or ()
    names = sorted({(one.namespace, one.name) for one in datasets})
    facets = list(map((last.run.facets or {}).get, PART_OF_SLOT))
    return digest(_encode([last.job.namespace, last.job.name, names, facets]), SLOT_LENGTH)
