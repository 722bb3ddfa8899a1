"""`dql-lineage outbox`: what waits for the receiver, and sending it."""

import shlex
from datetime import UTC, datetime
from typing import TYPE_CHECKING

import click

from airflow_dql_lineage import settings
from airflow_dql_lineage.explore.text import one_line
from airflow_dql_lineage.urls import place_of

if TYPE_CHECKING:
    from airflow_dql_lineage.delivery import OutboxTransport
    from airflow_dql_lineage.delivery.backlog import QueueStatus

_url_option = click.option(
    "--url", help="The receiver, as it was given to the emitter. With it, Airflow's configuration is not read."
)
_outbox_option = click.option("--outbox", "folder", metavar="FOLDER", help="The outbox: a folder or an fsspec URL.")


@click.group()
def outbox() -> None:
    """Inspect and send the events that wait for the receiver.

    The outbox and the transport come from Airflow's configuration, unless --outbox and --url name them.
    """


@outbox.command()
@_url_option
@_outbox_option
def status(url: str | None, folder: str | None) -> None:
    """Show what waits, since when, and why."""
    from airflow_dql_lineage.delivery import OutboxError, backlog

    try:
        transport = _transport(url, folder)
    except OutboxError as error:
        click.echo(error, err=True)
        location, configured = folder or settings.outbox(), set()
        queues = backlog.status(location)
    else:
        location, configured = transport.config.outbox, backlog.configured_names(transport)
        queues = backlog.status(location, transport.config.max_bytes)
    click.echo(f"Outbox: {place_of(location)}")
    if not queues:
        click.echo("Nothing waits.")
    for queue in queues:
        click.echo("\n".join(["", *_lines(queue, queue.destination in configured, _replay_command(url, folder))]))


def _transport(url: str | None, folder: str | None) -> "OutboxTransport":
    from airflow_dql_lineage.delivery import OutboxConfig, OutboxError, OutboxTransport
    from airflow_dql_lineage.steps.emitter_client import settings_from_environment

    if url:
        transport = OutboxTransport(OutboxConfig(settings_from_environment(url, "--url")))
    else:
        from airflow_dql_lineage.airflow.outbox import configured_outbox

        try:
            transport = configured_outbox()
        except OutboxError as error:
            raise OutboxError(f"{str(error).rstrip('.')}. Or name the receiver with --url.") from None
    transport.config.outbox = folder or transport.config.outbox
    return transport


def _replay_command(url: str | None, folder: str | None) -> str:
    options = [*(["--url", url] if url else []), *(["--outbox", place_of(folder)] if folder else [])]
    return shlex.join(["dql-lineage", "outbox", "replay", *options])


def _lines(queue: "QueueStatus", configured: bool, replay_command: str) -> list[str]:
    lines = [queue.destination]
    if queue.waiting_since is not None:
        since = f"{datetime.fromtimestamp(queue.waiting_since, UTC):%Y-%m-%d %H:%M:%S} UTC"
        lines.append(f"  {queue.waiting} waiting ({queue.waiting_bytes / 1e6:.1f} MB) since {since}")
        lines.append(f"    {one_line(queue.reason) or 'no attempt has ended yet'}")
    if queue.set_aside:
        lines.append(f"  {queue.set_aside} set aside; to try them again: {replay_command} --set-aside")
        lines += [f"    {count} x {one_line(reason)}" for reason, count in queue.set_aside_reasons.items()]
    if not configured:
        lines.append("  This destination is not configured. To send its events to the one that is:")
        lines.append(f"    {replay_command} --from {queue.destination}")
    return lines


@outbox.command()
@_url_option
@_outbox_option
@click.option(
    "--timeout",
    type=click.FloatRange(min=0, min_open=True),
    default=10.0,
    show_default=True,
    metavar="SECONDS",
    help="Give up after this long without an accepted event.",
)
@click.option("--set-aside", is_flag=True, help="Also try the events that were set aside.")
@click.option("--from", "source", metavar="DESTINATION", help="Also send the events of a former destination.")
@click.option("--to", "target", metavar="DESTINATION", help="Where those go, if several are configured.")
def replay(
    url: str | None, folder: str | None, timeout: float, set_aside: bool, source: str | None, target: str | None
) -> None:
    """Send what waits. Exits with 1 if an event is left or had to be set aside."""
    if target and not source:
        raise click.UsageError("--to needs --from")

    from airflow_dql_lineage.delivery import backlog

    transport = _transport(url, folder)
    if source:
        backlog.redirect(transport, source, target)
    tally = backlog.replay(transport, timeout, set_aside=set_aside)
    click.echo(
        f"{tally.backlog_delivered} delivered, {tally.backlog_waiting} waiting, {tally.backlog_set_aside} set aside"
    )
    configured = backlog.configured_names(transport)
    queues = backlog.status(transport.config.outbox, transport.config.max_bytes)
    for queue in queues:
        if queue.destination not in configured or queue.set_aside:
            click.echo("\n".join(["", *_lines(queue, queue.destination in configured, _replay_command(url, folder))]))
    if tally.backlog_waiting or tally.backlog_set_aside:
        click.echo(f"Last failure: {one_line(tally.reason) or 'no answer in time'}", err=True)
    if tally.backlog_waiting or tally.backlog_set_aside or any(queue.waiting for queue in queues):
        raise click.exceptions.Exit(1)
