"""Reads the artifacts that a finished dbt run left in its target folder."""

import logging
from dataclasses import dataclass
from pathlib import Path

from airflow_dql_lineage.dbt.artifacts import ArtifactError, read_artifact, read_results
from airflow_dql_lineage.dbt.results import Json, NodeResult

log = logging.getLogger(__name__)

RUNNING_COMMANDS = ("build", "run", "test", "seed", "snapshot", "retry")


@dataclass(frozen=True)
class Artifacts:
    manifest: Json
    results: list[NodeResult]
    # The command line, as dbt recorded it.
    arguments: Json


def read_run(target: Path) -> Artifacts:
    """The manifest and the results of the same invocation."""
    manifest = read_artifact(target / "manifest.json")
    invocation = manifest["metadata"].get("invocation_id")
    file = target / "sources.json"
    if not file.exists() or (run := read_artifact(file))["metadata"].get("invocation_id") != invocation:
        run = read_artifact(file := target / "run_results.json")
    arguments = run.get("args") or {}
    if arguments.get("which", "run") not in RUNNING_COMMANDS:
        raise ArtifactError(
            f"{file} is from `dbt {arguments['which'].replace('generate', 'docs generate')}`, which builds nothing, "
            "and has replaced the results of the run. Emit before it, or use `dbt docs generate --no-compile`."
        )
    if not invocation or run["metadata"].get("invocation_id") != invocation:
        raise ArtifactError(
            f"{file} is from another invocation of dbt than manifest.json beside it. Use the artifacts of one run: "
            "later commands, such as `dbt parse` or `dbt ls`, replace the manifest."
        )
    return Artifacts(manifest, read_results(run, manifest, file), arguments)


def read_catalog(target: Path) -> list[Json]:
    """The relations in catalog.json, if there is one. A damaged file is logged and left unused."""
    file = target / "catalog.json"
    try:
        catalog = read_artifact(file) if file.exists() else {}
    except ArtifactError as error:
        log.warning("%s It is not used.", error)
        return []
    return [entry for section in ("nodes", "sources") for entry in (catalog.get(section) or {}).values()]
