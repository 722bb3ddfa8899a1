"""The config objects of a DAG file. They carry the names that Cosmos gave them."""

from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import NoReturn

from airflow_dql_lineage.dbt.errors import ConfigError


class Choice(StrEnum):
    """An enum that names its values when it is given another."""

    @classmethod
    def _missing_(cls, value: object) -> NoReturn:
        raise ConfigError(f"{value!r} is no {cls.__name__}. Use one of: {', '.join(cls)}.")


class ExecutionMode(Choice):
    """Where dbt's interpreter comes from."""

    LOCAL = "local"
    VIRTUALENV = "virtualenv"


@dataclass
class ProfileConfig:
    """Which profile and target dbt uses. What is left out is found as dbt finds it."""

    profile_name: str | None = None
    target_name: str | None = None
    profiles_yml_filepath: str | Path | None = None

    template_fields = ("profile_name", "target_name", "profiles_yml_filepath")
