"""The JSON that the client's `Serde` gives, in one pass over the event, where it makes two slow ones."""

import json
from functools import lru_cache
from typing import Any

import attrs
from openlineage.client.serde import Serde

from airflow_dql_lineage.delivery.entry import Entry

_SCALARS = (str, int, float, bool)


def serialise(event: Any) -> tuple[Entry, bytes]:
    fields = _plain(event)
    body = json.dumps(fields, sort_keys=True, separators=(",", ":"), default=_placeholder).encode()
    return Entry.new(fields, len(body)), body


def _plain(value: Any) -> Any:
    kind: type = type(value)
    if (names := _field_names(kind)) is not None:
        return {
            name: item if type(item) in _SCALARS else _plain(item)
            for name in names
            if (item := getattr(value, name)) is not None
        }
    if isinstance(value, dict):
        return {name: _plain(item) for name, item in value.items() if item is not None}
    if isinstance(value, list | tuple | set | frozenset):
        return [plain for item in value if item is not None and (plain := _plain(item)) != {}]
    return value if kind in _SCALARS else Serde.remove_nulls_and_enums(value)


@lru_cache(maxsize=1024)  # A facet with additional properties has a class of its own.
def _field_names(kind: type) -> tuple[str, ...] | None:
    return tuple(field.name for field in attrs.fields(kind)) if attrs.has(kind) else None


def _placeholder(value: object) -> str:
    return f"<<non-serializable: {type(value).__qualname__}>>"
