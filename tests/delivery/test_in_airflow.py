"""The outbox under a real listener, and the commands that find it in Airflow's configuration."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from airflow_dql_lineage.delivery import backlog
from airflow_dql_lineage.delivery.shipment import Patience
from airflow_dql_lineage.steps.emitter_client import find_client
from tests.delivery.events import assert_all_in_order, build, event, steps, store, transport
from tests.support.receiver import HANG, Receiver, failing

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
AIRFLOW = ["-m", "airflow"]
OUTBOX = ["-c", "from airflow_dql_lineage.cli.outbox import outbox; outbox()"]
REPLAY_TASK = ["-c", f"import runpy; runpy.run_path({str(ROOT / 'dags/replay_outbox.py')!r})['replay'].function()"]


@pytest.fixture(scope="module")
def airflow_home(tmp_path_factory):
    home = tmp_path_factory.mktemp("airflow")
    (home / "dags").mkdir()
    shutil.copy(ROOT / "tests/delivery/probe_dag.py", home / "dags")
    run_in(home, *AIRFLOW, "db", "migrate")
    return home


def run_in(home, *arguments, status=0, **settings):
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("AIRFLOW", "OPENLINEAGE"))}
    environment |= {"AIRFLOW_HOME": str(home), "AIRFLOW__CORE__LOAD_EXAMPLES": "False", "DO_NOT_TRACK": "1"}
    environment |= {f"AIRFLOW__{name.upper()}": str(value) for name, value in settings.items()}
    done = subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


def own_steps(events, task):
    return [step for step in steps(events) if step[0].startswith(f"probe.{task}")]


def assert_ran(events, task):
    job = f"probe.{task}"
    seen = own_steps(events, task)
    assert seen[0] == (job, "START")
    assert [state for name, state in seen if name == job] == ["START", "COMPLETE"]
    assert [state for name, state in seen if name != job] == ["START", "COMPLETE"]


def test_a_hanging_receiver_gets_one_timeout_of_a_task_and_the_next_task_sends_the_backlog(
    airflow_home, receiver, outbox
):
    hung = []

    def hang_until_the_second_task(event):
        if event["job"]["name"] == "probe.second":
            receiver.fault = None
            return None
        hung.extend(steps([event]))
        return HANG

    receiver.fault = hang_until_the_second_task
    settings = {
        "openlineage__transport": json.dumps({**receiver.transport, "timeout": 2}),
        "dql_lineage__outbox": outbox,
        "dql_lineage__delivery_timeout": 3,
    }
    log = run_in(airflow_home, *AIRFLOW, "dags", "test", "probe", **settings)
    assert hung == [("probe.first", "START")] * 2  # The START hook and execute(); nothing was left for the end hook.
    assert "Lineage events: 3 waiting" in log
    assert "Lineage events: 2 delivered, 4 of the backlog delivered" in log
    assert_ran(receiver.events, "first")
    assert_ran(receiver.events, "second")


def test_a_backlog_never_runs_a_task_into_its_timeout_and_no_clock_ends_it_before_its_start(
    airflow_home, receiver, outbox
):
    sender, older = transport(receiver.transport, outbox), [event("hurried.task", number=n) for n in range(100)]
    for each in older:
        each.job.namespace = "default"
    store(sender, older)
    receiver.latency = 0.25
    settings = {"openlineage__transport": json.dumps(receiver.transport), "dql_lineage__outbox": outbox}
    log = run_in(airflow_home, *AIRFLOW, "dags", "test", "hurried", **settings)
    assert "3 waiting" in log
    assert "they stay queued in order, since the task's execution_timeout is near" in log
    receiver.latency = 0
    backlog.replay(sender)
    *_, last_older, start, _, _, end = [each for each in receiver.events if each["job"]["name"] != "hurried"]
    assert last_older["run"]["runId"] == older[-1].run.runId
    assert steps([start, end]) == [("hurried.task", "START"), ("hurried.task", "COMPLETE")]
    assert end["eventTime"] == start["eventTime"]


def test_as_the_configured_transport_it_keeps_the_dags_events_for_the_replay_dag(airflow_home, receiver, outbox):
    receiver.fault = failing(503)
    named = {"type": "airflow_dql_lineage.delivery.OutboxTransport", "transport": receiver.transport}
    settings = {
        "openlineage__transport": json.dumps(named),
        "openlineage__execute_in_thread": True,
        "dql_lineage__outbox": outbox,
        "dql_lineage__delivery_timeout": 0.4,
    }
    run_in(airflow_home, *AIRFLOW, "dags", "test", "probe", **settings)
    assert len(list(outbox.rglob("*.json"))) == 9
    receiver.fault = failing(422)
    transport(receiver.transport, outbox).send(event("refused"), Patience(10), limit=10, backlog=0)
    receiver.fault = None
    log = run_in(airflow_home, *REPLAY_TASK, status=1, **settings)
    assert "9 of the backlog delivered" in log
    assert "1 lineage events are set aside: HTTP 422" in log
    assert_ran(receiver.events, "first")
    assert_ran(receiver.events, "second")
    assert ("probe", "COMPLETE") in steps(receiver.events)


def test_replay_finds_the_events_of_an_emitter_whose_openlineage_url_is_the_whole_endpoint(
    tmp_path, receiver, monkeypatch
):
    monkeypatch.setenv("OPENLINEAGE_URL", f"{receiver.url}/api/v1/lineage")
    store(transport(find_client(None, None).transport, tmp_path / "steps"), build())
    replay = [sys.executable, *OUTBOX, "replay", "--outbox", tmp_path / "steps"]
    assert "12 delivered" in subprocess.run(replay, capture_output=True, text=True, check=True).stdout
    assert {path for path, _ in receiver.requests} == {"/api/v1/lineage"}


def test_the_replay_dag_passes_once_all_is_sent(tmp_path, receiver):
    store(transport(receiver.transport, tmp_path / "dql_lineage/outbox"), build())
    log = run_in(tmp_path, *REPLAY_TASK, openlineage__transport=json.dumps(receiver.transport))
    assert "12 of the backlog delivered" in log


def test_the_commands_show_a_backlog_and_send_it_elsewhere_only_on_request(tmp_path, receiver):
    with Receiver(fault=failing(401)) as former:
        before, events = transport(former.transport, tmp_path / "dql_lineage/outbox"), build()
        store(before, events)
        configured = {"openlineage__transport": json.dumps(former.transport)}
        failed = run_in(tmp_path, *OUTBOX, "replay", "--timeout", "0.3", status=1, **configured)
    assert "0 delivered, 12 waiting, 0 set aside" in failed
    configured, name = {"openlineage__transport": json.dumps(receiver.transport)}, before.routes[0].name
    status = run_in(tmp_path, *OUTBOX, "status", **configured)
    for fact in ("12 waiting", " UTC", "HTTP 401 Unauthorized", f"replay --from {name}"):
        assert fact in status
    assert "12 delivered, 0 waiting" in run_in(tmp_path, *OUTBOX, "replay", "--from", name, **configured)
    assert_all_in_order(receiver.events, events)
