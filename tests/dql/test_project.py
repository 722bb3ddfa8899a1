import json
import os
from datetime import UTC, datetime
from pathlib import Path

import pytest

from airflow_dql_lineage import create_emitter, emit_project_snapshot
from airflow_dql_lineage.dql import ManifestError
from tests.dql.manifests import BAKERY_DQL, block, datalex, manifest, snapshot
from tests.support.events import columns_of
from tests.support.receiver import failing

TOTALS = block("Order  Totals", "select total from orders", owner="Finance", description="All of them.")
CONTRACT = {"id": "sales.Order.revenue", "version": 1, "signature": {"outputs": [{"name": "total", "type": "decimal"}]}}


def owners(holder):
    return [owner["name"] for owner in holder["facets"]["ownership"]["owners"]]


def blocks_in(events):
    return {name.removeprefix("dql.block.") for name in events.written if name.startswith("dql.block.")}


def test_a_block_is_one_run_with_its_owner_and_description():
    events = snapshot(manifest(TOTALS), namespace="my team", event_time=datetime(2025, 3, 1, tzinfo=UTC))
    events.assert_well_ordered()
    start, end = events.of_job("dql.block_run.order_totals")
    assert start["run"]["runId"] == end["run"]["runId"]
    assert (end["job"]["namespace"], end["eventTime"]) == ("my team", "2025-03-01T00:00:00+00:00")
    (output,) = end["outputs"]
    assert (output["namespace"], output["name"]) == ("my=20team", "dql.block.order_totals")
    for holder in (end["job"], output):
        assert (owners(holder), holder["facets"]["documentation"]["description"]) == (["Finance"], "All of them.")
    assert {("dbt.raw_sales", "dbt.orders"), ("dbt.people", "dbt.customers")} <= events.table_edges


def test_version_3():
    node = {"uniqueId": "model.shop.orders", "name": "orders", "relation": '"shop"."marts"."orders_v2"'}
    content = manifest(block("b", "select total from marts.orders_v2"), manifestVersion=3, dbtImport=None)
    events = snapshot({**content, "dbtProvenance": {"nodes": {node["uniqueId"]: node}}})
    assert events.column_edges == {("dbt.orders", "total", "dql.block.b", "total")}


@pytest.mark.parametrize(
    ("statuses", "expected"), [(None, "a"), ("Review", "b"), (["certified", "review"], "ab"), (["all"], "abc")]
)
def test_block_statuses(statuses, expected):
    content = manifest(block("a", "select 1"), block("b", "select 1", "review"), block("c", "select 1", None))
    assert blocks_in(snapshot(content, block_statuses=statuses)) == set(expected)


def test_a_status_that_no_block_has_is_pointed_out(caplog):
    assert not blocks_in(snapshot(manifest(TOTALS), block_statuses=["certifed"]))
    assert "The blocks have: certified" in caplog.text


def test_colliding_names_stay_distinct_and_stable():
    kept, other = block("Net Sales", "select total from orders"), block("net_sales", "select id from customers")
    draft, twin = block("NET SALES", "select 1", "draft"), {**kept, "filePath": "eu/net.dql", "sql": "select 2 as a"}
    reader = block("r", 'select id from ref("net_sales")')
    events = snapshot(manifest(kept, other, reader))
    (suffixed,) = events.inputs("dql.block.r")
    assert (events.inputs("dql.block.net_sales"), events.inputs(suffixed)) == ({"dbt.orders"}, {"dbt.customers"})

    more = snapshot(manifest(draft, reader, other, kept, blockDeclarations=[twin, kept, other]), block_statuses="all")
    assert more.table_edges == events.table_edges
    assert len(blocks_in(more)) == len({one["job"]["name"] for one in more if "block_run" in one["job"]["name"]}) == 5


@pytest.mark.parametrize(
    ("contract", "binding", "source"),
    [
        ({}, {"kind": "dbt_model", "ref": "orders"}, "dbt.orders"),
        ({}, {"kind": "dbt_model", "ref": "model.shop.not_imported"}, "dbt.not_imported"),
        ({}, {"kind": "dbt_model", "ref": "not_imported"}, "dbt.not_imported"),
        ({}, {"kind": "dbt_source", "ref": "till.sales"}, "dbt.raw_sales"),
        ({}, {"kind": "table", "ref": "main.customers"}, "dbt.customers"),
        ({"dbt_contract": {"unique_id": "model.shop.customers"}}, {"ref": "orders"}, "dbt.customers"),
        ({"evidence": {"source_models": ["customers"]}}, None, "dbt.customers"),
    ],
)
def test_a_contract_comes_from_its_model(contract, binding, source):
    events = snapshot(manifest(), datalex=datalex(CONTRACT | contract, binding=binding))
    assert events.inputs("datalex.sales.Order.revenue") == {source}
    output = events.written["datalex.sales.Order.revenue"]
    assert (owners(output), columns_of(output)) == (["Sales"], {"total": "decimal"})


@pytest.mark.parametrize(("suffix", "version", "resolved"), [("", "2", True), ("@1", "1", True), ("@7", "7", False)])
def test_a_contracts_version_moves_to_its_facet(suffix, version, resolved):
    content = manifest({**TOTALS, "datalexContract": CONTRACT["id"] + suffix})
    events = snapshot(content, datalex=datalex(CONTRACT | {"version": 2}, CONTRACT))
    contract = events.last("order_totals")["inputs"][-1]
    assert (contract["name"], contract["facets"]["version"]["datasetVersion"]) == (
        "datalex.sales.Order.revenue",
        version,
    )
    assert bool(events.problems) != resolved


