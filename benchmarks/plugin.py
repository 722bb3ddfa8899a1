"""Time the Lineage page under a real API server, and what keeping its lineage costs a build.

    python -m benchmarks.plugin --work DIR [--models N] [--runs N] [--build-models N] [--postgres URL]

The page: the events of `benchmarks.explore` are kept as the daily runs of two DAGs, one with a single task and one with
a task for each node. In each run another model fails, so no two records of the single task are alike. The database is
SQLite, or a new one on the Postgres server, whose user must be a superuser.

The cost: a real `DbtBuildOperator` runs twice, with a clock around all that the keeper does. Comparing whole builds
would not show 2%, since they differ by more from one to the next. Most of that time passes while dbt works on in its
own process, so what comes before dbt's start or after its end is also given alone.
"""

import argparse
import json
import shutil
import statistics
import threading
import time
import uuid
from copy import copy
from datetime import UTC, datetime, timedelta
from pathlib import Path

import requests
import sqlalchemy
from openlineage.client.event_v2 import RunState
from playwright.sync_api import sync_playwright

from airflow_dql_lineage.airflow.kept import holes, records
from airflow_dql_lineage.airflow.kept.recording import Recording
from airflow_dql_lineage.airflow.kept.records import Parts, Runs
from airflow_dql_lineage.delivery.serialise import revive
from benchmarks.build import QUIET, write_project
from benchmarks.explore import PAINTED, make_events
from tests.support.airflow import Airflow
from tests.support.cluster import Cluster

REPEATS = 3
LAYOUTS = {"one_task": "one task", "many_tasks": "a task for each node"}
INSERT = sqlalchemy.text(
    "insert into xcom (dag_run_id, task_id, map_index, key, dag_id, run_id, value, timestamp)"
    " values (:number, :task_id, -1, :key, :dag_id, :run_id, :value, :time)"
)
# It makes the server's last answer outdated.
RUN_AGAIN = sqlalchemy.text("update xcom set timestamp = :time where dag_id = :dag_id and dag_run_id = :day")
TIMED_BUILDS = """
import json, sys, time
from datetime import UTC, datetime
from airflow.sdk import DAG
from airflow_dql_lineage import DbtBuildOperator
from airflow_dql_lineage.dbt.engine import DriverEngine

# The seconds while dbt is not running, and while it is.
spent, depth, dbt_runs = [0.0, 0.0], [0], [False]

def take(engine, progress, *arguments, usual=DriverEngine._take):
    dbt_runs[0] = "outcome" not in progress
    usual(engine, progress, *arguments)

DriverEngine._take = take

def timed(function):
    def call(*arguments, **keywords):
        began, depth[0] = time.perf_counter(), depth[0] + 1
        try:
            return function(*arguments, **keywords)
        finally:
            depth[0] -= 1
            spent[dbt_runs[0]] += 0 if depth[0] else time.perf_counter() - began
    return call

class Build(DbtBuildOperator):
    def execute(self, context):
        began, spent[:] = time.perf_counter(), [0.0, 0.0]
        import airflow_dql_lineage.airflow.reporter
        if "airflow_dql_lineage.airflow.kept.keeper" not in sys.modules:
            keeper = timed(__import__)("airflow_dql_lineage.airflow.kept.keeper", fromlist=["Keeper"]).Keeper
            for name in "__init__", "add", "add_part", "write_if_due", "close":
                setattr(keeper, name, timed(getattr(keeper, name)))
        super().execute(context)
        with open({result!r}, "a") as result:
            print(json.dumps([time.perf_counter() - began, sum(spent), spent[0]]), file=result)

with DAG("timed", schedule=None) as dag:
    Build(task_id="build", project_dir={project!r})

if __name__ == "__main__":
    for _ in range(2):
        dag.test(logical_date=datetime.now(UTC))
"""


class ApiServer(Cluster):
    def _start(self, name, *arguments, env=None):
        if name == "api-server":
            super()._start(name, *arguments, env=env)

    def authorization(self):
        return {"Authorization": self._http.headers["Authorization"]}


def xcoms(dag_id: str, runs: list[list], days: int):
    """The rows that so many daily runs leave. One is recorded, and the others are that one with other times."""
    tasks = {"build": runs} if dag_id == "one_task" else {events[0].job.name: [events] for events in runs}
    failing = {id(events): day for day, events in enumerate(runs[-days:])}
    for task_id, of_task in tasks.items():
        recording, parts = Recording("", datetime.now(UTC), 1, str(uuid.uuid4())), Parts("benchmark")
        for events in of_task:
            recording.add(events)
        parts.add(recording.new_parts(()))
        entries, writer = list(recording.runs.entries[""]), records.digest(task_id.encode())
        failures = {}
        for place, events in enumerate(of_task):
            if id(events) in failing:
                recording.add([events[0], as_failure(events[1])])
                failures[failing[id(events)]] = place, recording.runs.entries[""][-1], recording.new_parts(())
        week = None
        for day in range(days):
            when = datetime.now(UTC) - timedelta(days=days - day)
            row = {"number": day, "dag_id": dag_id, "run_id": f"day{day}", "task_id": task_id, "time": when}
            is_first = week != (week := records.week_of(when))
            of_day, added = list(entries), Parts("benchmark", list(parts.chunks) if is_first else [])
            if day in failures:
                place, of_day[place], new_parts = failures[day]
                added.add(new_parts)
            if added.chunks:
                yield row | {"key": records.parts_key(writer, week), "value": json.dumps(added.value())}
            kept = Runs(week, holes.as_microseconds(when), 1, {"": of_day})
            yield row | {"key": records.runs_key(writer, kept.shape()), "value": json.dumps(kept.value())}


