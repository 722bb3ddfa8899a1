"""Events shaped like a dbt task's, and the check of their order."""

import time
import uuid

from openlineage.client.event_v2 import Job, Run, RunEvent, RunState
from openlineage.client.facet_v2 import parent_run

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


def eventually(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
