"""Reads what Airflow's templates come to. Unless a DAG renders native objects, a None, a list or a dict is text."""

import ast
from contextlib import suppress
from typing import Any

from airflow_dql_lineage.dbt.errors import ConfigError


def is_nothing(value: object) -> bool:
    return value is None or (isinstance(value, str) and value.strip() in ("", "None"))


def unless_nothing(value: Any) -> Any:
    return None if is_nothing(value) else value


def as_object(value: Any) -> Any:
    """The None, list or dict that a template wrote out as text. Any other value stays as it is."""
    if isinstance(value, str) and value.strip().startswith(("[", "(", "{")):
        with suppress(ValueError, SyntaxError, TypeError):
            return ast.literal_eval(value.strip())
    return unless_nothing(value)


def as_vars(value: Any) -> Any:
    """dbt's vars. A task group gives a list of them where it cannot merge them before they are rendered."""
    if not isinstance(value, list):
        return unless_nothing(value)
    import yaml

    merged: dict[str, Any] = {}
    try:
        for layer in filter(unless_nothing, value):
            merged |= yaml.safe_load(layer) if isinstance(layer, str) else layer
    except (yaml.YAMLError, TypeError, ValueError):
        raise ConfigError("Invalid arguments: vars must come to a dict, or to YAML text of one.") from None
    return merged


def as_words(value: Any) -> list[str]:
    """One text or a list of them, flattened, and without those that came to nothing."""
    value = as_object(value)
    if isinstance(value, list | tuple | set):
        return [word for item in value for word in as_words(item)]
    return [] if value is None else [word for word in str(value).split() if not is_nothing(word)]
