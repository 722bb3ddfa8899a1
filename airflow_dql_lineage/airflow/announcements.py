"""The RUNNING event with which a task for one node names its inputs and its target.

Its FAIL may name no output, and Marquez cuts the graph at a run that never does. When dbt fails before it has selected
the node, as on a compile error elsewhere, the task repeats what it last announced on this worker.
"""

import json
import logging
import uuid
from typing import Any

from airflow.providers.openlineage.api import emit_dataset_lineage
from openlineage.client.event_v2 import Dataset
from openlineage.client.serde import Serde

from airflow_dql_lineage.airflow import settings
from airflow_dql_lineage.airflow.redaction import spare_from_provider
from airflow_dql_lineage.dbt.cache import cache_key, private_folder
from airflow_dql_lineage.lineage.events import NodeRun, RunRef
from airflow_dql_lineage.lineage.masking import Masker

log = logging.getLogger(__name__)


def announce(task_instance: Any, task: RunRef, node_name: str, run: NodeRun | None, masker: Masker) -> None:
    """`run` is masked already. The file may be older than a secret, and is masked anew."""
    file = settings.cache_dir() / "announcements" / f"{cache_key(task.namespace, task.job, node_name)}.json"
    try:
        if run:
            datasets: dict[str, list[Any]] = {"inputs": run.announced_inputs(), "outputs": run.announced_targets()}
            _emit(task_instance, datasets["inputs"], datasets["outputs"])
            draft = private_folder(file.parent) / f"{uuid.uuid4()}.tmp"
            draft.write_text(json.dumps({side: list(map(Serde.to_dict, datasets[side])) for side in datasets}))
            draft.replace(file)
        elif file.exists():
            inputs, outputs = (
                [Dataset(one["namespace"], one["name"], facets=one["facets"]) for one in side]
                for side in json.loads(file.read_text()).values()
            )
            _emit(task_instance, masker.apply(inputs), masker.apply(outputs))
    except OSError as error:
        log.warning("Could not use %s: %s", file, error)


def _emit(task_instance: Any, inputs: list[Any], outputs: list[Any]) -> None:
    spare_from_provider([*inputs, *outputs])
    emit_dataset_lineage(inputs=inputs, outputs=outputs, task_instance=task_instance)
