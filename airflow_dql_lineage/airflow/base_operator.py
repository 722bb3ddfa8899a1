"""What every operator needs to reach dbt. DAG files import this module, so what is heavy is imported at run time."""

from __future__ import annotations

import inspect
import logging
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

from airflow.providers.common.compat.sdk import DAG, XComArg
from airflow.providers.common.compat.version_compat import AIRFLOW_V_3_0_PLUS

from airflow_dql_lineage import settings
from airflow_dql_lineage.airflow.private_env import PrivateEnv, PrivatePartial, hide_default_env, with_hidden_env
from airflow_dql_lineage.airflow.quick_operator import QuickOperator
from airflow_dql_lineage.dbt.config import ExecutionMode, ProfileConfig
from airflow_dql_lineage.dbt.cosmos_arguments import without_lacking
from airflow_dql_lineage.dbt.errors import ConfigError
from airflow_dql_lineage.dbt.rendered import as_vars, unless_nothing
from airflow_dql_lineage.dbt.selection import as_list

if TYPE_CHECKING:
    from airflow.providers.openlineage.extractors import OperatorLineage

    from airflow_dql_lineage.airflow.task_events import TaskLineage
    from airflow_dql_lineage.dbt.environments import Dbt
    from airflow_dql_lineage.dbt.invocation import Invocation
    from airflow_dql_lineage.dbt.runner import DbtRunner


def locate(path: str | Path, dag: DAG | None) -> Path:
    """The absolute path that a DAG file means: beside that file, or else in the working directory.

    The DAG file's folder comes first, since a worker's working directory could be anywhere.
    """
    given = Path(path).expanduser()
    beside_dag = Path(dag.fileloc).parent / given if dag else given
    return (given if given.exists() and not beside_dag.exists() else beside_dag).absolute()


def find_dbt(
    execution_mode: ExecutionMode,
    dbt_executable_path: str | Path | None,
    py_requirements: Sequence[str] | None,
    virtualenv_dir: str | Path | None,
) -> Dbt:
    """The dbt to run. In virtualenv mode, its environment is built on first use."""
    from airflow_dql_lineage.dbt import environments

    if execution_mode is ExecutionMode.LOCAL:
        return environments.local_dbt(dbt_executable_path)
    parent = Path(virtualenv_dir or settings.cache_dir() / "venvs").expanduser().absolute()
    return environments.Dbt(environments.virtualenv_python(as_list(py_requirements), parent))


def check_execution_mode(owner: str, execution_mode: ExecutionMode, py_requirements: object) -> None:
    if execution_mode is ExecutionMode.WATCHER:
        raise ConfigError(f"{owner}: watcher mode is for DbtTaskGroup and DbtDag. An operator is one run of dbt.")
    if execution_mode is ExecutionMode.LOCAL and py_requirements is not None:
        raise ConfigError(f'{owner}: py_requirements needs execution_mode="virtualenv".')
    if execution_mode is ExecutionMode.VIRTUALENV and not py_requirements:
        raise ConfigError(f'{owner}: virtualenv mode needs an adapter, as in py_requirements=["dbt-postgres"].')


