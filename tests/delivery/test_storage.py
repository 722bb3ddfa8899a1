"""A disk that misbehaves, and the stored format."""

import errno
import os
import resource
import shutil
import signal
import stat
from pathlib import Path

import pytest
from openlineage.client.event_v2 import InputDataset, OutputDataset
from openlineage.client.serde import Serde

from airflow_dql_lineage.delivery import OutboxError, backlog
from airflow_dql_lineage.delivery.folders import LocalFolder
from airflow_dql_lineage.delivery.queue import Queue
from airflow_dql_lineage.delivery.shipment import Patience
from tests.delivery.events import assert_all_in_order, build, event, send, steps, store, transport
from tests.support.receiver import failing


def test_format_1_is_read(receiver, outbox):
    """Names written out, so that a change which would strand stored events fails here."""
    sender = transport(receiver.transport, outbox)
    folder = outbox / "v1" / sender.routes[0].name
    folder.mkdir(parents=True)
    (folder / "1767225600000000002-00000000-aaaaaaaaaaaa-bbbbbbbbbbbb-0-7.json").write_text('{"n":2}')
    (folder / "1767225600000000001-ffffffff-aaaaaaaaaaaa-bbbbbbbbbbbb-0-7.json").write_text('{"n":1}')
    (folder / ".DS_Store").write_text("")
    (folder / "notes.json").write_text("{}")
    assert backlog.status(str(outbox))[0].waiting_since == 1767225600
    backlog.replay(sender)
    assert receiver.events == [{"n": 1}, {"n": 2}]


def test_an_outbox_that_release_0_1_wrote_replays_whole(receiver, outbox, tmp_path, monkeypatch):
    """`outbox_format_1` is as commit 57ec6bb left it after a 422, a 429 with Retry-After and a 404."""
    shutil.copytree(Path(__file__).with_name("outbox_format_1"), outbox)
    stored = {file.read_bytes() for file in outbox.glob("v1/http-*/*") if file.suffix in (".json", ".aside")}
    assert sorted((queue.waiting, queue.reason, queue.set_aside_reasons) for queue in backlog.status(str(outbox))) == [
        *[(1, "", {})] * 3,
        (1, "HTTP 404 Not Found", {}),
        (6, "HTTP 429 Too Many Requests", {"HTTP 422 Unprocessable Entity": 1}),
    ]
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("http_proxy", receiver.url)  # The address is part of a destination's name, and so is fixed.
    monkeypatch.setenv("no_proxy", "localhost")
    receiver.latency = 0.01
    assert (
        backlog.replay(transport({"type": "http", "url": "http://marquez.invalid:5000"}, outbox)).backlog_delivered == 6
    )
    assert steps(receiver.events) == steps(map(Serde.to_dict, build(nodes=2)))  # n1 reads what n0 writes.
    for wrapped in (
        {"type": "http", "url": "http://marquez.invalid:5000/api/v1/lineage"},
        {"type": "file", "log_file_path": "events.jsonl", "append": True},
        {
            "type": "kafka",
            "topic": "lineage",
            "config": {"bootstrap.servers": "127.0.0.1:9092", "test.mock.num.brokers": 1},
        },
    ):
        assert backlog.replay(transport(wrapped, outbox), set_aside=True).backlog_delivered
    assert sorted(receiver.bodies) == sorted(stored)
    assert {path for path, _ in receiver.requests} == {"http://marquez.invalid:5000/api/v1/lineage"}
    assert "to_file" in (tmp_path / "events.jsonl").read_text()
    [dataplex] = transport({"type": "gcplineage", "project_id": "shop"}, outbox).routes
    assert [file.parent.name for file in outbox.rglob("*") if file.is_file()] == [dataplex.name]


def test_format_1_is_written_and_is_private(outbox):
    stored = event("a.b", parent="a")
    stored.inputs, stored.outputs = [InputDataset("db", "x"), InputDataset("db", "y")], [OutputDataset("db", "z")]
    store(transport({"type": "http", "url": "http://user:pw@127.0.0.1:5000"}, outbox), [stored])
    [file] = outbox.rglob("*.json")
    assert file.parent == outbox / "v1" / "http-127.0.0.1-5000-9d1a32905141"
    assert file.name[29:] == f"22845f283040-a450fc0a2f19-49c5f0b74456-{file.stat().st_size}-rca8c7f43da-w69c61.json"
    assert [stat.S_IMODE(path.stat().st_mode) for path in (file, *file.parents[:3])] == [0o600, 0o700, 0o700, 0o700]


@pytest.mark.parametrize("content", [b"", b'{"eventType": "STA', b"\xff\x00\xfe\x01"])
def test_a_damaged_file_costs_no_other_event(receiver, outbox, content, caplog):
    sender = transport(receiver.transport, outbox)
    store(sender, build())
    sorted(outbox.rglob("*.json"))[3].write_bytes(content)
    tally = backlog.replay(sender)
    assert (tally.backlog_delivered, tally.backlog_set_aside) == (11, 1)
    assert [record.levelname for record in caplog.records if "damaged" in record.message] == ["ERROR"]


