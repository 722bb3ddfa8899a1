"""Real tasks keep their lineage without a transport, run after run, under `airflow dags test`."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from airflow_dql_lineage.cli.sources import read_graph
from tests.kept.stored import by_label, kept_graph
from tests.support.projects import write_project

pytestmark = pytest.mark.slow

SECRET = "hunter2-of-the-warehouse"
FILES = {
    "models/orders.sql": "select 1 as id, 2 as amount",
    "models/schema.yml": f"""
        models: [{{name: orders, description: "Loaded with {SECRET}", columns: [{{name: id, data_tests: [unique]}}]}}]
    """,
}
BROKEN = "Now XCom breaks."
RUNS = "select run_id, task_id, key, length(value) from xcom where key like 'dql_lineage.%' order by timestamp"


@pytest.fixture(scope="module")
def airflow(new_airflow, tmp_path_factory):
    """Two runs in a week that is over 14 days ago, one today, and one that cannot store anything."""
    airflow, project = new_airflow(), write_project(tmp_path_factory.mktemp("shop"), FILES)
    del airflow.env["AIRFLOW__OPENLINEAGE__TRANSPORT"]
    airflow.env |= {"AIRFLOW__DQL_LINEAGE__KEEP_LINEAGE": "True", "DBT_ENV_SECRET_PASSWORD": SECRET}
    airflow.write_dag(f"""
        run = DbtRunOperator(task_id="run", project_dir={str(project)!r}, select="orders")
        run >> DbtTestOperator(task_id="test", project_dir={str(project)!r})
    """)
    now = datetime.now(UTC)
    monday = now - timedelta(days=28 + now.weekday())
    script = f"""
import runpy
from datetime import UTC, datetime
from unittest import mock
dag = runpy.run_path("dags/dag.py")["dag"]
for date in {[(monday + timedelta(days=day)).isoformat() for day in (0, 1)] + [now.isoformat()]}:
    assert dag.test(logical_date=datetime.fromisoformat(date)).state == "success"
print({BROKEN!r}, flush=True)
with mock.patch("airflow.sdk.bases.xcom.BaseXCom.get_all", side_effect=ConnectionError):
    print("Without XCom:", dag.test(logical_date=datetime.now(UTC)).state == "success")
"""
    airflow.ran = airflow.command("-c", script, program="python")
    assert airflow.ran.returncode == 0, airflow.ran.stdout
    airflow.rows = airflow.query(RUNS)
    return airflow


def test_nothing_is_sent_or_printed_and_nothing_goes_wrong(airflow):
    log = airflow.ran.stdout.partition(BROKEN)[0]
    assert "eventType" not in log and "Traceback" not in log, log


def test_a_failure_to_keep_it_fails_no_task(airflow):
    log = airflow.ran.stdout.partition(BROKEN)[2]
    assert "Could not keep lineage" in log and "Without XCom: True" in log, log


def test_a_task_for_one_node_adds_at_most_200_bytes_between_whole_rewrites(airflow):
    first, second, in_new_week = dict.fromkeys(run_id for run_id, *_ in airflow.rows)
    added = {task: size for run_id, task, _, size in airflow.rows if run_id == second}
    assert [sum(row[0] == run_id for row in airflow.rows) for run_id in (first, second, in_new_week)] == [4, 2, 4]
    assert added.keys() == {"run", "test"} and max(added.values()) <= 200, added


def test_the_graph_outlasts_db_clean_and_is_masked(airflow):
    before = (datetime.now(UTC) - timedelta(days=14)).isoformat()
    cleaned = airflow.command("db", "clean", "--clean-before-timestamp", before, "--yes", "--skip-archive")
    assert len(airflow.query(RUNS)) == 4, cleaned.stdout
    graph, notices = kept_graph(airflow, "dag")
    orders = by_label(graph)["orders"]
    assert (list(orders.columns), orders.description, notices) == (["id", "amount"], "Loaded with ***", [])
    assert [check.outcome for check in orders.checks.values()] == ["passed"]


def test_the_setting_follows_the_transport_and_overrules_no_switch(airflow):
    script = """
import json, os
from types import SimpleNamespace
from unittest import mock
from airflow.providers.openlineage import conf
from airflow_dql_lineage import DbtRunOperator
from airflow_dql_lineage.airflow.provider import AirflowTask

def keeps(keep, **others):
    for function in filter(lambda one: hasattr(one, "cache_clear"), vars(conf).values()):
        function.cache_clear()
    with mock.patch.dict(os.environ, AIRFLOW__DQL_LINEAGE__KEEP_LINEAGE=keep, **others):
        task = AirflowTask(DbtRunOperator(task_id="task", project_dir="shop"), SimpleNamespace(dag_id="dag"))
        return task.keeps_lineage

console = {"AIRFLOW__OPENLINEAGE__TRANSPORT": '{"type": "console"}'}
switches = {"AIRFLOW__OPENLINEAGE__DISABLED": "true", "OPENLINEAGE_DISABLED": "true", "DQL_OPENLINEAGE_DISABLED": "1"}
print(json.dumps([
    [keeps(""), keeps("", **console), keeps("False", **console), keeps("True")],
    [keeps("True", **{name: value}) for name, value in switches.items()],
]))
"""
    answers = airflow.command("-c", script, program="python").stdout
    assert json.loads(answers.splitlines()[-1]) == [[False, True, False, True], [False] * 3], answers


def test_a_failure_before_any_node_leaves_no_table_looking_fresh(new_airflow, tmp_path):
    """One task finds no project, and a watched group's shared run cannot open the warehouse."""
    files = {"models/first.sql": "select 1 as id", "models/second.sql": "select id from {{ ref('first') }}"}
    airflow, (alone, watched) = new_airflow(), (write_project(tmp_path / name, files) for name in ("alone", "watched"))
    airflow.write_dag(f"""
        DbtRunOperator(task_id="run", project_dir={str(alone)!r})
        watcher = ExecutionConfig(execution_mode="watcher")
        DbtTaskGroup("shop", project_config=ProjectConfig({str(watched)!r}), execution_config=watcher)
    """)
    script = f"""
import runpy
from datetime import UTC, datetime
from pathlib import Path
dag = runpy.run_path("dags/dag.py")["dag"]
assert dag.test(logical_date=datetime.now(UTC)).state == "success"
Path({str(alone)!r}, "dbt_project.yml").unlink()
Path({str(watched.parent)!r}, "warehouse.duckdb").write_text("no database")
assert dag.test(logical_date=datetime.now(UTC)).state == "failed"
"""
    ran = airflow.command("-c", script, program="python")
    assert ran.returncode == 0 and "Could not keep" not in ran.stdout, ran.stdout

    def states(graph):
        tables = sorted(graph.tables.items())
        return [table.not_refreshed.reason if table.not_refreshed else table.state for _, table in tables]

    expected = ["the task run failed", "the task run failed", "failed", "first failed"]
    assert states(kept_graph(airflow, "dag")[0]) == states(read_graph([airflow.events_file])) == expected
