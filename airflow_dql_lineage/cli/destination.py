"""Where a command's events go: a file, or the OpenLineage client's configured transport by way of the outbox."""

import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

import click
from openlineage.client import OpenLineageClient
from openlineage.client.event_v2 import RunEvent
from openlineage.client.serde import Serde

from airflow_dql_lineage import settings
from airflow_dql_lineage.delivery import OutboxError, OutboxTransport
from airflow_dql_lineage.steps.emitter_client import find_client

log = logging.getLogger(__name__)

Emit = Callable[[RunEvent], object]


def open_sink(out: Path | None) -> AbstractContextManager[Emit] | None:
    """Open the file or the receiver that takes the events. None when sending is switched off."""
    if out:
        return _event_file(out)
    logging.getLogger("openlineage.client").setLevel(logging.ERROR)
    if not settings.is_switched_off():
        if not (client := find_client(None, None)):
            raise OutboxError("There is nowhere to send the events. Set OPENLINEAGE_URL, or use --out FILE.")
        if client.transport.kind != "noop":
            return _receiver(client)
    log.info("OpenLineage is switched off, so nothing is sent.")
    return None


@contextmanager
def _event_file(out: Path) -> Iterator[Emit]:
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        with out.open("w", encoding="utf-8") as file:
            yield lambda event: file.write(Serde.to_json(event) + "\n")
    except OSError as error:
        raise click.FileError(str(out), error.strerror) from None
    log.info("Events written to %s", out)


@contextmanager
def _receiver(client: OpenLineageClient) -> Iterator[Emit]:
    """Exits with 1 unless the receiver took every event."""
    outbox = client.transport = OutboxTransport.around(client.transport)
    try:
        with outbox.batch() as tally:
            yield client.emit
    finally:
        outbox.close()
    log.info("Lineage events: %s", tally)
    if tally.waiting or tally.set_aside or tally.lost:
        raise click.ClickException("Not all events were delivered. See `dql-lineage outbox status`.")
