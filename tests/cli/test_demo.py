"""The demo and its example DAGs."""

import os
import shutil
import subprocess
import sys
import uuid

import pytest
import uv

from tests.support.events import Events
from tests.support.marquez import Marquez
from tests.support.projects import ROOT

pytestmark = pytest.mark.slow

EDGES = {
    (f"bakery.{source}", f"bakery.{target}")
    for target, sources in {
        "history.price_history": ["raw.products"],
        "staging.stg_customers": ["raw.customers"],
        "staging.stg_orders": ["raw.orders"],
        "marts.order_lines": ["staging.stg_orders", "raw.order_items", "raw.products"],
        "marts.daily_sales": ["marts.order_lines"],
        "marts.customer_value": ["marts.order_lines", "staging.stg_customers"],
    }.items()
    for source in sources
}


def between_tables(edges):
    return {edge for edge in edges if all(name.startswith("bakery.") for name in edge)}


def test_the_demo_runs_from_a_wheel_and_leaves_the_users_airflow_alone(tmp_path):
    site = tmp_path / "site"
    install = [uv.find_uv_bin(), "pip", "install", "--python", sys.executable, "--no-deps", "--target", site, ROOT]
    subprocess.run(install, check=True, capture_output=True)
    users = {"AIRFLOW_HOME": str(tmp_path / "users"), "AIRFLOW__OPENLINEAGE__DISABLED": "true", "DBT_TARGET": "prod"}
    demo = subprocess.run(
        [site / "bin" / "dql-lineage", "demo", "--out", "my démo"],
        cwd=tmp_path,
        env=os.environ | users | {"PYTHONPATH": str(site)},
        capture_output=True,
        text=True,
    )
    assert demo.returncode == 0, demo.stderr
    events = Events.read(tmp_path / "my démo" / "events.jsonl")
    assert between_tables(events.table_edges) == EDGES
    events.assert_well_ordered()
    assert "OK created sql table model marts.daily_sales" in demo.stdout
    assert "marts.customer_value" in demo.stdout.rpartition("── ")[0]
    assert (site / "airflow_dql_lineage" / "examples" / "bakery_local.py").exists()
    assert not (tmp_path / "users").exists()


def test_the_virtualenv_example_gives_the_same_graph(airflow):
    shutil.copytree(ROOT / "dags" / "dbt", airflow.home / "dags" / "dbt")
    shutil.copy(ROOT / "dags" / "bakery_virtualenv.py", airflow.home / "dags")
    run = airflow.run_dag(dag_id="bakery_virtualenv")
    assert set(run.states.values()) == {"success"}, run.log
    assert run.events.table_edges == EDGES
    assert run.log.count("Building a virtual environment") == 1


@pytest.mark.marquez
def test_marquez_shows_the_graph_and_keeps_a_failed_models_edges(airflow, marquez_url):
    project = shutil.copytree(ROOT / "dags" / "dbt" / "bakery", airflow.home / "bakery")
    jobs, tables = f"test-{uuid.uuid4()}", f"duckdb://{project}/bakery.duckdb"
    airflow.send_to({"type": "http", "url": marquez_url})
    airflow.env["AIRFLOW__OPENLINEAGE__NAMESPACE"] = jobs
    airflow.write_dag(f"""
        DbtBuildOperator(task_id="build", project_dir={str(project)!r}, exclude="daily_sales") >> DbtRunOperator(
            task_id="one", project_dir={str(project)!r}, select="daily_sales", trigger_rule="all_done"
        )
    """)
    marquez = Marquez(marquez_url)
    assert set(airflow.run_dag().states.values()) == {"success"}
    assert between_tables(marquez.table_edges(tables, "bakery.marts.order_lines")) == EDGES
    fields = marquez.fields(tables, "bakery.marts.customer_value")
    assert fields["email_hash"] == "VARCHAR"
    for table in ("staging.stg_orders", "staging.stg_customers", "marts.order_lines", "marts.customer_value"):
        assert marquez.assertions(tables, f"bakery.{table}"), table
        assert marquez.versions(tables, f"bakery.{table}") == 1, table

    for model in ("customer_value", "daily_sales"):
        file = project / "models" / "marts" / f"{model}.sql"
        file.write_text(f"select * from ({file.read_text()}) where error('closed')")
    assert set(airflow.run_dag().states.values()) == {"failed"}
    for job in ("dag.build.model.bakery.customer_value", "dag.one"):
        assert marquez.latest_run_state(jobs, job) == "FAILED"
    assert between_tables(marquez.table_edges(tables, "bakery.marts.order_lines")) == EDGES
    assert marquez.fields(tables, "bakery.marts.customer_value") == fields
    assert ("bakery.raw.customers", "email") in marquez.upstream_columns(
        tables, "bakery.marts.customer_value", "email_hash"
    )
