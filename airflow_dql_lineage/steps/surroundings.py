"""The run that this process is part of. Airflow is asked only where it is loaded already."""

import logging
import os
import sys
import uuid
from dataclasses import dataclass
from importlib import import_module
from types import ModuleType
from typing import Any, Self

from openlineage.client import OpenLineageClient

from airflow_dql_lineage.lineage.events import Parent, RunRef
from airflow_dql_lineage.lineage.masking import Masker

log = logging.getLogger(__name__)


def _provider(module: str) -> ModuleType:
    return import_module(f"airflow.providers.openlineage.{module}")


@dataclass(frozen=True)
class AirflowTask:
    operator: Any
    instance: Any

    @classmethod
    def current(cls) -> Self | None:
        if "airflow" not in sys.modules:
            return None
        try:
            context = import_module("airflow.providers.common.compat.sdk").get_current_context()
        except Exception:  # noqa: BLE001 - outside of a task, each version of Airflow raises an error of its own
            return None
        return cls(context["task"], context["ti"])

    @property
    def is_switched_off(self) -> bool:
        """By one of the provider's switches. A missing transport is none: the emitter may have its own."""
        if import_module("airflow.providers.common.compat.sdk").conf.getboolean(
            "openlineage", "disabled", fallback=False
        ):
            return True
        resolve = _provider("utils.emission_policy").resolve_task_emission_policy
        return not resolve(self.operator, self.instance.dag_id, self.instance.task_id).emit

    @property
    def parent(self) -> Parent:
        macros, task = _provider("plugins.macros"), self.instance
        return Parent(
            RunRef(macros.lineage_job_namespace(), macros.lineage_job_name(task), macros.lineage_run_id(task)),
            RunRef(
                macros.lineage_root_job_namespace(task),
                macros.lineage_root_job_name(task),
                macros.lineage_root_run_id(task),
            ),
        )

    @staticmethod
    def new_client() -> OpenLineageClient | None:
        """For the transport in Airflow's settings, if there is one."""
        if _provider("conf").is_disabled():
            return None
        client: OpenLineageClient = _provider("plugins.adapter").OpenLineageAdapter().get_or_create_openlineage_client()
        return client


def current_masker() -> Masker:
    """For the secrets that Airflow knows by now, if it is loaded."""
    sdk = sys.modules.get("airflow.providers.common.compat.sdk")
    return Masker(sdk.redact) if sdk else Masker()


def parent_in_environment() -> Parent | None:
    """OPENLINEAGE_PARENT_ID, as a task sets it for a script or a container: `namespace/job/run id`."""
    try:
        namespace, job, run_id = os.environ["OPENLINEAGE_PARENT_ID"].rsplit("/", 2)
        run = RunRef(namespace, job, str(uuid.UUID(run_id)))
    except KeyError:
        return None
    except ValueError:
        log.warning("OPENLINEAGE_PARENT_ID is not used: write it as NAMESPACE/JOB/RUN_ID, where the run id is a UUID.")
        return None
    return Parent(run, run)
