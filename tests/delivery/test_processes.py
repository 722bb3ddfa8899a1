"""Many processes on one outbox, on a disk and on S3."""

import json
import os
import socket
import subprocess
import sys
import threading
import time
import uuid
from pathlib import Path

import fsspec
import pytest
from fsspec.implementations.memory import MemoryFileSystem
from moto.server import ThreadedMotoServer

from airflow_dql_lineage.delivery import OutboxError, backlog, folders
from tests.delivery import worker
from tests.delivery.events import assert_all_in_order, build, event, eventually, send, store, transport
from tests.support.receiver import failing


def run_worker(mode, receiver, outbox):
    command = [sys.executable, "-m", "tests.delivery.worker", mode, receiver.url, str(outbox)]
    return subprocess.run(
        command, cwd=Path(__file__).parents[2], check=True, stdout=subprocess.PIPE, timeout=200
    ).stdout


def use_s3_at(port, monkeypatch):
    settings = {"endpoint_url": f"http://127.0.0.1:{port}", "key": "testing", "secret": "testing"}
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_DEFAULT_REGION", "us-east-1")
    monkeypatch.setenv("FSSPEC_S3", json.dumps(settings))
    monkeypatch.setitem(fsspec.config.conf, "s3", settings)


@pytest.fixture(scope="module")
def s3_port():
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield server.get_host_and_port()[1]
    server.stop()


@pytest.fixture
def bucket(s3_port, monkeypatch):
    use_s3_at(s3_port, monkeypatch)
    monkeypatch.setattr(folders, "STORE_TIMEOUT", 60)
    name = uuid.uuid4().hex
    fsspec.filesystem("s3").mkdir(name)
    return f"s3://{name}/outbox"


def test_killing_the_sender_100_times_loses_no_stored_event(receiver, outbox):
    receiver.latency = 0.002
    stored = [tuple(map(int, line.split())) for line in run_worker("kill", receiver, outbox).splitlines()]
    sent_by_the_killed = len(receiver.bodies)
    assert backlog.replay(transport(receiver.transport, outbox)).backlog_waiting == 0
    assert sent_by_the_killed > 0
    assert backlog.status(str(outbox)) == []
    arrived = {(each["run"]["runId"], each["eventType"]) for each in receiver.events}
    builds = [worker.killed_build(number) for number in range(worker.KILLS)]
    assert {(builds[n][i].run.runId, builds[n][i].eventType.value) for n, i in stored} <= arrived
    emitted = [each for events in builds for each in events if (each.run.runId, each.eventType.value) in arrived]
    # A killed sender's last request may be handled after its successor's, so only first arrivals are in order.
    firsts = list(dict.fromkeys(receiver.bodies))
    assert_all_in_order([json.loads(body) for body in firsts], emitted)


@pytest.mark.parametrize("place", ["outbox", "bucket"])
def test_processes_that_write_and_drain_at_once_send_each_event_once_and_in_order(receiver, place, request):
    location = str(request.getfixturevalue(place))
    receiver.latency, receiver.fault = 0.02, failing(503, rate=0.1)
    run_worker("crowd", receiver, location)
    new = [each for member in range(worker.CROWD) for each in worker.crowd_build(member)]
    assert_all_in_order(receiver.events, worker.crowd_backlog() + new)
    assert backlog.status(location) == []


def test_on_s3_an_outage_and_a_refusal_are_recorded_and_replayed(receiver, bucket):
    receiver.fault = failing(503)
    events = build(nodes=1)
    assert send(transport(receiver.transport, bucket, timeout=1), events).waiting == 4
    assert backlog.status(bucket)[0].waiting == 4
    receiver.fault = failing(400)
    sender = transport(receiver.transport, bucket)
    backlog.replay(sender)
    assert backlog.status(bucket)[0].set_aside_reasons == {"HTTP 400 Bad Request": 4}
    receiver.fault = None
    backlog.replay(sender, set_aside=True)
    assert_all_in_order(receiver.events, events)
    assert fsspec.filesystem("s3", use_listings_cache=False).find(bucket) == []


def test_on_s3_the_claim_of_a_vanished_sender_holds_until_it_expires(receiver, bucket):
    sender = transport(receiver.transport, bucket)
    store(sender, [event("job")])
    s3 = fsspec.filesystem("s3", use_listings_cache=False)
    [folder, _, name], expiry = s3.find(bucket)[0].rpartition("/"), int(time.time()) + 2
    s3.pipe_file(f"{folder}/claims/{name}/{expiry}-00", b"")
    receiver.fault = lambda _: None if time.time() >= expiry else 400
    assert backlog.replay(sender).backlog_delivered == 1
    assert s3.find(bucket) == []


def test_events_are_sent_when_the_store_hangs(receiver, monkeypatch, caplog):
    monkeypatch.setattr(folders, "STORE_TIMEOUT", 0.3)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        use_s3_at(silent.getsockname()[1], monkeypatch)
        monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
        events = build()
        assert send(transport(receiver.transport, "s3://bucket/outbox"), events).delivered == 12
    assert_all_in_order(receiver.events, events)
    assert "the store does not answer" in caplog.text


def test_a_write_that_lands_after_its_event_was_delivered_is_taken_back(receiver, monkeypatch):
    monkeypatch.setattr(folders, "STORE_TIMEOUT", 0.2)
    location, land, landed = f"memory://{uuid.uuid4().hex}", threading.Event(), threading.Event()
    pipe_file = MemoryFileSystem.pipe_file

    def slowly(*arguments):
        land.wait()
        pipe_file(*arguments)
        landed.set()

    monkeypatch.setattr(MemoryFileSystem, "pipe_file", slowly)
    assert send(transport(receiver.transport, location), [event("job")]).delivered == 1
    land.set()
    assert landed.wait(20)
    eventually(lambda: fsspec.filesystem("memory").find(location) == [])


def test_an_unknown_kind_of_store_is_explained_without_its_password():
    with pytest.raises(OutboxError, match=r"at nosuch://host/box: fsspec cannot open nosuch://"):
        backlog.status("nosuch://user:password@host/box")


def test_a_fork_made_during_a_send_does_not_keep_the_event_locked(outbox):
    folder = folders.open_folder(str(outbox))
    folder.write("event", b"{}")
    with folder.claim("event", 1):
        with pytest.raises(folders.ClaimedError), folder.claim("event", 1):
            pass
        held = [int(fd) for fd in os.listdir("/dev/fd") if Path("/dev/fd", fd).resolve() == outbox / "event"]  # noqa: PTH208
        inherited = os.dup(held[0])  # Shares the lock, as a fork's copy does.
    with folder.claim("event", 1) as body:
        assert body == b"{}"
    os.close(inherited)
