"""Keeps, of any number of events in any order, only the runs that count for each job."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cache
from typing import Any, NamedTuple, TypeVar

import msgspec

from airflow_dql_lineage import node_sets
from airflow_dql_lineage.explore import spec
from airflow_dql_lineage.explore.files import Found
from airflow_dql_lineage.explore.graph import Key, TaskRun

log = logging.getLogger(__name__)

STATES = {"COMPLETE": "succeeded", "FAIL": "failed", "ABORT": "aborted"}
# The runs of a job may overlap, so a few without an end are held in case theirs comes.
OPEN_RUNS_HELD = 3
# Airflow's task runs are held for their children's sake. Beyond this many, those that no run needs are dropped.
TASK_RUNS_HELD = 1000
FAULTS_SHOWN = 20

Facet = TypeVar("Facet", bound=msgspec.Struct)
# Undecoded facets by name, each with the place of its event.
PlacedFacets = dict[str, tuple[str, msgspec.Raw]]


@dataclass(eq=False)
class Run:
    id: str
    job: Key
    started: datetime
    time: datetime
    # None for what was declared and not run: a JobEvent or a DatasetEvent.
    state: str | None
    # Whether its job is a task of a DAG, and not something that a task runs.
    is_task: bool = False
    parent: spec.Parent = field(default_factory=spec.Parent)
    target: spec.DbtTarget = field(default_factory=spec.DbtTarget)
    # The copies of a mapped task share their jobs' names, and each may build other tables.
    map_index: int = -1
    # The newest event of each type and set of datasets, so that a run's heartbeats take no room.
    events: dict[object, tuple[str, spec.Event]] = field(default_factory=dict)

    @property
    def is_complete(self) -> bool:
        return self.state in ("succeeded", None)

    @property
    def has_failed(self) -> bool:
        return self.state in ("failed", "aborted")

    @property
    def root(self) -> spec.Parent:
        """The topmost run that is known, which in Airflow is a DAG's."""
        return self.parent.root or self.parent

    def shares_root(self, other: "Run") -> bool:
        """Whether both belong to one run of a DAG, or one is the top run of the other."""
        return (self.root.run_id or self.id) == (other.root.run_id or other.id)

    def add(self, place: str, event: spec.Event) -> None:
        kind = event.event_type, *(one.key for one in (*(event.inputs or ()), *(event.outputs or ())))
        if kind not in self.events or self.events[kind][1].event_time <= event.event_time:
            self.events[kind] = place, event
        if self.state and event.event_type in STATES and (self.state == "running" or event.event_time >= self.time):
            self.state = STATES[event.event_type]
        self.started, self.time = min(self.started, event.event_time), max(self.time, event.event_time)

    def in_order(self) -> list[tuple[str, spec.Event]]:
        return sorted(self.events.values(), key=lambda one: (one[1].event_type in STATES, one[1].event_time))


class JobHistory:
    """Of each dbt target's runs: the latest, the last that completed, the last that failed, and a few open ones."""

    def __init__(self) -> None:
        self.runs: dict[str, Run] = {}

    def by_target(self) -> list[list[Run]]:
        """The runs of each target, newest first. One that names no target counts for the target that ran last."""
        groups = self._groups()
        unnamed = groups.pop("", [])
        first, *others = list(groups.values()) or [[]]
        return [_newest_first(first + unnamed), *others]

    def forget_old_runs(self) -> None:
        if len(self.runs) > 1:
            self.runs = {run.id: run for runs in self._groups().values() for run in _worth_keeping(runs)}

    def _groups(self) -> dict[str, list[Run]]:
        groups = defaultdict(list)
        for run in _newest_first(self.runs.values()):
            groups[run.target.name and f"{run.target.name}[{run.map_index}]"].append(run)
        return groups


def _newest_first(runs: Iterable[Run]) -> list[Run]:
    return sorted(runs, key=lambda run: (run.time, run.id), reverse=True)


def _worth_keeping(runs: list[Run]) -> Iterator[Run]:
    yield from [run for run in runs if run.state == "running"][:OPEN_RUNS_HELD]
    yield from [run for run in runs if run.is_complete][:1]
    yield from [run for run in runs if run.has_failed][:1]


class Listing(NamedTuple):
    """The nodes that a run found in its project."""

    run: Run
    digests: frozenset[bytes]


class Skip(NamedTuple):
    """A run's word that it did not build a node, with the cause as the `dbt_skipped` facet has it."""

    run: Run
    cause: str
    unique_id: str | None


