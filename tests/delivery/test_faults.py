"""A receiver that misbehaves."""

import json
import threading
import time

import pytest
from openlineage.client.event_v2 import OutputDataset
from openlineage.client.facet_v2 import column_lineage_dataset as lineage
from openlineage.client.facet_v2 import extraction_error_run

from airflow_dql_lineage.delivery import DeliveryError, backlog, backoff, shipment
from airflow_dql_lineage.delivery.shipment import Patience
from tests.delivery.events import (
    assert_all_in_order,
    assert_in_dataset_order,
    build,
    event,
    eventually,
    project_build,
    send,
    steps,
    store,
    transport,
)
from tests.support.receiver import HANG, LOGIN, RESET, failing


def test_a_healthy_receiver_gets_each_event_once_and_nothing_is_left(receiver, outbox):
    events = build(nodes=40)
    receiver.latency = 0.005
    tally = send(transport(receiver.transport, outbox), events)
    assert_all_in_order(receiver.events, events)
    assert (tally.delivered, tally.waiting) == (82, 0)
    assert 1 < receiver.connections <= 8
    assert not [path for path in outbox.rglob("*") if path.is_file()]
    eventually(lambda: not [thread for thread in threading.enumerate() if thread.name == "dql-lineage-outbox"])


@pytest.mark.parametrize(
    ("answer", "reason"),
    [
        ("down", "Connection refused"),
        (HANG, "ReadTimeout"),
        (RESET, "Connection reset by peer"),
        (LOGIN, "login page"),
        ((307, {"Location": "/login"}), "login page"),
        *[(status, f"HTTP {status}") for status in (401, 403, 404, 408, 429, 500, 503)],
    ],
)
def test_an_outage_loses_nothing(receiver, outbox, answer, reason):
    outage = transport({**receiver.transport, "timeout": 0.1}, outbox, timeout=0.4)
    receiver.fault = failing(answer)
    if answer == "down":
        receiver.go_down()
    events = build()
    tally = send(outage, events)
    assert (tally.delivered, tally.waiting, tally.set_aside) == (0, 12, 0)
    [status] = backlog.status(str(outbox))
    assert status.waiting == 12
    assert reason in status.reason
    receiver.go_down()
    receiver.fault = None
    receiver.come_back()
    assert backlog.replay(transport(receiver.transport, outbox)).backlog_delivered == 12
    assert_all_in_order(receiver.events, events)
    assert not [path for path in outbox.rglob("*") if path.is_file()]


@pytest.mark.parametrize("answer", [503, 429, 500, RESET])
def test_a_flaky_receiver_gets_everything_in_order(receiver, outbox, answer):
    receiver.fault = failing(answer, rate=0.3)
    events = build(nodes=30)
    assert send(transport(receiver.transport, outbox, timeout=20), events).delivered == 62
    assert_all_in_order(receiver.events, events)


def test_a_receiver_that_comes_back_gets_the_events_while_the_work_goes_on(receiver, outbox):
    receiver.fault = failing(503)
    events, sender = build(), transport(receiver.transport, outbox)
    with sender.batch():
        for each in events:
            sender.emit(each)
        eventually(lambda: len(receiver.requests) > 3)
        receiver.fault = None
        eventually(lambda: len(receiver.bodies) == len(events))
    assert_all_in_order(receiver.events, events)


def test_a_slow_receiver_is_waited_for_as_long_as_it_accepts(receiver, outbox):
    receiver.latency = 0.1
    events = [event("job", number=n) for n in range(12)]
    assert send(transport(receiver.transport, outbox, timeout=0.8), events).delivered == 12


def test_a_hanging_receiver_uses_up_the_patience_once(receiver, outbox):
    receiver.fault = failing(HANG)
    sender, patience = transport({**receiver.transport, "timeout": 600}, outbox), Patience(0.3)
    assert [sender.send(event(f"job{n}"), patience, limit=600).waiting for n in range(3)] == [1, 1, 1]
    assert (patience.left, len(receiver.requests)) == (0, 1)


def test_retry_after_is_honoured_by_the_next_task_but_not_by_a_replay(receiver, outbox):
    receiver.fault = failing((429, {"Retry-After": "600"}))
    assert send(transport(receiver.transport, outbox), [event("first")]).waiting == 1
    tally = send(transport(receiver.transport, outbox), [event("second")])
    assert (tally.waiting, tally.reason, len(receiver.requests)) == (1, "HTTP 429 Too Many Requests", 1)
    receiver.fault = None
    assert backlog.replay(transport(receiver.transport, outbox)).backlog_delivered == 2


