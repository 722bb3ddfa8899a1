"""The lineage that tasks keep in XCom, for Airflow's Lineage page. docs/kept-lineage.md describes the format.

`keeper` writes it in a task. `selection` and `restoring` turn it into events again, and `answers` into the page.
Only `keeper` needs Airflow.

This module is what operators call. It loads the rest only for a task that keeps lineage, and never raises.
"""

from __future__ import annotations

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

from airflow_dql_lineage.airflow.guard import logging_faults

if TYPE_CHECKING:
    from airflow_dql_lineage.airflow.kept.keeper import Keeper
    from airflow_dql_lineage.airflow.provider import AirflowTask

log = logging.getLogger(__name__)
guard = partial(logging_faults, log, "keep lineage for Airflow's Lineage page")


@contextmanager
def keeping(task: AirflowTask) -> Iterator[Keeper | None]:
    """Yield the task's keeper, if it keeps lineage. Leaving the block writes what that has, with the task's outcome."""
    keeper, error = None, None
    with guard():
        if task.keeps_lineage:
            from airflow_dql_lineage.airflow.kept.keeper import Keeper

            keeper = Keeper(task, task.operator.lineage_holder)
    try:
        yield keeper
    except BaseException as raised:
        error = raised
        raise
    finally:
        if keeper:
            keeper.close(error)


@contextmanager
def keeping_failure(operator: Any, context: Mapping[str, Any]) -> Iterator[None]:
    """For what comes before dbt starts, such as finding a connection. Unless kept, its tables would look fresh."""
    try:
        yield
    except Exception as error:
        with guard():
            from airflow_dql_lineage.airflow.provider import AirflowTask

            if operator.touches_data and (task := AirflowTask(operator, context["ti"])).keeps_lineage:
                from airflow_dql_lineage.airflow.kept.keeper import Keeper

                Keeper(task, operator.lineage_holder).close(error)
        raise


def restore_earlier_tries(operator: Any, context: Mapping[str, Any]) -> None:
    """Put back what Airflow has emptied from the task's XCom. A retry that resumes does not run those nodes again."""
    with guard():
        if context["ti"].try_number > 1:
            from airflow_dql_lineage.airflow.provider import AirflowTask

            if AirflowTask(operator, context["ti"]).keeps_lineage:
                from airflow_dql_lineage.airflow.kept.keeper import restore

                restore(context)
