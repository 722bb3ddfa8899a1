"""Where a command's events go: a file, or the OpenLineage client's configured transport by way of the outbox."""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import click
from openlineage.client import OpenLineageClient
from openlineage.client.event_v2 import RunEvent
from openlineage.client.serde import Serde

from airflow_dql_lineage.delivery import OutboxConfig, OutboxError, OutboxTransport

log = logging.getLogger(__name__)

Emit = Callable[[RunEvent], object]


@contextmanager
def event_file(out: Path) -> Iterator[Emit]:
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        with out.open("w", encoding="utf-8") as file:
            yield lambda event: file.write(Serde.to_json(event) + "\n")
    except OSError as error:
        raise click.FileError(str(out), error.strerror) from None
    log.info("Events written to %s", out)


@contextmanager
def receiver(client: OpenLineageClient) -> Iterator[Emit]:
    """Exits with 1 unless the receiver took every event."""
    outbox = client.transport
    if not isinstance(outbox, OutboxTransport):
        outbox = client.transport = OutboxTransport(OutboxConfig(outbox))
    try:
        with outbox.batch() as tally:
            yield client.emit
    finally:
        outbox.close()
    log.info("Lineage events: %s", tally)
    if tally.waiting or tally.set_aside or tally.lost:
        raise click.ClickException("Not all events were delivered. See `dql-lineage outbox status`.")


def configured_client() -> OpenLineageClient | None:
    """None when sending is switched off."""
    if os.environ.get("DQL_OPENLINEAGE_DISABLED") == "1":
        return None
    logging.getLogger("openlineage.client").setLevel(logging.ERROR)
    client = OpenLineageClient()
    # With no configuration, the client falls back on the console.
    if client.transport.kind == "console" and client.config.transport.get("type") != "console":
        raise OutboxError("There is nowhere to send the events. Set OPENLINEAGE_URL, or write them with --out FILE.")
    return None if client.transport.kind == "noop" else client
