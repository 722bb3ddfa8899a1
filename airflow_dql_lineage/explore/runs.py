"""Keeps, of any number of events in any order, only the runs that count for each job."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import TypeVar

import msgspec

from airflow_dql_lineage.explore import spec
from airflow_dql_lineage.explore.files import Found

log = logging.getLogger(__name__)

STATES = {"COMPLETE": "succeeded", "FAIL": "failed", "ABORT": "aborted"}
# The runs of a job may overlap, so a few without an end are held in case theirs comes.
OPEN_RUNS_HELD = 3
FAULTS_SHOWN = 20

Facet = TypeVar("Facet", bound=msgspec.Struct)
# Undecoded facets by name, each with the place of its event.
PlacedFacets = dict[str, tuple[str, msgspec.Raw]]


@dataclass
class Run:
    job: tuple[str, str]
    time: datetime
    # None for what was declared and not run: a JobEvent or a DatasetEvent.
    state: str | None
    # The newest event of each type and set of datasets, so that a run's heartbeats take no room.
    events: dict[object, tuple[str, spec.Event]] = field(default_factory=dict)

    @property
    def is_complete(self) -> bool:
        return self.state in ("succeeded", None)

    def add(self, place: str, event: spec.Event) -> None:
        kind = event.event_type, *(one.key for one in (*(event.inputs or ()), *(event.outputs or ())))
        if kind not in self.events or self.events[kind][1].event_time <= event.event_time:
            self.events[kind] = place, event
        if self.state and event.event_type in STATES and (self.state == "running" or event.event_time >= self.time):
            self.state = STATES[event.event_type]
        self.time = max(self.time, event.event_time)

    def in_order(self) -> list[tuple[str, spec.Event]]:
        return sorted(self.events.values(), key=lambda one: (one[1].event_type in STATES, one[1].event_time))


class JobHistory:
    def __init__(self) -> None:
        self.runs: dict[str, Run] = {}

    @property
    def latest(self) -> Run:
        return self.runs[self._newest_first()[0]]

    @property
    def completed(self) -> Run | None:
        return next((self.runs[one] for one in self._newest_first() if self.runs[one].is_complete), None)

    def add(self, job: tuple[str, str], place: str, event: spec.Event) -> None:
        run_id = event.run.run_id if event.run else event.event_time.isoformat()
        run = self.runs.setdefault(run_id, Run(job, event.event_time, "running" if event.run else None))
        run.add(place, event)
        if len(self.runs) > 1:
            order, completed = self._newest_first(), self.completed
            still_open = [one for one in order if self.runs[one].state == "running"][:OPEN_RUNS_HELD]
            ended = [one for one in order if self.runs[one].state != "running"][:1]
            self.runs = {one: run for one, run in self.runs.items() if one in still_open + ended or run is completed}

    def _newest_first(self) -> list[str]:
        return sorted(self.runs, key=lambda run_id: (self.runs[run_id].time, run_id), reverse=True)


class History:
    """What is damaged is logged with its place, and the rest is read."""

    def __init__(self) -> None:
        self.jobs: dict[tuple[str, ...], JobHistory] = {}
        self.faults = 0

    def read(self, found: Iterable[Found]) -> int:
        """Returns the number of sound events."""
        decoder, count = msgspec.json.Decoder(spec.Event), 0
        for place, text in found:
            try:
                self._add(place, decoder.decode(text))
                count += 1
            except msgspec.ValidationError as error:
                self._fault(f"{place}: skipped, as it is not an OpenLineage event. {error}.")
            except (msgspec.DecodeError, ValueError, RecursionError) as error:
                self._fault(f"{place}: skipped, as it is damaged. {error}.")
        return count

    def facet(self, facets: PlacedFacets, name: str, kind: type[Facet]) -> Facet:
        """Read a facet. An empty one if it is missing or damaged."""
        if name in facets:
            place, raw = facets[name]
            try:
                return msgspec.json.decode(raw, type=kind | None, strict=False) or kind()
            except (msgspec.DecodeError, ValueError, RecursionError) as error:
                self._fault(f"{place}: the facet {name} is skipped, as it is damaged. {error}.")
        return kind()

    def _add(self, place: str, event: spec.Event) -> None:
        if not event.event_time.tzinfo:
            event.event_time = event.event_time.replace(tzinfo=UTC)
        subject = event.job or event.dataset
        if not subject:
            raise msgspec.ValidationError("It has neither a job nor a dataset")
        event.event_type = event.event_type and event.event_type.upper()
        self.jobs.setdefault((type(subject).__name__, *subject.key), JobHistory()).add(subject.key, place, event)

    def _fault(self, message: str) -> None:
        self.faults += 1
        log.log(logging.WARNING if self.faults <= FAULTS_SHOWN else logging.DEBUG, "%s", message)
        if self.faults == FAULTS_SHOWN + 1:
            log.warning("More is damaged. `dql-lineage --verbose` lists it all.")
