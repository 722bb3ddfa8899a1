"""Under a real scheduler and API server, where each try is a process that a supervisor can end."""

import pytest

from tests.support.cluster import Cluster
from tests.support.events import Events
from tests.support.projects import SLOW_PROJECT, write_project
from tests.support.receiver import Receiver
from tests.support.waiting import processes_in

pytestmark = pytest.mark.slow


def test_a_cleared_task_stops_dbt_and_its_next_try_reports_in_full(airflow):
    project = write_project(airflow.home, SLOW_PROJECT)
    airflow.write_dag(f'DbtBuildOperator(task_id="build", project_dir={str(project)!r})')
    airflow.env["AIRFLOW__WORKERS__MIN_HEARTBEAT_INTERVAL"] = "1"
    with Receiver() as receiver:
        airflow.send_to(receiver.transport)
        with Cluster(airflow) as cluster:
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
