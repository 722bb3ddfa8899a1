"""Reads dbt's artifacts, as dbt-core and dbt 2 write them."""

import glob
import re
from pathlib import Path

from airflow_dql_lineage.dbt.results import Json, NodeResult
from airflow_dql_lineage.disk import read_json
from airflow_dql_lineage.errors import DqlLineageError

# For each file: its name in dbt's schema URLs, the versions that we read, and a key that it must have.
KINDS = {
    "manifest.json": ("manifest", range(10, 13), "nodes"),
    "run_results.json": ("run-results", range(4, 7), "results"),
    "sources.json": ("sources", range(3, 4), "results"),
    "catalog.json": ("catalog", range(1, 2), "nodes"),
}


class ArtifactError(DqlLineageError):
    """One of dbt's artifacts is missing, damaged or from another run."""


def read_results(run: Json, manifest: Json, file: Path) -> list[NodeResult]:
    """The results in `run`, which is the content of `file`: run_results.json or sources.json."""
    for result in run["results"]:
        if not (isinstance(result, dict) and isinstance(result.get("unique_id"), str) and "status" in result):
            raise ArtifactError(f"{file} has a result without a unique_id or a status.")
        _add_batch_code(result, manifest["nodes"].get(result["unique_id"], {}), file.parent)
    try:
        return list(map(NodeResult.from_entry, run["results"]))
    except (AttributeError, LookupError, TypeError, ValueError):
        raise ArtifactError(f"{file} has a result whose times or batches are damaged.") from None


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
        raise ArtifactError(f"{file} has the unknown version v{schema[2]}. We read {known}, from dbt 1.6 to 2.0.")
    return dict(content)


def _add_batch_code(result: Json, node: Json, target: Path) -> None:
    """Give a microbatch model's result the SQL of its last batch, which dbt writes only to files."""
    if (node.get("config") or {}).get("incremental_strategy") == "microbatch" and not result.get("compiled_code"):
        model = target / "compiled" / node["package_name"] / node["original_file_path"]
        batches = model.with_suffix("").glob(f"{glob.escape(model.stem)}_*{model.suffix}")
        if newest := max(batches, key=lambda file: file.stat().st_mtime, default=None):
            result["compiled_code"] = newest.read_text(encoding="utf-8", errors="replace")
