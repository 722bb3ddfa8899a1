"""Every name of Airflow's OpenLineage provider that we use outside its `extractors`, and what differs by its version.

The provider may move any of these, so they are all here. Each is imported when it is used: a task whose lineage is off
loads little of the provider, and one moved name costs only what needs it.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cached_property
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, Self

from airflow.providers.common.compat.sdk import get_current_context
from airflow.providers.openlineage import conf

from airflow_dql_lineage import settings
from airflow_dql_lineage.airflow.versions import embeds_pages

if TYPE_CHECKING:
    from openlineage.client import OpenLineageClient

    from airflow_dql_lineage.lineage.events import Parent, RunRef


@dataclass(frozen=True)
class _Switches:
    """What an emission policy says, for a provider that has none."""

    emit: bool
    include_source_code: bool
    extract_operator_metadata: bool = True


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

    def for_task(self, task_id: str) -> Self:
        """For asking what is switched on for another task of the DAG."""
        return replace(self, operator=self.operator.dag.task_dict[task_id])

    @property
    def is_switched_off(self) -> bool:
        """Whether one of the provider's switches is set. A missing transport is none: an emitter may have its own."""
        return settings.provider_is_switched_off() or not self._policy().emit

    @property
    def reports_lineage(self) -> bool:
        """Whether the provider has a transport, and no switch turns the lineage of our operators off."""
        if settings.is_switched_off() or conf.is_disabled():
            return False
        return self.is_allowed()

    @property
    def keeps_lineage(self) -> bool:
        """Whether it keeps lineage for Airflow's page. A setting makes up for a transport, and overrules no switch."""
        if not embeds_pages() or (wanted := settings.keep_lineage()) is False:
            return False
        switches = settings.is_switched_off, settings.provider_is_switched_off, settings.client_is_switched_off
        return self.is_allowed() and not any(switch() for switch in switches) if wanted else self.reports_lineage

    @property
    def has_lineage(self) -> bool:
        """Whether its lineage is needed, to be sent or kept."""
        return self.reports_lineage or self.keeps_lineage

    @property
    def may_send_sql(self) -> bool:
        return settings.include_sql() and bool(self._policy().include_source_code)

    @cached_property
    def parent(self) -> Parent:
        """This task's run and the DAG's, under the ids that the provider gives them."""
        from airflow.providers.openlineage.plugins import adapter, macros

        from airflow_dql_lineage.lineage.events import Parent, RunRef

        task, namespace = self.instance, macros.lineage_job_namespace()  # type: ignore[no-untyped-call]
        dag_run = task.get_template_context()["dag_run"]
        return Parent(
            RunRef(namespace, macros.lineage_job_name(task), macros.lineage_run_id(task)),
            RunRef(
                macros.lineage_root_job_namespace(task),
                macros.lineage_root_job_name(task),
                macros.lineage_root_run_id(task),
            ),
            adapter._PRODUCER,  # type: ignore[attr-defined]
            (dag_run.data_interval_start, dag_run.data_interval_end),
        )

    @property
    def dag_run(self) -> RunRef:
        """The DAG's run. It is not the root if another DAG has started it."""
        return replace(self.parent.run, job=self.instance.dag_id, run_id=_dag_run_id(self.instance))

    @staticmethod
    def new_client() -> OpenLineageClient | None:
        """A client of its own for the transport in Airflow's settings, if there is one."""
        if conf.is_disabled():
            return None
        from airflow.providers.openlineage.plugins.adapter import OpenLineageAdapter

        return OpenLineageAdapter().get_or_create_openlineage_client()

    def is_allowed(self) -> bool:
        """Whether the provider's policy lets this task have lineage. The other switches are the same for all tasks."""
        policy = self._policy()
        return bool(policy.emit and policy.extract_operator_metadata)

    def _policy(self) -> Any:
        if not _provider_has("utils.emission_policy"):
            from airflow.providers.openlineage.utils.utils import is_operator_disabled, is_selective_lineage_enabled

            emit = not is_operator_disabled(self.operator) and is_selective_lineage_enabled(self.operator)
            return _Switches(emit, conf.is_source_enabled())
        from airflow.providers.openlineage.utils.emission_policy import resolve_task_emission_policy

        return resolve_task_emission_policy(self.operator, self.instance.dag_id, self.operator.task_id)


def emit_running_event(task_instance: Any, inputs: list[Any], outputs: list[Any]) -> None:
    """Send a RUNNING event of the task's own run, through the listener's client."""
    if _provider_has("api"):
        from airflow.providers.openlineage.api import emit_dataset_lineage

        emit_dataset_lineage(inputs=inputs, outputs=outputs, task_instance=task_instance)
    elif inputs or outputs:
        _listener().adapter.emit(_running_event(task_instance, inputs, outputs))


def engine_facet() -> dict[str, Any]:
    """The facet by which the provider names Airflow on a task's events."""
    from airflow.providers.openlineage.utils.utils import get_processing_engine_facet

    return dict(get_processing_engine_facet())


def hook_seconds() -> float:
    """How long the listener lets a hook run before it kills it."""
    return float(conf.execution_timeout())


def lacks_transport() -> bool:
    return bool(conf.is_disabled())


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


def _running_event(task_instance: Any, inputs: list[Any], outputs: list[Any]) -> Any:
    """The event for a provider without `api`. It has the facets by which receivers tell which job it is about."""
    from airflow.providers.openlineage.plugins import adapter, macros
    from airflow.providers.openlineage.utils.utils import get_task_parent_run_facet
    from openlineage.client.event_v2 import Run, RunEvent, RunState

    parent = get_task_parent_run_facet(
        parent_run_id=_dag_run_id(task_instance),
        parent_job_name=task_instance.dag_id,
        dr_conf=macros._get_dag_run_conf(task_instance),
    )
    return RunEvent(
        eventType=RunState.RUNNING,
        eventTime=datetime.now(UTC).isoformat(),
        run=Run(macros.lineage_run_id(task_instance), {**parent, **engine_facet()}),
        job=adapter.OpenLineageAdapter._build_job(macros.lineage_job_name(task_instance), "TASK"),
        inputs=inputs,
        outputs=outputs,
        producer=adapter._PRODUCER,  # type: ignore[attr-defined]
    )


def _dag_run_id(task_instance: Any) -> str:
    from airflow.providers.openlineage.plugins import adapter, macros

    return adapter.OpenLineageAdapter.build_dag_run_id(
        dag_id=task_instance.dag_id,
        logical_date=macros._get_logical_date(task_instance),  # type: ignore[no-untyped-call]
        clear_number=macros._get_dag_run_clear_number(task_instance),
    )


def _provider_has(module: str) -> bool:
    return find_spec(f"airflow.providers.openlineage.{module}") is not None


def _listener() -> Any:
    from airflow.providers.openlineage.plugins.listener import get_openlineage_listener

    return get_openlineage_listener()
