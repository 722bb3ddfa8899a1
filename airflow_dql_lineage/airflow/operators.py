"""An operator for each dbt command. DAG files import this module, so whatever is heavy is imported at run time."""

from __future__ import annotations

import os
import shlex
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

from airflow.providers.common.compat.sdk import DAG, AssetAlias, BaseOperator, XComArg

from airflow_dql_lineage.airflow import assets, settings
from airflow_dql_lineage.airflow.private_env import PrivateEnv, PrivatePartial, hide_default_env, with_hidden_env
from airflow_dql_lineage.airflow.task_lineage import TaskLineage
from airflow_dql_lineage.dbt.command_flags import flags_for, refuse_selection
from airflow_dql_lineage.dbt.config import ExecutionMode, ProfileConfig
from airflow_dql_lineage.dbt.cosmos_arguments import without_lacking
from airflow_dql_lineage.dbt.errors import ConfigError
from airflow_dql_lineage.dbt.rendered import as_vars, unless_nothing
from airflow_dql_lineage.dbt.selection import as_list, selection_flags, single_name

if TYPE_CHECKING:
    from airflow.providers.common.compat.sdk import Context
    from airflow.providers.openlineage.extractors import OperatorLineage

    from airflow_dql_lineage.dbt.runner import DbtRunner, Invocation, Outcome

YES = ("true", "yes", "1")
NO = ("false", "no", "0", "none", "")


def locate(path: str | Path, dag: DAG | None) -> Path:
    """A worker's working directory is anyone's guess, so look beside the DAG file first."""
    given = Path(path).expanduser()
    beside_dag = Path(dag.fileloc).parent / given if dag else given
    return (given if given.exists() and not beside_dag.exists() else beside_dag).absolute()


def dbt_python(
    execution_mode: ExecutionMode,
    dbt_executable_path: str | Path | None,
    py_requirements: Sequence[str] | None,
    virtualenv_dir: str | Path | None,
) -> Path:
    from airflow_dql_lineage.dbt import environments

    if execution_mode is ExecutionMode.LOCAL:
        return environments.local_python(dbt_executable_path)
    parent = Path(virtualenv_dir or settings.cache_dir() / "venvs").expanduser().absolute()
    return environments.virtualenv_python(as_list(py_requirements), parent)


def check_execution_mode(owner: str, execution_mode: ExecutionMode, py_requirements: object) -> None:
    if execution_mode is ExecutionMode.LOCAL and py_requirements is not None:
        raise ConfigError(f'{owner}: py_requirements needs execution_mode="virtualenv".')
    if execution_mode is ExecutionMode.VIRTUALENV and not py_requirements:
        raise ConfigError(f'{owner}: virtualenv mode needs an adapter, as in py_requirements=["dbt-postgres"].')


