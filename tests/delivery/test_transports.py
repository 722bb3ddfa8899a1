"""The transports that the outbox wraps."""

import asyncio
import json
import logging
import subprocess
import sys

import pytest
from openlineage.client import OpenLineageClient, event_v2
from openlineage.client.facet_v2 import parent_run, schema_dataset
from openlineage.client.serde import Serde
from openlineage.client.transport import KafkaTransport, Transport
from openlineage.client.transport.http import TokenProvider
from openlineage.client.transport.transform import EventTransformer

from airflow_dql_lineage.delivery import OutboxConfig, OutboxError, backlog
from airflow_dql_lineage.delivery.serialise import revive
from tests.delivery.events import assert_all_in_order, build, event, run_id, send, steps, store, transport
from tests.support.receiver import Receiver, failing

SECRET = "s3cr3t-marker"


class CountingTokens(TokenProvider):
    issued = 0

    def get_bearer(self):
        self.issued += 1
        return f"Bearer {SECRET}-{self.issued}"


class BrokenTokens(TokenProvider):
    def get_bearer(self):
        raise RuntimeError(f"cannot exchange {SECRET}")


class Leaky(Transport):
    def emit(self, event):
        raise ValueError(f"cannot reach https://user:{SECRET}@host")


class TiedToItsLoop(Transport):
    loop = None

    def emit(self, event):
        self.loop = self.loop or asyncio.get_event_loop()
        assert asyncio.get_event_loop() is self.loop
        self.loop.run_until_complete(asyncio.sleep(0))


class Anonymiser(EventTransformer):
    def transform(self, event):
        if event.job.name == "unexpected":
            raise KeyError(SECRET)
        event.job.name = event.job.name.replace(SECRET, "hidden")
        return None if event.job.name == "dropped" else event


def everything_in(outbox):
    return "".join(str(path) + (path.read_text() if path.is_file() else "") for path in outbox.rglob("*"))


def test_any_client_can_name_it(receiver, outbox):
    config = {"type": "airflow_dql_lineage.delivery.OutboxTransport", "outbox": str(outbox)}
    client = OpenLineageClient(config={"transport": {**config, "transport": receiver.transport}})
    emitted = event("job")
    client.emit(emitted)
    assert receiver.events == [json.loads(Serde.to_json(emitted))]


def test_it_does_not_import_airflow():
    code = (
        "import sys, airflow_dql_lineage.delivery.backlog as b; b.OutboxTransport; sys.exit('airflow' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("settings", "advice"),
    [
        ({"url": "http://127.0.0.1"}, "needs the transport to wrap"),
        ({"transport": {"type": "console"}, "folder": "x"}, "no setting folder"),
        ({"transport": {"type": "console"}, "delivery_timeout": "5s"}, "must be numbers"),
    ],
)
def test_a_wrong_configuration_is_explained(settings, advice):
    with pytest.raises(OutboxError, match=advice):
        OutboxConfig.from_dict(settings)


def test_a_mistyped_timeout_in_airflows_settings_costs_no_events(monkeypatch, caplog):
    monkeypatch.delitem(sys.modules, "airflow", raising=False)  # Other tests may have loaded it.
    monkeypatch.setenv("AIRFLOW__DQL_LINEAGE__DELIVERY_TIMEOUT", "10s")
    assert OutboxConfig({"type": "console"}).delivery_timeout == 5
    assert "delivery_timeout must be a number" in caplog.text


def test_http_settings_apply_and_a_token_is_fetched_for_each_delivery(receiver, outbox):
    auth = {"type": f"{__name__}.CountingTokens"}
    settings = {"endpoint": "in", "compression": "gzip", "custom_headers": {"X-Tenant": "a"}, "auth": auth}
    send(transport({**receiver.transport, **settings}, outbox), [event("job"), event("job", "COMPLETE")])
    seen = [(path, h["Authorization"], h["X-Tenant"], h["Content-Encoding"]) for path, h in receiver.requests]
    assert seen == [("/in", f"Bearer {SECRET}-{n}", "a", "gzip") for n in (1, 2)]


def test_a_redirect_that_keeps_the_event_is_followed(receiver, outbox):
    with Receiver() as moved:
        receiver.fault = failing((308, {"Location": f"{moved.url}/api/v1/lineage"}))
        assert send(transport(receiver.transport, outbox), [event("job")]).delivered == 1
        assert steps(moved.events) == [("job", "START")]


@pytest.mark.parametrize("case", ["refused", "down", "token", "custom", "header"])
def test_no_credential_reaches_the_outbox_a_log_or_the_callback(receiver, outbox, caplog, case):
    caplog.set_level(logging.INFO)
    url = receiver.url.replace("//", f"//user:{SECRET}@")
    wrapped = {"type": "http", "url": url, "endpoint": f"{SECRET}/in?key={SECRET}"}
    wrapped["auth"] = {"type": f"{__name__}.BrokenTokens" if case == "token" else "api_key", "apiKey": SECRET}
    wrapped["custom_headers"] = {"X-Key": f"{SECRET}\n" if case == "header" else SECRET}
    receiver.fault = failing(400)
    if case == "down":
        receiver.go_down()
    errors = []
    sender = transport(Leaky() if case == "custom" else wrapped, outbox, timeout=0.3, on_error=errors.append)
    tally = send(sender, [event("job")])
    assert tally.waiting + tally.set_aside == 1
    assert errors
    assert SECRET not in f"{everything_in(outbox)} {caplog.text} {errors} {tally} {backlog.status(str(outbox))}"


