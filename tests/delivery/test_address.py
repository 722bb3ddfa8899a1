"""One address is one destination, wherever it is given."""

import pytest
from click.testing import CliRunner
from openlineage.client import OpenLineageClient

from airflow_dql_lineage import create_emitter
from airflow_dql_lineage.cli.destination import open_sink
from airflow_dql_lineage.cli.outbox import outbox as command
from tests.delivery.events import event, send, steps, store, transport
from tests.support.receiver import failing


def run(*arguments):
    return CliRunner().invoke(command, list(map(str, arguments)), catch_exceptions=False)


@pytest.mark.parametrize("prefix", ["", "/catalog"])
@pytest.mark.parametrize("ending", ["", "/", "/api/v1/lineage", "/api/v1/lineage/"])
def test_all_ways_in_post_to_one_place(receiver, outbox, monkeypatch, prefix, ending):
    address = receiver.url + prefix + ending
    create_emitter(address, outbox=outbox).emit(event("argument"))
    store(transport({"type": "http", "url": f"{receiver.url}{prefix}/"}, outbox), [event("replay")])
    assert run("replay", "--url", address, "--outbox", outbox).exit_code == 0
    monkeypatch.setenv("OPENLINEAGE_URL", address)
    create_emitter(outbox=outbox).emit(event("variable"))
    with open_sink(None) as emit:
        emit(event("command"))
    send(transport(OpenLineageClient().transport, outbox), [event("provider")])  # As Airflow's provider makes it.
    assert [name for name, _ in steps(receiver.events)] == ["argument", "replay", "variable", "command", "provider"]
    assert {path for path, _ in receiver.requests} == {f"{prefix}/api/v1/lineage"}


@pytest.mark.parametrize(
    ("settings", "path"),
    [
        ({"url": "/api/v1/lineage"}, "/api/v1/lineage"),
        ({"url": "/api/v1/lineage", "endpoint": ""}, "/api/v1/lineage"),
        ({"url": "/api"}, "/api/v1/lineage"),
        ({"url": "/catalog/", "endpoint": "/in"}, "/in"),
    ],
)
def test_a_transports_url_is_read_as_the_client_does_unless_it_is_the_whole_endpoint(receiver, outbox, settings, path):
    send(transport({"type": "http", **settings, "url": receiver.url + settings["url"]}, outbox), [event("job")])
    assert [posted for posted, _ in receiver.requests] == [path]


def test_an_emitters_outbox_is_shown_and_sent_without_airflows_settings(receiver, outbox, monkeypatch):
    receiver.fault = failing(422)
    create_emitter(receiver.url, outbox=outbox).emit(event("job"))
    options = ("--url", receiver.url, "--outbox", outbox)
    hint = (
        f"1 set aside; to try them again: dql-lineage outbox replay --url {receiver.url} --outbox {outbox} --set-aside"
    )
    assert hint in run("status", *options).output
    assert "not configured" not in run("status", *options).output
    assert run("replay", *options, "--set-aside").exit_code == 1
    receiver.fault = None
    monkeypatch.setenv("OPENLINEAGE_API_KEY", "key")
    assert run("replay", *options, "--set-aside").output == "1 delivered, 0 waiting, 0 set aside\n"
    assert receiver.requests[-1][1]["Authorization"] == "Bearer key"


def test_replay_follows_the_endpoint_variable_and_fails_while_anything_waits(receiver, outbox, monkeypatch):
    store(transport({"type": "http", "url": receiver.url, "endpoint": "custom"}, outbox), [event("waits")])
    assert run("replay", "--url", receiver.url, "--outbox", outbox).exit_code == 1
    monkeypatch.setenv("OPENLINEAGE_ENDPOINT", "custom")
    result = run("replay", "--url", receiver.url, "--outbox", outbox)
    assert (result.exit_code, result.output) == (0, "1 delivered, 0 waiting, 0 set aside\n")