def test_a_short_retry_after_is_waited_out(receiver, outbox):
    times = []
    receiver.fault = lambda _: times.append(time.time()) or ((429, {"Retry-After": "1"}) if len(times) == 1 else None)
    assert send(transport(receiver.transport, outbox, timeout=10), [event("job")]).delivered == 1
    assert times[1] - times[0] >= 1


def test_a_refused_event_is_set_aside_blocks_nothing_and_can_be_tried_again(receiver, outbox):
    receiver.fault = lambda sent: 422 if steps([sent]) == [("task.n1", "START")] else None
    errors = []
    sender = transport(receiver.transport, outbox, on_error=errors.append)
    tally = send(sender, build())
    assert (tally.delivered, tally.set_aside, tally.waiting) == (11, 1, 0)
    assert [type(error) for error in errors] == [DeliveryError]
    [status] = backlog.status(str(outbox))
    assert [reason[:8] for reason in status.set_aside_reasons] == ["HTTP 422"]
    receiver.fault = None
    assert backlog.replay(sender).backlog_delivered == 0
    assert backlog.replay(sender, set_aside=True).backlog_delivered == 1
    assert backlog.status(str(outbox)) == []


def test_an_event_that_keeps_failing_while_others_pass_is_set_aside(receiver, outbox):
    receiver.fault = lambda sent: 500 if steps([sent]) == [("bad", "START")] else None
    receiver.latency = 0.005
    sender = transport(receiver.transport, outbox, timeout=0.2)
    store(sender, [event("bad"), event("bad", "COMPLETE")])
    for number in range(20):  # The suspicion adds up over tasks.
        send(sender, build(nodes=10, number=number))
        if ("bad", "COMPLETE") in steps(receiver.events):
            break
    [status] = backlog.status(str(outbox))
    assert (status.waiting, status.set_aside) == (0, 1)
    assert "while other events passed" in next(iter(status.set_aside_reasons))


@pytest.mark.parametrize("failures", [0, 0.2])
def test_an_event_goes_after_those_that_write_its_datasets(receiver, outbox, failures):
    receiver.latency, receiver.fault = 0.005, failing(500, rate=failures)
    events = project_build(0) + project_build(1, task="other")
    send(transport(receiver.transport, outbox, timeout=20), events)
    assert_all_in_order(receiver.events, events)
    assert_in_dataset_order(receiver.events, events)


def test_a_bad_event_that_all_others_follow_by_dataset_is_set_aside_in_the_end(receiver, outbox):
    receiver.fault = lambda sent: 500 if steps([sent]) == [("task.model0", "COMPLETE")] else None
    sender, events = transport(receiver.transport, outbox), project_build()
    for each in events[5:-5]:
        each.inputs = [*each.inputs, events[3].inputs[0]]  # The table of model0.
    store(sender, events[1:-5])
    tally = backlog.replay(sender)
    assert (tally.backlog_set_aside, tally.backlog_waiting) == (1, 0)


def test_an_outage_in_which_events_are_tried_out_of_turn_keeps_the_order(receiver, outbox, monkeypatch):
    monkeypatch.setattr(backoff, "STUCK_AFTER", 0.05)
    tried = set()
    receiver.fault = lambda sent: tried.add(sent["job"]["name"]) or 500
    sender, events = transport(receiver.transport, outbox), project_build()[1:-1]
    store(sender, events)
    assert backlog.replay(sender, timeout=1).backlog_waiting == len(events)
    assert len(tried) > 1
    receiver.fault = None
    backlog.replay(sender)
    assert_in_dataset_order(receiver.events, events)


def wide_build():
    events = project_build(models=1)
    sources = lineage.Fields([lineage.InputField("test", "source0", "id")])
    columns = lineage.ColumnLineageDatasetFacet({f"column{n}": sources for n in range(500)})
    events[2].outputs = [
        OutputDataset("test", "model0", facets=events[2].outputs[0].facets | {"columnLineage": columns})
    ]
    earlier = extraction_error_run.ExtractionErrorRunFacet(1, 1, [extraction_error_run.Error("a macro")])
    events[2].run.facets = {**events[2].run.facets, "extractionError": earlier}
    return events


