"""One DAG, since each takes long to start: the snapshot and Python steps, on Postgres, read back from Marquez."""

import json
import os
import shutil
import uuid
from itertools import pairwise

import psycopg
import pytest
from sqlalchemy import make_url

from tests.dql.manifests import BAKERY_DQL
from tests.support.marquez import Marquez
from tests.support.projects import BAKERY

pytestmark = pytest.mark.slow

DAG = """
import os, psycopg
from airflow.providers.common.compat.sdk import task

emitter = create_emitter()

@task
def export():
    with psycopg.connect(os.environ["WAREHOUSE"]) as connection:
        sql = "create table takings as select order_date, revenue as taken from marts.daily_sales"
        found = sql_datasets(sql, connection)
        with emitter.wrap("takings", found.inputs, found.outputs):
            connection.execute(sql)

@task
def silenced():
    with emitter.wrap("silenced_step"):
        pass

DbtBuildOperator(task_id="build", project_dir="bakery") >> [
    export(),
    DqlSnapshotOperator(task_id="snapshot", manifest="dql/{{ 'dql-manifest.json' }}", project_dir="bakery"),
]
DqlSnapshotOperator(task_id="logical", manifest="dql", namespace=os.environ["OTHER"], block_statuses=["draft"])
DqlSnapshotOperator(task_id="missing", manifest="missing.json")
DqlSnapshotOperator(task_id="off", manifest="missing.json")
silenced()
"""


@pytest.fixture(scope="module")
def name():
    return f"dql_{uuid.uuid4().hex[:8]}"


@pytest.fixture(scope="module")
def warehouse(postgres_url, name):
    with psycopg.connect(postgres_url, autocommit=True) as server:
        server.execute(f"create database {name}")
        yield make_url(postgres_url).set(database=name)
        server.execute(f"drop database {name} with (force)")


@pytest.fixture(scope="module")
def run(new_airflow, warehouse, name):
    airflow = new_airflow()
    project = shutil.copytree(BAKERY, airflow.home / "dags" / "bakery")
    shutil.copytree(BAKERY_DQL, airflow.home / "dags" / "dql")
    target = {"type": "postgres", "host": warehouse.host, "port": warehouse.port, "dbname": name, "schema": "public"}
    target |= {"user": warehouse.username, "password": warehouse.password}
    (project / "profiles.yml").write_text(json.dumps({"bakery": {"target": "dev", "outputs": {"dev": target}}}))
    with (project / "dbt_project.yml").open("a") as settings:
        settings.write("  +persist_docs: {relation: true}\n")
    file = {"type": "file", "log_file_path": str(airflow.events_file), "append": True}
    if marquez_url := os.environ.get("MARQUEZ_URL"):
        airflow.send_to({"type": "composite", "transports": [file, {"type": "http", "url": marquez_url}]})
    off = [{"scope": {"dag_id": "dag", "task_id": task}, "controls": {"emit": False}} for task in ("off", "silenced")]
    env = {
        "AIRFLOW__OPENLINEAGE__NAMESPACE": name,
        "AIRFLOW__OPENLINEAGE__EMISSION_POLICY": json.dumps(off),
        "OTHER": f"{name}_logical",
        "WAREHOUSE": warehouse.render_as_string(hide_password=False),
    }
    return airflow.run_dag(DAG, env=env)


def test_only_the_task_without_a_manifest_fails(run):
    assert {task for task, state in run.states.items() if state != "success"} == {"missing"}, run.log
    assert "missing.json does not exist" in run.log


def test_runs_are_children_of_their_tasks(run, name):
    run.events.assert_well_ordered()
    for job, task in (("takings", "export"), ("dql.block_run.best_weeks", "snapshot")):
        event = next(one for one in run.events if one["job"]["name"] == job)
        assert event["job"]["namespace"] == name
        assert event["run"]["facets"]["parent"]["run"]["runId"] == run.events.last(f"dag.{task}")["run"]["runId"]


def test_the_providers_switches_apply(run):
    assert not [
        event for event in run.events if "silenced" in event["job"]["name"] or event["job"]["name"] == "dag.off"
    ]


def test_no_model_gets_a_second_producer(run, name):
    written = [one["name"] for event in run.events if event["eventType"] == "COMPLETE" for one in event["outputs"]]
    assert written.count(f"{name}.marts.daily_sales") == 1


@pytest.mark.marquez
def test_marquez_has_one_graph_from_a_seed_to_an_app(run, marquez_url, name):
    marquez = Marquez(marquez_url)
    chain = [f"{name}.{table}" for table in ("raw.order_items", "marts.order_lines", "marts.daily_sales")]
    chain += [
        "datalex.sales.Sale.weekly_revenue",
        "dql.block.weekly_revenue",
        "dql.dashboard.counter.takings",
        "dql.app.counter",
    ]
    assert set(pairwise(chain)) <= marquez.table_edges(name, "dql.app.counter")
    assert (f"{name}.raw.products", "price_cents") in marquez.upstream_columns(
        name, "dql.block.best_weeks", "margin_share"
    )


@pytest.mark.marquez
def test_marquez_has_one_dataset_for_what_dbt_wrote_and_a_step_reads(run, marquez_url, warehouse, name):
    marquez, place = Marquez(marquez_url), f"postgres://{warehouse.host}:{warehouse.port}"
    sales, takings = f"{name}.marts.daily_sales", f"{name}.public.takings"
    assert {(f"{name}.marts.order_lines", sales), (sales, takings)} <= marquez.table_edges(place, takings)
    assert (f"{name}.raw.order_items", "quantity") in marquez.upstream_columns(place, takings, "taken")
    assert set(marquez.fields(place, sales)) == {"order_date", "orders", "revenue", "margin"}
    assert marquez.dataset(place, sales)["description"] == "Revenue and margin per day."


@pytest.mark.marquez
def test_marquez_traces_columns_without_the_dbt_project_too(run, marquez_url, name):
    found = Marquez(marquez_url).upstream_columns(f"{name}_logical", "dql.block.lapsed_customers", "customer_name")
    assert found == {("dbt.customer_value", "customer_name")}
