"""`dql-lineage diff`: what a change adds, removes, breaks and moves, and what it leaves to rebuild."""

import atexit
import gc
import logging
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from airflow_dql_lineage.cli.source_type import Source, events_in
from airflow_dql_lineage.cli.sources import SOURCE, is_project, log_gaps, project_at, project_options, read_into
from airflow_dql_lineage.explore.errors import EventFileError

if TYPE_CHECKING:
    from airflow_dql_lineage.explore.graph import Graph
    from airflow_dql_lineage.gate.check import Checked

log = logging.getLogger(__name__)

# Few enough that the memory of parsed queries is used again while it is still in the processor's cache.
YOUNG_OBJECTS = 10_000
NEVER = 2**30
STYLES = click.Choice(["text", "markdown", "json", "select"])


@click.command()
@click.argument("old", type=SOURCE)
@click.argument("new", type=SOURCE)
@click.option("--format", "style", type=STYLES, default="text", show_default=True)
@click.option("--skip-damaged", is_flag=True, help="Pass even if some events could not be read.")
@project_options
def diff(old: Path, new: Path, style: str, skip_damaged: bool, **options: Any) -> None:
    """Show what changed from OLD to NEW, and what it breaks.

    Each is a file of OpenLineage events, a folder of such files, a dbt project, or Airflow's URL. Between two
    projects, --format select prints the nodes whose data can differ, for dbt's --select. Exits with 1 if a change
    breaks something, and with 2 if the two cannot be compared.
    """
    from airflow_dql_lineage.explore import diff_formats
    from airflow_dql_lineage.explore.diff import Side, compare

    if style == "select" and not (is_project(old) and is_project(new)):
        raise click.UsageError("--format select needs two dbt projects, since events do not hold the SQL.")
    selection, unread = None, list[str]()
    click.get_current_context().with_resource(_rare_collections())
    if is_project(old) or is_project(new):
        checked = _check(old, new, style == "select", options, unread)
        log_gaps(new if is_project(new) else old, checked.gaps)
        result, selection = checked.diff, checked.selection
    else:
        result = compare(Side(_read_events(old, unread)), Side(_read_events(new, unread)))
    if unread and not (result.is_breaking or skip_damaged):
        first, *more = dict.fromkeys(unread)
        others = f", and in {len(more)} more places" if more else ""
        raise EventFileError(
            f"Events could not be read at {first}{others}. The rest shows no break, but they may hide one. "
            "Mend or delete them, or pass --skip-damaged."
        )
    formats = {"markdown": diff_formats.as_markdown, "json": diff_formats.as_json}
    if style != "select" or result.is_breaking:
        click.echo(formats.get(style, diff_formats.as_text)(result), err=style == "select")
    if style == "select":
        click.echo(selection)
    if result.is_breaking:
        raise SystemExit(1)


@contextmanager
def _rare_collections() -> Iterator[None]:
    """Manifests and graphs live to the end, and looking for garbage among them takes a quarter of the time."""
    usual = gc.get_threshold()
    gc.set_threshold(YOUNG_OBJECTS, NEVER)
    try:
        yield
    finally:
        # This makes all objects old without a look at them. The search at exit would take a second too.
        gc.freeze()
        gc.unfreeze()
        gc.set_threshold(*usual)
        atexit.register(gc.freeze)


def _read_events(source: Source, unread: list[str]) -> "Graph":
    """Adds to `unread` the places of what was skipped and may hide a break."""
    from airflow_dql_lineage.explore.build import build_graph
    from airflow_dql_lineage.gate.unread import WatchedHistory

    history = WatchedHistory()
    read_into(history, source, events_in(source, unread.append))
    graph = build_graph(history)
    unread += history.unread
    return graph


def _check(old: Path, new: Path, select: bool, options: dict[str, Any], unread: list[str]) -> "Checked":
    from airflow_dql_lineage.gate import check
    from airflow_dql_lineage.lineage.project_compile import MissingNodeError

    if not is_project(new):
        with project_at(old, options).open() as opened:
            return check.check_events(*opened, _read_events(new, unread))
    earlier = project_at(old, options) if is_project(old) else None
    # Only one dbt at a time can open a DuckDB file, so OLD is compiled first. Events are read while dbt starts.
    manifest = earlier.manifest() if earlier else {}
    later = project_at(new, options)
    _ = later.own  # Beside a busy thread, each file that this reads would wait for its turn.
    with ThreadPoolExecutor(1) as reading:
        events = None if earlier else reading.submit(_read_events, old, unread)
        try:
            with later.open() as (project, masker):
                if events:
                    return check.check_against_events(events.result(), project, masker)
                assert earlier
                return check.check_projects(earlier.beside(project, manifest), project, masker, select=select)
        except MissingNodeError as error:
            log.debug("%s", error)
            log.warning("dbt stops at this failure, so nothing else was compared.")
            return check.check_unparsed(error.reader, error.name)
