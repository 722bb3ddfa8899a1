"""An event as the bytes that the outbox stores, and those bytes as an event again."""

import json
from functools import lru_cache
from typing import Any

import attrs
from openlineage.client import event_v2
from openlineage.client.facet_v2 import parent_run
from openlineage.client.serde import Serde

from airflow_dql_lineage.delivery.entry import Entry

_SCALARS = (str, int, float, bool)
_PARTS = {"run": event_v2.Run, "job": event_v2.Job, "dataset": event_v2.StaticDataset}
_DATASETS = {"inputs": event_v2.InputDataset, "outputs": event_v2.OutputDataset}


def serialise(event: Any) -> tuple[Entry, bytes]:
    """The JSON that the client's `Serde` gives, in one pass over the event where that makes two slow ones."""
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


class _Fields(dict[str, Any]):
    """A facet, or a part of one. It reads like an object and is serialised as it was stored."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None


def revive(body: bytes) -> Any:
    """A stored event in the client's classes, for transports that look inside events."""
    fields = json.loads(body, object_hook=_Fields)
    kind = event_v2.RunEvent if "run" in fields else event_v2.JobEvent if "job" in fields else event_v2.DatasetEvent
    for name, part in _PARTS.items():
        if name in fields:
            fields[name] = _build(part, fields[name])
    for name, dataset in _DATASETS.items():
        if name in fields:
            fields[name] = [_build(dataset, each) for each in fields[name]]
    if "eventType" in fields:
        fields["eventType"] = event_v2.RunState(fields["eventType"])
    # Kafka picks the partition by the root run, but only from a facet of this class.
    if "run" in fields and "parent" in (facets := fields["run"].facets or {}):
        facets["parent"] = _build(parent_run.ParentRunFacet, facets["parent"])
    return _build(kind, fields)


def _build(kind: Any, fields: dict[str, Any]) -> Any:
    """Make an object without its constructor, which would put in today's producer and schema URL."""
    built = object.__new__(kind)
    for attribute in attrs.fields(kind):
        object.__setattr__(built, attribute.name, fields.get(attribute.name))
    return built
