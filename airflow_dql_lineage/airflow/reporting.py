"""Decides whether a task reports lineage, and sets up the way out for it. When off, none of it is imported."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any

from airflow.providers.openlineage import conf as openlineage_conf

from airflow_dql_lineage.airflow import settings
from airflow_dql_lineage.airflow.task_lineage import TaskLineage, switched_off
from airflow_dql_lineage.errors import DqlLineageError

if TYPE_CHECKING:
    from airflow_dql_lineage.airflow.reporter import Reporter
    from airflow_dql_lineage.dbt.runner import DbtRunner

log = logging.getLogger(__name__)


def emission_policy(operator: Any, task_instance: Any) -> Any:
    """The provider's policy for the task, or None if any switch turns our lineage off."""
    if switched_off() or openlineage_conf.is_disabled():
        return None
    from airflow.providers.openlineage.utils.emission_policy import resolve_task_emission_policy

    policy = resolve_task_emission_policy(operator, task_instance.dag_id, task_instance.task_id)
    return policy if policy.emit and policy.extract_operator_metadata else None


@contextmanager
def reporting(
    operator: Any, task_instance: Any, runner: DbtRunner, own_node: str | None, own: TaskLineage
) -> Iterator[Reporter | None]:
    """Yield the listener for dbt's results, or None if lineage is off. `own` is filled for the task's own event."""
    with ExitStack() as stack:
        reporter = None
        try:
            reporter = _start(stack, operator, task_instance, runner, own_node, own)
        except Exception:
            log.exception("dbt runs without lineage, which could not be set up")
        try:
            yield reporter
        except DqlLineageError as error:
            if reporter:
                reporter.mask_error(error)
            raise


def _start(
    stack: ExitStack, operator: Any, task_instance: Any, runner: DbtRunner, own_node: str | None, own: TaskLineage
) -> Reporter | None:
    if not (policy := emission_policy(operator, task_instance)):
        return None
    from airflow_dql_lineage.airflow.outbox import delivering
    from airflow_dql_lineage.airflow.reporter import Reporter
    from airflow_dql_lineage.steps.surroundings import AirflowTask

    include_sql = settings.include_sql() and policy.include_source_code
    reporter = Reporter(AirflowTask(operator, task_instance), runner, own_node, own, include_sql)
    stack.callback(reporter.log_report)
    reporter.send_through(stack.enter_context(delivering(reporter.parent.run.run_id, task_instance.start_date)))
    stack.callback(reporter.announce_own_node)
    return reporter
