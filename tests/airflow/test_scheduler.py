"""Under a real scheduler and API server, where each try is a process that a supervisor can end."""

from functools import partial

import pytest

from tests.support.cluster import Cluster
from tests.support.events import Events
from tests.support.projects import SLOW_PROJECT, write_project
from tests.support.receiver import Receiver
from tests.support.waiting import processes_in

pytestmark = pytest.mark.slow

MANY = 201
CONSUMERS = """
from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import DAG, Asset, AssetAlias
from airflow_dql_lineage import dbt_asset

schedules = {{
    "on_node": dbt_asset("m7", project="shop", target="dev"),
    "on_table": Asset(name="m8", uri="duckdb://{warehouse}/warehouse/main/m8"),
    "on_alias": AssetAlias("dbt.many.build"),
}}
for dag_id, asset in schedules.items():
    with DAG(dag_id, schedule=[asset]):
        EmptyOperator(task_id="start")
"""


@pytest.fixture(scope="module")
def cluster(new_airflow):
    airflow = new_airflow()
    slow = write_project(airflow.home, SLOW_PROJECT)
    airflow.write_dag(f'DbtBuildOperator(task_id="build", project_dir={str(slow)!r})')
    models = {f"models/m{index}.sql": "select 1 as id" for index in range(MANY)}
    # Only the Assets count here, and the usual materializations would take much longer.
    nothing = "{% materialization table, adapter='duckdb' %}{% call statement('main') %}select 1{% endcall %}"
    nothing += "{{ return({'relations': []}) }}{% endmaterialization %}"
    many = write_project(airflow.home / "many", {**models, "macros/table.sql": nothing})
    airflow.write_dag(f'DbtRunOperator(task_id="build", project_dir={str(many)!r}, emit_table_assets=True)', "many")
    (airflow.home / "dags" / "consumers.py").write_text(CONSUMERS.format(warehouse=many.parent / "warehouse.duckdb"))
    airflow.env["AIRFLOW__WORKERS__MIN_HEARTBEAT_INTERVAL"] = "1"
    airflow.env["AIRFLOW__OPENLINEAGE__DISABLED_FOR_OPERATORS"] = "airflow_dql_lineage.airflow.operators.DbtRunOperator"
    with Receiver() as receiver:
        airflow.send_to(receiver.transport)
        with Cluster(airflow) as cluster:
            cluster.receiver = receiver
            yield cluster


def test_a_cleared_task_stops_dbt_and_its_next_try_reports_in_full(cluster):
    project, receiver = cluster.airflow.home / "project", cluster.receiver
    run_id = cluster.trigger("dag")
    cluster.wait_for(lambda: Events(receiver.events).written, "lineage while dbt runs")
    first_try = processes_in(project)
    (project / "models" / "slow.sql").write_text("select id as total from {{ ref('quick') }}")
    cluster.clear("dag", run_id, "build")
    cluster.wait_for(lambda: not any(process.is_running() for process in first_try), "dbt to stop")
    assert cluster.finish("dag", run_id) == {"build": "success"}
    cluster.wait_for(lambda: "COMPLETE" in Events(receiver.events).of_job("dag").types, "the DAG's event")
    events = Events(receiver.events)
    assert first_try
    assert events.of_job("model.shop.slow").types == ["START", "FAIL", "START", "COMPLETE"]
    assert events.of_job("model.shop.quick").types == ["START", "COMPLETE"] * 2
    assert set(events.written) == {f"warehouse.main.{name}" for name in ("quick", "slow", "last")}
    root = events.last("model.shop.last")["run"]["facets"]["parent"]["root"]
    assert root["run"]["runId"] == events.last("dag")["run"]["runId"]
    assert "OK created sql table model main.last" in cluster.task_log("build")


def test_of_many_assets_only_those_in_use_are_updated_and_every_waiting_dag_starts(cluster):
    cluster.wait_for_dag("on_alias")
    assert cluster.finish("many", cluster.trigger("many")) == {"build": "success"}
    # Airflow's API cannot list an event while a run that it has started is still queued.
    events = cluster.airflow.query(
        "select name from asset_event join asset on asset.id = asset_id where source_dag_id = 'many'"
    )
    assert {name for (name,) in events} == {"m8", *(f"dbt://shop/dev/model.shop.m{index}" for index in (0, 7))}
    assert len(events) == 3
    for dag_id in ("on_node", "on_table", "on_alias"):
        cluster.wait_for(partial(cluster.runs, dag_id), f"a run of {dag_id}")