@pytest.mark.parametrize("kind", ["async_http", "datadog"])
def test_transports_that_hide_failures_lose_nothing(receiver, outbox, kind):
    receiver.fault = failing(503)
    sender = transport({"type": kind, "url": receiver.url, "site": receiver.url, "apiKey": "k"}, outbox, timeout=0.2)
    events = build()
    assert send(sender, events).waiting == 12
    receiver.fault = None
    backlog.replay(sender)
    sender.close()
    assert_all_in_order(receiver.events, events)


def test_a_custom_transport_keeps_one_event_loop(outbox):
    sender = transport(TiedToItsLoop(), outbox)
    assert [send(sender, build(number=number)).delivered for number in range(2)] == [12, 12]


def test_each_part_of_a_composite_gets_each_event_once(receiver, outbox):
    with Receiver(fault=failing(503)) as second:
        sender = transport({"type": "composite", "transports": [receiver.transport, second.transport]}, outbox, 0.5)
        events = build()
        send(sender, events)
        second.fault = None
        backlog.replay(sender)
        assert_all_in_order(receiver.events, events)
        assert_all_in_order(second.events, events)


def test_a_composite_that_fails_over_sends_to_one(receiver, outbox):
    with Receiver(fault=failing(503)) as first, Receiver() as third:
        parts = [first.transport, receiver.transport, third.transport]
        sender = transport({"type": "composite", "transports": parts, "continue_on_success": False}, outbox)
        assert send(sender, build()).delivered == 12
        assert (len(receiver.events), third.events) == (12, [])


def test_a_transformer_runs_before_storing(receiver, outbox):
    wrapped = {"type": "transform", "transformer_class": f"{__name__}.Anonymiser", "transport": receiver.transport}
    sender = transport(wrapped, outbox)
    store(sender, [event(SECRET), event("dropped")])
    assert SECRET not in everything_in(outbox)
    backlog.replay(sender)
    assert steps(receiver.events) == [("hidden", "START")]


def test_a_transformer_that_raises_costs_only_its_own_destination(receiver, outbox):
    with Receiver() as first:
        broken = {"type": "transform", "transformer_class": f"{__name__}.Anonymiser", "transport": first.transport}
        sender = transport({"type": "composite", "transports": [broken, receiver.transport]}, outbox)
        tally = send(sender, [event("unexpected")])
    assert (tally.lost, tally.delivered, first.events, len(receiver.events)) == (1, 1, [], 1)


def test_a_file_transport_gets_what_it_would_without_the_outbox(outbox, tmp_path):
    file, events = tmp_path / "later" / "events.jsonl", build()
    sender = transport({"type": "file", "log_file_path": str(file), "append": True}, outbox, timeout=0.2)
    assert send(sender, events).waiting == 12
    file.parent.mkdir()
    backlog.replay(sender)
    assert file.read_text().splitlines() == [Serde.to_json(each) for each in events]


def test_stored_events_come_back_as_the_clients_classes():
    schema = {"schema": schema_dataset.SchemaDatasetFacet([schema_dataset.SchemaDatasetFacetFields("größe")])}
    child = event("dag.task.node", parent="dag.task")
    child.outputs = [event_v2.OutputDataset("db", "t", facets=schema)]
    child.run.facets["parent"].root = parent_run.Root(
        parent_run.RootRun(run_id("dag", 0)), parent_run.RootJob("test", "dag")
    )
    static = event_v2.DatasetEvent(eventTime=child.eventTime, dataset=event_v2.StaticDataset("db", "t", facets=schema))
    kafka = object.__new__(KafkaTransport)  # Its constructor wants a broker.
    for original in (child, static, event_v2.JobEvent(eventTime=child.eventTime, job=child.job)):
        revived = revive(Serde.to_json(original).encode())
        assert (type(revived), Serde.to_json(revived)) == (type(original), Serde.to_json(original))
        assert kafka._get_message_key(revived) == kafka._get_message_key(original)


def test_a_backlog_goes_to_another_destination_only_on_request(receiver, outbox):
    with Receiver() as former:
        before = transport(former.transport, outbox)
    events, now = build(), transport(receiver.transport, outbox)
    store(before, events)
    assert backlog.replay(now).backlog_delivered == 0
    with pytest.raises(OutboxError, match="no destination"):
        backlog.redirect(now, "../elsewhere")
    backlog.redirect(now, before.routes[0].name)
    backlog.replay(now)
    assert_all_in_order(receiver.events, events)


def test_a_new_credential_is_the_same_destination(receiver, outbox):
    store(transport({**receiver.transport, "auth": {"type": "api_key", "apiKey": "old"}}, outbox), [event("job")])
    backlog.replay(transport({"type": "http", "url": receiver.url.replace("//", "//u:new@") + "/"}, outbox))
    assert len(receiver.events) == 1
