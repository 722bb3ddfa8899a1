"""What `execute()` leaves ready for the task's own events. The listener allows its hooks only seconds."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from airflow.providers.openlineage.extractors import OperatorLineage


def switched_off() -> bool:
    return os.environ.get("DQL_OPENLINEAGE_DISABLED") == "1"


@dataclass(repr=False)
class TaskLineage:
    inputs: list[Any] = field(default_factory=list)
    outputs: list[Any] = field(default_factory=list)
    run_facets: dict[str, Any] = field(default_factory=dict)
    job_facets: dict[str, Any] = field(default_factory=dict)

    def hand_over(self, succeeded: bool) -> OperatorLineage[Any, Any]:
        """For a listener hook. The event that the listener then builds goes through the outbox."""
        from airflow.providers.openlineage.extractors import OperatorLineage

        from airflow_dql_lineage.airflow.outbox import protect_task_events

        if not switched_off():
            protect_task_events()
            _ignore_hook_lineage()
        return OperatorLineage(
            inputs=list(self.inputs),
            outputs=list(self.outputs) if succeeded else [],
            run_facets=dict(self.run_facets),
            job_facets=dict(self.job_facets),
        )


def _ignore_hook_lineage() -> None:
    """For an event without datasets, the provider reports whatever Airflow's hooks have run in this process.

    Our operators use no hooks. Under `airflow dags test`, those are the queries of the tasks that came before.
    """
    from airflow.providers.openlineage.plugins.listener import get_openlineage_listener

    manager: Any = get_openlineage_listener().extractor_manager

    def get_hook_lineage(task_instance: Any = None, *arguments: Any) -> Any:
        operator = getattr(task_instance, "task", None)
        if any(isinstance(value, TaskLineage) for value in getattr(operator, "__dict__", {}).values()):
            return None
        return type(manager).get_hook_lineage(manager, task_instance, *arguments)

    manager.get_hook_lineage = get_hook_lineage
