"""Turns a stored event back into the client's classes, for transports that look inside events."""

import json
from typing import Any

import attrs
from openlineage.client import event_v2
from openlineage.client.facet_v2 import parent_run

_PARTS = {"run": event_v2.Run, "job": event_v2.Job, "dataset": event_v2.StaticDataset}
_DATASETS = {"inputs": event_v2.InputDataset, "outputs": event_v2.OutputDataset}


class _Fields(dict[str, Any]):
    """A facet, or a part of one. It reads like an object and is serialised as it was stored."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None


def revive(body: bytes) -> Any:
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
    """Goes around the constructor, which would put in today's producer and schema URL."""
    built = object.__new__(kind)
    for attribute in attrs.fields(kind):
        object.__setattr__(built, attribute.name, fields.get(attribute.name))
    return built
