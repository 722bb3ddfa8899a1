"""Time `impact`, `diff` and `report` on the events of a large project, and the report in Chromium.

    python -m benchmarks.explore --work DIR [--models N] [--events FILE]

Without --events, the project of make_project.py is given to the product's own lineage reader as a manifest with its
SQL rendered. The events are those of a `dbt build`, but for the tests' runs, without the minutes that dbt would take.
"""

import argparse
import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import time
import uuid
from collections import Counter
from datetime import timedelta
from itertools import pairwise
from pathlib import Path

from openlineage.client.serde import Serde
from playwright.sync_api import sync_playwright

from airflow_dql_lineage.cli.sources import read_graph
from airflow_dql_lineage.dbt.results import Json, NodeResult, Plan, Status, parse_time
from airflow_dql_lineage.explore.impact import Node, Walker
from airflow_dql_lineage.lineage.dbt_run import DbtRunLineage
from airflow_dql_lineage.lineage.events import Parent, RunRef
from airflow_dql_lineage.lineage.project import DbtProject
from benchmarks.make_project import generate

REPEATS = 3
RUNS = 5
# A small parent, since a child's peak memory starts from that of the process which forked it.
MEASURE = """
import resource, subprocess, sys, time
start = time.perf_counter()
code = subprocess.call(sys.argv[1:], stdout=subprocess.DEVNULL)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(code, time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss)
"""
PAINTED = "() => new Promise((done) => requestAnimationFrame(() => setTimeout(done)))"


def make_events(models: int, work: Path, out: Path, compiled: Json | None = None) -> None:
    """`compiled` is dbt's own manifest of the project, if there is one."""
    files = generate(models, seed=0)
    truth = json.loads(files["truth.json"])
    paths = {Path(path).stem: path for path in files}
    ids = {
        name: f"{'model' if parents else 'seed'}.bench.{name.split('.')[2]}"
        for name, parents in truth["tables"].items()
    }
    full_names = {name.split(".")[2]: name for name in ids}
    nodes, tables = {}, {}
    for full_name, unique_id in ids.items():
        database, schema, name = full_name.split(".")
        sql = re.sub(r"\{\{ ref\('(\w+)'\) \}\}", lambda ref: full_names[ref[1]], files[paths[name]])
        kind = unique_id.partition(".")[0]
        nodes[unique_id] = {
            "unique_id": unique_id,
            "resource_type": kind,
            "package_name": "bench",
            "fqn": ["bench", name],
            "database": database,
            "schema": schema,
            "name": name,
            "alias": name,
            "relation_name": full_name,
            "original_file_path": paths[name],
            "description": f"Generated {schema} {kind}.",
            "config": {"materialized": "seed" if kind == "seed" else "view" if schema == "staging" else "table"},
            "compiled_code": re.sub(r"\{\{.*\}\}", "", sql) if kind == "model" else None,
            "depends_on": {"nodes": [ids[parent] for parent in truth["tables"][full_name]]},
        }
        columns = enumerate(truth["schemas"][full_name])
        tables[database, schema, name] = {
            "metadata": {"database": database, "schema": schema, "name": name},
            "columns": {column: {"name": column, "type": "INTEGER", "index": index} for index, column in columns},
        }
    metadata = {"invocation_id": str(uuid.uuid4()), "dbt_version": "1.11.0", "project_name": "bench"}
    project = DbtProject.of_plan(
        Plan("bench", "dev", (), compiled or {"metadata": metadata, "nodes": nodes}, {"type": "duckdb"}),
        work,
        lambda names: {"tables": [tables[name] for name in names], "unknown": []},
        dataset_namespace="duckdb:///warehouse.duckdb",
    )
    lineage = DbtRunLineage(project, ())
    task = RunRef("bench", "bench.build", str(uuid.uuid4()))
    with out.open("w") as file:
        for run in lineage.read([NodeResult(unique_id, Status.SUCCESS) for unique_id in nodes]):
            file.writelines(Serde.to_json(event) + "\n" for event in run.child_events(Parent(task, task)))
    if lineage.problems:
        sys.exit(f"The events are not complete: {lineage.problems[0]}")