class DbtBaseOperator(QuickOperator):
    """Reaches a dbt project: its folder, its profile, and the dbt that runs it. A subclass says what to do there.

    :param project_dir: The folder that holds dbt_project.yml. Relative to the DAG file's folder.
    :param profile_config: The profile, target and profiles.yml. By default they are found as dbt finds them.
    :param vars: dbt's `--vars`.
    :param env: Added to the task's environment, for dbt alone.
    :param install_deps: Whether to install dbt packages. By default, unless the project brings them along.
    :param dbt_executable_path: In local mode, another dbt: that of a Python environment, dbt 2, a shim or a wrapper.
    :param execution_mode: "local" or "virtualenv".
    :param py_requirements: In virtualenv mode, what to install, such as ["dbt-postgres"].
    :param virtualenv_dir: Where virtual environments are kept. By default in `[dql_lineage] cache_dir`.
    """

    template_fields: Sequence[str] = (
        *("project_dir", "profile_config", "vars", "env"),
        *("dbt_executable_path", "virtualenv_dir"),
    )
    template_fields_renderers: ClassVar[dict[str, str]] = {"vars": "json"}
    ui_color = "#ffd9cc"

    dbt_command: ClassVar[tuple[str, ...]]
    # The id of another task, in whose XCom this one keeps its lineage.
    lineage_holder: str | None = None
    _runner: DbtRunner | None = None
    _task_lineage: TaskLineage | None = None

    def __init__(
        self,
        *,
        project_dir: str | Path,
        profile_config: ProfileConfig | None = None,
        vars: Mapping[str, Any] | str | None = None,
        env: Mapping[str, Any] | None = None,
        install_deps: bool | None = None,
        dbt_executable_path: str | Path | None = None,
        execution_mode: ExecutionMode | str = ExecutionMode.LOCAL,
        py_requirements: Sequence[str] | None = None,
        virtualenv_dir: str | Path | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**without_lacking("operator", kwargs))
        if isinstance(install_deps, str):
            raise ConfigError(f"{self.task_id}: install_deps takes no template. Leave it out to install when needed.")
        self.project_dir = project_dir
        # Rendering changes the object, and tasks share one.
        self.profile_config = copy(profile_config) if profile_config else ProfileConfig()
        self.vars = vars
        self.env = None if env is None else PrivateEnv(env)
        if self.env:
            XComArg.apply_upstream_relationship(self, [self.env.data, self.env.beneath])
        if dag := self.get_dag():
            hide_default_env(dag)
        self.install_deps = install_deps
        self.dbt_executable_path = dbt_executable_path
        self.execution_mode = ExecutionMode(execution_mode)
        self.py_requirements = py_requirements
        self.virtualenv_dir = virtualenv_dir
        check_execution_mode(self.task_id, self.execution_mode, py_requirements)

    def _init_with_defaults_at_hand(self, arguments: dict[str, Any]) -> None:
        """Call `__init__` from that of a direct subclass, for which Airflow has just merged all `default_args`.

        Airflow would merge them again for each class, and every task of a group is made in every parse.
        """
        defaults = arguments["default_args"]
        _PLAIN_INIT(self, **{name: defaults[name] for name in _ARGUMENTS & defaults.keys()} | arguments)

    @classmethod
    def partial(cls, **kwargs: Any) -> Any:
        """Airflow's `partial`, which keeps the values of `env` out of the serialised DAG."""
        unmapped = super().partial(**with_hidden_env(kwargs))
        if dag := unmapped.kwargs.get("dag"):
            hide_default_env(dag)
        return PrivatePartial(unmapped)

    def prepare_for_execution(self) -> Self:
        """Give each run its own profile and `env`, which rendering changes in place.

        Under `airflow dags test`, the copies of a mapped group would otherwise share them.
        """
        if "airflow.providers.openlineage.plugins.listener" in sys.modules:
            # The listener forks for each of its hooks, and each fork would load this anew.
            import airflow_dql_lineage.airflow.task_events  # noqa: F401
        if AIRFLOW_V_3_0_PLUS:
            from airflow_dql_lineage.airflow.prompt_exit import free_slot_at_exit

            free_slot_at_exit()
        task = super().prepare_for_execution()
        task.profile_config, task.env = copy(self.profile_config), None if self.env is None else PrivateEnv(self.env)
        return task

    def on_kill(self) -> None:
        if self._runner:
            self._runner.interrupt()

    def get_openlineage_facets_on_start(self) -> OperatorLineage[Any, Any]:
        return _hand_over(None, succeeded=False)

    def get_openlineage_facets_on_complete(self, task_instance: Any) -> OperatorLineage[Any, Any]:
        return _hand_over(self._task_lineage, succeeded=True)

    def get_openlineage_facets_on_failure(self, task_instance: Any) -> OperatorLineage[Any, Any]:
        return _hand_over(self._task_lineage, succeeded=False)

    @contextmanager
    def _dbt(self, narrow: Callable[[Invocation], Invocation] | None = None) -> Iterator[DbtRunner]:
        """A runner for this task's invocation. It logs to the task, and is interrupted if the task is killed.

        `narrow` may choose fewer nodes, once the profile is known.
        """
        from airflow_dql_lineage.airflow.connections import with_connection
        from airflow_dql_lineage.airflow.task_log import log_line
        from airflow_dql_lineage.dbt.runner import DbtRunner

        with with_connection(self._invocation()) as invocation:
            self._runner = DbtRunner(
                narrow(invocation) if narrow else invocation,
                partial(log_line, self, logging.INFO),
                partial(log_line, self),
            )
            try:
                yield self._runner
            finally:
                self._runner = None

    def _invocation(self) -> Invocation:
        """The bare command, from the rendered arguments. A subclass adds its flags."""
        from airflow_dql_lineage.dbt.invocation import Invocation

        executable, virtualenv_dir = unless_nothing(self.dbt_executable_path), unless_nothing(self.virtualenv_dir)
        dbt = find_dbt(self.execution_mode, executable, self.py_requirements, virtualenv_dir)
        return Invocation(
            command=self.dbt_command,
            project_dir=locate(str(self.project_dir), self.get_dag()),
            python=dbt.python,
            program=dbt.program,
            cache_dir=settings.cache_dir(),
            profile=self._profile(),
            vars=as_vars(self.vars),
            env=self._variables(),
            install_deps=self.install_deps,
        )

    def _variables(self) -> dict[str, str]:
        return {} if self.env is None else PrivateEnv(self.env).variables()

    def _profile(self) -> ProfileConfig:
        fields = {name: unless_nothing(getattr(self.profile_config, name)) for name in ProfileConfig.template_fields}
        if file := fields["profiles_yml_filepath"]:
            fields["profiles_yml_filepath"] = locate(file, self.get_dag())
        return replace(self.profile_config, **fields)


_PLAIN_INIT = inspect.unwrap(DbtBaseOperator.__init__)
_ARGUMENTS = inspect.signature(_PLAIN_INIT).parameters.keys() - {"self", "kwargs"}


def _hand_over(lineage: TaskLineage | None, succeeded: bool) -> OperatorLineage[Any, Any]:
    from airflow_dql_lineage.airflow.task_events import hand_over

    return hand_over(lineage, succeeded, DbtBaseOperator)
