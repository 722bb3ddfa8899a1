"""Keeps the values of `env` out of what Airflow stores and shows, whichever way they reach an operator."""

from collections import UserDict
from collections.abc import Mapping
from typing import Any

from airflow.providers.common.compat.sdk import DAG, XComArg

from airflow_dql_lineage.dbt.errors import ConfigError
from airflow_dql_lineage.dbt.rendered import as_object


class PrivateEnv(UserDict[str, Any]):
    """A task's `env`, with its values hidden.

    Airflow renders the templates inside, but since this is no dict, it stores only the `repr`.
    """

    template_fields = ("data", "beneath")

    def __init__(self, env: Any, beneath: Mapping[str, Any] | None = None) -> None:
        """`env` is a mapping, or a template or another task's output that comes to one. It adds to `beneath`."""
        if isinstance(env, PrivateEnv):
            env, beneath = env.data, env.beneath
        if isinstance(env, Mapping):
            env = {name: value.value if isinstance(value, _Hidden) else value for name, value in env.items()}
        self.data = env
        self.beneath: dict[str, Any] = dict(beneath or {})

    def variables(self) -> dict[str, str]:
        """The variables for dbt, once they are rendered."""
        own = as_object(self.data) or {}
        if not isinstance(own, Mapping):
            raise ConfigError("Invalid arguments: env must come to a dict.")
        return {name: str(value) for name, value in {**self.beneath, **own}.items() if value is not None}

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        return repr(dict.fromkeys(self.data, "***")) if isinstance(self.data, dict) else "***"


class _Hidden:
    """A value of a mapped task's `env`, which Airflow stores before any operator is made of it."""

    def __init__(self, value: object) -> None:
        self.value = value

    def __repr__(self) -> str:
        return "***"


def with_hidden_env(arguments: Any) -> Any:
    """A mapped task's arguments. Other tasks' outputs stay in sight, since Airflow links the tasks by them."""
    if not (isinstance(arguments, Mapping) and "env" in arguments):
        return arguments
    return {**arguments, "env": _hidden(arguments["env"])}


def _hidden(env: Any) -> Any:
    if isinstance(env, list | tuple):
        return [_hidden(one) for one in env]
    if not isinstance(env, Mapping):
        return env
    return {name: value if isinstance(value, XComArg) else _Hidden(value) for name, value in env.items()}


class PrivatePartial:
    """What `.partial()` returns: Airflow's object, but it hides an `env` over which the task is expanded."""

    def __init__(self, partial: Any) -> None:
        self._partial = partial

    def expand(self, **arguments: Any) -> Any:
        return self._partial.expand(**with_hidden_env(arguments))

    def expand_kwargs(self, kwargs: Any, *, strict: bool = True) -> Any:
        hidden = [with_hidden_env(one) for one in kwargs] if isinstance(kwargs, list | tuple) else kwargs
        return self._partial.expand_kwargs(hidden, strict=strict)


def hide_default_env(dag: DAG) -> None:
    """Keep the values of a default `env` out of the serialised DAG.

    Airflow stores a DAG's `default_args`, and not those of its task groups. So `env` moves to the groups.

    Every operator is in a group, if only the DAG's root group, and so gets the same dict as before.
    """
    env = dag.default_args.get("env")
    if not isinstance(env, dict):
        return
    for group in (dag.task_group, *dag.task_group.get_task_group_dict().values()):
        group.default_args = {"env": env, **group.default_args}
    dag.default_args = {**dag.default_args, "env": PrivateEnv(env)}
