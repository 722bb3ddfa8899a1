"""Every name of Airflow's OpenLineage provider that we use outside its `api` and `extractors` packages.

The provider may move any of these, so they are all here. Each is imported when it is used: a task whose lineage is off
loads little of the provider, and one moved name costs only what needs it.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

from airflow.providers.common.compat.sdk import get_current_context
from airflow.providers.openlineage import conf

from airflow_dql_lineage import settings

if TYPE_CHECKING:
    from openlineage.client import OpenLineageClient

    from airflow_dql_lineage.lineage.events import Parent


@dataclass(frozen=True)
class AirflowTask:
    """A running task, as the provider sees it."""

    operator: Any
    instance: Any

    @classmethod
    def current(cls) -> Self | None:
        try:
            context = get_current_context()
        except Exception:  # noqa: BLE001 - outside of a task, each version of Airflow raises an error of its own
            return None
        return cls(context["task"], context["ti"])

    @property
    def is_switched_off(self) -> bool:
        """Whether one of the provider's switches is set. A missing transport is none: an emitter may have its own."""
        return settings.provider_is_switched_off() or not self._policy().emit

    @property
    def reports_lineage(self) -> bool:
        """Whether the provider has a transport, and no switch turns the lineage of our operators off."""
        if settings.is_switched_off() or conf.is_disabled():
            return False
        policy = self._policy()
        return bool(policy.emit and policy.extract_operator_metadata)

    @property
    def may_send_sql(self) -> bool:
        return settings.include_sql() and bool(self._policy().include_source_code)

    @property
    def parent(self) -> Parent:
        """This task's run and the DAG's, under the ids that the provider gives them."""
        from airflow.providers.openlineage.plugins import macros

        from airflow_dql_lineage.lineage.events import Parent, RunRef

        task, namespace = self.instance, macros.lineage_job_namespace()  # type: ignore[no-untyped-call]
        return Parent(
            RunRef(namespace, macros.lineage_job_name(task), macros.lineage_run_id(task)),
            RunRef(
                macros.lineage_root_job_namespace(task),
                macros.lineage_root_job_name(task),
                macros.lineage_root_run_id(task),
            ),
        )

    @staticmethod
    def new_client() -> OpenLineageClient | None:
        """A client of its own for the transport in Airflow's settings, if there is one."""
        if conf.is_disabled():
            return None
        from airflow.providers.openlineage.plugins.adapter import OpenLineageAdapter

        return OpenLineageAdapter().get_or_create_openlineage_client()

    def _policy(self) -> Any:
        from airflow.providers.openlineage.utils.emission_policy import resolve_task_emission_policy

        return resolve_task_emission_policy(self.operator, self.instance.dag_id, self.instance.task_id)


def hook_seconds() -> float:
    """How long the listener lets a hook run before it kills it."""
    return float(conf.execution_timeout())


def listener_client() -> OpenLineageClient:
    """The client through which the listener sends the task's own events. It is made on first use."""
    client: OpenLineageClient = _listener().adapter.get_or_create_openlineage_client()
    return client


def listener_has_client() -> bool:
    return _listener().adapter._client is not None


def drop_listener_client() -> None:
    """Have the listener make a new client for its next event."""
    _listener().adapter._client = None


def stop_guessing_datasets(is_ours: Callable[[Any], bool]) -> None:
    """Have the provider put only declared inlets and outlets on an event of our operators that has no datasets.

    It would also add the queries that Airflow's hooks have run in this process, which under `airflow dags test` are
    those of earlier tasks. And it would add the Assets that the task updates, unmasked, as their second producer.
    """
    manager = _listener().extractor_manager
    kind = type(manager)

    def get_hook_lineage(*arguments: Any, **keywords: Any) -> Any:
        task_instance = arguments[0] if arguments else keywords.get("task_instance")
        if is_ours(getattr(task_instance, "task", None)):
            return None
        return kind.get_hook_lineage(manager, *arguments, **keywords)

    def extract_inlets_and_outlets(lineage: Any, task: Any, *arguments: Any, **keywords: Any) -> Any:
        # Without the task instance, it sees no Asset that was added while the task ran.
        if is_ours(task):
            return kind.extract_inlets_and_outlets(manager, lineage, task)
        return kind.extract_inlets_and_outlets(manager, lineage, task, *arguments, **keywords)

    manager.get_hook_lineage, manager.extract_inlets_and_outlets = get_hook_lineage, extract_inlets_and_outlets


def _listener() -> Any:
    from airflow.providers.openlineage.plugins.listener import get_openlineage_listener

    return get_openlineage_listener()
