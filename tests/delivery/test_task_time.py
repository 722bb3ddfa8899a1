"""Emitters inside a task that has an execution_timeout."""

import signal

import pytest

from airflow_dql_lineage import create_emitter
from airflow_dql_lineage.delivery import backlog
from airflow_dql_lineage.delivery.sender import running_threads
from airflow_dql_lineage.delivery.transport import MOST_THREADS
from tests.delivery.events import eventually


@pytest.fixture
def alarm():
    """The timer that Airflow sets. Waiting for 80 events, one after another, would set it off."""
    before = signal.signal(signal.SIGALRM, lambda *_: pytest.fail("The task timed out."))
    left, _ = signal.setitimer(signal.ITIMER_REAL, 15)
    yield
    signal.setitimer(signal.ITIMER_REAL, left)
    signal.signal(signal.SIGALRM, before)


def test_once_the_budget_is_spent_events_go_in_the_background(receiver, outbox, alarm):
    receiver.latency = 0.25
    with create_emitter(receiver.url, outbox=outbox) as emitter:
        for number in range(40):
            with emitter.wrap(f"job{number}"):
                pass
        assert len(receiver.events) < 78
        signal.setitimer(signal.ITIMER_REAL, 0)
    eventually(lambda: len(receiver.events) + sum(queue.waiting for queue in backlog.status(str(outbox))) >= 80)
    assert len(receiver.events) > 8


def test_all_emitters_share_the_budget(receiver, outbox, alarm):
    receiver.latency = 0.25
    emitters = [create_emitter(receiver.url, outbox=outbox) for _ in range(40)]
    for number, emitter in enumerate(emitters):
        with emitter.wrap(f"job{number}"):
            pass
    assert running_threads() < 2 * MOST_THREADS
    for emitter in emitters:
        emitter.close()
    eventually(lambda: not running_threads())
