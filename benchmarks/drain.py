"""How fast a backlog drains, beside dbt-ol's way of sending: the client's HTTP transport, one event at a time.

python -m benchmarks.drain [--events 10000] [--latency-ms 20]
"""

import argparse
import itertools
import multiprocessing
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection

from openlineage.client import OpenLineageClient
from openlineage.client.event_v2 import InputDataset, Job, OutputDataset, Run, RunEvent, RunState
from openlineage.client.facet_v2 import column_lineage_dataset as lineage
from openlineage.client.facet_v2 import parent_run, schema_dataset

from airflow_dql_lineage.delivery import OutboxConfig, OutboxTransport, backlog
from tests.support.receiver import Receiver

MODELS = 200
COLUMNS = [f"column_{number}" for number in range(26)]
WAREHOUSE = "postgres://warehouse:5432"


def event(state: RunState, run: Run, job: str, **datasets: list) -> RunEvent:
    return RunEvent(eventType=state, eventTime="2026-01-01T00:00:00Z", run=run, job=Job("bench", job), **datasets)


def model_events(number: int, task: Run) -> Iterator[RunEvent]:
    fields = [schema_dataset.SchemaDatasetFacetFields(column, "VARCHAR") for column in COLUMNS]
    schema = {"schema": schema_dataset.SchemaDatasetFacet(fields)}
    sources = [f"shop.staging.source_{number}_{side}" for side in ("left", "right")]
    edges = {column: lineage.Fields([lineage.InputField(WAREHOUSE, s, column) for s in sources]) for column in COLUMNS}
    parent = parent_run.ParentRunFacet(parent_run.Run(task.runId), parent_run.Job("bench", "dag.build"))
    run = Run(str(uuid.uuid4()), {"parent": parent})
    facets = {**schema, "columnLineage": lineage.ColumnLineageDatasetFacet(edges)}
    inputs = [InputDataset(WAREHOUSE, source, facets=schema) for source in sources]
    outputs = [OutputDataset(WAREHOUSE, f"shop.marts.model_{number}", facets=facets)]
    for state in (RunState.START, RunState.COMPLETE):
        yield event(state, run, f"dag.build.model_{number}", inputs=inputs, outputs=outputs)


def builds() -> Iterator[RunEvent]:
    """One task that builds the same models again and again, so every job has older runs to wait for."""
    while True:
        task = Run(str(uuid.uuid4()))
        yield event(RunState.START, task, "dag.build")
        for number in range(MODELS):
            yield from model_events(number, task)
        yield event(RunState.COMPLETE, task, "dag.build")


def serve(pipe: Connection, latency: float) -> None:
    """The receiver has a process of its own, so that it does not share the sender's interpreter lock."""
    with Receiver(latency=latency) as receiver:
        pipe.send(receiver.transport)
        while pipe.recv():
            pipe.send((len(receiver.bodies), sum(map(len, receiver.bodies))))
            receiver.bodies.clear()


def received(pipe: Connection) -> tuple[int, int]:
    """The events and bytes that arrived since the last call."""
    pipe.send(True)
    return pipe.recv()


def timed(label: str, count: int, work: Callable[[], object]) -> float:
    began, cpu = time.perf_counter(), time.process_time()
    work()
    seconds = time.perf_counter() - began
    print(
        f"{label:<28}{seconds:8.1f} s {count / seconds:8.0f} events/s {time.process_time() - cpu:8.1f} CPU s",
        flush=True,
    )
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--events", type=int, default=10_000)
    parser.add_argument("--latency-ms", type=float, default=20)
    options = parser.parse_args()
    count = options.events
    pipe, their_end = multiprocessing.Pipe()
    multiprocessing.Process(target=serve, args=(their_end, options.latency_ms / 1000), daemon=True).start()
    transport = pipe.recv()
    events = list(itertools.islice(builds(), count))

    with tempfile.TemporaryDirectory() as folder:
        outbox = OutboxTransport(OutboxConfig(dict(transport), folder))
        shipment = outbox.shipment()
        timed("store in the outbox", count, lambda: ([shipment.add(each) for each in events], shipment.close()))
        ours = timed("drain the outbox", count, lambda: backlog.replay(outbox))
        drained, size = received(pipe)
        client = OpenLineageClient(config={"transport": transport})
        theirs = timed("one at a time, as dbt-ol", count, lambda: [client.emit(each) for each in events])
        sent, _ = received(pipe)
        if not drained == sent == count:
            raise SystemExit(f"Of {count} events, the outbox delivered {drained} and the client {sent}")
    print(f"{count} events of {size / count / 1000:.1f} kB: the outbox is {theirs / ours:.1f} times as fast")


if __name__ == "__main__":
    main()
