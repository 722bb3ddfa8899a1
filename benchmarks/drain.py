"""How fast a backlog drains, beside dbt-ol's way of sending: the client's HTTP transport, one event at a time.

python -m benchmarks.drain [--events 10000] [--latency-ms 20]
"""

import argparse
import itertools
import json
import multiprocessing
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection

from openlineage.client import OpenLineageClient
from openlineage.client.event_v2 import InputDataset, Job, OutputDataset, Run, RunEvent, RunState
from openlineage.client.facet_v2 import column_lineage_dataset as lineage
from openlineage.client.facet_v2 import data_quality_assertions_dataset as quality
from openlineage.client.facet_v2 import parent_run, schema_dataset

from airflow_dql_lineage.delivery import OutboxConfig, OutboxTransport, backlog
from benchmarks.make_project import generate
from tests.support.receiver import Receiver

MODELS = 200
WAREHOUSE = "postgres://warehouse:5432"


def event(state: RunState, run: Run, job: str, **datasets: list) -> RunEvent:
    return RunEvent(eventType=state, eventTime="2026-01-01T00:00:00Z", run=run, job=Job("bench", job), **datasets)


def schema(truth: dict, table: str) -> dict:
    fields = [schema_dataset.SchemaDatasetFacetFields(column, "INTEGER") for column in truth["schemas"][table]]
    return {"schema": schema_dataset.SchemaDatasetFacet(fields)}


def table_events(truth: dict, table: str, task: Run) -> Iterator[RunEvent]:
    """The run that builds a table and, if it has tests, their run."""
    parent = {"parent": parent_run.ParentRunFacet(parent_run.Run(task.runId), parent_run.Job("bench", "dag.build"))}
    edges = {
        column: lineage.Fields([lineage.InputField(WAREHOUSE, *origin) for origin in origins])
        for column, origins in truth["columns"][table].items()
    }
    run, job, facets = Run(str(uuid.uuid4()), parent), f"dag.build.{table}", schema(truth, table)
    inputs = [InputDataset(WAREHOUSE, source, facets=schema(truth, source)) for source in truth["tables"][table]]
    yield event(RunState.START, run, job, inputs=inputs, outputs=[OutputDataset(WAREHOUSE, table, facets=facets)])
    built = OutputDataset(WAREHOUSE, table, facets=facets | {"columnLineage": lineage.ColumnLineageDatasetFacet(edges)})
    yield event(RunState.COMPLETE, run, job, inputs=inputs, outputs=[built])
    if tests := [quality.Assertion(name, True) for name, test in truth["tests"].items() if table in test["datasets"]]:
        run = Run(str(uuid.uuid4()), parent)
        results = {"dataQualityAssertions": quality.DataQualityAssertionsDatasetFacet(tests)}
        yield event(RunState.START, run, f"{job}.test", inputs=[InputDataset(WAREHOUSE, table, facets=facets)])
        tested = InputDataset(WAREHOUSE, table, facets=facets | results, inputFacets=results)
        yield event(RunState.COMPLETE, run, f"{job}.test", inputs=[tested])


def builds() -> Iterator[RunEvent]:
    """One task that builds the generated project again and again, so every job and table has older events."""
    truth = json.loads(generate(MODELS, seed=0)["truth.json"])
    while True:
        task = Run(str(uuid.uuid4()))
        yield event(RunState.START, task, "dag.build")
        for table in truth["tables"]:
            yield from table_events(truth, table, task)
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
        storing = timed(
            "store in the outbox", count, lambda: ([shipment.add(each) for each in events], shipment.close())
        )
        ours = timed("drain the outbox", count, lambda: backlog.replay(outbox))
        drained, size = received(pipe)
        client = OpenLineageClient(config={"transport": transport})
        theirs = timed("one at a time, as dbt-ol", count, lambda: [client.emit(each) for each in events])
        sent, _ = received(pipe)
        if not drained == sent == count:
            raise SystemExit(f"Of {count} events, the outbox delivered {drained} and the client {sent}")
    print(
        f"{count} events of {size / count / 1000:.1f} kB: the drain is {theirs / ours:.1f} times as fast,"
        f" and {theirs / (storing + ours):.1f} times with the storing"
    )


if __name__ == "__main__":
    main()
