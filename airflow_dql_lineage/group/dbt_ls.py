"""Gets a project's graph, and what a selection takes of it, from dbt or from files that dbt wrote."""

import json
import subprocess
from dataclasses import replace
from pathlib import Path

from airflow_dql_lineage.dbt import faults
from airflow_dql_lineage.dbt.errors import ConfigError, DbtProjectError
from airflow_dql_lineage.dbt.invocation import Invocation
from airflow_dql_lineage.dbt.runner import DbtRunner
from airflow_dql_lineage.dbt.work_folder import work_folder
from airflow_dql_lineage.disk import read_json
from airflow_dql_lineage.errors import DqlLineageError
from airflow_dql_lineage.group.graph import Graph

LIST = ("ls", "--quiet", "--output", "json", "--output-keys", "unique_id")
FIND_DBT = """
import importlib.metadata, json
found = [one for one in importlib.metadata.distributions() if (one.name or "").lower().startswith(("dbt-", "dbt_"))]
print(json.dumps({one.name.lower()[4:]: str(one._path) for one in found}))
"""


def read_manifest(file: Path) -> Graph:
    def refuse(problem: str) -> DbtProjectError:
        return DbtProjectError(f"{'Invalid' if file.exists() else 'Missing'} manifest: {problem}")

    content = read_json(file, refuse, "`dbt parse` writes one.")
    try:
        return Graph(content)
    except (ValueError, LookupError, AttributeError, TypeError) as error:
        if isinstance(error, ConfigError):
            raise
        raise DbtProjectError(f"Invalid manifest: {file} is not a whole manifest.json of dbt.") from error


def read_listing(file: Path) -> list[str]:
    """The nodes in a saved output of `dbt ls --output json`, which may have log lines in it."""
    try:
        lines = [line for line in file.read_text(encoding="utf-8-sig").splitlines() if line.startswith("{")]
        selected = [json.loads(line)["unique_id"] for line in lines]
    except OSError as error:
        raise DbtProjectError(f"Missing listing: {file}: {error.strerror}.") from None
    except (ValueError, KeyError):
        selected = []
    if not selected:
        raise DbtProjectError(f"Invalid listing: {file} names no node. Write it with `dbt ls --output json`, as UTF-8.")
    return selected


def list_nodes(invocation: Invocation) -> tuple[Graph, list[str]]:
    """The graph, and what `dbt ls` selects of it with the flags in `invocation.command`."""
    lines: list[str] = []
    with work_folder() as folder:
        listing = replace(invocation, command=LIST, flags=invocation.command, artifacts_dir=folder)
        try:
            outcome = DbtRunner(listing, lines.append).run()
        except DqlLineageError as error:
            # A DAG file has no task log, and its import error goes to no catalog.
            said = [line for line in lines if not line.startswith(("Running dbt ", '{"unique_id"'))]
            raise type(error)("\n".join([str(error).replace(faults.SEE_LOG, "").strip(), *said])) from None
        selected = [json.loads(line)["unique_id"] for line in outcome.listed]
        return read_manifest(folder / "manifest.json"), selected


def installed_dbt(python: Path) -> dict[str, str]:
    """The metadata folder of dbt-core and of each adapter, by its name without `dbt-`."""
    found: dict[str, str] = json.loads(subprocess.run([python, "-c", FIND_DBT], capture_output=True).stdout or "{}")
    return found
