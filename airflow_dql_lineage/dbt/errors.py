"""What can go wrong around dbt, one class for each thing that a user can fix."""

from airflow_dql_lineage.errors import DqlLineageError


class ConfigError(DqlLineageError, ValueError):
    """An argument is wrong."""


class DbtEnvironmentError(DqlLineageError):
    """dbt or its adapter is not installed, or cannot be."""


class DbtProjectError(DqlLineageError):
    """The project is missing or does not parse."""


class DbtProfileError(DqlLineageError):
    """The profile is missing or wrong."""


class DbtRunError(DqlLineageError):
    """dbt started to run nodes, and failed or was stopped."""
