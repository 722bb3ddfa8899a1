"""Reads what `impact`, `diff` and `report` are given: event files, folders of them, and dbt projects."""

import logging
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from airflow_dql_lineage.cli.options import EXECUTABLE, FOLDER, PROFILES_DIR, Command
from airflow_dql_lineage.cli.source_type import Source, SourceType, events_in

if TYPE_CHECKING:
    from airflow_dql_lineage.explore.files import Found
    from airflow_dql_lineage.explore.graph import Graph
    from airflow_dql_lineage.explore.runs import History
    from airflow_dql_lineage.lineage.project_compile import ProjectCompile

log = logging.getLogger(__name__)

SOURCE = SourceType()

GAPS_SHOWN = 10


def project_options(command: Command) -> Command:
    options = [
        click.option("--target-path", type=FOLDER, help="A dbt project's folder of artifacts. Default: target."),
        PROFILES_DIR,
        click.option("--target", help="The profile's target. Default: the one it was compiled for."),
        click.option("--vars", "variables", metavar="YAML", help="dbt's vars. Default: those it was compiled with."),
        click.option("--dataset-namespace", help="Stands in for the profile, as in postgres://db.internal:5432."),
        EXECUTABLE,
    ]
    for option in reversed(options):
        command = option(command)
    return command


def is_project(source: Source) -> bool:
    return isinstance(source, Path) and (source / "dbt_project.yml").is_file()


def read_graph(sources: Iterable[Source], **options: Any) -> "Graph":
    """Build one graph from event files, dbt projects and Airflow."""
    from airflow_dql_lineage.explore.build import build_graph
    from airflow_dql_lineage.explore.runs import History

    history = History()
    for source in sources:
        read_into(history, source, _project_events(Path(source), options) if is_project(source) else events_in(source))
    return build_graph(history)


def read_into(history: "History", source: Source, events: "Iterable[Found]") -> None:
    from airflow_dql_lineage.explore.errors import EventFileError

    if not history.read(events):
        raise EventFileError(
            f"{source} holds no OpenLineage events. Give a file of events, a folder of such files "
            "(.json, .jsonl or .ndjson), or the folder of a dbt project."
        )


def project_at(folder: Path, options: dict[str, Any]) -> "ProjectCompile":
    from airflow_dql_lineage.lineage.project_compile import ProjectCompile
    from airflow_dql_lineage.lineage.project_source import ProjectSource

    others = {name: value for name, value in options.items() if name != "variables"}
    return ProjectCompile(ProjectSource(folder, **others), options.get("variables"))


def _project_events(folder: Path, options: dict[str, Any]) -> "list[Found]":
    from airflow_dql_lineage.lineage.compiled_project import CompiledProject

    with project_at(folder, options).open() as opened:
        project = CompiledProject(*opened, {})
        events = [(str(folder), event) for event in project.events()]
    log_gaps(folder, project.gaps())
    return events


def log_gaps(folder: Path, gaps: list[str]) -> None:
    for place, gap in enumerate(gaps):
        log.log(logging.WARNING if place < GAPS_SHOWN else logging.DEBUG, "%s: %s", folder, gap)
    if len(gaps) > GAPS_SHOWN:
        log.warning("%s: and %d more. `dql-lineage --verbose` lists them all.", folder, len(gaps) - GAPS_SHOWN)
