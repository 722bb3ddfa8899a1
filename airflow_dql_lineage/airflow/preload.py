"""Loads our modules once, in the processes from which Airflow forks its tasks. dbt and sqlglot are left out."""

import sys
from importlib import import_module
from typing import Any

from airflow.providers.common.compat.sdk import AirflowPlugin

# As in `airflow scheduler`, which holds the local executor, and `airflow celery worker`.
FORKING_COMMANDS = {"scheduler", "worker"}
MODULES = (
    *("airflow.task_group", "airflow.watcher.wiring", "airflow.watcher.trigger"),
    *("airflow.connections", "airflow.prompt_exit", "airflow.resume", "dbt.runner"),
)
FOR_LINEAGE = ("airflow.watcher.carried_lineage", "airflow.reporter", "lineage.masking")


class Preload(AirflowPlugin):
    """These imports cost a task about as much CPU time as all that Airflow does in it."""

    name = "dql_lineage_preload"

    @classmethod
    def on_load(cls, *args: Any, **kwargs: Any) -> None:
        if FORKING_COMMANDS.isdisjoint(sys.argv[1:3]):
            return
        from airflow.providers.openlineage import conf

        for name in MODULES if conf.is_disabled() else (*MODULES, *FOR_LINEAGE):
            import_module(f"airflow_dql_lineage.{name}")
