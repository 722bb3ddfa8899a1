"""Lineage for Python code, with or without Airflow. docs/python-steps.md is its manual."""

import json
import logging
import os
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import partial
from typing import Any, Self

from openlineage.client import OpenLineageClient
from openlineage.client.event_v2 import Job, RunEvent
from openlineage.client.transport import NoopTransport, Transport
from openlineage.client.uuid import generate_new_uuid

from airflow_dql_lineage import settings
from airflow_dql_lineage.delivery.alerts import OnError
from airflow_dql_lineage.delivery.errors import DeliveryError, describe
from airflow_dql_lineage.delivery.tally import Tally
from airflow_dql_lineage.delivery.transport import OutboxTransport
from airflow_dql_lineage.lineage.events import Parent
from airflow_dql_lineage.lineage.identity import Dataset
from airflow_dql_lineage.steps.emitter_client import Auth, EmitterError, find_client, with_auth
from airflow_dql_lineage.steps.step import Step, StepRun
from airflow_dql_lineage.steps.step_datasets import DatasetLike, Datasets, Places, given_datasets
from airflow_dql_lineage.steps.surroundings import current_masker, current_task, parent_in_environment

log = logging.getLogger(__name__)

SUCCEEDED = ("success", "succeeded", "complete", "completed", "published", "cached")
FAILED = ("fail", "failed", "error", "blocked", "aborted", "cancelled")
_RUN_IDS = uuid.uuid5(uuid.NAMESPACE_URL, "urn:airflow-dql-lineage:runs")


def create_emitter(
    url: str | None = None,
    namespace: str | None = None,
    *,
    enabled: bool | None = None,
    on_error: OnError | None = None,
    transport: Transport | Mapping[str, Any] | None = None,
    auth: Auth | None = None,
    datasets: Mapping[str, DatasetLike] | None = None,
    outbox: str | os.PathLike[str] | None = None,
) -> "Emitter":
    """Make an emitter. With no destination here, in the environment or in Airflow's settings, it sends nothing.

    :param url: The receiver's base address, or its whole `/api/v1/lineage` endpoint.
    :param namespace: Of the jobs. By default that of the Airflow task, then $OPENLINEAGE_NAMESPACE, then `dql`.
    :param enabled: False sends nothing. So does DQL_OPENLINEAGE_DISABLED=1, whatever is given here.
    :param on_error: Hears of each fault in delivery, perhaps on another thread. None reaches the caller.
    :param transport: In place of `url`: an OpenLineage transport, or its configuration.
    :param auth: Gives the headers for one request. It is called anew for each.
    :param datasets: The physical dataset for each logical id.
    :param outbox: Where events wait for the receiver. By default where Airflow's do.
    """
    wanted = (enabled is None or enabled) and not _is_switched_off()
    client = find_client(url, transport) if wanted else None
    return Emitter(client, namespace, Places(datasets), on_error, auth, outbox, wanted=wanted)