class DbtOperator(BaseOperator):
    """Runs one dbt command in a child process, and reports what each node read and wrote.

    :param project_dir: The folder that holds dbt_project.yml. Relative to the DAG file's folder.
    :param profile_config: The profile, target and profiles.yml. By default they are found as dbt finds them.
    :param select: dbt's `--select`, as one string or a list.
    :param exclude: dbt's `--exclude`, as one string or a list.
    :param selector: The name of a selector in selectors.yml.
    :param vars: dbt's `--vars`.
    :param full_refresh: Rebuild incremental models and seeds. Only build, run and seed use it.
    :param fail_fast: Stop at the first failure.
    :param indirect_selection: Which tests a selection brings along: eager, cautious, buildable or empty.
    :param env: Added to the task's environment, for dbt alone.
    :param dbt_cmd_flags: Any other flags. One that only another dbt command takes is left out.
    :param install_deps: Whether to install dbt packages. By default, unless the project brings them along.
    :param dbt_executable_path: In local mode, the `dbt` of another Python environment.
    :param execution_mode: "local" or "virtualenv".
    :param py_requirements: In virtualenv mode, what to install, such as ["dbt-postgres"].
    :param virtualenv_dir: Where virtual environments are kept. By default in `[dql_lineage] cache_dir`.
    :param artifacts_dir: Where to keep dbt's manifest, run results and compiled SQL: a folder or an fsspec URL.
    :param emit_datasets: Update the Asset of each relation that the task builds, if it succeeds.
    :param emit_table_assets: Also update the Assets that Cosmos does, which are named after the tables.
    :param on_warning_callback: Called if dbt succeeds with warnings. Its context has `test_names` and `test_results`.
    """

    template_fields: Sequence[str] = (
        *("project_dir", "profile_config", "select", "exclude", "selector", "vars", "full_refresh", "env"),
        *("dbt_cmd_flags", "dbt_executable_path", "virtualenv_dir", "artifacts_dir"),
    )
    template_fields_renderers: ClassVar[dict[str, str]] = {"vars": "json"}
    ui_color = "#ffd9cc"

    dbt_command: ClassVar[tuple[str, ...]]
    can_full_refresh: ClassVar[bool] = False
    # Whether a task for a single node carries that node's lineage on its own event.
    can_stand_for_node: ClassVar[bool] = False
    can_build: ClassVar[bool] = True
    _holds_assets = False
    _announces: Sequence[str] = ()
    _in_group = False
    _repeated_hooks: Sequence[str] = ()

    def __init__(
        self,
        *,
        project_dir: str | Path,
        profile_config: ProfileConfig | None = None,
        select: str | Sequence[str] | None = None,
        exclude: str | Sequence[str] | None = None,
        selector: str | None = None,
        vars: Mapping[str, Any] | str | None = None,
        full_refresh: bool | str = False,
        fail_fast: bool = False,
        indirect_selection: str | None = None,
        env: Mapping[str, Any] | None = None,
        dbt_cmd_flags: Sequence[str] | None = None,
        install_deps: bool | None = None,
        dbt_executable_path: str | Path | None = None,
        execution_mode: ExecutionMode | str = ExecutionMode.LOCAL,
        py_requirements: Sequence[str] | None = None,
        virtualenv_dir: str | Path | None = None,
        artifacts_dir: str | Path | None = None,
        emit_datasets: bool = True,
        emit_table_assets: bool = False,
        on_warning_callback: Callable[[Any], object] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**without_lacking("operator", kwargs))
        if isinstance(install_deps, str):
            raise ConfigError(f"{self.task_id}: install_deps takes no template. Leave it out to install when needed.")
        self.project_dir = project_dir
        # Rendering changes the object, and tasks share one.
        self.profile_config = copy(profile_config) if profile_config else ProfileConfig()
        self.select = select
        self.exclude = exclude
        self.selector = selector
        self.vars = vars
        self.full_refresh = full_refresh
        self.fail_fast = fail_fast
        self.indirect_selection = indirect_selection
        self.env = None if env is None else PrivateEnv(env)
        if self.env:
            XComArg.apply_upstream_relationship(self, [self.env.data, self.env.beneath])
        if dag := self.get_dag():
            hide_default_env(dag)
        self.dbt_cmd_flags = dbt_cmd_flags
        self.install_deps = install_deps
        self.dbt_executable_path = dbt_executable_path
        self.execution_mode = ExecutionMode(execution_mode)
        self.py_requirements = py_requirements
        self.virtualenv_dir = virtualenv_dir
        self.artifacts_dir = artifacts_dir
        self.emit_datasets = emit_datasets
        self.emit_table_assets = emit_table_assets
        self.on_warning_callback = on_warning_callback
        # Taken before rendering: a template may name another node in each run.
        self._fixed_name = single_name(select) if self.can_stand_for_node else None
        self._runner: DbtRunner | None = None
        self._task_lineage = TaskLineage()
        check_execution_mode(self.task_id, self.execution_mode, py_requirements)
        if emit_datasets and self.can_build:
            self._declare_alias()

    @classmethod
    def partial(cls, **kwargs: Any) -> Any:
        """Airflow's `partial`, which keeps the values of `env` out of the serialised DAG."""
        partial = super().partial(**with_hidden_env(kwargs))
        if dag := partial.kwargs.get("dag"):
            hide_default_env(dag)
        return PrivatePartial(partial)

    def join_group(self, unique_id: str, repeated_hooks: Sequence[str]) -> None:
        """For a task group, whose selection for a node can be too intricate to pass for a name."""
        self._in_group = True
        self._repeated_hooks = repeated_hooks
        if self.can_stand_for_node:
            self._fixed_name = unique_id

    def announce(self, builder: DbtOperator) -> None:
        """For a task group: hold the Assets of an earlier task back, until this one succeeds."""
        if builder.emit_datasets:
            alias = builder._alias()
            builder.outlets = [outlet for outlet in builder.outlets if outlet != alias]
            builder._holds_assets = True
            if not self._announces:
                self._declare_alias()
            self._announces = [*self._announces, builder.task_id]

    def prepare_for_execution(self) -> Self:
        """Rendering changes these in place, and under `airflow dags test` a mapped group's copies share them."""
        task = super().prepare_for_execution()
        task.profile_config, task.env = copy(self.profile_config), None if self.env is None else PrivateEnv(self.env)
        return task

    def execute(self, context: Context) -> None:
        self._task_lineage = TaskLineage()
        if self._repeated_hooks:
            self.log.warning(
                "Every task of this group runs the hooks %s. To run them once, use one DbtBuildOperator, or move them "
                "to tasks of your own before and after the group.",
                ", ".join(self._repeated_hooks),
            )
        # Before dbt, so that a fault in fetching them cannot fail a task whose dbt has succeeded.
        held = [uri for builder in self._announces for uri in assets.held_by(context["ti"], builder)]
        outcome = self._run(context["ti"])
        if all(result["unique_id"].startswith("operation.") for result in outcome.results):
            selection = shlex.join(selection_flags(self.select, self.exclude, self.selector)) or "the whole project"
            self.log.warning("The selection matches nothing that dbt %s runs: %s", self.dbt_command[-1], selection)
        self._call_on_warning(context, outcome)
        self._update_assets(context, outcome, held)

    def on_kill(self) -> None:
        if self._runner:
            self._runner.interrupt()

    def get_openlineage_facets_on_start(self) -> OperatorLineage[Any, Any]:
        return TaskLineage().hand_over(succeeded=False)

    def get_openlineage_facets_on_complete(self, task_instance: Any) -> OperatorLineage[Any, Any]:
        return self._task_lineage.hand_over(succeeded=True)

    def get_openlineage_facets_on_failure(self, task_instance: Any) -> OperatorLineage[Any, Any]:
        return self._task_lineage.hand_over(succeeded=False)

    def _run(self, task_instance: Any) -> Outcome:
        from airflow_dql_lineage.airflow.connections import with_connection
        from airflow_dql_lineage.airflow.reporting import reporting
        from airflow_dql_lineage.dbt.runner import DbtRunner

        self._forget_earlier_artifacts()
        own_node = self._fixed_name if task_instance.map_index in (None, -1) else None
        with with_connection(self._invocation()) as invocation:
            runner = self._runner = DbtRunner(invocation, lambda line: self.log.info("%s", line))
            try:
                with reporting(self, task_instance, runner, own_node, self._task_lineage) as reporter:
                    return runner.run(reporter or (assets.NoListener() if self.emit_table_assets else None))
            finally:
                self._runner = None

    def _forget_earlier_artifacts(self) -> None:
        """First of all, since a missing connection or environment fails the task before dbt starts."""
        if place := unless_nothing(self.artifacts_dir):
            from airflow_dql_lineage.dbt.kept_artifacts import KeptArtifacts

            env = {**os.environ, **PrivateEnv(self.env or {}).variables()}
            flags = flags_for(self.dbt_command[-1], self.dbt_cmd_flags).flags
            KeptArtifacts(place, self.dbt_command).forget_earlier_run(flags, env)

    def _call_on_warning(self, context: Context, outcome: Outcome) -> None:
        warned = [result for result in outcome.results if result["status"] == "warn"]
        if warned and self.on_warning_callback:
            names = [result["unique_id"].split(".", 2)[2] for result in warned]
            if self.dbt_command[0] == "source":
                results = ["Stale"] * len(warned)
            else:
                # A generic test's id ends in a hash.
                names = [name.split(".")[0] for name in names]
                results = [f"Failing rows: {result['failures']}" for result in warned]
            self.on_warning_callback({**context, "test_names": names, "test_results": results})

    def _alias(self) -> AssetAlias:
        return assets.task_alias(self.dag_id, self.task_id)

    def _declare_alias(self) -> None:
        # A new list, since tasks can share the one that they were given.
        self.outlets = [*self.outlets, self._alias()]

    def _update_assets(self, context: Context, outcome: Outcome, held: list[str]) -> None:
        uris = assets.built_uris(outcome, self.emit_table_assets) if self.emit_datasets else []
        if self._holds_assets:
            assets.hold(context["ti"], uris)
            return
        uris += held
        alias = self._alias()
        # A mapped task, or one that joined its DAG late, could not declare this one.
        if uris and alias not in self.outlets:
            self._declare_alias()
        self.outlets = [*self.outlets, *assets.update(context, alias, uris)]

    def _invocation(self) -> Invocation:
        from airflow_dql_lineage.dbt.runner import Invocation

        dag, command = self.get_dag(), self.dbt_command[-1]
        if self._in_group:
            refuse_selection(self.task_id, self.dbt_cmd_flags)
        fitted = flags_for(command, self.dbt_cmd_flags)
        if fitted.left_out:
            self.log.info("Left out, since dbt %s does not take it: %s", command, ", ".join(fitted.left_out))
        executable, virtualenv_dir = unless_nothing(self.dbt_executable_path), unless_nothing(self.virtualenv_dir)
        artifacts_dir = unless_nothing(self.artifacts_dir)
        return Invocation(
            command=[*self.dbt_command, *selection_flags(self.select, self.exclude, self.selector), *self._switches()],
            project_dir=locate(str(self.project_dir), dag),
            python=dbt_python(self.execution_mode, executable, self.py_requirements, virtualenv_dir),
            cache_dir=settings.cache_dir(),
            profile=self._profile(dag),
            flags=fitted.flags,
            vars=as_vars(self.vars),
            env=({} if self.env is None else PrivateEnv(self.env).variables()) | fitted.env,
            install_deps=self.install_deps,
            artifacts_dir=str(artifacts_dir) if artifacts_dir else None,
        )

    def _profile(self, dag: DAG | None) -> ProfileConfig:
        fields = {name: unless_nothing(getattr(self.profile_config, name)) for name in ProfileConfig.template_fields}
        if file := fields["profiles_yml_filepath"]:
            fields["profiles_yml_filepath"] = locate(file, dag)
        return replace(self.profile_config, **fields)

    def _switches(self) -> list[str]:
        switches = ["--indirect-selection", self.indirect_selection] if self.indirect_selection else []
        if self.fail_fast:
            switches.append("--fail-fast")
        # A rendered template is text.
        answer = str(self.full_refresh).strip().lower()
        if answer not in (*YES, *NO):
            raise ConfigError("Invalid arguments: full_refresh must come to true or false.")
        return [*switches, "--full-refresh"] if self.can_full_refresh and answer in YES else switches


class DbtBuildOperator(DbtOperator):
    """`dbt build`: seeds, models, snapshots and tests, in the order of the graph."""

    dbt_command = ("build",)
    can_full_refresh = True


class DbtRunOperator(DbtOperator):
    """`dbt run`."""

    dbt_command = ("run",)
    can_full_refresh = True
    can_stand_for_node = True


class DbtSeedOperator(DbtOperator):
    """`dbt seed`."""

    dbt_command = ("seed",)
    can_full_refresh = True
    can_stand_for_node = True


class DbtSnapshotOperator(DbtOperator):
    """`dbt snapshot`."""

    dbt_command = ("snapshot",)
    can_stand_for_node = True


class DbtTestOperator(DbtOperator):
    """`dbt test`."""

    dbt_command = ("test",)
    can_build = False


class DbtSourceFreshnessOperator(DbtOperator):
    """`dbt source freshness`."""

    dbt_command = ("source", "freshness")
    can_build = False
