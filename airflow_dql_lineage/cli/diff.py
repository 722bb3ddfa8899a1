"""`dql-lineage diff`: what a change adds, removes and breaks."""

from pathlib import Path
from typing import Any

import click

from airflow_dql_lineage.cli.sources import SOURCE, is_project, project_options, read_graph


@click.command()
@click.argument("old", type=SOURCE)
@click.argument("new", type=SOURCE)
@click.option("--format", "style", type=click.Choice(["text", "markdown", "json"]), default="text", show_default=True)
@project_options
def diff(old: Path, new: Path, style: str, **options: Any) -> None:
    """Show what changed from OLD to NEW, and what it breaks.

    Each is a file of OpenLineage events, a folder of such files, or a compiled dbt project. Exits with 1 if a change
    breaks something downstream, and with 2 if the two cannot be compared.
    """
    from airflow_dql_lineage.explore import diff_formats
    from airflow_dql_lineage.explore.diff import compare

    before = read_graph([old], **options)
    result = compare(before, read_graph([new], before, **options), whole_project=is_project(new))
    formats = {"text": diff_formats.as_text, "markdown": diff_formats.as_markdown, "json": diff_formats.as_json}
    click.echo(formats[style](result))
    if result.is_breaking:
        raise SystemExit(1)