def test_an_event_that_is_too_large_goes_without_its_largest_facet_and_says_so(receiver, outbox, caplog):
    receiver.fault = lambda sent: 413 if len(json.dumps(sent)) > 10_000 else None
    events = wide_build()
    assert send(transport(receiver.transport, outbox), events).delivered == len(events)
    assert_all_in_order(receiver.events, events)
    [end] = [each for each in receiver.events if steps([each]) == [("task.model0", "COMPLETE")]]
    assert [list(dataset["facets"]) for dataset in end["inputs"] + end["outputs"]] == [["schema"]] * 3
    earlier, note = (error["errorMessage"] for error in end["run"]["facets"]["extractionError"]["errors"])
    assert (earlier, note.endswith("left out: columnLineage of model0.")) == ("a macro", True)
    assert "went without its largest facets: HTTP 413" in caplog.text


def test_an_event_that_is_too_large_even_without_facets_is_set_aside_whole(receiver, outbox):
    last_tried = []
    receiver.fault = lambda sent: last_tried.append(sent) or 413
    assert send(transport(receiver.transport, outbox), [wide_build()[2]]).set_aside == 1
    assert sorted(last_tried[-1]["run"]["facets"]) == ["extractionError", "parent"]
    assert not last_tried[-1]["outputs"][0]["facets"]
    assert "column499" in next(outbox.rglob("*.aside")).read_text()


def test_waiting_behind_a_backlog_ends_and_the_tasks_events_stay_in_order(receiver, outbox, monkeypatch):
    monkeypatch.setattr(shipment, "LONGEST_BEHIND_BACKLOG", 0.3)
    sender, events = transport(receiver.transport, outbox), [event("job", number=n) for n in range(200)]
    store(sender, events[:-1])
    receiver.latency = 0.05
    tally = send(sender, events[-1:])
    assert (tally.waiting, tally.reason) == (1, "they stay queued in order, behind older events")
    receiver.latency = 0
    backlog.replay(sender)
    assert_all_in_order(receiver.events, events)


def test_many_bad_events_at_the_head_do_not_pass_for_an_outage(receiver, outbox):
    receiver.fault = lambda sent: 500 if sent["job"]["name"].startswith("bad") else None
    sender = transport(receiver.transport, outbox, timeout=0)
    store(sender, [event(f"bad{n}") for n in range(20)] + [event(f"good{n}") for n in range(60)])
    with sender.batch():
        eventually(lambda: len(receiver.bodies) == 60)


def test_the_backlog_goes_with_the_next_task_and_older_runs_first(receiver, outbox):
    sender = transport(receiver.transport, outbox)
    old, new = build(number=1) + build("other"), build(number=2)
    store(sender, old)
    with sender.batch() as tally:
        for each in new:
            sender.emit(each)
        eventually(lambda: len(receiver.bodies) == 36)
    assert (tally.delivered, tally.backlog_delivered) == (12, 24)
    assert_all_in_order(receiver.events, old + new)


def test_a_large_backlog_of_others_is_not_waited_for(receiver, outbox):
    sender = transport(receiver.transport, outbox)
    store(sender, [event("other", number=n) for n in range(500)])
    receiver.latency = 0.05
    tally = send(sender, build())
    assert tally.delivered == 12
    assert tally.backlog_waiting == 500 - tally.backlog_delivered > 250


def test_plain_emits_stop_waiting_for_a_dead_receiver_and_catch_up_later(receiver, outbox):
    receiver.fault = failing(503)
    sender, events = transport(receiver.transport, outbox, timeout=0.2), build(nodes=50)
    for each in events[:-1]:
        sender.emit(each)
    assert len(receiver.requests) < 50
    receiver.fault = None
    eventually(lambda: len(receiver.bodies) == len(events) - 1)
    sender.emit(events[-1])
    assert sender.close()
    assert_all_in_order(receiver.events, events)


def test_a_callback_that_raises_stops_nothing(receiver, outbox):
    receiver.fault = failing(503, rate=0.5)
    sender = transport(receiver.transport, outbox, timeout=20, on_error=lambda error: json.loads(""))
    assert send(sender, build(nodes=2)).delivered == 6
