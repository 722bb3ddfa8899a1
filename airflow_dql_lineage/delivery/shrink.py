"""Makes an event that the receiver found too large smaller, so that its run still gets a start and an end."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from openlineage.client.facet_v2 import extraction_error_run
from openlineage.client.serde import Serde

from airflow_dql_lineage.version import PRODUCER

_STEP = 0.75  # The receiver does not name its limit, so each try is this much of the last, or less.
_NEEDED = ("parent", "jobType", "processing_engine")  # Receivers place an event by these.
_NOTE = "extractionError"
_NAMED_IN_NOTE = 10


class _Facet(NamedTuple):
    size: int
    name: str
    owner: str
    holder: dict[str, Any]


def smaller_versions(body: bytes) -> Iterator[bytes]:
    """Yield a run event without more and more of its largest facets. Its `extractionError` facet says which."""
    event = json.loads(body)
    if "run" not in event:
        return
    facets = sorted(_facets(event), key=lambda facet: -facet.size)
    left, goal = len(body), len(body) * _STEP
    for count, facet in enumerate(facets, 1):
        del facet.holder[facet.name]
        left -= facet.size
        if left <= goal or count == len(facets):
            goal = left * _STEP
            run_facets = event["run"].get("facets", {})
            noted = run_facets | {_NOTE: _note(run_facets.get(_NOTE), facets[:count])}
            yield _compact(event | {"run": event["run"] | {"facets": noted}}).encode()


def _facets(event: dict[str, Any]) -> Iterator[_Facet]:
    datasets = [(each.get("name"), each) for each in (*event.get("inputs", ()), *event.get("outputs", ()))]
    for owner, part in [*datasets, ("the job", event.get("job", {})), ("the run", event["run"])]:
        for holder in (part.get(kind, {}) for kind in ("facets", "inputFacets", "outputFacets")):
            for name in sorted(holder.keys() - _NEEDED):
                yield _Facet(len(_compact(holder[name])), name, owner, holder)


def _note(earlier: dict[str, Any] | None, dropped: list[_Facet]) -> dict[str, Any]:
    names = ", ".join(f"{facet.name} of {facet.owner}" for facet in dropped[:_NAMED_IN_NOTE])
    more = f" and {len(dropped) - _NAMED_IN_NOTE} more" if len(dropped) > _NAMED_IN_NOTE else ""
    message = f"The receiver refused this event as too large, so these facets are left out: {names}{more}."
    note = earlier or Serde.to_dict(extraction_error_run.ExtractionErrorRunFacet(0, 0, [], producer=PRODUCER))
    return note | {
        "errors": [*note.get("errors", ()), {"errorMessage": message, "task": "delivery"}],
        "failedTasks": note.get("failedTasks", 0) + 1,
        "totalTasks": note.get("totalTasks", 0) + 1,
    }


def _compact(value: Any) -> str:
    return json.dumps(value, sort_keys=True, separators=(",", ":"))