def repeat_runs(events: Path, out: Path) -> None:
    """The same jobs, run again on each of several days."""
    with events.open() as lines, out.open("w") as file:
        for event in map(json.loads, lines):
            run_id, first = event["run"]["runId"], parse_time(event["eventTime"])
            for day in range(RUNS):
                event["run"]["runId"] = str(uuid.uuid5(uuid.UUID(run_id), str(day)))
                event["eventTime"] = (first + timedelta(days=day)).isoformat()
                file.write(json.dumps(event) + "\n")


def busiest(events: Path) -> tuple[str, str]:
    """The table with most readers, and the column of it that reaches furthest."""
    graph = read_graph([events])
    table = graph.tables[max(graph.children, key=lambda key: len(graph.children[key]))]
    walker = Walker(graph)
    reach = Counter({name: len(walker.walk([Node(table.key, name)])) for name in table.columns})
    column, count = reach.most_common(1)[0]
    columns = sum(len(one.columns) for one in graph.tables.values())
    print(f"{len(graph.tables):,} datasets, {columns:,} columns, {events.stat().st_size / 1e6:.0f} MB of events")
    print(f"{table.name}.{column} reaches {count:,} columns and tables")
    return table.name, column


def measure(label: str, *arguments: object) -> None:
    command = [sys.executable, "-c", MEASURE, sys.executable, "-m", "airflow_dql_lineage.cli", *map(str, arguments)]
    samples = [list(map(float, subprocess.check_output(command).split())) for _ in range(REPEATS)]
    if any(code for code, *_ in samples):
        sys.exit(f"{label} failed")
    _, wall, cpu, peak = map(statistics.median, zip(*samples, strict=True))
    megabytes = peak / (2**20 if sys.platform == "darwin" else 2**10)
    print(f"{label:<34}{wall:6.2f} s{cpu:7.2f} s CPU{megabytes:6.0f} MiB", flush=True)


def measure_page(page_file: Path, table: str, column: str) -> None:
    samples = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for _ in range(REPEATS):
            page = browser.new_page(viewport={"width": 1600, "height": 900})
            times = [time.perf_counter()]
            page.goto(page_file.absolute().as_uri())
            page.wait_for_selector(".card")
            page.evaluate(PAINTED)
            times.append(time.perf_counter())
            page.fill("#search", f"{table}.{column}")
            page.wait_for_selector("[role=option]")
            times.append(time.perf_counter())
            page.keyboard.press("Enter")
            page.wait_for_selector(".row.selected")
            page.evaluate(PAINTED)
            times.append(time.perf_counter())
            samples.append([end - start for start, end in pairwise(times)])
            page.close()
    labels = "page: open, until drawn", "page: first search", "page: light that column's path"
    for label, seconds in zip(labels, zip(*samples, strict=True), strict=True):
        print(f"{label:<34}{statistics.median(seconds):6.2f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--work", type=Path, required=True, metavar="DIR", help="a folder for scratch files")
    parser.add_argument("--models", type=int, default=2000, metavar="N")
    parser.add_argument("--events", type=Path, metavar="FILE", help="JSON lines of a real run, in place of made ones")
    args = parser.parse_args()
    args.work.mkdir(parents=True, exist_ok=True)
    events, history, page = (
        args.events or args.work / "events.jsonl",
        args.work / "runs.jsonl",
        args.work / "report.html",
    )
    if not args.events:
        make_events(args.models, args.work, events)
    table, column = busiest(events)
    print(f"Medians of {REPEATS}, on {os.cpu_count()} cores")
    measure("impact of that table", "impact", events, "--of", table)
    measure("impact of that column", "impact", events, "--of", table, "--column", column)
    repeat_runs(events, history)
    measure(f"the same, on {RUNS} runs of each job", "impact", history, "--of", table, "--column", column)
    history.unlink()
    measure("diff of the events with themselves", "diff", events, events)
    measure("report", "report", events, "--out", page)
    print(f"The page is {page.stat().st_size / 1e6:.1f} MB")
    measure_page(page, table, column)


if __name__ == "__main__":
    main()
