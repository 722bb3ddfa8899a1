"""Reads the artifacts that a finished dbt run left in its target folder."""

import glob
import logging
import re
from dataclasses import dataclass
from pathlib import Path

from airflow_dql_lineage.dbt.results import Json, NodeResult
from airflow_dql_lineage.disk import read_json
from airflow_dql_lineage.errors import DqlLineageError
from airflow_dql_lineage.lineage.manifest import config

log = logging.getLogger(__name__)

# For each file: its name in dbt's schema URLs, the versions that we read, and a key that it must have.
KINDS = {
    "manifest.json": ("manifest", range(10, 13), "nodes"),
    "run_results.json": ("run-results", range(4, 7), "results"),
    "sources.json": ("sources", range(3, 4), "results"),
    "catalog.json": ("catalog", range(1, 2), "nodes"),
}
RUNNING_COMMANDS = ("build", "run", "test", "seed", "snapshot", "retry")


class ArtifactError(DqlLineageError):
    """One of dbt's artifacts is missing, damaged or from another run."""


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
    for result in run["results"]:
        if not (isinstance(result, dict) and isinstance(result.get("unique_id"), str) and "status" in result):
            raise ArtifactError(f"{file} has a result without a unique_id or a status.")
        _add_batch_code(result, manifest["nodes"].get(result["unique_id"], {}), target)
    try:
        return Artifacts(manifest, list(map(NodeResult.from_entry, run["results"])), arguments)
    except (AttributeError, LookupError, TypeError, ValueError):
        raise ArtifactError(f"{file} has a result whose times or batches are damaged.") from None


def read_catalog(target: Path) -> list[Json]:
    """The relations in catalog.json, if there is one. A damaged file is logged and left unused."""
    file = target / "catalog.json"
    try:
        catalog = read_artifact(file) if file.exists() else {}
    except ArtifactError as error:
        log.warning("%s It is not used.", error)
        return []
    return [entry for section in ("nodes", "sources") for entry in (catalog.get(section) or {}).values()]


def read_artifact(file: Path) -> Json:
    kind, versions, key = KINDS[file.name]
    content = read_json(file, ArtifactError, "Run dbt first, or name its target folder with --target-path.")
    metadata = content.get("metadata") if isinstance(content, dict) else None
    schema = (
        re.search(r"/([\w-]+)/v(\d+)", str(metadata.get("dbt_schema_version"))) if isinstance(metadata, dict) else None
    )
    if not schema or schema[1] != kind or not isinstance(content.get(key), list if key == "results" else dict):
        raise ArtifactError(f"{file} is JSON, but not dbt's {file.name}.")
    if int(schema[2]) not in versions:
        known = " to ".join(dict.fromkeys((f"v{versions[0]}", f"v{versions[-1]}")))
        raise ArtifactError(f"{file} has the unknown version v{schema[2]}. We read {known}, from dbt 1.6 to 1.11.")
    return dict(content)


def _add_batch_code(result: Json, node: Json, target: Path) -> None:
    """Give a microbatch model's result the SQL of its last batch, which dbt writes only to files."""
    if config(node).get("incremental_strategy") == "microbatch" and not result.get("compiled_code"):
        model = target / "compiled" / node["package_name"] / node["original_file_path"]
        batches = model.with_suffix("").glob(f"{glob.escape(model.stem)}_*{model.suffix}")
        if newest := max(batches, key=lambda file: file.stat().st_mtime, default=None):
            result["compiled_code"] = newest.read_text(encoding="utf-8", errors="replace")