def test_a_damaged_note_is_ignored(receiver, outbox):
    sender = transport(receiver.transport, outbox)
    store(sender, build())
    (outbox / "v1" / sender.routes[0].name / "trouble").write_text("[1")
    assert backlog.replay(sender).backlog_delivered == 12


def test_events_are_sent_in_order_when_the_outbox_cannot_be_made(receiver, outbox, caplog):
    outbox.write_text("a file is in the way")
    events = build()
    assert send(transport(receiver.transport, outbox), events).delivered == 12
    assert_all_in_order(receiver.events, events)
    assert "cannot store an event" in caplog.text
    with pytest.raises(OutboxError, match="Not a directory"):
        backlog.replay(transport(receiver.transport, outbox))


def test_a_write_that_fails_halfway_leaves_no_file_and_keeps_the_order(receiver, outbox):
    sender = transport(receiver.transport, outbox)
    old, new = build(number=1), build(number=2)
    store(sender, old)
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    shipment = sender.shipment()
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        for each in new:
            shipment.add(each)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert len([path for path in outbox.rglob("*") if path.is_file()]) == len(old)
    shipment.start()
    shipment.wait_for_own(Patience(10))
    assert shipment.close().delivered == 12
    assert_all_in_order(receiver.events, old + new)


def test_a_read_only_disk_stops_no_event(receiver, outbox, monkeypatch, caplog):
    sender = transport(receiver.transport, outbox)
    old, new = build(number=1), build(number=2)
    store(sender, old)

    def refuse(*_):  # Permissions would not bind root.
        raise OSError(errno.EROFS, os.strerror(errno.EROFS))

    for operation in ("write", "move", "remove"):
        monkeypatch.setattr(LocalFolder, operation, refuse)
    assert send(sender, new).delivered == 12
    assert_all_in_order(receiver.events, old + new)
    assert "Read-only file system" in caplog.text


def test_at_the_size_limit_stored_events_stay_and_new_ones_are_still_tried(receiver, outbox, caplog):
    receiver.fault = failing(503)
    sender = transport(receiver.transport, outbox, timeout=0.3, max_bytes=3000)
    tally = send(sender, build(nodes=20))
    assert tally.waiting + tally.lost == 42
    assert 3000 <= backlog.status(str(outbox), 3000)[0].waiting_bytes < 4000
    assert f"{tally.lost} lineage events are lost" in caplog.text
    assert send(sender, [event("next")]).lost == 1
    receiver.fault = None
    assert send(sender, [event("last")]).delivered == 1
    backlog.replay(sender)
    assert len(receiver.events) == tally.waiting + 1
    store(sender, [event("there is room again")])


def test_at_the_size_limit_the_oldest_events_that_were_set_aside_make_room(receiver, outbox, caplog):
    receiver.fault = failing(422)
    sender = transport(receiver.transport, outbox, timeout=0.3, max_bytes=3000)
    for number in range(12):
        assert send(sender, [event(f"refused{number:02d}")]).set_aside == 1
    store(sender, [event(f"waiting{number:02d}") for number in range(5)])
    receiver.fault = None
    backlog.replay(sender, set_aside=True)
    assert sorted(name for name, _ in steps(receiver.events)) == [
        *(f"refused{number:02d}" for number in range(9, 12)),
        *(f"waiting{number:02d}" for number in range(5)),
    ]
    assert "the oldest events that were set aside are deleted" in caplog.text
    assert backlog.status(str(outbox), 3000) == []
    assert not [path for path in outbox.rglob("*") if path.is_file()]


def test_a_file_transport_on_a_full_disk_keeps_no_torn_line(outbox, tmp_path):
    appended, events = tmp_path / "events.jsonl", build(nodes=1)
    files = [{"log_file_path": str(appended), "append": True}, {"log_file_path": str(tmp_path / "each")}]
    sender = transport({"type": "composite", "transports": [{"type": "file", **file} for file in files]}, outbox)
    store(sender, events)
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (500, limits[1]))  # The first event fits, and a part of the second.
    try:
        assert backlog.replay(sender, timeout=0.3).backlog_waiting == 6
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert backlog.replay(sender).backlog_delivered == 6
    lines = [f"{Serde.to_json(each)}\n" for each in events]
    assert appended.read_text() == "".join(lines)
    assert [file.read_text() for file in sorted(tmp_path.glob("each-*"))] == lines


def test_a_line_that_another_writer_tore_costs_no_event(outbox, tmp_path):
    file, emitted = tmp_path / "events.jsonl", event("job")
    file.write_text('{"eventType": "STA')
    send(transport({"type": "file", "log_file_path": f"file://{file}", "append": True}, outbox), [emitted])
    assert file.read_text().splitlines()[1:] == [Serde.to_json(emitted)]


def test_a_listing_that_misses_a_file_written_meanwhile_does_not_break_the_order(receiver, outbox, monkeypatch):
    sender = transport(receiver.transport, outbox)
    store(sender, [event("job", "START"), event("job", "COMPLETE")])
    listing, calls = Queue.listing, []

    def racing(queue, **options):
        found = listing(queue, **options)
        calls.append(found)
        del found.waiting[: len(calls) == 1]
        return found

    monkeypatch.setattr(Queue, "listing", racing)
    send(sender, [])
    assert steps(receiver.events) == [("job", "START"), ("job", "COMPLETE")]
