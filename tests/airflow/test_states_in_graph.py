"""A good DAG run and then a bad one, of a project that lost a model in between: what the graph then says."""

import json

import pytest

from airflow_dql_lineage.cli.sources import read_graph
from tests.explore.made import cli, write
from tests.support.projects import query, write_project

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("own_cache")]

MODES = ("single", "local", "watcher")
TARGET = "{{type: duckdb, path: ../warehouse.duckdb, schema: {}, threads: 1}}"
FILES = {
    "profiles.yml": f"shop: {{target: single, outputs: {{{', '.join(f'{m}: {TARGET.format(m)}' for m in MODES)}}}}}",
    "models/breaks.sql": "select 1 as id",
    "models/thin.sql": "{{ config(materialized='ephemeral') }} select id from {{ ref('breaks') }}",
    "models/below.sql": "select id from {{ ref('thin') }}",
    "models/gone.sql": "select 1 as id",
    "models/more/far_below.sql": "select id from {{ ref('below') }}",
    "models/more/unselected.sql": "select id from {{ ref('breaks') }}",
    "models/more/flaky.sql": "select 1 as id",
    "models/more/after_flaky.sql": "select id from {{ ref('flaky') }}",
    "models/more/tested.sql": "select 1 as id",
    "models/more/after_tested.sql": "select id from {{ ref('tested') }}",
    "models/more/schema.yml": """
        models:
          - {name: tested, columns: [{name: id, data_tests: [not_null]}]}
          - {name: far_below, columns: [{name: id, data_tests: [not_null]}]}
    """,
}
CHANGES = {
    "models/breaks.sql": "select error('no luck')::int as id",
    "models/more/flaky.sql": "select if(nextval('luck') = 1, error('unlucky'), 1) as id",
    "models/more/tested.sql": "select null::int as id",
}
DAG = """
    def place(target):
        return {{"project_config": ProjectConfig({project!r}), "profile_config": ProfileConfig(target_name=target)}}

    DbtBuildOperator(
        task_id="single", project_dir={project!r}, exclude={exclude!r}, retries=1, retry_delay=0,
        artifacts_dir={artifacts!r},
    )
    DbtTaskGroup("local", **place("local"), render_config=RenderConfig(exclude=["path:models/more"]))
    DbtTaskGroup(
        "watcher", **place("watcher"), execution_config=ExecutionConfig(execution_mode="watcher"),
        render_config=RenderConfig(exclude=["far_below", "unselected", "flaky+"]),
    )
"""


@pytest.fixture(scope="module")
def runs(new_airflow, tmp_path_factory):
    airflow, folder = new_airflow(), tmp_path_factory.mktemp("states")
    project = write_project(folder, FILES)
    query(folder, "create sequence luck")
    good = airflow.run_dag(DAG.format(project=str(project), exclude=None, artifacts=str(folder / "good")))
    assert set(good.states.values()) == {"success"}, good.log
    write_project(folder, FILES | CHANGES)
    (project / "models/gone.sql").unlink()
    bad = airflow.run_dag(DAG.format(project=str(project), exclude="unselected", artifacts=str(folder / "bad")))
    assert bad.states["single"] == "failed", bad.log
    return folder, good.events, bad.events


def tables(file, target=None):
    return {one.label: one for one in read_graph([file]).tables.values() if one.target == target}


def states(found):
    return {name: one.not_refreshed.reason if one.not_refreshed else one.state for name, one in found.items()}


BUILT_BY_ALL = {"breaks": "failed", "below": "breaks failed"}
TESTED = {"tested": "succeeded", "after_tested": "a test of tested failed"}
RETRIED_OR_LEFT_OUT = dict.fromkeys(["flaky", "after_flaky", "unselected"], "succeeded")
EXPECTED = {
    "single": BUILT_BY_ALL | TESTED | RETRIED_OR_LEFT_OUT | {"far_below": "breaks failed"},
    "local": BUILT_BY_ALL,
    "watcher": BUILT_BY_ALL | TESTED,
}


@pytest.mark.parametrize("mode", MODES)
def test_what_was_held_back_is_not_refreshed_and_what_was_deleted_is_gone(runs, tmp_path, mode):
    _, good, bad = runs
    before = states(tables(write(tmp_path / "e.jsonl", good), mode))
    assert before == dict.fromkeys([*EXPECTED[mode], "gone"], "succeeded")
    for events in ([*good, *bad], [*good, *bad][::-1]):
        assert states(tables(write(tmp_path / "e.jsonl", events), mode)) == EXPECTED[mode]


@pytest.mark.parametrize(
    ("mode", "task", "tries"),
    [("single", "single", 2), ("local", "local.breaks_run", 1), ("watcher", "watcher.breaks_run", 1)],
)
def test_a_stale_table_names_the_task_that_failed_and_the_run_that_built_it(runs, tmp_path, mode, task, tries):
    found = tables(write(tmp_path / "e.jsonl", [*runs[1], *runs[2]]), mode)
    failed, below = found["breaks"].last_run.task, found["below"]
    assert (failed.dag_id, failed.task_id, failed.try_number) == ("dag", task, tries)
    assert below.not_refreshed.task == failed
    assert below.last_build.task.run_id != failed.run_id
    assert "no luck" not in found["breaks"].last_run.message
    checks = {name: check.is_earlier for name, table in found.items() for check in table.checks.values()}
    assert checks == {"single": {"tested": False, "far_below": True}, "local": {}, "watcher": {"tested": False}}[mode]


@pytest.mark.parametrize("mode", ["single", "watcher"])
def test_a_first_run_that_fails_shows_the_tables_that_it_skipped(runs, tmp_path, mode):
    found, built = (tables(write(tmp_path / "e.jsonl", events), mode) for events in (runs[2], runs[1]))
    assert states(found) == {name: state for name, state in EXPECTED[mode].items() if name != "unselected"}
    for name, table in found.items():
        assert (table.key, table.parents.keys()) == (built[name].key, built[name].parents.keys())
    assert found["below"].not_refreshed.task == found["breaks"].last_run.task


def test_only_a_few_tasks_list_the_project(runs):
    listing = [one["job"]["name"] for one in runs[1] if "dbt_project" in one["run"]["facets"]]
    assert sorted(name.split(".")[1] for name in listing) == ["local"] * 3 + ["single", "watcher"]


@pytest.mark.parametrize("under", [[], ["--parent", "ci/job/0192d3f0-0000-7000-8000-000000000000"]])
def test_emit_says_the_same(runs, tmp_path, under):
    """The artifacts of the bad run are those of its retry, which left out what had succeeded."""
    folder, events = runs[0], []
    for run in ("good", "bad"):
        out, place = tmp_path / f"{run}.jsonl", ["--dataset-namespace", "duckdb://w", "--target-path", folder / run]
        assert cli("emit", folder / "project", "--out", out, *place, *under).exit_code == 0
        events += map(json.loads, out.read_text().splitlines())
    assert states(tables(write(tmp_path / "e.jsonl", events))) == EXPECTED["single"]
