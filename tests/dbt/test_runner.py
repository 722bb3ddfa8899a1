import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import duckdb
import psutil
import pytest

from airflow_dql_lineage import ProfileConfig
from airflow_dql_lineage.dbt.errors import DbtRunError
from airflow_dql_lineage.dbt.results import Detail
from airflow_dql_lineage.dbt.runner import DbtRunner
from airflow_dql_lineage.dbt.work_folder import work_folder
from tests.support.dbt import DbtResult, invocation, run_dbt
from tests.support.projects import PROFILES, ROOT, SLOW_PROJECT, fingerprint, query, write_project
from tests.support.waiting import processes_in, wait_until

pytestmark = pytest.mark.slow

FULL_PARSE = "Unable to do partial parsing"


def test_vars_and_env_arrive_as_they_are_and_the_project_stays_as_it_was(tmp_path):
    text = """it's "$(date)" `x` ; \\n é 🥐: {a} #"""
    project = write_project(
        tmp_path / "dé jà",
        {
            "models/a.sql": """
                select $q${{ var('text') }}$q$ as text, {{ var('tiny') * 2 }} as tiny,
                    '{{ env_var("ONLY_DBT") }}' as env
            """,
            "conf/other name.yml": PROFILES,
        },
    )
    (project / "profiles.yml").unlink()
    before = fingerprint(project)
    profile = ProfileConfig(profiles_yml_filepath=project / "conf" / "other name.yml")
    run_dbt(project, vars={"text": text, "tiny": 1e-05}, env={"ONLY_DBT": "set"}, profile=profile)
    assert query(project.parent, "from a") == [(text, 2e-05, "set")]
    assert fingerprint(project) == before
    assert "ONLY_DBT" not in os.environ


def test_the_parse_is_kept_and_never_stale_and_artifacts_are_kept_on_request(tmp_path):
    project = write_project(tmp_path, {"models/a.sql": "select 1 as id"})
    assert FULL_PARSE in run_dbt(project).log
    (project / "models" / "a.sql").write_text("select 2 as id")
    second = run_dbt(project, artifacts_dir=tmp_path / "kept")
    assert FULL_PARSE not in second.log
    assert query(tmp_path, "from a") == [(2,)]
    results = json.loads((tmp_path / "kept" / "run_results.json").read_text())
    assert {"manifest.json", "compiled"} <= {path.name for path in (tmp_path / "kept").iterdir()}
    timing = next(step for step in results["results"][0]["timing"] if step["name"] == "execute")
    assert [event["eventTime"].replace("+00:00", "Z") for event in second.events] == [
        timing["started_at"],
        timing["completed_at"],
    ]


def test_dbts_debug_log_is_whole_when_asked_for(tmp_path):
    project = write_project(tmp_path, {"models/a.sql": "select 'in the debug log' as note"})
    assert "in the debug log" not in run_dbt(project).log
    assert "in the debug log" in run_dbt(project, flags=["--debug"]).log


def test_tasks_on_one_duckdb_file_wait_for_each_other(tmp_path):
    project = write_project(tmp_path, {f"models/{name}.sql": "select 1 as id" for name in "ab"})
    results = {name: DbtResult(project, {}) for name in "ab"}

    def run(name):
        DbtRunner(invocation(project, "run", "-s", name), results[name].lines.append).run(
            results[name], detail=Detail.LINEAGE
        )

    with ThreadPoolExecutor(2) as pool:
        with duckdb.connect(tmp_path / "warehouse.duckdb"):
            runs = pool.map(run, "ab")
            wait_until(lambda: all("Waiting for it to finish" in result.log for result in results.values()))
        list(runs)
    assert [list(result.events.written) for result in results.values()] == [["warehouse.main.a"], ["warehouse.main.b"]]


def test_finished_nodes_are_reported_while_dbt_runs_and_an_interruption_leaves_nothing_behind(tmp_path):
    project = write_project(tmp_path, SLOW_PROJECT)
    result = DbtResult(project, {})
    runner = DbtRunner(invocation(project), result.lines.append)

    def interrupt_once_reported():
        try:
            wait_until(lambda: result.events.written and "START sql table model main.slow" in result.log)
            time.sleep(1)
        finally:
            runner.interrupt()

    threading.Thread(target=interrupt_once_reported).start()
    with pytest.raises(DbtRunError, match="interrupted"):
        runner.run(result, detail=Detail.LINEAGE)
    assert list(result.events.written) == ["warehouse.main.quick"]
    assert result.events.of_job("model.shop.slow").types == ["START", "FAIL"]
    assert not result.events.of_job("model.shop.last")
    # Its other test waited for the slow model.
    assert set(result.events.assertions) == {("warehouse.main.quick", "not_null_quick_id")}
    assert not processes_in(project)


def test_dbt_shows_no_vars_in_the_process_list_and_stops_when_the_task_is_killed(tmp_path):
    project = write_project(tmp_path, SLOW_PROJECT)
    code = f"""
from tests.support.dbt import *
run = invocation(Path({str(project)!r}), vars={{"x": "MARKER"}}, env={{"PASSWORD": "MARKER"}})
DbtRunner(run, lambda line: print(line, flush=True)).run()"""
    (temporary := tmp_path / "tmp").mkdir()
    env = os.environ | {"TMPDIR": str(temporary)}
    with subprocess.Popen([sys.executable, "-c", code], cwd=ROOT, env=env, stdout=subprocess.PIPE, text=True) as task:
        next(line for line in task.stdout if "START sql table model main.slow" in line)
        command_lines = [process.cmdline() for process in processes_in(project)]
        assert list(temporary.rglob("quick.sql"))
        task.kill()
    assert command_lines
    assert "MARKER" not in repr(command_lines)
    wait_until(lambda: not processes_in(project))
    assert not list(temporary.iterdir())


def test_the_next_task_removes_the_folder_of_one_that_was_killed_with_its_dbt(tmp_path, monkeypatch):
    code = "from airflow_dql_lineage.dbt.work_folder import *\nwith work_folder() as it: print(it, flush=True); input()"
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", code], env=os.environ | {"TMPDIR": str(tmp_path)}, **pipes) as task:
        theirs = Path(task.stdout.readline().strip())
        with work_folder() as ours:
            assert set(tmp_path.iterdir()) == {theirs, ours}
        task.kill()
    with work_folder() as ours:
        assert list(tmp_path.iterdir()) == [ours]


def test_a_killed_dbt_is_reported_as_such(tmp_path):
    project = write_project(tmp_path, SLOW_PROJECT)

    def kill_at_the_slow_model(line):
        if "START sql table model main.slow" in line:
            for child in psutil.Process().children():
                if child in processes_in(project):
                    child.send_signal(signal.SIGKILL)

    with pytest.raises(DbtRunError, match="ended abruptly, with status -9"):
        DbtRunner(invocation(project), kill_at_the_slow_model).run(DbtResult(project, {}), detail=Detail.LINEAGE)
    wait_until(lambda: not processes_in(project))
