"""A step's lineage on its way from the leader, which reads and masks it, to the task that sends it.

It comes out under the job names of local mode. Nothing here loads sqlglot. A fault is logged, and never raised.
"""

from __future__ import annotations

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING, Any, Self

from openlineage.client.event_v2 import InputDataset, Job, OutputDataset, RunEvent
from openlineage.client.facet_v2 import tags_run
from openlineage.client.serde import Serde

from airflow_dql_lineage.airflow.guard import logging_faults
from airflow_dql_lineage.airflow.outbox import delivering
from airflow_dql_lineage.airflow.provider import AirflowTask, engine_facet
from airflow_dql_lineage.airflow.task_events import TaskLineage, remember_datasets, send_running_event
from airflow_dql_lineage.dbt.results import Json
from airflow_dql_lineage.lineage.events import NodeRun, Parent, RunRef

if TYPE_CHECKING:
    from airflow_dql_lineage.airflow.reporter import Reporter
    from airflow_dql_lineage.airflow.watcher.steps import Step

log = logging.getLogger(__name__)
_guard = partial(logging_faults, log, "report all lineage")

_FACETS = ("job_facets", "run_facets", "result_facets")


@dataclass
class _Carried:
    # The run that goes on the task's own event, and those that are its children.
    own: NodeRun | None
    children: list[NodeRun]
    summary: Json

    @classmethod
    def of(cls, lineage: Json) -> Self:
        own = lineage["own"] and _from_json(lineage["own"])
        return cls(own, list(map(_from_json, lineage["children"])), lineage["summary"])


def carried(reporter: Reporter, step: Step) -> Json | None:
    """The step's lineage, as JSON."""
    with _guard():
        own, children, summary = reporter.take_part(step.task_id, step.nodes, step.own_node)
        if not reporter.sends:
            return None
        return {"own": own and _to_json(own), "children": list(map(_to_json, children)), "summary": _plain(summary)}
    return None


def send_as_own(
    operator: Any, task_instance: Any, own_node: str | None, lineage: Json | None, has_failed: bool
) -> TaskLineage | None:
    """Send the children of this task's run, and return what goes on its last event."""
    with _guard():
        if not (task := AirflowTask(operator, task_instance)).reports_lineage:
            return None
        runs, own_event = _Carried.of(lineage) if lineage else _Carried(None, [], {}), TaskLineage()
        own_event.fill(runs.own, runs.children, runs.summary)
        # A COMPLETE names the target itself, so most tasks have nothing to deliver from here.
        if runs.children or (own_node and has_failed):
            with delivering(task.parent.run.run_id, task_instance.start_date) as client:
                for event in (event for run in runs.children for event in run.child_events(task.parent)):
                    client.emit(event)
                if own_node and has_failed:
                    _name_target(task, own_node, runs.own)
        if own_node and runs.own and not has_failed:
            remember_datasets(task.parent.run, own_node, runs.own)
        return own_event
    return None


def send_in_place_of(operator: Any, task_instance: Any, lineage: Mapping[str, Json]) -> None:
    """Send the lineage of other tasks of the DAG, by their ids, as runs of their jobs."""
    with _guard():
        task = AirflowTask(operator, task_instance)
        wanted = [task_id for task_id in lineage if task.for_task(task_id).reports_lineage]
        if not wanted:
            return
        dag_run = replace(task.parent, run=task.dag_run)
        with delivering(task.parent.run.run_id, task_instance.start_date) as client:
            for task_id in wanted:
                job = Job(dag_run.run.namespace, f"{operator.dag_id}.{task_id}")
                for event in _events_of_task(job, dag_run, _Carried.of(lineage[task_id])):
                    client.emit(event)


def _name_target(task: AirflowTask, own_node: str, run: NodeRun | None) -> None:
    from airflow_dql_lineage.airflow.redaction import mask_known_secrets
    from airflow_dql_lineage.lineage.masking import Masker

    send_running_event(task.instance, task.parent.run, own_node, run, Masker.without_project(mask_known_secrets))


def _events_of_task(job: Job, dag_run: Parent, runs: _Carried) -> list[RunEvent]:
    """What the task would have sent, with dbt's times."""
    if not (own := runs.own):
        if not runs.children:
            return []
        began, ended = min(run.started_at for run in runs.children), max(run.ended_at for run in runs.children)
        succeeded = all(run.succeeded for run in runs.children)
        own = NodeRun(job.name, "", runs.children[0].invocation_id, began, ended, succeeded)
    own = replace(own, run_facets=own.run_facets | engine_facet(), result_facets=own.result_facets | runs.summary)
    start, end = own.events(job, dag_run, ("AIRFLOW", "TASK"))
    parent = replace(dag_run, run=RunRef(job.namespace, job.name, own.run_id))
    return [start, *(event for run in runs.children for event in run.child_events(parent)), end]


def _to_json(run: NodeRun) -> Json:
    return vars(run) | {
        "started_at": run.started_at.isoformat(),
        "ended_at": run.ended_at.isoformat(),
        "inputs": list(map(Serde.to_dict, run.inputs)),
        "targets": list(map(Serde.to_dict, run.targets)),
        **{name: _plain(getattr(run, name)) for name in _FACETS},
    }


def _plain(facets: Mapping[str, Any]) -> Json:
    return {name: Serde.to_dict(facet) for name, facet in facets.items()}


def _from_json(fields: Json) -> NodeRun:
    """The run with its facets as dicts, which OpenLineage's client sends as they are."""
    run = NodeRun(**fields)
    run.started_at, run.ended_at = (datetime.fromisoformat(fields[end]) for end in ("started_at", "ended_at"))
    run.inputs = [InputDataset(**one) for one in fields["inputs"]]
    run.targets = [OutputDataset(**one) for one in fields["targets"]]
    # The client adds tags of its own to this one.
    if tags := run.run_facets.get("tags"):
        listed = [tags_run.TagsRunFacetFields(**one) for one in tags["tags"]]
        run.run_facets = run.run_facets | {"tags": tags_run.TagsRunFacet(listed, producer=tags["_producer"])}
    return run
