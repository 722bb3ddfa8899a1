"""Measures what each of the driver's shortcuts saves, by running dbt under a copy of the driver that lacks it.

    python -m benchmarks.shortcuts [--models 30]

The savings are smaller than the drift of a clock, so this counts the instructions of dbt's process, with valgrind.
"""

import argparse
import os
import re
import shutil
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from unittest import mock

from airflow_dql_lineage.dbt import process
from airflow_dql_lineage.dbt.invocation import Invocation
from airflow_dql_lineage.dbt.runner import DbtRunner
from benchmarks.build import QUIET, write_project

COUNTING_PYTHON = """#!/bin/sh
exec valgrind --tool=cachegrind --cache-sim=no --cachegrind-out-file=/dev/null '{python}' "$@"
"""
LEFT_OUT = {
    "nothing": (),
    "A calmer garbage collector": ("pause_collector", "collect_rarely"),
    "Kept JSON Schemas": ("keep_json_schemas",),
    "Behaviour flags": ("name_behavior_source_quickly",),
    "No unread debug events": ("skip_unread_debug_events",),
    "Copied namespaces of macros": ("copy_macro_namespaces",),
    "Quick empty results": ("make_empty_tables_quickly",),
    "Kept JSON Schemas, and remembered defaults in them": ("keep_json_schemas", "remember_schema_defaults"),
}


def driver_without(functions: tuple[str, ...], folder: Path) -> Path:
    package = process.DRIVER.parents[2]
    driver = shutil.copytree(package, folder) / process.DRIVER.relative_to(package)
    with driver.with_name("shortcuts.py").open("a") as source:
        source.writelines(f"{name} = lambda *_: None\n" for name in functions)
    return driver


def run(invocation: Invocation, driver: Path) -> str:
    lines: list[str] = []
    with mock.patch.object(process, "DRIVER", driver), mock.patch.object(process, "EXIT_SECONDS", 300):
        DbtRunner(invocation, lines.append).run()
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--models", type=int, default=30)
    models = parser.parse_args().models
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        env = QUIET | {"CASE_DB": f"{folder}/warehouse.duckdb", "PYTHONHASHSEED": "0"}
        project, python = write_project(folder, models), folder / "python"
        # The same path first runs without valgrind, and so warms the parse that is kept for it.
        python.write_text(f"#!/bin/sh\nexec '{sys.executable}' \"$@\"\n")
        python.chmod(0o755)
        whole = Invocation(["build"], project, python, folder / "cache", env=env)
        one = replace(whole, command=["run", "--select", min(project.glob("models/**/*.sql")).stem])
        run(whole, process.DRIVER)
        python.write_text(COUNTING_PYTHON.format(python=sys.executable))
        print(f"| Left out | One model, billions of instructions | All {models} |\n|---|---|---|")
        for name, functions in LEFT_OUT.items():
            driver = driver_without(functions, folder / name)
            counts = [re.findall(r"I +refs: +([\d,]+)", run(invocation, driver)) for invocation in (one, whole)]
            billions = [max(int(count.replace(",", "")) for count in found) / 1e9 for found in counts]
            print(f"| {name} | {billions[0]:.2f} | {billions[1]:.2f} |", flush=True)


if __name__ == "__main__":
    main()
