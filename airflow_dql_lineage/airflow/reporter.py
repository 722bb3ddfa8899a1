"""Turns a task's dbt results into events while dbt runs."""

from __future__ import annotations

import gc
import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING, Any

from openlineage.client import OpenLineageClient

from airflow_dql_lineage import settings
from airflow_dql_lineage.airflow.kept import keeping
from airflow_dql_lineage.airflow.outbox import delivering
from airflow_dql_lineage.airflow.provider import AirflowTask
from airflow_dql_lineage.airflow.redaction import task_masker
from airflow_dql_lineage.airflow.task_events import TaskLineage, send_running_event
from airflow_dql_lineage.dbt.results import Describe, HookStatement, Listener, NodeResult, Plan
from airflow_dql_lineage.dbt.runner import DbtRunner
from airflow_dql_lineage.dbt.secrets import ProjectSecrets
from airflow_dql_lineage.dbt.selection import names_node
from airflow_dql_lineage.errors import DqlLineageError
from airflow_dql_lineage.lineage.events import NodeRun
from airflow_dql_lineage.lineage.facets import extraction_error
from airflow_dql_lineage.lineage.identity import configured_renames

if TYPE_CHECKING:
    from airflow_dql_lineage.airflow.kept.keeper import Keeper
    from airflow_dql_lineage.lineage.dbt_run import DbtRunLineage

log = logging.getLogger(__name__)

# These grow with the project, so the tasks that share a command do not repeat them.
OF_WHOLE_COMMAND = ("dbt_project", "dbt_skipped")


@contextmanager
def reporting(
    task: AirflowTask, runner: DbtRunner, own_node: str | None, parts: Mapping[str, str] | None = None
) -> Iterator[Reporter]:
    """Yield the listener for the task's run of dbt. Leaving the block waits for its events to be delivered.

    `own_node` names the node that the task stands for, if it may be a task for one node. `parts` has, by node, the
    id of the task that will send its lineage, if dbt runs for several.
    """
    _freeze_loaded_objects()
    with delivering(task.parent.run.run_id, task.instance.start_date) as client, keeping(task) as keeper:
        reporter = Reporter(task, runner, own_node, client, parts or {}, keeper)
        try:
            yield reporter
        except DqlLineageError as error:
            reporter.mask_error(error)
            raise
        finally:
            reporter.close()


@cache
def _freeze_loaded_objects() -> None:
    """Keep the garbage collector off all that the process holds so far, as Airflow's executors do before they fork.

    Our events set off full collections. Each would walk through all of Airflow, and stop every thread for up to a
    second. Only once in a process, since what is garbage at that moment is never freed.
    """
    gc.freeze()


