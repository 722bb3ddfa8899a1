"""Time whole DAG runs of a generated project under a real scheduler, for each way of running it.

    python -m benchmarks.race POSTGRES_URL [--peer-path DIR] [--models N] [--model-seconds S] [CONTENDER ...]

All contenders share one Airflow with the local executor, and take turns in each round. A first round, which is not
counted, fills the caches. Each run starts with an empty warehouse, in a new database of the server. `idle` is the graph
of our local mode with tasks that do nothing, which is what Airflow itself costs. In `idle-prompt-exit` they free
their slots as ours do. CPU time is the whole machine's.

Cosmos has to be importable beside this package. To leave this environment as it is:

    uv pip install --no-deps --target DIR astronomer-cosmos aenum deprecation
"""

import argparse
import json
import os
import statistics
import subprocess
import tempfile
import time
from collections import defaultdict
from contextlib import closing
from datetime import datetime
from pathlib import Path
from urllib.parse import quote, urlsplit

import psutil
import psycopg2
import yaml

from benchmarks.make_project import generate
from tests.support.airflow import Airflow
from tests.support.cluster import Cluster, PostgresDatabase
from tests.support.events import Events, assert_matches_truth

BARE = "bare-dbt"
HEAD = """\
from airflow.sdk import DAG, BaseOperator
import {package} as dbt

profile = dbt.ProfileConfig(profile_name="bench", target_name="dev", profiles_yml_filepath="{project}/profiles.yml")
with DAG("{name}", max_active_tasks={slots}):
"""
GROUP = """\
    dbt.DbtTaskGroup(
        group_id="dbt", project_config=dbt.ProjectConfig("{project}"), profile_config=profile,
        execution_config=dbt.ExecutionConfig(execution_mode=dbt.ExecutionMode("%s")), operator_args=%s,
    )
"""
IDLE = """\
import json
from airflow.sdk import DAG, BaseOperator

class Idle(BaseOperator):
    def execute(self, context):
        %s

with DAG("{name}", max_active_tasks={slots}), open("{project}/../links.json") as file:
    links = json.load(file)
    tasks = {{name: Idle(task_id=name) for name in links}}
    for name, before in links.items():
        tasks[name].set_upstream([tasks[one] for one in before])
"""
PROMPT_EXIT = "from airflow_dql_lineage.airflow.prompt_exit import free_slot_at_exit; free_slot_at_exit()"
# By name, the package and the DAG file.
CONTENDERS = {
    "idle": ("", IDLE % "pass"),
    "idle-prompt-exit": ("", IDLE % PROMPT_EXIT),
    "one-task": ("airflow_dql_lineage", HEAD + '    dbt.DbtBuildOperator(task_id="build", project_dir="{project}")\n'),
    "watcher": ("airflow_dql_lineage", HEAD + GROUP % ("watcher", None)),
    "watcher-deferring": ("airflow_dql_lineage", HEAD + GROUP % ("watcher", "dict(deferrable=True)")),
    "local": ("airflow_dql_lineage", HEAD + GROUP % ("local", None)),
    "cosmos-watcher": ("cosmos", HEAD + GROUP % ("watcher", None)),
    "cosmos-local": ("cosmos", HEAD + GROUP % ("local", None)),
}
USUAL = ("idle", "watcher", "cosmos-watcher")
QUIET = {
    "AIRFLOW__COSMOS__ENABLE_TELEMETRY": "false",
    "AWS_EC2_METADATA_DISABLED": "true",
    "DBT_SEND_ANONYMOUS_USAGE_STATS": "false",
    "DO_NOT_TRACK": "1",
    "SCARF_NO_ANALYTICS": "true",
}
# The last task's events follow its state.
SETTLING_SECONDS = 3
MOST_TRIES = 3


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("postgres", help="the URL of a server, with a user who may create databases")
    parser.add_argument("contenders", nargs="*", help=f"of {', '.join(CONTENDERS)}; by default {', '.join(USUAL)}")
    parser.add_argument("--peer-path", type=Path, help="a folder that holds Cosmos")
    parser.add_argument("--models", type=int, default=60)
    parser.add_argument("--model-seconds", type=float, default=0, help="how long each model keeps the warehouse busy")
    parser.add_argument("--slots", type=int, default=4, help="Airflow's tasks at once, and dbt's threads")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--no-warm-up", action="store_true", help="count the first round too")
    parser.add_argument("--work", type=Path, help="a new folder for the project and Airflow's logs")
    options = parser.parse_intermixed_args()
    if unknown := set(options.contenders) - CONTENDERS.keys():
        parser.error(f"unknown contenders: {', '.join(sorted(unknown))}")
    return options


def write_project(project, warehouse, options):
    for name, text in generate(options.models, seed=0).items():
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_text(text)
    url = urlsplit(warehouse)
    target = {"type": "postgres", "host": url.hostname, "port": url.port or 5432, "dbname": url.path[1:]}
    target |= {"user": url.username, "password": url.password or "", "schema": "public", "threads": options.slots}
    (project / "profiles.yml").write_text(yaml.safe_dump({"bench": {"target": "dev", "outputs": {"dev": target}}}))
    truth = project / "truth.json"
    truth.write_text(truth.read_text().replace('"warehouse.', f'"{target["dbname"]}.'))
    if options.model_seconds:
        settings = yaml.safe_load((project / "dbt_project.yml").read_text())
        settings["models"]["+pre-hook"] = f"select pg_sleep({options.model_seconds})"
        (project / "dbt_project.yml").write_text(yaml.safe_dump(settings))


