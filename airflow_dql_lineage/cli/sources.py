"""Reads what `impact`, `diff` and `report` are given: event files, folders of them, and compiled dbt projects."""

import logging
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

if TYPE_CHECKING:
    from airflow_dql_lineage.explore.files import Found
    from airflow_dql_lineage.explore.graph import Graph
    from airflow_dql_lineage.lineage.dbt_run import DbtRunLineage

log = logging.getLogger(__name__)

SOURCE = click.Path(exists=True, path_type=Path)
FOLDER = click.Path(file_okay=False, path_type=Path)

GAPS_SHOWN = 10

Command = TypeVar("Command", bound=Callable[..., None])


def project_options(command: Command) -> Command:
    options = [
        click.option("--target-path", type=FOLDER, help="A dbt project's folder of artifacts. Default: target."),
        click.option("--profiles-dir", type=FOLDER, help="The folder with profiles.yml. Default: as dbt finds it."),
        click.option("--target", help="The profile's target. Default: the one it was compiled for."),
        click.option("--dataset-namespace", help="Stands in for the profile, as in postgres://db.internal:5432."),
        click.option("--dbt-executable-path", help="The dbt of another Python environment."),
    ]
    for option in reversed(options):
        command = option(command)
    return command


def is_project(source: Path) -> bool:
    return (source / "dbt_project.yml").is_file()


def read_graph(sources: Iterable[Path], before: "Graph | None" = None, **options: Any) -> "Graph":
    """With the graph from `before` a change, a project also shows where it reads columns that are gone."""
    from airflow_dql_lineage.explore.build import build_graph
    from airflow_dql_lineage.explore.errors import EventFileError
    from airflow_dql_lineage.explore.files import events_in
    from airflow_dql_lineage.explore.runs import History

    history = History()
    for source in sources:
        if not history.read(_project_events(source, before, options) if is_project(source) else events_in(source)):
            raise EventFileError(
                f"{source} holds no OpenLineage events. Give a file of events, a folder of such files "
                "(.json, .jsonl or .ndjson), or the folder of a compiled dbt project."
            )
    return build_graph(history)


def _project_events(folder: Path, before: "Graph | None", options: dict[str, Any]) -> "list[Found]":
    import msgspec

    from airflow_dql_lineage.cli.dbt_project import DbtProject
    from airflow_dql_lineage.errors import DqlLineageError
    from airflow_dql_lineage.lineage.compiled_project import CompiledProject, read_compiled
    from airflow_dql_lineage.lineage.identity import logical_namespace

    project = DbtProject(folder, **options)
    artifacts = read_compiled(folder, project.artifacts_dir)
    former = {table.dbt_id or table.name: list(table.columns) for table in (before.tables.values() if before else ())}

    def events(connected: "DbtRunLineage") -> "list[Found]":
        compiled = CompiledProject(connected, artifacts, former)
        found = [(str(folder), msgspec.json.encode(event)) for event in compiled.events()]
        _log_gaps(folder, list(dict.fromkeys(compiled.problems)))
        return found

    try:
        return project.with_lineage(artifacts, events)
    except DqlLineageError as error:
        if project.profiles_dir or project.target or project.dbt_executable_path:
            raise
        log.warning("%s: only catalog.json can give the columns of sources, since dbt did not start. %s", folder, error)
    metadata = artifacts.manifest["metadata"]
    namespace = logical_namespace(str(metadata.get("adapter_type")), str(metadata.get("project_name")))
    return replace(project, dataset_namespace=namespace).with_lineage(artifacts, events)


def _log_gaps(folder: Path, gaps: list[tuple[str, str]]) -> None:
    for place, (subject, reason) in enumerate(gaps):
        log.log(logging.WARNING if place < GAPS_SHOWN else logging.DEBUG, "%s: %s: %s", folder, subject, reason)
    if len(gaps) > GAPS_SHOWN:
        log.warning("%s: and %d more. `dql-lineage --verbose` lists them all.", folder, len(gaps) - GAPS_SHOWN)
