"""Turns a task's dbt results into events while dbt runs."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import TYPE_CHECKING, Any

import attrs
from openlineage.client import OpenLineageClient

from airflow_dql_lineage.airflow import settings
from airflow_dql_lineage.airflow.announcements import announce
from airflow_dql_lineage.airflow.redaction import spare_from_provider, task_masker
from airflow_dql_lineage.airflow.task_lineage import TaskLineage
from airflow_dql_lineage.dbt.process import Json
from airflow_dql_lineage.dbt.runner import DbtRunner, Describe
from airflow_dql_lineage.dbt.secrets import ProjectSecrets
from airflow_dql_lineage.dbt.selection import names_node
from airflow_dql_lineage.errors import DqlLineageError
from airflow_dql_lineage.lineage.events import NodeRun
from airflow_dql_lineage.lineage.facets import extraction_error
from airflow_dql_lineage.lineage.identity import Renames
from airflow_dql_lineage.steps.surroundings import AirflowTask

if TYPE_CHECKING:
    from airflow_dql_lineage.lineage.dbt_run import DbtRunLineage

log = logging.getLogger(__name__)

# With more, the task's own event would run into the listener's time limit.
TASK_DATASETS_WITH_FACETS = 200


class Reporter:
    """The runner's listener. A fault in here is logged and noted on the task's event, and never raised."""

    def __init__(
        self, task: AirflowTask, runner: DbtRunner, own_node: str | None, own: TaskLineage, include_sql: bool
    ) -> None:
        self.parent = task.parent
        self._task_instance = task.instance
        self._runner = runner
        self._own_name = own_node
        self._own = own
        self._include_sql = include_sql
        self._client: OpenLineageClient | None = None
        self._masker = task_masker(ProjectSecrets.of(runner))
        self._lineage: DbtRunLineage | None = None
        self._has_selection = False
        self._own_id: str | None = None
        self._own_run: NodeRun | None = None
        self._all_runs: list[NodeRun] | None = [] if settings.task_datasets() else None

    def send_through(self, client: OpenLineageClient) -> None:
        self._client = client

    def started(self) -> None:
        with self._guard():
            # sqlglot loads while dbt does.
            import_module("airflow_dql_lineage.lineage.dbt_run")

    def planned(self, plan: Json, describe: Describe) -> None:
        with self._guard():
            from airflow_dql_lineage.lineage.dbt_run import DbtRunLineage

            self._lineage = DbtRunLineage.of_plan(
                plan,
                self._runner.invocation.project_dir,
                describe,
                renames=Renames(settings.dataset_names()),
                masker=self._masker,
                include_sql=self._include_sql,
            )
            self._has_selection = bool(plan["selected"])
            relations = self._lineage.manifest.relations(plan["selected"])
            if self._own_name and len(relations) == 1 and names_node(self._own_name, relations[0]):
                self._own_id = relations[0]["unique_id"]

    def finished(self, results: list[Json]) -> None:
        with self._guard():
            if self._lineage:
                self._report(self._lineage.read(results))
            elif "extractionError" not in self._own.run_facets:
                raise DqlLineageError("the driver cannot read this dbt's manifest. Use dbt-core 1.8 to 1.11.")

    def ended(self) -> None:
        with self._guard():
            if not self._lineage:
                return
            self._report(self._lineage.finish())
            if self._own_id:
                self._own_run = self._own_run or self._lineage.unfinished(self._own_id)
            self._fill_own_event(self._lineage)

    def announce_own_node(self) -> None:
        with self._guard():
            if self._own_name and (self._own_run or not self._has_selection):
                announce(self._task_instance, self.parent.run, self._own_name, self._own_run, self._masker)

    def mask_error(self, error: DqlLineageError) -> None:
        """The provider sends its message, which names the failed tests, and so their arguments."""
        error.args = tuple(self._masker.label(part) if isinstance(part, str) else part for part in error.args)

    def log_report(self) -> None:
        if self._lineage:
            self._lineage.log_report()

    def _report(self, runs: Iterable[NodeRun]) -> None:
        assert self._client
        for run in runs:
            if self._own_id and run.name == self._masker.node_id(self._own_id):
                self._own_run = run
                continue
            for event in run.child_events(self.parent):
                self._client.emit(event)
            if self._all_runs is not None:
                self._all_runs.append(run)

    def _fill_own_event(self, lineage: DbtRunLineage) -> None:
        own = self._own
        if run := self._own_run:
            own.inputs, own.outputs, own.job_facets = run.inputs, run.outputs, run.job_facets
            # The provider adds its own engine and error.
            facets = run.run_facets | run.result_facets
            own.run_facets |= {name: facets[name] for name in facets.keys() - {"processing_engine", "errorMessage"}}
        elif self._all_runs:
            own.inputs = _distinct(dataset for run in self._all_runs for dataset in run.inputs)
            own.outputs = _distinct(dataset for run in self._all_runs for dataset in run.outputs)
        own.run_facets |= lineage.summary_facets()
        spare_from_provider([*own.inputs, *own.outputs, *own.job_facets.values(), *own.run_facets.values()])

    @contextmanager
    def _guard(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            log.exception("Lineage is incomplete; dbt is not affected")
            reason = str(error) if isinstance(error, DqlLineageError) else f"{type(error).__name__}; see the task log"
            problem = self.parent.run.job, f"lineage is incomplete: {reason}"
            self._own.run_facets |= self._masker.facets(extraction_error([problem]))
            if self._lineage:
                self._lineage.problems.insert(0, problem)


def _distinct(datasets: Iterable[Any]) -> list[Any]:
    found = list({(dataset.namespace, dataset.name): dataset for dataset in datasets}.values())
    return found if len(found) <= TASK_DATASETS_WITH_FACETS else [attrs.evolve(one, facets={}) for one in found]
