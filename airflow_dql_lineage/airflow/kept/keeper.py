"""Keeps the lineage of a running task. A fault in one of the keeper's methods is logged, and never raised."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any

from airflow.sdk.bases.xcom import BaseXCom
from openlineage.client.event_v2 import Job, Run
from openlineage.client.facet_v2 import error_message_run

from airflow_dql_lineage.airflow.kept import guard
from airflow_dql_lineage.airflow.kept.recording import Recording
from airflow_dql_lineage.airflow.kept.records import week_of
from airflow_dql_lineage.airflow.kept.store import Store
from airflow_dql_lineage.airflow.provider import AirflowTask
from airflow_dql_lineage.airflow.redaction import mask_known_secrets
from airflow_dql_lineage.airflow.task_memory import TaskMemory
from airflow_dql_lineage.errors import DqlLineageError
from airflow_dql_lineage.lineage.events import NodeRun, RunRef

# In the task's memory: the XComs of its earlier tries, by key.
KEPT_LINEAGE = "kept_lineage"
TASK_TYPE = "AIRFLOW", "TASK"
# While dbt runs, the pause between two writes is this many times what the last one took, and at least so many seconds.
PAUSE_PER_SECOND_SPENT, SHORTEST_PAUSE = 200, 15.0
PAUSE_PER_SECOND_SPENT_AT_FAILURE = 20
# The first write is the dearest. With the requests that it adds at the end, it takes about 0.15 s.
FIRST_PAUSE = 30.0


@dataclass(frozen=True)
class _XComs:
    """They go past a custom XCom backend, which the API server need not be able to read."""

    dag_id: str
    run_id: str
    task_id: str
    map_index: int

    def so_far(self, key: str) -> list[object]:
        place = {"dag_id": self.dag_id, "run_id": self.run_id, "task_id": self.task_id}
        return list(BaseXCom.get_all(key=key, include_prior_dates=True, **place) or ())

    def write(self, key: str, value: str) -> None:
        BaseXCom.set(key=key, value=value, **vars(self))

    def delete(self, key: str) -> None:
        BaseXCom.delete(key=key, **vars(self))


def restore(context: Mapping[str, Any]) -> None:
    instance, memory = context["ti"], TaskMemory(context)
    xcoms = _XComs(instance.dag_id, instance.run_id, instance.task_id, _map_index(instance))
    for key, value in (earlier := memory.read(KEPT_LINEAGE) or {}).items():
        xcoms.write(key, value)
    if earlier and instance.try_number > instance.max_tries:
        memory.forget(KEPT_LINEAGE)


class Keeper:
    def __init__(self, task: AirflowTask, holder: str | None = None) -> None:
        """`holder` is the id of a task that never starts, if there is one. Airflow never empties its XCom."""
        self._task, instance = task, task.instance
        self._context = instance.get_template_context()
        self._began = datetime.now(UTC)
        self._dag_run = replace(task.parent, run=task.dag_run)
        # `airflow db clean` goes by the start of the DAG run.
        week = week_of(self._context["dag_run"].start_date or self._began)
        self._recording = Recording(week, self._began, instance.try_number, self._dag_run.run.run_id)
        # Unlike a scheduler, `airflow dags test` starts the holder too.
        is_test = getattr(self._context["dag_run"], "triggering_user_name", None) == "dag_test"
        task_id = holder if holder and not is_test else instance.task_id
        xcoms = _XComs(instance.dag_id, instance.run_id, task_id, _map_index(instance))
        self._store = Store(xcoms, self._recording, instance.run_id, (instance.task_id, _map_index(instance)))
        self._holder = holder
        self._may_be_emptied = not holder and instance.try_number <= instance.max_tries
        self._remembers = instance.try_number > 1
        self._own_node: NodeRun | None = None
        self._own_facets: dict[str, Any] = {}
        # What the task is going to fail with, if it raises that only after the keeper has closed.
        self.later_error: BaseException | None = None
        self._is_part = self._has_own_part = self._has_news = self._has_failure = False
        self._last_write, self._seconds_spent = time.monotonic(), 0.0

    def add(self, events: Sequence[Any], task_id: str | None = None) -> None:
        """Add the events of one run, which belongs to this task unless another is named."""
        with guard():
            self._recording.add(events, task_id or (self._task.instance.task_id if self._holder else ""))
            self._has_news = True
            self._has_failure |= events[-1].eventType.value == "FAIL"

    def add_part(self, task_id: str, own: NodeRun | None, children: Sequence[NodeRun], summary: dict[str, Any]) -> None:
        """Add what another task of a watched group is going to send, so that keeping costs that task nothing."""
        with guard():
            self._has_own_part |= task_id == self._task.instance.task_id
            if not (own or children) or not self._task.for_task(task_id).is_allowed():
                return
            job = Job(self._dag_run.run.namespace, f"{self._task.instance.dag_id}.{task_id}")
            parent = replace(self._dag_run, run=RunRef(job.namespace, job.name, (own or children[0]).run_id))
            for run in children:
                self.add(run.child_events(parent), task_id)
            if own:
                own = replace(own, result_facets=own.result_facets | summary)
                self.add(own.events(job, self._dag_run, TASK_TYPE), task_id)

    def write_if_due(self) -> None:
        """Let the page follow a long run, and a retry know of one that was killed. A failure shows sooner."""
        pause = max(SHORTEST_PAUSE, self._seconds_spent * PAUSE_PER_SECOND_SPENT or FIRST_PAUSE)
        if self._has_failure:
            pause = self._seconds_spent * PAUSE_PER_SECOND_SPENT_AT_FAILURE
        if self._has_news and (began := time.monotonic()) >= self._last_write + pause:
            self._write(is_final=False, may_be_retried=True)
            self._last_write = time.monotonic()
            self._seconds_spent = self._last_write - began

    def set_own(self, node: NodeRun | None, facets: dict[str, Any], is_part: bool) -> None:
        """What goes on the task's own run: that of its node if it stands for one, and facets.

        A task that `is_part` of its own command has its run from `add_part`, unless dbt failed before its node.
        """
        self._own_node, self._own_facets, self._is_part = node, facets, is_part

    def close(self, error: BaseException | None) -> None:
        with guard():
            error = error or self.later_error
            if not self._has_own_part and (error or not self._is_part):
                self.add(self._own_events(error))
        self._write(is_final=True, may_be_retried=error is not None)

    def _own_events(self, error: BaseException | None) -> list[Any]:
        """What the provider's listener makes of the task, as far as it is about lineage."""
        task, now = self._task.parent.run, datetime.now(UTC)
        run = self._own_node or NodeRun(task.job, "", "", now, now, succeeded=True)
        facets = run.result_facets | self._own_facets
        if isinstance(error, DqlLineageError):  # Another's message may quote anything.
            facets["errorMessage"] = error_message_run.ErrorMessageRunFacet(mask_known_secrets(str(error)), "python")
        run = replace(run, started_at=self._began, ended_at=now, succeeded=error is None, result_facets=facets)
        start, end = run.events(Job(task.namespace, task.job), self._dag_run, TASK_TYPE)
        start.run, end.run.runId = Run(task.run_id), task.run_id
        if not error:
            start.job, start.inputs, start.outputs = Job(task.namespace, task.job), [], []
        return [start, end]

    def _write(self, is_final: bool, may_be_retried: bool) -> None:
        self._has_news = self._has_failure = False
        with guard():
            written = self._store.write(is_final)
            if self._may_be_emptied and may_be_retried:
                self._remember(written)
            elif self._may_be_emptied and self._remembers:
                TaskMemory(self._context).forget(KEPT_LINEAGE)

    def _remember(self, written: Mapping[str, str]) -> None:
        memory = TaskMemory(self._context)
        earlier = (memory.read(KEPT_LINEAGE) or {}) if self._task.instance.try_number > 1 else {}
        memory.write(KEPT_LINEAGE, earlier | self._store.to_put_back(written))
        self._remembers = True


def _map_index(task_instance: Any) -> int:
    return -1 if task_instance.map_index is None else int(task_instance.map_index)
