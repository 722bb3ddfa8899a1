"""Measures what each of the driver's shortcuts saves, by running dbt under a copy of the driver that lacks it.

    python -m benchmarks.shortcuts [--models 200] [--rounds 3]

The figures are the CPU seconds of dbt's process, with a warm parse: the least of the rounds, which take turns.
"""

import argparse
import os
import resource
import shutil
import sys
import tempfile
from pathlib import Path
from unittest import mock

from airflow_dql_lineage.dbt import process
from airflow_dql_lineage.dbt.invocation import Invocation
from airflow_dql_lineage.dbt.runner import DbtRunner
from benchmarks.build import QUIET, write_project

LEFT_OUT = {
    "nothing": (),
    "A calmer garbage collector": ("pause_collector", "collect_rarely"),
    "Exit without teardown": ("exit_without_teardown",),
    "Kept JSON Schemas": ("keep_json_schemas",),
    "Behaviour flags": ("name_behavior_source_quickly",),
    "No unread debug events": ("skip_unread_debug_events",),
}


def driver_without(functions: tuple[str, ...], folder: Path) -> Path:
    shutil.copytree(process.DRIVER.parent, folder)
    with (folder / "shortcuts.py").open("a") as source:
        source.writelines(f"{name} = lambda *_: None\n" for name in functions)
    return folder / process.DRIVER.name


def cpu_seconds(invocation: Invocation, driver: Path) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    with mock.patch.object(process, "DRIVER", driver):
        DbtRunner(invocation, lambda _: None).run()
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--models", type=int, default=200)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        project, env = write_project(folder, options.models), QUIET | {"CASE_DB": f"{folder}/warehouse.duckdb"}
        one_model = min(project.glob("models/**/*.sql")).stem
        whole, one = (
            Invocation(command, project, Path(sys.executable), folder / "cache", env=env)
            for command in (["build"], ["run", "--select", one_model])
        )
        drivers = {name: driver_without(LEFT_OUT[name], folder / name) for name in LEFT_OUT}
        cpu_seconds(whole, process.DRIVER)
        rounds = [
            {name: [cpu_seconds(invocation, driver) for invocation in (one, whole)] for name, driver in drivers.items()}
            for _ in range(options.rounds)
        ]
    print(f"| Left out | One model | All {options.models} |\n|---|---|---|")
    for name in LEFT_OUT:
        print(f"| {name} |", *(f"{min(measured[name][task] for measured in rounds):.2f} |" for task in (0, 1)))


if __name__ == "__main__":
    main()
