"""dbt between two of Airflow's SQL operators, on a real Postgres, with secrets planted all around."""

import itertools
import json
import uuid
from urllib.parse import urlsplit

import pytest
import requests

from tests.support.cluster import PostgresDatabase
from tests.support.events import Events, columns_of
from tests.support.marquez import Marquez
from tests.support.projects import write_project
from tests.support.receiver import Receiver

pytestmark = pytest.mark.slow

PROFILES = """
shop:
  target: dev
  outputs:
    dev: {{type: postgres, host: {0.hostname}, port: {0.port}, user: {0.username}, password: '{0.password}',
          dbname: {1}, schema: marts, threads: 2}}
    duck:
      type: duckdb
      path: "md:shop?motherduck_token=CREDENTIAL-motherduck"
      config_options: {{autoinstall_known_extensions: false, autoload_known_extensions: false, allow_nothing: true}}
"""
FILES = {
    "models/staged.sql": """
        {{ config(materialized='materialized_view') }}
        select id, cents / 100.0 as pounds, 'MARKER-literal' as a, '{{ var("x") }}{{ env_var("PLAIN") }}' as b
        from orders
    """,
    "models/Totals.sql": "select sum(pounds) as \"Total\" from {{ ref('staged') }}",
    "models/totals_view.sql": "{{ config(materialized='view') }} select \"Total\" as total from {{ ref('Totals') }}",
    "models/broken.sql": "select note::int as number from public.orders",
}
DAG = """
from airflow.providers.common.sql.operators.sql import SQLExecuteQueryOperator as Sql

common = dict(
    project_dir="project",
    vars={"x": "MARKER-var"},
    env={"PLAIN": "MARKER-env", "PG_PW": "CREDENTIAL-env", "DBT_ENV_SECRET_KEY": "CREDENTIAL-secret"},
)
(
    Sql(task_id="create", conn_id="pg", sql=[
        "create table landing as select 1 as id, 250 as cents, 'MARKER' || '-row' as note",
        "create table orders (id int, cents int, note text)",
        "create table report (total numeric)",
    ], show_return_value_in_logs=False)
    >> Sql(task_id="load", conn_id="pg", sql="insert into orders select id, cents, note from landing")
    >> DbtBuildOperator(task_id="build", exclude="broken", emit_table_assets=True, **common)
    >> Sql(task_id="publish", conn_id="pg", sql="insert into report select total from marts.totals_view")
    >> DbtRunOperator(task_id="broken", select="broken", **common)
    >> DbtRunOperator(task_id="duck", profile_config=ProfileConfig("shop", "duck"), trigger_rule="all_done", **common)
)
"""


@pytest.fixture(scope="module")
def run(new_airflow, postgres_url):
    """The receiver is down meanwhile, so our tasks' events stay in the outbox."""
    airflow = new_airflow()
    with PostgresDatabase(postgres_url) as url, Receiver() as receiver:
        address = urlsplit(url)
        database = address.path.lstrip("/")
        write_project(airflow.home / "dags", FILES | {"profiles.yml": PROFILES.format(address, database)})
        airflow.send_to({"type": "airflow_dql_lineage.OutboxTransport", "transport": receiver.transport})
        airflow.env |= {
            "AIRFLOW_CONN_PG": url.replace("postgresql:", "postgres:"),
            "AIRFLOW__OPENLINEAGE__NAMESPACE": f"test-{uuid.uuid4()}",
            "AIRFLOW__DQL_LINEAGE__DELIVERY_TIMEOUT": "0.5",
        }
        receiver.go_down()
        run = airflow.run_dag(DAG)
        assert {task for task, state in run.states.items() if state != "success"} == {"broken", "duck"}, run.log
        stored = [file for file in (airflow.home / "dql_lineage" / "outbox").rglob("*") if file.is_file()]
        run.outbox = "".join(file.read_text() for file in stored)
        receiver.come_back()
        replay = airflow.command("outbox", "replay", program="dql-lineage")
        assert replay.returncode == 0, replay.stdout
        run.events = Events(receiver.events)
    run.airflow, run.address, run.database = airflow, address, database
    run.namespace = f"postgres://{address.hostname}:{address.port}"
    return run


def chain(run):
    names = ("public.landing", "public.orders", "marts.staged", "marts.Totals", "marts.totals_view", "public.report")
    return [f"{run.database}.{name}" for name in names]


def test_sql_operators_and_dbt_make_one_graph(run):
    tables = chain(run)
    assert set(itertools.pairwise(tables)) <= run.events.table_edges
    assert {dataset["namespace"] for dataset in run.events.datasets} == {run.namespace}
    run.events.assert_well_ordered()


def test_the_sql_operators_queries_are_not_taken_for_ours(run):
    assert {event["job"]["facets"]["jobType"]["jobType"] for event in run.events.of_task("build")} == {"TASK", "MODEL"}


def test_table_assets_do_not_make_the_task_a_second_producer(run):
    assert any(uri.endswith("/marts/staged") for (uri,) in run.airflow.query("select uri from asset"))
    own = [event for event in run.events if event["job"]["name"] == "dag.build"]
    assert [(event["eventType"], event["outputs"]) for event in own] == [("START", []), ("COMPLETE", [])]


def test_types_and_row_counts_are_postgress(run):
    staged, totals = (run.events.written[name] for name in chain(run)[2:4])
    assert columns_of(staged) == {"id": "integer", "pounds": "numeric", "a": "text", "b": "text"}
    assert totals["outputFacets"]["outputStatistics"]["rowCount"] == 1


def test_nothing_planted_is_in_an_event_or_the_outbox(run):
    ours = json.dumps([run.events.of_task(task) for task in ("build", "broken", "duck")])
    assert "dag.build.model.shop.staged" in run.outbox
    for planted in ("MARKER-", "CREDENTIAL", run.address.password):
        assert planted not in ours
        assert planted not in run.outbox


def test_no_credential_is_in_the_log_or_airflows_database(run):
    stored = repr(
        run.airflow.query("select rendered_fields from rendered_task_instance_fields")
        + run.airflow.query("select data from serialized_dag")
    )
    assert "MARKER-row" in run.log
    assert "PG_PW" in stored
    for credential in ("CREDENTIAL", run.address.password):
        assert credential not in run.log
        assert credential not in stored


@pytest.mark.marquez
def test_marquez_walks_from_a_marts_column_back_to_its_source(run, marquez_url):
    for event in run.events:
        requests.post(f"{marquez_url}/api/v1/lineage", json=event, timeout=60).raise_for_status()
    marquez, tables = Marquez(marquez_url), chain(run)
    assert set(itertools.pairwise(tables)) <= marquez.table_edges(run.namespace, tables[0])
    assert marquez.upstream_columns(run.namespace, tables[4], "total") >= {
        (tables[3], "Total"),
        (tables[2], "pounds"),
        (tables[1], "cents"),
    }
