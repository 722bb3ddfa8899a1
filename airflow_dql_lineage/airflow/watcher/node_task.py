"""The task of one node in a watched group."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Self

from airflow.providers.common.compat.sdk import AirflowFailException, AirflowSkipException

from airflow_dql_lineage.airflow.findings import Findings
from airflow_dql_lineage.airflow.kept import keeping_failure
from airflow_dql_lineage.airflow.task_log import log_marked_lines
from airflow_dql_lineage.airflow.watcher.leading import LeadingOperator
from airflow_dql_lineage.airflow.watcher.report import Report, Verdict
from airflow_dql_lineage.airflow.watcher.shared_run import TAKEN_OVER
from airflow_dql_lineage.airflow.watcher.steps import FINISHED, States, Step
from airflow_dql_lineage.dbt.errors import DbtRunError
from airflow_dql_lineage.dbt.results import NodeResult, Status

if TYPE_CHECKING:
    from airflow.providers.common.compat.sdk import Context


class DbtWatcherOperator(LeadingOperator):
    """Shows what dbt made of one node, or of its tests. A retry or a clear builds them again."""

    def prepare_for_execution(self) -> Self:
        """Leave the templates to `_build`. Rendering and storing them costs more than all else that most tries do."""
        task = super().prepare_for_execution()
        task.template_fields = ()
        return task

    def execute(self, context: Context, event: Any = None) -> None:
        self._task_lineage = None
        report, fault = self._ready_report(context), None
        if not report:
            self._wait_for_leader(context)
            fault = self._build(context)
            # Its own report, even if dbt was cut short.
            report = self._board(context).report(self.task_id)
        if not report or report.is_taken:
            raise fault or DbtRunError("dbt gave no result for this task's node. See its log.")
        held = self._held_assets(context)
        self._board(context).mark_taken(self.task_id, report)
        self._show(report, context, has_failed=bool(fault) or report.verdict != Verdict.PASSED)
        if fault:
            raise fault
        if report.verdict == Verdict.ABSENT:
            raise AirflowSkipException("Under this run's vars, the project does not have this task's node.")
        if report.verdict != Verdict.PASSED:
            error = DbtRunError(report.error or "dbt did not finish this task's node. See its log.")
            raise Findings(**report.findings).explain(error)
        warned = [NodeResult(test, Status.WARN, failures=rows) for test, rows in report.warnings.items()]
        self._call_on_warning(context, warned)
        self._update_assets(context, report.assets, held)

    def _ready_report(self, context: Context) -> Report | None:
        return self._board(context).ready_report(self.task_id)

    def _wait_for_leader(self, context: Context) -> None:
        """Wait if another task is going to build this one's nodes. Returns if none is."""
        board, shared_run = self._board(context), self._steps.shared_run
        is_shared = self.task_id in self._steps.shared(self._links())
        if is_shared and (states := board.states(shared_run)).get(shared_run) not in FINISHED:
            self._wait_for(shared_run, states, context)
        states = board.states()
        if leader := board.holder([self.task_id], {*self._rivals()} - {self.task_id}, states):
            self._wait_for(leader, states, context)
        # A leader may have published the report and ended since the first look.
        if is_shared and not self._ready_report(context):
            with keeping_failure(self, context):
                self._fail_with_shared_run(states.get(shared_run), context)

    def _fail_with_shared_run(self, state: str | None, context: Context) -> None:
        """Keep a task from starting dbt unasked after the shared run was stopped, or was not meant to start."""
        task, board, shared_run = context["ti"], self._board(context), self._steps.shared_run
        if state == "success":
            return
        was_cleared = task.try_number > 1 and task.max_tries != (self.retries or 0)
        if state != "failed" and not was_cleared:
            raise AirflowFailException(f"Nothing was built, since {shared_run} did not start. Its state is {state}.")
        if task.try_number > 1:
            board.write(TAKEN_OVER, True)
        elif not board.read(TAKEN_OVER):
            if self._steps.by_id[self.task_id].own_node:
                self._show(Report(Verdict.PENDING, shared_run), context, has_failed=True)
            raise DbtRunError(
                f"{shared_run} failed before dbt had finished this task's node. See the log of that task."
            )

    def _build(self, context: Context) -> Exception | None:
        """Lead a run of dbt. Returns its error if no report shows that."""
        batch = self._batch(self._board(context).states(), context)
        with self._claiming(batch, context):
            if self._ready_report(context):
                return None
            if others := [step.task_id for step in batch if step.nodes and step.task_id != self.task_id]:
                self.log.info("This task also builds for %s", ", ".join(others))
            self.template_fields = type(self).template_fields
            self.render_template_fields(context)
            led = self._lead(batch, context)
        return None if led.is_in_reports else led.error

    def _batch(self, states: States, context: Context) -> list[Step]:
        # A limit that the shared run does not have is meant for one node.
        if self.execution_timeout not in (None, self.dag.task_dict[self._steps.shared_run].execution_timeout):
            return [self._steps.by_id[self.task_id]]
        return self._steps.led_by(self.task_id, self._links(), states, self._board(context).has_passed)

    def _show(self, report: Report, context: Context, has_failed: bool) -> None:
        if report.leader != self.task_id and report.log:
            log_marked_lines(self, [f"From the log of {report.leader}:", *report.log])
        Findings(**report.findings).show(self, context["ti"])
        own_node = self._steps.by_id[self.task_id].own_node
        if report.lineage or (has_failed and own_node):
            from airflow_dql_lineage.airflow.watcher.carried_lineage import send_as_own

            self._task_lineage = send_as_own(self, context["ti"], own_node, report.lineage, has_failed)
