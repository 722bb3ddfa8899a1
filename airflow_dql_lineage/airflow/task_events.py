"""What we put on a task's own events: the START and the end, which the provider sends, and a RUNNING event between."""

import json
import logging
from dataclasses import dataclass, field
from typing import Any

from airflow.providers.openlineage.extractors import OperatorLineage
from airflow.providers.openlineage.extractors.base import DefaultExtractor
from openlineage.client.event_v2 import Dataset
from openlineage.client.serde import Serde

import airflow_dql_lineage
from airflow_dql_lineage import settings
from airflow_dql_lineage.airflow import provider
from airflow_dql_lineage.airflow.outbox import protect_task_events
from airflow_dql_lineage.airflow.redaction import spare_from_provider
from airflow_dql_lineage.caches import MEGABYTE, cache_key, read_cached, write_cached
from airflow_dql_lineage.lineage.events import NodeRun, RunRef
from airflow_dql_lineage.lineage.masking import Masker

log = logging.getLogger(__name__)

MOST_ANNOUNCED_BYTES = 256 * MEGABYTE


@dataclass(repr=False)
class TaskLineage:
    """What `execute()` leaves ready for the task's last event. The listener allows its hooks only seconds."""

    inputs: list[Any] = field(default_factory=list)
    outputs: list[Any] = field(default_factory=list)
    run_facets: dict[str, Any] = field(default_factory=dict)
    job_facets: dict[str, Any] = field(default_factory=dict)


def hand_over(lineage: TaskLineage | None, succeeded: bool, our_operators: type) -> OperatorLineage[Any, Any]:
    """Answer a hook of the listener, and have the event that it then builds go through the outbox."""
    if not settings.is_switched_off():
        protect_task_events()
        provider.stop_guessing_datasets(lambda operator: isinstance(operator, our_operators))
    lineage = lineage or TaskLineage()
    return OperatorLineage(
        inputs=list(lineage.inputs),
        outputs=list(lineage.outputs) if succeeded else [],
        run_facets=dict(lineage.run_facets),
        job_facets=dict(lineage.job_facets),
    )


def send_running_event(task_instance: Any, task: RunRef, node_name: str, run: NodeRun | None, masker: Masker) -> None:
    """Name the inputs and the target of a task for one node, before the task ends.

    Its FAIL may name no output, and Marquez cuts the graph at a run that never does. Without a `run`, as after a
    compile error elsewhere, the task repeats what it last named on this worker. That may be older than a secret, and is
    masked anew.
    """
    file = settings.cache_dir() / "announcements" / f"{cache_key(task.namespace, task.job, node_name)}.json"
    try:
        if run:
            datasets: dict[str, list[Any]] = {"inputs": run.announced_inputs(), "outputs": run.announced_targets()}
            _emit(task_instance, datasets["inputs"], datasets["outputs"])
            content = {side: list(map(Serde.to_dict, datasets[side])) for side in datasets}
            write_cached(file, json.dumps(content).encode(), MOST_ANNOUNCED_BYTES)
        elif file.exists():
            inputs, outputs = (
                [Dataset(one["namespace"], one["name"], facets=one["facets"]) for one in side]
                for side in json.loads(read_cached(file)).values()
            )
            for output in outputs:  # That run replaced it. This one does not.
                (output.facets or {}).pop("lifecycleStateChange", None)
            _emit(task_instance, masker.apply(inputs), masker.apply(outputs))
    except OSError as error:
        log.warning("Could not use %s: %s", file, error)


def _emit(task_instance: Any, inputs: list[Any], outputs: list[Any]) -> None:
    spare_from_provider([*inputs, *outputs])
    provider.emit_running_event(task_instance, inputs, outputs)


class DbtExtractor(DefaultExtractor):
    """For `[openlineage] extractors`. It asks the operator, just as the provider does when no extractor is named.

    The provider matches on bare class names, so this also leaves another package's `DbtRunOperator` as it was.
    """

    @classmethod
    def get_operator_classnames(cls) -> list[str]:
        return [name for name in airflow_dql_lineage.__all__ if name.endswith("Operator")]
