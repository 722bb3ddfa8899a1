"""dbt projects for tests."""

import shutil
from pathlib import Path
from textwrap import dedent

import duckdb

ROOT = Path(__file__).parents[2]
CYCLE_HIRE = ROOT / "tests" / "cases" / "cycle_hire"
BAKERY = ROOT / "dags" / "dbt" / "bakery"

PROJECT = "name: shop\nprofile: shop\nflags: {send_anonymous_usage_stats: false}\nmodels: {+materialized: table}\n"
PROFILES = "shop:\n  target: dev\n  outputs:\n    dev: {type: duckdb, path: ../warehouse.duckdb, threads: 1}\n"

# `slow` runs until it is cancelled.
SLOW_PROJECT = {
    "models/quick.sql": "select 1 as id",
    "models/slow.sql": "select sum(id + range) as total from {{ ref('quick') }}, range(10000000000000)",
    "models/last.sql": "select * from {{ ref('slow') }}",
    "models/tests.yml": "models: [{name: quick, columns: [{name: id, data_tests: [not_null]}]}]",
    "tests/after_slow.sql": "select * from {{ ref('quick') }}, {{ ref('slow') }} where false",
}


def write_project(folder, files, setup_sql=None):
    """The project `shop` in folder/project, on folder/warehouse.duckdb. `files` may replace the two standard ones."""
    project = Path(folder) / "project"
    for name, text in {"dbt_project.yml": PROJECT, "profiles.yml": PROFILES, **files}.items():
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_text(dedent(text), encoding="utf-8")
    if setup_sql:
        query(folder, setup_sql)
    return project


def copy_cycle_hire(folder):
    """The project and the environment that it needs."""
    project = shutil.copytree(CYCLE_HIRE, Path(folder) / "project")
    query(folder, (project / "setup.sql").read_text())
    return project, {"CASE_DB": str(Path(folder) / "warehouse.duckdb")}


def query(folder, sql):
    with duckdb.connect(Path(folder) / "warehouse.duckdb") as warehouse:
        return warehouse.execute(sql).fetchall()


def fingerprint(folder):
    """Changes when anything in the folder is written, added or removed."""
    return {path: path.lstat().st_mtime_ns for path in [Path(folder), *Path(folder).rglob("*")]}