class Emitter:
    def __init__(
        self,
        client: OpenLineageClient | None,
        namespace: str | None,
        places: Places,
        on_error: OnError | None,
        auth: Auth | None,
        outbox: str | os.PathLike[str] | None,
        *,
        wanted: bool,
    ) -> None:
        self._namespace, self._places, self._wanted = namespace, places, wanted
        self._on_error, self._auth, self._folder = on_error, auth, outbox
        self._way = self._with_outbox(client)

    def wrap(
        self,
        job: str,
        inputs: Datasets | None = None,
        outputs: Datasets | None = None,
        run_id: str | uuid.UUID | None = None,
    ) -> Step:
        """Report a block or a function: START, then COMPLETE, or FAIL before its own exception goes on."""
        return Step(partial(self._new_run, _job_name(job), given_datasets(inputs), given_datasets(outputs), run_id))

    def record(
        self,
        job: str,
        run_key: str | int | uuid.UUID,
        started_at: datetime | str,
        finished_at: datetime | str,
        status: str,
        inputs: Datasets | None = None,
        outputs: Datasets | None = None,
    ) -> str:
        """Report a run that is over, and return its id, which is the same whenever the job and the key are."""
        status, start, end = str(status).strip().lower(), _time(started_at), _time(finished_at)
        if status not in (*SUCCEEDED, *FAILED):
            raise EmitterError(f"A run's status must be one of: {', '.join((*SUCCEEDED, *FAILED))}.")
        if end < start:
            raise EmitterError("A run's finished_at is before its started_at.")
        if run_key is None or run_key == "":
            raise EmitterError("A run needs a run_key, which tells it from the job's other runs.")
        run_id = self._derived_id(_job_name(job), run_key)
        run = self._new_run(job, given_datasets(inputs), given_datasets(outputs), run_id)
        run.start(start, names_outputs=status in SUCCEEDED)
        run.end(None if status in SUCCEEDED else f"The run's status is '{status}'.", end)
        return run.run_id

    def emit(self, event: RunEvent) -> None:
        """Send an event of your own making."""
        if self.enabled:
            self._send(lambda: event)

    def emit_all(self, events: Iterable[RunEvent]) -> Tally:
        """Send many events side by side, and count what became of them."""
        if not (self.enabled and self._way):
            return Tally()
        (client, outbox), masker = self._way, current_masker()
        with outbox.batch() as tally:
            for event in events:
                with self._guard():
                    client.emit(masker.apply(event))
        return tally

    @property
    def enabled(self) -> bool:
        """Whether events would be sent from here and now."""
        with self._guard():
            if not self._wanted or _is_switched_off() or ((task := current_task()) and task.is_switched_off):
                return False
            if task and not self._way:
                self._way = self._with_outbox(task.new_client())
            return self._way is not None
        return False

    @property
    def parent(self) -> Parent | None:
        """The Airflow task that runs this code, or the run named in OPENLINEAGE_PARENT_ID."""
        with self._guard():
            return task.parent if (task := current_task()) else parent_in_environment()
        return None

    @property
    def namespace(self) -> str:
        if self._namespace:
            return self._namespace
        parent = self.parent
        return parent.run.namespace if parent else settings.client_namespace() or settings.DQL_NAMESPACE

    def close(self) -> None:
        """Let go of connections. Events that still wait are safe in the outbox without this."""
        with self._guard():
            if self._way:
                self._way[1].close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _with_outbox(self, client: OpenLineageClient | None) -> tuple[OpenLineageClient, OutboxTransport] | None:
        if not client or client.transport.kind == NoopTransport.kind:
            return None
        outbox = client.transport = OutboxTransport.around(
            client.transport,
            transport=with_auth(client.transport, self._auth) if self._auth else None,
            outbox=os.fspath(self._folder) if self._folder else None,
            on_error=self._on_error,
        )
        return client, outbox

    def _new_run(self, job: str, inputs: list[Dataset], outputs: list[Dataset], run_id: object) -> StepRun:
        try:
            identity = str(uuid.UUID(str(run_id)) if run_id else generate_new_uuid())
        except ValueError:
            identity = self._derived_id(job, run_id)
        parent, send = (self.parent, self._send) if self.enabled else (None, None)
        return StepRun(Job(self.namespace, job), identity, list(inputs), list(outputs), parent, self._places, send)

    def _derived_id(self, job: str, key: object) -> str:
        return str(uuid.uuid5(_RUN_IDS, json.dumps([self.namespace, job, str(key)])))

    def _send(self, build: Callable[[], RunEvent]) -> None:
        assert self._way
        with self._guard():
            self._way[0].emit(current_masker().apply(build()))

    @contextmanager
    def _guard(self) -> Iterator[None]:
        """Log a lineage fault and tell `on_error`, so that it never reaches the code that is being reported."""
        try:
            yield
        except Exception as error:  # noqa: BLE001
            fault = DeliveryError(f"A lineage event could not be sent: {describe(error)}")
            log.error("%s", fault)
            try:
                if self._on_error:
                    self._on_error(fault)
            except Exception as failure:  # noqa: BLE001 - the callback is the user's
                log.error("The on_error callback raised %s", type(failure).__name__)


def _is_switched_off() -> bool:
    return settings.is_switched_off() or settings.client_is_switched_off()


def _job_name(job: str) -> str:
    if not (isinstance(job, str) and job.strip()):
        raise EmitterError('A job needs a name, as in emitter.wrap("daily_report").')
    return job


def _time(given: datetime | str) -> datetime:
    """Read a time and give it in UTC. As everywhere in Python, a time without a zone is local."""
    try:
        return (given if isinstance(given, datetime) else datetime.fromisoformat(given)).astimezone(UTC)
    except (TypeError, ValueError):
        raise EmitterError("A run's times must be datetimes, or text such as 2025-03-01T06:00:00Z.") from None