class Reporter(Listener):
    """Sends each node's events. A fault in here is logged and noted on the task's event, and never raised."""

    def __init__(
        self,
        task: AirflowTask,
        runner: DbtRunner,
        own_node: str | None,
        client: OpenLineageClient,
        parts: Mapping[str, str],
        keeper: Keeper | None,
    ) -> None:
        self.sends, self._keeper = task.reports_lineage, keeper
        self.own_event = TaskLineage()
        self._parent = task.parent
        self._task_instance = task.instance
        self._lists_project = task.operator.lists_project(task.instance)
        self._runner = runner
        self._own_name = own_node
        self._include_sql = task.may_send_sql and all(task.for_task(one).may_send_sql for one in {*parts.values()})
        self._parts = parts
        self._runs_of_parts: dict[str, list[NodeRun]] = defaultdict(list)
        self._client = client
        self._masker = task_masker(ProjectSecrets.of(runner))
        self._lineage: DbtRunLineage | None = None
        self._has_selection = False
        self._own_id: str | None = None
        self._own_run: NodeRun | None = None
        # Kept only if the task's own event is to list their datasets.
        self._sent: list[NodeRun] | None = [] if settings.task_datasets() else None

    def started(self) -> None:
        with self._guard():
            # sqlglot loads while dbt does.
            import airflow_dql_lineage.lineage.dbt_run  # noqa: F401

    def planned(self, plan: Plan, describe: Describe) -> None:
        with self._guard():
            from airflow_dql_lineage.lineage.clones import as_copies
            from airflow_dql_lineage.lineage.dbt_run import DbtRunLineage
            from airflow_dql_lineage.lineage.project import DbtProject

            if not plan.has_names:
                return
            command = self._runner.invocation.command[0]
            if command == "run-operation" and not plan.is_whole:
                raise DqlLineageError("what a macro writes is seen only under the driver, in dbt-core 1.8 to 1.12.")
            plan = as_copies(plan) if command == "clone" else plan
            project = DbtProject.of_plan(plan, self._runner.invocation.project_dir, describe, configured_renames())
            self._lineage = DbtRunLineage(project, plan.selected, self._masker, self._include_sql, self._parts)
            self._has_selection = bool(plan.selected)
            relations = project.manifest.relations(plan.selected)
            if self._own_name and len(relations) == 1 and names_node(self._own_name, relations[0]):
                self._own_id = relations[0]["unique_id"]

    def finished(self, results: Sequence[NodeResult]) -> None:
        with self._guard():
            if self._lineage:
                self._report(self._lineage.read(results))
            elif "extractionError" not in self.own_event.run_facets:
                raise DqlLineageError("the driver cannot read this dbt's manifest. Use dbt-core 1.8 to 1.12.")

    def hooks_ran(self, statements: Sequence[HookStatement]) -> None:
        with self._guard():
            if self._lineage:
                self._report(self._lineage.read_project_hooks(statements))

    def ended(self) -> None:
        with self._guard():
            if not self._lineage:
                return
            self._report(self._lineage.finish())
            if self._own_id:
                self._own_run = self._own_run or self._lineage.unfinished(self._own_id)
            project = self._lineage.project_facets() if self._lists_project else {}
            self.own_event.fill(self._own_run, self._sent or (), self._lineage.summary_facets() | project)

    def take_part(
        self, task_id: str, nodes: Sequence[str], own_node: str | None
    ) -> tuple[NodeRun | None, list[NodeRun], dict[str, Any]]:
        """What another task has to send: the run of its own node, its other runs, and the facets that sum them up."""
        runs, own_name = self._runs_of_parts.pop(task_id, []), own_node and self._masker.node_id(own_node)
        shared = {name: facet for name, facet in self.own_event.run_facets.items() if name not in OF_WHOLE_COMMAND}
        summary = shared | (self._lineage.summary_facets(nodes) if self._lineage else {})
        own = next((run for run in runs if run.name == own_name), None)
        children = [run for run in runs if run is not own]
        if self._keeper:
            self._keeper.add_part(task_id, own, children, summary)
        return own, children, summary

    def rows_written(self, unique_id: str) -> int | None:
        return self._lineage.rows_written.get(unique_id) if self._lineage else None

    def close(self) -> None:
        """Send the RUNNING event of a task for one node, and log what was left out."""
        if self._keeper:
            is_part = self._task_instance.task_id in self._parts.values()
            self._keeper.set_own(self._own_run, self.own_event.run_facets, is_part)
        with self._guard():
            if self.sends and self._own_name and (self._own_run or not self._has_selection):
                send_running_event(self._task_instance, self._parent.run, self._own_name, self._own_run, self._masker)
        if self._lineage:
            self._lineage.log_report()

    def mask_error(self, error: DqlLineageError) -> None:
        """Mask the message of the task's error, which the provider sends. A failed test's name holds its arguments."""
        error.args = tuple(self._masker.label(part) if isinstance(part, str) else part for part in error.args)

    def _report(self, runs: Iterable[NodeRun]) -> None:
        for run in runs:
            if run.part:
                self._runs_of_parts[run.part].append(run)
                continue
            if self._own_id and run.name == self._masker.node_id(self._own_id):
                self._own_run = run
                continue
            events = run.child_events(self._parent)
            if self._keeper:
                self._keeper.add(events)
            for event in events:
                self._client.emit(event)
            if self._sent is not None:
                self._sent.append(run)
        self.keep_so_far()

    def keep_failure(self, error: DqlLineageError) -> None:
        if self._keeper:
            self._keeper.later_error = error

    def keep_so_far(self) -> None:
        if self._keeper:
            self._keeper.write_if_due()

    @contextmanager
    def _guard(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            log.exception("Lineage is incomplete; dbt is not affected")
            reason = str(error) if isinstance(error, DqlLineageError) else f"{type(error).__name__}; see the task log"
            problem = self._parent.run.job, f"lineage is incomplete: {reason}"
            self.own_event.run_facets |= self._masker.facets(extraction_error([problem]))
            if self._lineage:
                self._lineage.problems.insert(0, problem)