class History:
    """What is damaged is logged with its place, and the rest is read."""

    def __init__(self) -> None:
        self.jobs: dict[tuple[str, ...], JobHistory] = {}
        self.faults = 0
        # The newest of each: by the id of a dbt target, and by that and the digest of a node's id.
        self.listings: dict[str, Listing] = {}
        self.skips: dict[tuple[str, bytes], Skip] = {}
        self.skipped_relations: dict[tuple[str, bytes], spec.SkippedRelation] = {}
        self._task_runs: dict[str, TaskRun] = {}
        self._task_runs_held = TASK_RUNS_HELD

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
                return _decoder(kind).decode(raw) or kind()
            except (msgspec.DecodeError, ValueError, RecursionError) as error:
                self._fault(f"{place}: the facet {name} is skipped, as it is damaged. {error}.")
        return kind()

    def task_run(self, run: Run) -> TaskRun | None:
        """The Airflow task run that this run is, or is a child of."""
        return self._task_runs.get(run.id) or self._task_runs.get(run.parent.run_id)

    def _add(self, place: str, event: spec.Event) -> None:
        if not event.event_time.tzinfo:
            event.event_time = event.event_time.replace(tzinfo=UTC)
        subject, time = event.job or event.dataset, event.event_time
        if not subject:
            raise msgspec.ValidationError("It has neither a job nor a dataset")
        event.event_type = event.event_type and event.event_type.upper()
        job = self.jobs.setdefault((type(subject).__name__, *subject.key), JobHistory())
        run_id = event.run.run_id if event.run else time.isoformat()
        if run_id not in job.runs:
            job.runs[run_id] = Run(run_id, subject.key, time, time, "running" if event.run else None)
        job.runs[run_id].add(place, event)
        if event.job and (raw := (event.job.facets or {}).get("jobType")):
            job.runs[run_id].is_task = self.facet({"jobType": (place, raw)}, "jobType", spec.JobType).job_type == "TASK"
        if event.run and event.run.facets:
            self._note(job.runs[run_id], {name: (place, raw) for name, raw in event.run.facets.items()})
        job.forget_old_runs()

    def _note(self, run: Run, facets: PlacedFacets) -> None:
        """Take what decides whether a run is kept, and what still holds when it is not."""
        if "parent" in facets:
            run.parent = self.facet(facets, "parent", spec.Parent)
        if "dbt_target" in facets:
            run.target = self.facet(facets, "dbt_target", spec.DbtTarget)
        if "airflow" in facets:
            self._note_task(run, self.facet(facets, "airflow", spec.Airflow))
        if task := self.task_run(run):
            run.map_index = task.map_index
        project = self.facet(facets, "dbt_project", spec.DbtProject)
        known = self.listings.get(project.target_id)
        if project.target_id and (not known or known.run.time <= run.time):
            self.listings[project.target_id] = Listing(run, node_sets.unpack(project.nodes))
        if "dbt_skipped" in facets:
            self._note_skipped(run, self.facet(facets, "dbt_skipped", spec.DbtSkipped))

    def _note_skipped(self, run: Run, skipped: spec.DbtSkipped) -> None:
        for group in skipped.groups:
            skip = Skip(run, group.cause, group.unique_id)
            for digest in node_sets.unpack(group.nodes):
                if self.skips.get((skipped.target_id, digest), skip).run.time <= run.time:
                    self.skips[skipped.target_id, digest] = skip
        for relation in skipped.relations:
            node = skipped.target_id, node_sets.digest(relation.unique_id)
            if node in self.skips and (self.skips[node].run is run or node not in self.skipped_relations):
                self.skipped_relations[node] = relation

    def _note_task(self, run: Run, facet: spec.Airflow) -> None:
        dag_id, instance = facet.dag_run.dag_id or facet.dag.dag_id, facet.task_instance
        if not (dag_id and facet.dag_run.run_id and facet.task.task_id):
            return
        index = -1 if instance.map_index is None else instance.map_index
        self._task_runs[run.id] = TaskRun(dag_id, facet.dag_run.run_id, facet.task.task_id, index, instance.try_number)
        if len(self._task_runs) > self._task_runs_held:
            runs = [one for job in self.jobs.values() for one in job.runs.values()]
            runs += [skip.run for skip in self.skips.values()]
            needed = {run_id for one in runs for run_id in (one.id, one.parent.run_id)}
            self._task_runs = {run_id: task for run_id, task in self._task_runs.items() if run_id in needed}
            self._task_runs_held = len(self._task_runs) + max(TASK_RUNS_HELD, len(runs))

    def _fault(self, message: str) -> None:
        self.faults += 1
        log.log(logging.WARNING if self.faults <= FAULTS_SHOWN else logging.DEBUG, "%s", message)
        if self.faults == FAULTS_SHOWN + 1:
            log.warning("More is damaged. `dql-lineage --verbose` lists it all.")


@cache
def _decoder(kind: type[Any]) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(kind | None, strict=False)