def write_links(project, airflow):
    """The graph of our local mode, for the idle tasks."""
    script = f"""
import json, pathlib
from airflow_dql_lineage import DbtDag, ProjectConfig
dag = DbtDag("graph", project_config=ProjectConfig({str(project)!r}))
links = {{task.task_id: sorted(task.upstream_task_ids) for task in dag.tasks}}
pathlib.Path({str(project.parent / "links.json")!r}).write_text(json.dumps(links))
"""
    done = airflow.command("-c", script, program="python")
    assert done.returncode == 0, done.stdout


def empty_warehouse(warehouse):
    with closing(psycopg2.connect(warehouse)) as connection, connection, connection.cursor() as cursor:
        cursor.execute("select nspname from pg_namespace where nspname like 'public\\_%'")
        for (schema,) in cursor.fetchall():
            cursor.execute(f'drop schema "{schema}" cascade')


def busy_seconds():
    times = psutil.cpu_times()
    return times.user + times.system


def run_bare(project, airflow):
    began, cpu = time.monotonic(), busy_seconds()
    # Its own folders keep Cosmos from finding its parse.
    places = ["--target-path", airflow.home / "target", "--log-path", airflow.home / "dbt-logs"]
    subprocess.run(["dbt", "build", *places], cwd=project, env=airflow.env, check=True, capture_output=True)
    return {"wall": time.monotonic() - began, "cpu": busy_seconds() - cpu, "tasks": "", "lineage": ""}


def run_dag(name, project, cluster):
    cluster.wait_for_dag(name)
    cluster.airflow.events_file.write_text("")
    cpu = busy_seconds()
    path = f"dags/{name}/dagRuns/{quote(cluster.trigger(name))}"
    while (run := cluster.api("GET", path))["state"] not in ("success", "failed"):
        time.sleep(2)
    cpu = busy_seconds() - cpu
    time.sleep(SETTLING_SECONDS)
    if run["state"] != "success":
        print(f"{name} has failed. Its logs are in {cluster.airflow.home}.", flush=True)
        return None
    began, ended = (datetime.fromisoformat(run[key]) for key in ("start_date", "end_date"))
    return {
        "wall": (ended - began).total_seconds(),
        "cpu": cpu,
        "tasks": cluster.api("GET", f"{path}/taskInstances")["total_entries"],
        "lineage": "" if name.startswith("idle") else judge_lineage(cluster.airflow.events_file, project),
    }


def first_success(name, project, warehouse, cluster):
    """A run that succeeds, with how many failed before it. A failed run did less work, so it is not timed."""
    for failures in range(MOST_TRIES):
        empty_warehouse(warehouse)
        if run := run_bare(project, cluster.airflow) if name == BARE else run_dag(name, project, cluster):
            return run | {"failures": failures}
    raise SystemExit(f"{name} has failed {MOST_TRIES} times in a row.")


def judge_lineage(events_file, project):
    try:
        assert_matches_truth(Events.read(events_file), project / "truth.json")
    except (AssertionError, KeyError):
        return "no"
    return "yes"


def print_table(runs):
    print("\n| | Tasks | Wall s | Lowest to highest | CPU s | Lineage right | Failed runs |")
    print("|---" * 7 + "|")
    wall = {name: statistics.median(run["wall"] for run in own) for name, own in runs.items()}
    for name, own in runs.items():
        spread = " to ".join(f"{pick(run['wall'] for run in own):.1f}" for pick in (min, max))
        cpu, lineage = statistics.median(run["cpu"] for run in own), min(run["lineage"] for run in own)
        failures = sum(run["failures"] for run in own)
        print(f"| {name} | {own[0]['tasks']} | {wall[name]:.1f} | {spread} | {cpu:.0f} | {lineage} | {failures} |")
    for name in (name for name in wall if name.startswith("watcher")):
        for idle in (idle for idle in wall if idle.startswith("idle")):
            print(f"{name} takes {wall[name] / (wall[idle] + wall[BARE]):.2f} times {idle} and bare dbt together")
        if "cosmos-watcher" in wall:
            print(f"{name} is {wall['cosmos-watcher'] / wall[name]:.2f} times as fast as cosmos-watcher")


def main():
    options = parse_arguments()
    names = options.contenders or USUAL
    work = (options.work or Path(tempfile.mkdtemp(prefix="race-"))).resolve()
    project, airflow, runs = work / "project", Airflow(work / "airflow"), defaultdict(list)
    airflow.env |= QUIET | {"AIRFLOW__CORE__PARALLELISM": str(options.slots)}
    airflow.env.pop("PYTHONDONTWRITEBYTECODE", None)
    if options.peer_path:
        airflow.env["PYTHONPATH"] = os.fspath(options.peer_path.resolve())
    with PostgresDatabase(options.postgres) as warehouse:
        write_project(project, warehouse, options)
        write_links(project, airflow)
        for name in names:
            package, source = CONTENDERS[name]
            text = source.format(package=package, project=project, name=name, slots=options.slots)
            (airflow.home / "dags" / f"{name}.py").write_text(text)
        with Cluster(airflow, options.postgres, triggerer=True) as cluster:
            for name in names:
                cluster.wait_for_dag(name)
            for number in range(options.no_warm_up, options.rounds + 1):
                for name in (BARE, *names):
                    run = first_success(name, project, warehouse, cluster)
                    print(f"round {number}" if number else "warm-up", name, json.dumps(run), flush=True)
                    runs[name] += [run] if number else []
    print_table(runs)


if __name__ == "__main__":
    main()
