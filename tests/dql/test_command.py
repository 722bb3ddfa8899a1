import json
import os
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

from airflow_dql_lineage import DqlLineageError
from airflow_dql_lineage.cli.snapshot import snapshot as command
from tests.dql.manifests import BAKERY_DQL, Snapshot, block, datalex, manifest, snapshot
from tests.support.dbt import run_dbt
from tests.support.projects import fingerprint, write_project


def run(*arguments):
    return CliRunner().invoke(command, [str(argument) for argument in arguments], catch_exceptions=False)


def test_options_and_a_file_of_events():
    arguments = [
        "--block-status",
        "draft",
        "--block-status",
        "review",
        "--namespace",
        "shop",
        "--out",
        "a/events.jsonl",
    ]
    assert run(BAKERY_DQL / "dql-manifest.json", *arguments).exit_code == 0
    events = Snapshot.read("a/events.jsonl")
    assert [name for name in events.written if "block" in name] == ["dql.block.lapsed_customers"]
    assert {one["namespace"] for one in events.datasets} == {"shop"}


def test_it_sends_to_the_configured_receiver(receiver):
    with pytest.raises(DqlLineageError, match="nowhere to send"):
        run(BAKERY_DQL)
    os.environ["OPENLINEAGE_URL"] = f"{receiver.url}/api/v1/lineage"
    assert run(BAKERY_DQL).exit_code == 0
    assert Snapshot(receiver.events).table_edges == snapshot(BAKERY_DQL).table_edges
    assert {path for path, _ in receiver.requests} == {"/api/v1/lineage"}


@pytest.mark.parametrize("name", ["dql-manifest.json", "datalex-manifest.json"])
def test_it_does_not_overwrite_what_it_reads(name):
    shutil.copytree(BAKERY_DQL, "dql")
    assert "overwrite" in run("dql", "--out", f"dql/{name}").output
    assert Path("dql", name).read_bytes() == (BAKERY_DQL / name).read_bytes()


FILES = {
    "models/sources.yml": "sources: [{name: till, schema: raw, tables: [{name: sales, identifier: Sales_2025}]}]",
    "models/paid.sql": "{{ config(materialized='ephemeral') }} "
    "select id, cents as total from {{ source('till', 'sales') }}",
    "models/orders.sql": "{{ config(alias='fct_orders', schema='marts') }} select * from {{ ref('paid') }}",
}
SETUP = "create schema raw; create table raw.Sales_2025 (id int, cents int); create table Targets (id int, goal int)"
BLOCKS = [
    block("star", "select * from FCT_ORDERS", datalexContract="sales.Order.revenue"),
    block("joined", "select total / goal as share from {{ ref('orders') }} join targets using (id)"),
    block("raw", "select cents from {{ source('till', 'sales') }}, nowhere"),
    block("inlined", "select total as cents from {{ ref('paid') }}"),
]


@pytest.mark.slow
def test_given_the_dbt_project_the_snapshot_joins_dbts_graph(tmp_path):
    project = write_project(tmp_path, FILES, SETUP)
    built = run_dbt(project, artifacts_dir=tmp_path / "artifacts").events
    Path("dql.json").write_text(json.dumps(manifest(*BLOCKS)))
    Path("lex.json").write_text(json.dumps(datalex({"id": "sales.Order.revenue"}, binding={"ref": "paid"})))
    before = fingerprint(project)

    assert run("dql.json", "--dbt-project", project, "--datalex", "lex.json", "--out", "events.jsonl").exit_code == 0

    assert fingerprint(project) == before
    events, orders, sales = Snapshot.read("events.jsonl"), "warehouse.main_marts.fct_orders", "warehouse.raw.Sales_2025"
    assert all(name.startswith(("dql.", "datalex.")) for name in events.written)
    assert events.inputs("dql.block.joined") == {orders, "warehouse.main.Targets"}
    assert events.inputs("dql.block.raw") == {sales, "nowhere"}
    assert events.inputs("datalex.sales.Order.revenue") == events.inputs("dql.block.inlined") == {sales}
    assert events.lineage("dql.block.star") == {"id": {"fct_orders.id"}, "total": {"fct_orders.total"}}
    assert events.lineage("dql.block.joined") == {"share": {"fct_orders.total", "Targets.goal"}}
    assert events.lineage("dql.block.inlined") == {}
    ours, dbts = (next(one for one in some.datasets if one["name"] == orders) for some in (events, built))
    dbts["facets"].pop("lifecycleStateChange", None)  # Only the run that wrote it has this.
    assert (ours["namespace"], ours["facets"]) == (dbts["namespace"], dbts["facets"])

    # With a target folder, the name of the warehouse stands in for dbt and the profile.
    shutil.copytree(tmp_path / "artifacts", project / "target")
    (project / "profiles.yml").unlink()
    run("dql.json", "--dbt-project", project, "--dataset-namespace", dbts["namespace"], "--out", "events.jsonl")
    for offline in (
        Snapshot.read("events.jsonl"),
        snapshot("dql.json", dbt_project=project, dataset_namespace=dbts["namespace"]),
    ):
        read = offline.last("star")["inputs"][0]
        assert (read["namespace"], read["name"], "schema" in read["facets"]) == (dbts["namespace"], orders, False)
