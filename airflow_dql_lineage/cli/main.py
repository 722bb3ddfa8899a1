"""The entry point. Each command imports what is heavy only when it runs."""

import logging
from typing import Any

import click

from airflow_dql_lineage.cli.demo import demo
from airflow_dql_lineage.cli.diff import diff
from airflow_dql_lineage.cli.emit import emit
from airflow_dql_lineage.cli.impact import impact
from airflow_dql_lineage.cli.outbox import outbox
from airflow_dql_lineage.cli.report import report
from airflow_dql_lineage.cli.snapshot import snapshot
from airflow_dql_lineage.errors import DqlLineageError
from airflow_dql_lineage.explore.text import one_line
from airflow_dql_lineage.version import __version__


class _Failure(click.ClickException):
    exit_code = 2  # 1 is for a command's own verdict.


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except DqlLineageError as error:
            raise _Failure(_as_text(str(error))) from None


class _ToStandardError(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        click.echo(_as_text(self.format(record)), err=True)


def _as_text(text: str) -> str:
    return "\n".join(map(one_line, text.split("\n")))


@click.group(
    cls=_Commands,
    commands=[demo, diff, emit, impact, outbox, report, snapshot],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__)
@click.option("-v", "--verbose", is_flag=True, help="Also show dbt's log and other details.")
def main(verbose: bool) -> None:
    """Table and column lineage for dbt, as OpenLineage events."""
    log = logging.getLogger("airflow_dql_lineage")
    log.handlers, log.propagate = [_ToStandardError()], False
    log.setLevel(logging.DEBUG if verbose else logging.INFO)