def as_failure(end):
    end = copy(end)
    end.eventType, end.outputs = RunState.FAIL, []
    return end


def fill(engine, events_file: Path, days: int) -> None:
    events = list(map(revive, events_file.read_bytes().splitlines()))
    runs = [events[start : start + 2] for start in range(0, len(events), 2)]
    with engine.begin() as database:
        if engine.dialect.name == "postgresql":  # These XComs have no task instances.
            database.exec_driver_sql("set local session_replication_role = replica")
        for dag_id, label in LAYOUTS.items():
            rows = list(xcoms(dag_id, runs, days))
            database.execute(INSERT, rows)
            size = sum(len(row["value"]) for row in rows)
            print(f"{label}: {len(runs):,} nodes, {days} runs, {len(rows):,} XComs, {size / 1e6:.0f} MB", flush=True)
        database.exec_driver_sql("analyze")


def slowest_other_request(url: str, done: threading.Event, seconds: list[float]) -> None:
    with requests.Session() as session:
        session.trust_env = False
        while not done.wait(0.1):
            began = time.perf_counter()
            session.get(f"{url}/api/v2/version").raise_for_status()
            seconds.append(time.perf_counter() - began)


def open_page(browser, server: ApiServer, dag_id: str) -> tuple[float, float]:
    """Seconds until it is drawn, and the longest that another request to the server took meanwhile."""
    page = browser.new_page(viewport={"width": 1600, "height": 900}, extra_http_headers=server.authorization())
    done, others = threading.Event(), [0.0]
    asking = threading.Thread(target=slowest_other_request, args=(server.url, done, others))
    asking.start()
    began = time.perf_counter()
    try:
        page.goto(f"{server.url}/dql-lineage/?dag_id={dag_id}", timeout=120_000)
        # The page draws as it loads. A locator would add a tenth of a second, for Playwright's own scripts.
        cards = page.evaluate(f"() => ({PAINTED})().then(() => document.querySelectorAll('.card').length)")
        seconds = time.perf_counter() - began
    finally:
        done.set()
        asking.join()
    assert cards, "No table was drawn."
    assert not page.get_by_label("Notices").count(), page.get_by_label("Notices").inner_text()
    page.close()
    return seconds, max(others)


def measure_page(airflow: Airflow, options: argparse.Namespace) -> None:
    events = options.work / f"events-{options.models}.jsonl"
    if not events.exists():
        make_events(options.models, options.work, events)
    for dag_id in LAYOUTS:
        airflow.write_dag("pass", dag_id)
    with ApiServer(airflow, options.postgres) as server, sync_playwright() as playwright:
        assert airflow.command("dags", "reserialize").returncode == 0
        url = airflow.env.get("AIRFLOW__DATABASE__SQL_ALCHEMY_CONN", f"sqlite:///{airflow.home}/airflow.db")
        engine = sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool)
        fill(engine, events, options.runs)
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        print(f"\n| {engine.dialect.name} | Drawn after a new run | Drawn again | Slowest other request |")
        print("|---|---|---|---|")
        for dag_id, label in LAYOUTS.items():
            samples = []
            for _ in range(REPEATS):
                with engine.begin() as database:
                    database.execute(RUN_AGAIN, {"time": datetime.now(UTC), "dag_id": dag_id, "day": options.runs - 1})
                samples.append((*open_page(browser, server, dag_id), open_page(browser, server, dag_id)[0]))
            new, others, again = zip(*samples, strict=True)
            figures = statistics.median(new), statistics.median(again), max(others)
            print(f"| {label} | {' | '.join(f'{seconds:.2f} s' for seconds in figures)} |", flush=True)


def measure_cost(airflow: Airflow, options: argparse.Namespace) -> None:
    project, result = write_project(airflow.home, options.build_models), airflow.home / "timed.jsonl"
    file = airflow.home / "dags" / "timed.py"
    file.write_text(TIMED_BUILDS.format(project=str(project), result=str(result)))
    ran = airflow.command(str(file), program="python", env={"CASE_DB": str(airflow.home / "warehouse.duckdb")})
    assert ran.returncode == 0 and "Could not keep" not in ran.stdout, ran.stdout[-3000:]
    sizes = airflow.query("select sum(length(value)) from xcom where key like 'dql_lineage.%' group by dag_run_id")
    print(f"\n| {options.build_models} models | The task | Keeping | Share | Not beside dbt | Share | Bytes kept |")
    print("|---" * 7 + "|")
    lines = map(json.loads, result.read_text().splitlines())
    for label, (seconds, *kept), (size,) in zip(("The week's first run", "The next"), lines, sizes, strict=True):
        costs = " | ".join(f"{one:.2f} s | {one / (seconds - one):.1%}" for one in kept)
        print(f"| {label} | {seconds:.1f} s | {costs} | {size:,} |")
    file.unlink()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--work", type=Path, required=True, metavar="DIR", help="a folder for scratch files")
    parser.add_argument("--models", type=int, default=2000, metavar="N", help="for the page; 0 leaves that out")
    parser.add_argument("--runs", type=int, default=100, metavar="N")
    parser.add_argument("--build-models", type=int, default=200, metavar="N", help="for the cost; 0 leaves that out")
    parser.add_argument("--postgres", metavar="URL")
    options = parser.parse_args()
    shutil.rmtree(options.work / "airflow", ignore_errors=True)
    airflow = Airflow(options.work.absolute() / "airflow")
    airflow.env |= QUIET
    assert airflow.command("db", "migrate").returncode == 0
    if options.build_models:
        measure_cost(airflow, options)
    if options.models:
        measure_page(airflow, options)


if __name__ == "__main__":
    main()
