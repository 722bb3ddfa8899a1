"""The example group under a real scheduler, on two Celery workers that share nothing but the DAGs and the warehouse."""

import shutil

import pytest

from tests.conftest import server_url
from tests.support.airflow import Airflow
from tests.support.cluster import Cluster
from tests.support.dbt import run_dbt
from tests.support.events import Events
from tests.support.projects import BAKERY, ROOT

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("own_cache")]

# Each task goes to another worker than the one before it.
TAKE_TURNS = """
for index, task in enumerate(task for task in dag.tasks if task.task_type != "EmptyOperator"):
    task.queue = f"worker{index % 2}"
"""


@pytest.fixture(scope="module")
def run(postgres_url, tmp_path_factory):
    airflow = Airflow(tmp_path_factory.mktemp("celery"))
    dags = airflow.home / "dags"
    shutil.copytree(BAKERY, dags / "dbt" / "bakery")
    shutil.copy(ROOT / "dags" / "bakery_report.py", dags)
    (dags / "bakery_group.py").write_text((ROOT / "dags" / "bakery_group.py").read_text() + TAKE_TURNS)
    airflow.env["BAKERY_DB"] = str(airflow.home / "bakery.duckdb")
    with Cluster(airflow, postgres_url, server_url("REDIS_URL"), workers=2) as cluster:
        cluster.wait_for_dag("bakery_report")
        states = cluster.finish("bakery_group", cluster.trigger("bakery_group"))
        assert set(states.values()) == {"success"}, cluster.task_log()[-20_000:]
        (report,) = cluster.wait_for(lambda: cluster.runs("bakery_report"), "the consumer's run")
        cluster.report = report | {"states": cluster.finish("bakery_report", report["dag_run_id"])}
        cluster.asset_events = cluster.api("GET", "assets/events")["asset_events"]
    cluster.events = Events.read(airflow.events_file)
    return cluster


def test_lineage_is_that_of_a_local_build(run, tmp_path):
    local = run_dbt(shutil.copytree(BAKERY, tmp_path / "project"), env={"BAKERY_DB": str(tmp_path / "bakery.duckdb")})
    assert local.events.column_edges
    assert run.events.table_edges == local.events.table_edges
    assert run.events.column_edges == local.events.column_edges
    assert run.events.assertions == local.events.assertions


def test_each_worker_ran_tasks_from_a_cache_of_its_own(run):
    for home in run.worker_homes:
        assert len(list(home.glob("logs/dag_id=bakery_group/*/task_id=*"))) > 4
        assert list(home.glob("dql_lineage/cache/layouts/*.json"))


def test_a_models_asset_starts_the_consumer_after_the_models_tests(run):
    (event,) = [one for one in run.asset_events if one["created_dagruns"]]
    assert event["uri"] == "dbt://bakery/dev/model.bakery.daily_sales"
    assert event["source_task_id"] == "bakery.daily_sales.test"
    assert (run.report["run_type"], run.report["states"]) == ("asset_triggered", {"report": "success"})