def test_without_datalex_the_contract_is_named_and_reported():
    events = snapshot(manifest({**TOTALS, "datalexContract": "sales.Order.revenue@1"}))
    assert events.inputs("dql.block.order_totals") == {"dbt.orders", "datalex.sales.Order.revenue"}
    assert events.problems == ["the contract sales.Order.revenue@1 is unresolved: no DataLex manifest is given"]


def test_dashboards_notebooks_and_apps():
    cells = [
        {"source": "select total from orders", "bindingPath": TOTALS["filePath"]},
        {"source": 'block "draft" { query = """...""" }', "blockName": "draft"},
        {"source": '@block("other")'},
        {"source": "select * from {{first}} join raw.raw_sales using (id)", "tableDependencies": ["first"]},
        {"source": "show tables"},
    ]
    app = {
        "name": "Till",
        "owners": ["Shop"],
        "notebooks": [{"path": "./notebooks/a.dqlnb"}],
        "members": [{"userId": "hunter2", "attributes": {"region": "hunter2"}}],
        "policies": [{"id": "hunter2", "allowedUsers": ["hunter2"]}],
        "rlsBindings": [{"role": "hunter2"}],
        "schedules": [{"deliver": [{"kind": "email", "to": ["hunter2"]}, {"kind": "webhook", "url": "hunter2"}]}],
    }
    tiles = {"blockIds": [TOTALS["name"]] * 2 + ["draft"], "blockPathRefs": ["other"], "unresolvedRefs": ["gone"]}
    content = manifest(
        *(TOTALS, block("other", "select 1 as a"), block("draft", "select id from customers", "draft")),
        notebooks={"notebooks/a.dqlnb": {"title": "A Look", "ownerDomain": "sales", "cells": cells}},
        dashboards={"till/day": {"id": "day", "appId": "till", "title": "Today", **tiles}},
        apps={"till": app},
        domains={"sales": {"owner": "Sales"}},
    )
    events = snapshot(content)
    shown = {"dql.block.order_totals", "dql.block.other"}
    assert events.inputs("dql.dashboard.till.day") == shown
    assert events.inputs("dql.notebook.a_look") == shown | {"dbt.customers", "dbt.raw_sales"}
    assert events.inputs("dql.app.till") == {"dql.dashboard.till.day", "dql.notebook.a_look"}
    products = [events.written[name] for name in ("dql.dashboard.till.day", "dql.notebook.a_look", "dql.app.till")]
    assert [owners(one) for one in products] == [["Shop"], ["Sales"], ["Shop"]]
    assert [one["facets"]["documentation"]["description"] for one in products] == ["Today", "A Look", "Till"]
    assert events.problems == ["the block gone is not in the manifest"]
    assert "hunter2" not in json.dumps(events)


def test_the_manifests_own_errors_are_shown(caplog):
    found = [{"severity": level, "filePath": "a.dql", "message": f"An {level}"} for level in ("error", "warning")]
    assert blocks_in(snapshot(manifest(TOTALS, diagnostics=found)))
    assert caplog.messages == ["DQL reports an error in a.dql: An error"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "does not exist"),
        (b"", "is empty"),
        (b'{"manifestVersion": 2, "blocks": {', "truncated or is not JSON.*line 1"),
        (b'{"project": "caf\xe9"}', "UTF-8"),
        (b"[" * 100_000, "nested too deeply"),
        ([], "not a DQL manifest"),
        ({"metadata": {}, "nodes": {}}, "it is dbt's"),
        ({"datalexVersion": "1"}, "it is DataLex's"),
        (manifest(manifestVersion=4), "unknown manifest version 4"),
        (manifest(blocks=[]), r"Expected `object`, got `array` - at `\$.blocks`"),
        (manifest(block("a", sql=7)), r"\.sql`"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named_with_the_cause(content, cause):
    if content is not None:
        Path("given.json").write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    with pytest.raises(ManifestError, match=f"^given.json .*{cause}"):
        snapshot("given.json")


@pytest.mark.parametrize(
    ("content", "cause"), [(manifest(), "not a DataLex"), (datalex() | {"manifestSpecVersion": "2.0"}, "version 2.0")]
)
def test_a_bad_datalex_manifest(content, cause):
    with pytest.raises(ManifestError, match=cause):
        snapshot(manifest(), datalex=content)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_manifest_as_windows_saves_it(encoding):
    text = json.dumps(manifest(block("Café", "select total\r\nfrom orders")), indent=1, ensure_ascii=False)
    Path("dql-manifest.json").write_text(text, encoding=encoding, newline="\r\n")
    assert snapshot(".").lineage("dql.block.café") == {"total": {"orders.total"}}


def test_the_examples_manifests_have_nothing_unresolved():
    events = snapshot(BAKERY_DQL, block_statuses="all")
    assert not events.problems
    assert events.inputs("datalex.sales.Sale.weekly_revenue") == {"dbt.daily_sales"}


def test_a_snapshot_counts_what_was_delivered_and_what_waits(receiver):
    content = manifest(block("b", "select 1 as a from gone"), models=[])
    result = emit_project_snapshot(create_emitter(receiver.url, "shop"), content)
    assert (result.delivered, result.waiting, len(result.problems)) == (2, 0, 1)
    assert [event["job"]["namespace"] for event in receiver.events] == ["shop", "shop"]

    receiver.fault = failing(500)
    os.environ["AIRFLOW__DQL_LINEAGE__DELIVERY_TIMEOUT"] = "0.5"
    result = emit_project_snapshot(create_emitter(receiver.url), content)
    assert (result.delivered, result.waiting) == (0, 2)
    assert emit_project_snapshot(create_emitter(), "never read").delivered == 0
