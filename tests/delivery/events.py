"""Events shaped like a dbt task's, and the check of their order."""

import itertools
import random
import time
import uuid

from openlineage.client.event_v2 import InputDataset, Job, OutputDataset, Run, RunEvent, RunState
from openlineage.client.facet_v2 import data_quality_assertions_dataset as quality
from openlineage.client.facet_v2 import parent_run, schema_dataset

from airflow_dql_lineage.delivery import OutboxConfig, OutboxTransport


def run_id(job, number):
    return str(uuid.uuid5(uuid.NAMESPACE_URL, f"{job}/{number}"))


def event(job, state="START", number=0, parent=None):
    facets = {}
    if parent:
        facets["parent"] = parent_run.ParentRunFacet(
            run=parent_run.Run(run_id(parent, number)), job=parent_run.Job("test", parent)
        )
    return RunEvent(
        eventType=RunState(state),
        eventTime=f"2026-01-01T00:00:00.{number:06d}+00:00",
        run=Run(run_id(job, number), facets),
        job=Job("test", job),
    )


def build(task="task", nodes=5, number=0):
    """The events of one run of a task, in the order in which it emits them."""
    children = [event(f"{task}.n{n}", state, number, task) for n in range(nodes) for state in ("START", "COMPLETE")]
    return [event(task, "START", number), *children, event(task, "COMPLETE", number)]


def project_build(number=0, models=12, space="test", task="task"):
    """A task's events for a project in which models read two sources and each other, and all tables are tested."""
    dice = random.Random(models)
    schema = {"schema": schema_dataset.SchemaDatasetFacet([schema_dataset.SchemaDatasetFacetFields("id", "INT")])}
    task_run = str(uuid.uuid5(uuid.NAMESPACE_URL, f"{space}/{task}/{number}"))
    parent = {"parent": parent_run.ParentRunFacet(parent_run.Run(task_run), parent_run.Job(space, task))}
    events = []

    def add(state, job, **datasets):
        run = Run(task_run) if job == task else Run(run_id(f"{space}/{job}", number), parent)
        time = f"2026-01-01T00:{number:02d}:00.{len(events):06d}+00:00"
        events.append(RunEvent(eventType=RunState(state), eventTime=time, run=run, job=Job(space, job), **datasets))

    def test(table):
        results = {
            "dataQualityAssertions": quality.DataQualityAssertionsDatasetFacet(
                [quality.Assertion(f"build {number}", True)]
            )
        }
        add("START", f"{task}.{table}.test", inputs=[InputDataset(space, table, facets=schema)])
        tested = InputDataset(space, table, facets=schema | results, inputFacets=results)
        add("COMPLETE", f"{task}.{table}.test", inputs=[tested])

    add("START", task)
    tables = ["source0", "source1"]
    for model in range(models):
        inputs = [InputDataset(space, table, facets=schema) for table in dice.sample(tables, 2)]
        tables.append(f"model{model}")
        for state in ("START", "COMPLETE"):
            add(state, f"{task}.model{model}", inputs=inputs, outputs=[OutputDataset(space, tables[-1], facets=schema)])
        test(tables[-1])
    test("source0")
    test("source1")
    add("COMPLETE", task)
    return events


def transport(wrapped, outbox, timeout=2.0, **more):
    return OutboxTransport(OutboxConfig(wrapped, outbox, timeout, **more))


def store(outbox_transport, events):
    """Leave events in the outbox, as a task does in an outage."""
    shipment = outbox_transport.shipment()
    for each in events:
        shipment.add(each)
    assert not shipment.close().lost


def send(outbox_transport, events):
    with outbox_transport.batch() as tally:
        for each in events:
            outbox_transport.emit(each)
    return tally


def steps(received):
    return [(each["job"]["name"], each["eventType"]) for each in received]


def assert_all_in_order(received, emitted, repeats=False):
    """All arrived, each job's in the order emitted and after their parent's START. A repeat never goes back."""
    place = {(each.run.runId, each.eventType.value): index for index, each in enumerate(emitted)}
    arrived = [(each["run"]["runId"], each["eventType"]) for each in received]
    assert set(arrived) == set(place)
    assert repeats or len(arrived) == len(place)
    latest, seen_runs = {}, set()
    for each, step in zip(received, arrived, strict=True):
        job = each["job"]["name"]
        assert place[step] >= latest.get(job, -1), f"{job} went back to {step}"
        if parent := each["run"]["facets"].get("parent"):
            assert parent["run"]["runId"] in seen_runs, f"{job} came before its parent"
        latest[job] = place[step]
        seen_runs.add(step[0])


def assert_in_dataset_order(received, emitted):
    """No event overtook one that writes a dataset which it names, and no write overtook a read."""
    arrival = {(each["run"]["runId"], each["eventType"]): index for index, each in enumerate(received)}
    uses = [
        (arrival[each.run.runId, each.eventType.value], {d.name for d in each.inputs}, {d.name for d in each.outputs})
        for each in emitted
    ]
    for (first, read, written), (second, later_read, later_written) in itertools.combinations(uses, 2):
        shared = written & (later_read | later_written) or read & later_written
        assert first < second or not shared, f"{steps([received[second]])} overtook an event of {shared}"


def eventually(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
