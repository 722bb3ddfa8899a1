"""Keeps the values of `env` out of what Airflow stores and shows."""

from collections import UserDict
from collections.abc import Mapping
from typing import Any


class PrivateEnv(UserDict[str, Any]):
    """Airflow renders the templates inside, but since this is no dict, it stores only the `repr`."""

    template_fields = ("data",)

    def __init__(self, env: Any) -> None:
        # Until it is rendered, this may also be a template or another task's output.
        self.data = dict(env) if isinstance(env, Mapping) else env

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        return repr(dict.fromkeys(self.data, "***")) if isinstance(self.data, dict) else "***"
