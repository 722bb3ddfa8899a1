"""A clock that is set back."""

import time
from datetime import datetime, timedelta
from types import SimpleNamespace

import pytest

from airflow_dql_lineage import create_emitter
from airflow_dql_lineage.delivery import backlog, entry, folders
from airflow_dql_lineage.steps import step
from tests.delivery.events import build, event, send, steps, store, transport
from tests.support.receiver import failing

DAY = 86_400


@pytest.fixture
def set_back(monkeypatch):
    def by_a_day():
        seconds, nanoseconds = time.time, time.time_ns
        monkeypatch.setattr(time, "time", lambda: seconds() - DAY)
        monkeypatch.setattr(time, "time_ns", lambda: nanoseconds() - DAY * 10**9)
        monkeypatch.setattr(entry, "_last_stamp", 0)  # As in another process.

    return by_a_day


@pytest.mark.parametrize("scheme", ["file", "memory"])
def test_an_end_that_another_process_stores_stays_behind_its_start(receiver, outbox, set_back, scheme):
    sender, (start, end) = transport(receiver.transport, f"{scheme}://{outbox}"), build(nodes=0)
    store(sender, [start])
    set_back()
    store(sender, [end])
    backlog.replay(sender)
    assert steps(receiver.events) == [("task", "START"), ("task", "COMPLETE")]


def test_a_python_step_does_not_end_before_its_start(receiver, outbox, monkeypatch):
    with create_emitter(receiver.url, outbox=outbox).wrap("job"):
        monkeypatch.setattr(step, "datetime", SimpleNamespace(now=lambda zone: datetime.now(zone) - timedelta(days=1)))
    start, end = receiver.events
    assert end["eventTime"] == start["eventTime"]


def test_a_retry_after_ends_in_time_for_the_task_that_got_it(receiver, outbox, set_back):
    receiver.fault = failing((429, {"Retry-After": "1"}))

    def recover(error):
        receiver.fault = None
        set_back()

    assert send(transport(receiver.transport, outbox, timeout=10, on_error=recover), [event("job")]).delivered == 1


def test_a_retry_after_does_not_hold_the_next_task_for_a_day(receiver, outbox, set_back):
    receiver.fault = failing((429, {"Retry-After": "1"}))
    assert send(transport(receiver.transport, outbox, timeout=0.5), [event("first")]).waiting == 1
    receiver.fault = None
    set_back()
    assert send(transport(receiver.transport, outbox, timeout=10), [event("second")]).delivered == 1


def test_a_retry_after_that_is_a_date_counts_from_the_receivers_clock(receiver, outbox):
    times, headers = [], {"Date": "Fri, 01 Jan 2100 00:00:00 GMT", "Retry-After": "Fri, 01 Jan 2100 00:00:01 GMT"}
    receiver.fault = lambda _: times.append(time.monotonic()) or ((429, headers) if len(times) == 1 else None)
    assert send(transport(receiver.transport, outbox, timeout=10), [event("job")]).delivered == 1
    assert times[1] - times[0] >= 1


def test_the_claim_of_a_vanished_sender_does_not_last_a_day(outbox, set_back):
    folder = folders.open_folder(f"memory://{outbox}")
    folder.write("event", b"{}")
    folder.write(f"claims/event/{int(time.time()) + 30}-00", b"")
    set_back()
    with folder.claim("event", 30) as body:
        assert body == b"{}"
