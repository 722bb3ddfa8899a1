"""The operator for a DQL project. DAG files import this module, so whatever is heavy is imported at run time."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from airflow_dql_lineage.airflow import settings
from airflow_dql_lineage.airflow.operators import DbtOperator, locate

if TYPE_CHECKING:
    from airflow.providers.common.compat.sdk import Context

    from airflow_dql_lineage.dbt.secrets import ProjectSecrets
    from airflow_dql_lineage.dql.dbt_project import DbtProject
    from airflow_dql_lineage.dql.snapshot import Snapshot


class DqlSnapshotOperator(DbtOperator):
    """Reports a DQL project's contracts, blocks, dashboards, notebooks and apps, as children of this task.

    It also takes the dbt operators' arguments that say how to reach dbt, such as `profile_config`, `vars`, `env` and
    `execution_mode`. It builds nothing, and ignores those that select nodes.

    :param manifest: The `dql-manifest.json` that `dql compile` wrote. Relative to the DAG file's folder.
    :param project_dir: The dbt project. With it, models go by the physical names that the dbt operators give them.
    :param datalex: `datalex-manifest.json`. By default the one beside the manifest, if there is one.
    :param block_statuses: Which blocks to report. By default the certified ones; `all` picks every block.
    :param namespace: Of the jobs and of DQL's datasets. By default the task's.
    """

    template_fields: Sequence[str] = (
        *DbtOperator.template_fields,
        "manifest",
        "datalex",
        "block_statuses",
        "namespace",
    )
    ui_color = "#d9e8ff"

    dbt_command = ("parse",)
    can_build = False

    def __init__(
        self,
        *,
        manifest: str | Path,
        project_dir: str | Path | None = None,
        datalex: str | Path | None = None,
        block_statuses: str | Sequence[str] | None = None,
        namespace: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(project_dir=project_dir or "", **kwargs)
        self.manifest = manifest
        self.datalex = datalex
        self.block_statuses = block_statuses
        self.namespace = namespace

    def execute(self, context: Context) -> None:
        from airflow_dql_lineage.airflow.reporting import emission_policy

        if not emission_policy(self, context["ti"]):
            self.log.info("OpenLineage is off for this task, so no snapshot is taken.")
            return
        from airflow_dql_lineage.airflow.outbox import delivering
        from airflow_dql_lineage.airflow.redaction import task_masker
        from airflow_dql_lineage.dql.snapshot import DqlProject, Snapshot
        from airflow_dql_lineage.steps.surroundings import AirflowTask

        parent = AirflowTask(self, context["ti"]).parent
        dag = self.get_dag()
        project = DqlProject.read(locate(self.manifest, dag), locate(self.datalex, dag) if self.datalex else None)

        def take(dbt: DbtProject | None) -> Snapshot:
            masker = task_masker(self._secrets())
            return Snapshot(project, self.namespace or parent.run.namespace, self.block_statuses, dbt, masker)

        with delivering(parent.run.run_id, context["ti"].start_date) as client:
            snapshot = self._with_dbt_project(take) if self.project_dir else take(None)
            snapshot.log_problems()
            for event in snapshot.events(parent):
                client.emit(event)

    def _secrets(self) -> ProjectSecrets:
        from airflow_dql_lineage.dbt.profiles import LogFilter
        from airflow_dql_lineage.dbt.secrets import ProjectSecrets

        if self._runner:
            return ProjectSecrets.of(self._runner)
        given = {name: str(value) for name, value in (self.env or {}).items()}
        return ProjectSecrets(LogFilter("", {**os.environ, **given}, given))

    def _with_dbt_project(self, take: Callable[[DbtProject], Snapshot]) -> Snapshot:
        from airflow_dql_lineage.airflow.connections import with_connection
        from airflow_dql_lineage.dbt.runner import DbtRunner
        from airflow_dql_lineage.dql.dbt_project import DbtParse
        from airflow_dql_lineage.lineage.identity import Renames

        given = self._invocation()
        parse = DbtParse(given.project_dir, given.cache_dir, Renames(settings.dataset_names()), take)
        # Through default_args, a selection and flags may come along that `dbt parse` would refuse.
        parsing = replace(given, command=self.dbt_command, flags=parse.flags, artifacts_dir=None)
        with with_connection(parsing) as invocation:
            self._runner = DbtRunner(invocation, lambda line: self.log.info("%s", line))
            try:
                return parse.run(self._runner.run)
            finally:
                self._runner = None
