"""Applies Airflow's secrets masker to our events, in place of the provider's redactor.

That one misses the secrets which a task registers while it runs, and takes nearly as long over a model's events as dbt
takes over the model. We keep to its rule: any text is masked, except the fields that an OpenLineage class exempts.
"""

from functools import cache
from typing import Any, TypeVar

import attrs
from airflow.providers.common.compat.sdk import redact

Item = TypeVar("Item")


class Redactor:
    """For one task. It remembers each text's answer, so make it once the task's secrets are registered."""

    def __init__(self) -> None:
        self._masked = cache(redact)
        self._fields: dict[type, list[str]] = {}

    def apply(self, item: Item) -> Item:
        """Changes OpenLineage objects in place."""
        redacted: Item = self._redacted(item)
        return redacted

    def _redacted(self, item: Any) -> Any:
        kind = type(item)
        if kind is str:
            return self._masked(item)
        if kind is list:
            return [self._redacted(member) for member in item]
        if kind is dict:
            return {key: self._redacted(member) for key, member in item.items()}
        if kind not in self._fields:
            names = attrs.fields_dict(kind) if attrs.has(kind) else ()
            exempt = getattr(item, "skip_redact", ())
            self._fields[kind] = [name for name in names if name not in exempt and not name.startswith("_")]
        for name in self._fields[kind]:
            if value := getattr(item, name):
                # Past the class's validators, which would parse each time and id again.
                object.__setattr__(item, name, self._redacted(value))
        return item
