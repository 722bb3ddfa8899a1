"""The real Kafka client, against the mock cluster that is built into it."""

import json
import socket

import confluent_kafka
import pytest
from openlineage.client.facet_v2 import sql_job
from openlineage.client.transport.transform import EventTransformer

from airflow_dql_lineage.delivery import backlog
from tests.delivery.events import assert_all_in_order, build, event, eventually, send, transport


class Unchanged(EventTransformer):
    def transform(self, event):
        return event


@pytest.fixture
def broker():
    """The address of a cluster, which lives as long as the producer that holds it."""
    holder = confluent_kafka.Producer({"test.mock.num.brokers": 1, "log_level": 0})
    [found] = holder.list_topics("lineage", timeout=20).brokers.values()
    yield f"{found.host}:{found.port}"
    holder.flush()


@pytest.fixture
def dead_broker():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{unused.getsockname()[1]}"


@pytest.fixture(autouse=True)
def _made_up_aws_keys(monkeypatch):
    """MSK's token is signed locally."""
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "testing")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "testing")


def kafka(address, kind="kafka", **settings):
    config = {"bootstrap.servers": address, "log_level": 0, **settings}
    return {"type": kind, "topic": "lineage", "region": "us-east-1", "config": config}


def messages(broker, count):
    consumer = confluent_kafka.Consumer({"bootstrap.servers": broker, "group.id": "test", "fetch.wait.max.ms": 10})
    partitions = consumer.list_topics("lineage", timeout=20).topics["lineage"].partitions
    consumer.assign([confluent_kafka.TopicPartition("lineage", number, 0) for number in partitions])
    found = consumer.consume(count, timeout=20) + consumer.consume(1, timeout=0.1)
    consumer.close()
    return found


def test_events_that_no_broker_took_stay_and_go_later_in_order(broker, dead_broker, outbox):
    events, errors = build(), []
    down = transport(kafka(dead_broker), outbox, timeout=0.2, on_error=errors.append)
    with down.batch() as tally:
        for each in events:
            down.emit(each)
        eventually(lambda: errors)  # With the default timeout.
    assert (tally.delivered, tally.waiting, tally.reason) == (0, 12, "Kafka MSG_TIMED_OUT")
    up = transport(kafka(broker), outbox)
    backlog.redirect(up, down.routes[0].name)
    eventually(lambda: not backlog.replay(up).backlog_waiting)
    found = messages(broker, 12)
    assert_all_in_order([json.loads(each.value()) for each in found], events)
    assert {each.key() for each in found} == {b"run:test/task"}
    assert up.close()


@pytest.mark.parametrize("case", ["no flush", "msk-iam", "transform in a failover"])
def test_no_other_way_to_kafka_hides_a_failure(dead_broker, outbox, case):
    wrapped = kafka(dead_broker, "msk-iam" if case == "msk-iam" else "kafka", **{"message.timeout.ms": 100})
    if case == "no flush":
        wrapped["flush"] = False
    elif case != "msk-iam":
        wrapped = {"type": "transform", "transformer_class": f"{__name__}.Unchanged", "transport": wrapped}
        wrapped = {"type": "composite", "transports": [wrapped], "continue_on_success": False}
    errors = []
    sender = transport(wrapped, outbox, timeout=0, on_error=errors.append)
    with sender.batch() as tally:
        sender.emit(event("job"))
        eventually(lambda: errors)
    assert (tally.delivered, tally.waiting, tally.reason) == (0, 1, "Kafka MSG_TIMED_OUT")


def test_msk_logs_in_with_its_token(broker, outbox, monkeypatch):
    """The mock cluster speaks neither TLS nor SASL, so the login is checked and then left out."""
    producer, logins = confluent_kafka.Producer, []

    def without_login(settings):
        logins.append((settings.pop("security.protocol"), settings.pop("sasl.mechanism"), settings.pop("oauth_cb")()))
        return producer(settings)

    monkeypatch.setattr(confluent_kafka, "Producer", without_login)
    assert send(transport(kafka(broker, "msk-iam"), outbox, timeout=20), [event("job")]).delivered == 1
    assert (len(messages(broker, 1)), logins[-1][:2]) == (1, ("SASL_SSL", "OAUTHBEARER"))


def test_a_message_that_is_too_large_goes_without_its_largest_facet(broker, outbox):
    large = event("job")
    large.job.facets = {"sql": sql_job.SQLJobFacet("select " + "1, " * 400_000)}
    assert send(transport(kafka(broker), outbox, timeout=20), [large]).delivered == 1
    [sent] = (json.loads(each.value()) for each in messages(broker, 1))
    assert "sql of the job" in sent["run"]["facets"]["extractionError"]["errors"][0]["errorMessage"]
