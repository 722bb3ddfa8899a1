"""Time a DbtTaskGroup beside Cosmos's: parsing the DAG file, and one model's task with its lineage.

    python -m benchmarks.task_group --work DIR --peer-python /path/to/cosmos-venv/bin/python

The peer's environment needs Cosmos, and the same Airflow, OpenLineage provider and dbt-duckdb as this one. Both sides
have default settings, and warm caches after one cold run. Every measurement is a fresh process (task_probe.py), the
sides take turns, and the table gives medians. CPU time includes child processes.
"""

import argparse
import json
import os
import shutil
import sqlite3
import statistics
import subprocess
import sys
from collections import defaultdict
from contextlib import closing
from importlib.metadata import version
from pathlib import Path

import uv

from benchmarks.make_project import generate

OURS, PEER = "airflow_dql_lineage", "cosmos"
MODES = ("local", "virtualenv")
COLD = "cold"
# A row's title, the modes whose runs count for it, and the probe's marks between which it lies.
ROWS = (
    ("Cold parse of the DAG file, which asks dbt", (COLD,), "start", "parsed"),
    ("Warm parse, imports left out", MODES, "imported", "parsed"),
    ("Warm parse, with the package's import", MODES, "start", "parsed"),
    ("One model's task: import, DAG parse, dbt and lineage", ("local",), "start", "ran"),
    ("The same in virtualenv mode", ("virtualenv",), "start", "ran"),
)
DAG_FILE = """\
from airflow.sdk import DAG
from {package} import DbtTaskGroup, ExecutionConfig, ExecutionMode, ProfileConfig, ProjectConfig

with DAG("bench_{models}_{mode}") as dag:
    DbtTaskGroup(
        group_id="dbt",
        project_config=ProjectConfig({project!r}),
        profile_config=ProfileConfig("bench", "dev", profiles_yml_filepath={project!r} + "/profiles.yml"),
        execution_config=ExecutionConfig(execution_mode=ExecutionMode({mode!r}), virtualenv_dir={virtualenv_dir!r}),
        operator_args={operator_args!r},
    )
"""


class Bench:
    def __init__(self, work, models, pythons):
        self.work, self.models, self.pythons = work, models, pythons
        self.folder = work / str(models)
        self.project = self.folder / "project"
        files = generate(models, 0)
        self.model = measured_model(json.loads(files["truth.json"]))
        if not (self.folder / "built").exists():
            self._build(files)

    def probe(self, package, mode):
        dag_file = self.folder / f"{package}_{mode}.py"
        pinned = [f"{name}=={version(name)}" for name in ("dbt-core", "dbt-duckdb", "duckdb")]
        dag_file.write_text(
            DAG_FILE.format(
                package=package,
                models=self.models,
                mode=mode,
                project=str(self.project),
                virtualenv_dir=str(self.work / package / "venv") if mode == "virtualenv" else None,
                operator_args={"py_requirements": pinned} if mode == "virtualenv" else {},
            )
        )
        if not (self.work / package / "airflow.db").exists():
            self._run(package, "-m", "airflow", "db", "migrate")
        self._run(package, Path(__file__).with_name("task_probe.py"), package, dag_file, f"dbt.{self.model}.run")
        return json.loads((self.folder / "result.json").read_text())

    def empty_caches(self, package):
        """Cosmos keeps its graph in an Airflow Variable, and its parse in the temporary folder."""
        for folder in ("dql_lineage", "tmp"):
            shutil.rmtree(self.work / package / folder, ignore_errors=True)
        if (database := self.work / package / "airflow.db").exists():
            with closing(sqlite3.connect(database)) as connection, connection:
                connection.execute("delete from variable")

    def _build(self, files):
        for name, text in files.items():
            (self.project / name).parent.mkdir(parents=True, exist_ok=True)
            (self.project / name).write_text(text, encoding="utf-8")
        self._run(
            OURS,
            *("-c", "from dbt.cli.main import cli; cli()", "build", "--select", f"+{self.model}"),
            *("--project-dir", self.project, "--profiles-dir", self.project, "--indirect-selection", "empty"),
            *("--target-path", self.folder / "target", "--log-path", self.folder, "--no-write-json"),
        )
        (self.folder / "built").touch()

    def _run(self, package, *arguments):
        python, log = self.pythons[package], self.folder / f"{package}.log"
        with log.open("w") as output:
            env = self._env(self.work / package, python)
            if subprocess.run([python, *arguments], cwd=self.folder, env=env, stdout=output, stderr=output).returncode:
                sys.exit(f"{log.read_text()[-3000:]}\nThat is the end of {log}.")

    def _env(self, home, python):
        (home / "tmp").mkdir(parents=True, exist_ok=True)
        # Cosmos uses uv if it is on the path.
        tools = self.work / "bin"
        tools.mkdir(exist_ok=True)
        (tools / "uv").unlink(missing_ok=True)
        (tools / "uv").symlink_to(uv.find_uv_bin())
        foreign = ("AIRFLOW", "OPENLINEAGE", "DBT_", "DQL_", "PYTHONDONTWRITEBYTECODE")
        return {name: value for name, value in os.environ.items() if not name.startswith(foreign)} | {
            "PATH": os.pathsep.join([str(python.parent), str(tools), os.environ["PATH"]]),
            "TMPDIR": str(home / "tmp"),
            "CASE_DB": str(self.folder / "warehouse.duckdb"),
            "PROBE_RESULT": str(self.folder / "result.json"),
            "AIRFLOW_HOME": str(home),
            "AIRFLOW__CORE__LOAD_EXAMPLES": "false",
            "AIRFLOW__OPENLINEAGE__TRANSPORT": json.dumps(
                {"type": "file", "log_file_path": str(home / "events.jsonl"), "append": True}
            ),
            "AIRFLOW__COSMOS__ENABLE_TELEMETRY": "false",
            "DBT_SEND_ANONYMOUS_USAGE_STATS": "false",
            "DO_NOT_TRACK": "1",
            "SCARF_NO_ANALYTICS": "true",
        }


