"""Google's real client for Dataplex, against a gRPC stand-in on loopback."""

from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import grpc
import pytest
from google.cloud import datacatalog_lineage_v1 as lineage
from google.cloud.datacatalog_lineage_v1.services.lineage import transports
from openlineage.client.event_v2 import JobEvent
from openlineage.client.facet_v2 import job_type_job, sql_job

from airflow_dql_lineage.delivery import backlog
from tests.delivery.events import assert_all_in_order, build, event, send, transport

DATAPLEX = {"type": "gcplineage", "project_id": "shop", "location": "eu"}


@pytest.fixture
def dataplex(monkeypatch):
    state = SimpleNamespace(events=[], parents=set(), refusal=None)

    def process(body, context):
        if state.refusal:
            context.abort(state.refusal, "refused")
        request = lineage.ProcessOpenLineageRunEventRequest
        fields = request.to_dict(request.deserialize(body))
        state.events.append(fields["open_lineage"])
        state.parents.add(fields["parent"])
        return b""

    methods = {"ProcessOpenLineageRunEvent": grpc.unary_unary_rpc_method_handler(process)}
    service = grpc.method_handlers_generic_handler("google.cloud.datacatalog.lineage.v1.Lineage", methods)
    server = grpc.server(ThreadPoolExecutor(2), [service])
    address, options = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}", [("grpc.enable_http_proxy", 0)]
    server.start()
    # Both clients get a channel to the stand-in, and so look for no credentials.
    client, async_client = lineage.LineageClient, lineage.LineageAsyncClient
    monkeypatch.setattr(
        lineage,
        "LineageClient",
        lambda: client(transport=transports.LineageGrpcTransport(channel=grpc.insecure_channel(address, options))),
    )
    monkeypatch.setattr(
        lineage,
        "LineageAsyncClient",
        lambda: async_client(
            transport=transports.LineageGrpcAsyncIOTransport(channel=grpc.aio.insecure_channel(address, options))
        ),
    )
    yield state
    server.stop(0).wait()


def dbt_build(number):
    events = build(number=number)
    for each in events:
        each.job.facets = {"jobType": job_type_job.JobTypeJobFacet("BATCH", "DBT", "MODEL")}
    return events


def test_it_gets_every_event_of_a_process(dataplex, outbox):
    sender, events = transport(DATAPLEX, outbox), dbt_build(0) + dbt_build(1)
    assert [send(sender, part).delivered for part in (events[:12], events[12:])] == [12, 12]
    assert_all_in_order(dataplex.events, events)
    assert dataplex.parents == {"projects/shop/locations/eu"}


def test_an_outage_keeps_the_events_and_a_refusal_sets_them_aside(dataplex, outbox):
    sender = transport(DATAPLEX, outbox, timeout=1)
    dataplex.refusal = grpc.StatusCode.UNAVAILABLE
    tally = send(sender, [event("job")])
    assert (tally.waiting, tally.reason) == (1, "gRPC UNAVAILABLE")
    dataplex.refusal = grpc.StatusCode.INVALID_ARGUMENT
    assert backlog.replay(sender).backlog_set_aside == 1


def test_an_event_over_the_size_limit_goes_without_its_largest_facet(dataplex, outbox):
    large = event("job")
    large.job.facets = {"sql": sql_job.SQLJobFacet("select " + "1, " * 2_000_000)}
    assert send(transport(DATAPLEX, outbox, timeout=20), [large]).delivered == 1
    assert list(dataplex.events[0]["run"]["facets"]) == ["extractionError"]


def test_an_event_that_the_transport_would_skip_is_not_called_delivered(dataplex, outbox):
    run_event = event("job")
    tally = send(transport(DATAPLEX, outbox), [JobEvent(eventTime=run_event.eventTime, job=run_event.job)])
    assert (tally.delivered, tally.set_aside, tally.reason) == (0, 1, "gcplineage takes only run events")