def measured_model(truth):
    """The first tested model that joins three relations."""
    tested = {test["datasets"][0] for test in truth["tests"].values()}
    return next(name for name, inputs in truth["tables"].items() if len(inputs) == 3 and name in tested).split(".")[-1]


def measure(bench, rounds):
    runs = defaultdict(list)
    sides = [(package, mode) for mode in MODES for package in bench.pythons]
    for package in bench.pythons:
        bench.empty_caches(package)
        runs[package, COLD].append(bench.probe(package, "local"))
        bench.probe(package, "virtualenv")  # Warms its caches.
    for index in range(rounds):
        for side in sides[::-1] if index % 2 else sides:
            runs[side].append(bench.probe(*side))
    return runs


def report(bench, runs):
    print(f"\n{bench.models} models; the task runs {bench.model}.")
    for package in bench.pythons:
        run = runs[package, "local"][0]
        print(f"{package}: {run['tasks']} tasks; {run['inputs']} inputs and {run['columns']} columns in the lineage.")
    print("\n| Seconds | Our wall | Cosmos's wall | Times faster | Our CPU | Cosmos's CPU | Times less |")
    print("|---|---|---|---|---|---|---|")
    for title, modes, start, end in ROWS:
        cells = []
        for kind in (0, 1):
            ours, *peer = (
                statistics.median(
                    run["marks"][end][kind] - run["marks"][start][kind] for mode in modes for run in runs[package, mode]
                )
                for package in bench.pythons
            )
            cells += [f"{ours:.2f}", *((f"{peer[0]:.2f}", f"{peer[0] / ours:.2f}") if peer else "--")]
        print(f"| {title} | {' | '.join(cells)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "--work", type=Path, required=True, help="keeps projects, environments and caches for next time"
    )
    parser.add_argument("--peer-python", type=Path, help="without it, only our side is measured")
    parser.add_argument("--models", type=int, nargs="+", default=[200, 2000])
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    pythons = {OURS: Path(sys.executable)} | ({PEER: options.peer_python.absolute()} if options.peer_python else {})
    for models in options.models:
        bench = Bench(options.work.resolve(), models, pythons)
        report(bench, measure(bench, options.rounds))


if __name__ == "__main__":
    main()
