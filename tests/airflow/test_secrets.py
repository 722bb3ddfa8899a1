"""Each producer inside a task masks, and the provider's own redactor does not undo the names."""

import json

import pytest

from tests.dql.manifests import BAKERY_DQL
from tests.support.events import columns_of
from tests.support.projects import write_project

pytestmark = pytest.mark.slow

FILES = {
    "models/a.sql": "{{ config(alias='analytics_a') }} select analytics_id, md5('{{ env_var('SALT') }}') from people",
    "models/a.yml": """
        models:
          - name: a
            description: "By analytics, {{ env_var('SALT') }} and {{ env_var('API_TOKEN') }}"
            columns: [{name: "analytics_id::text", data_tests: [accepted_values: {arguments: {values: [MARK-token]}}]}]
    """,
}
DAG = """
from pathlib import Path
from airflow.providers.common.compat.sdk import mask_secret, task

@task
def step():
    mask_secret("MARK-step")
    read = Dataset("postgres://db:5432", "analytics.t", {"analytics_id": "ENUM('MARK-row')", "f('MARK-step')": "text"})
    with create_emitter().wrap("analytics_export", [read], [Path("/analytics/MARK-step.csv")]):
        pass
    named = Dataset("postgres://db:5432", "analytics.t_MARK-step", ["analytics_MARK-step"])
    with create_emitter().wrap("analytics_MARK-step", [named]):
        pass

common = dict(env={"SALT": "MARK-salt", "API_TOKEN": "MARK-token"}, pre_execute=lambda _: mask_secret("MARK-salt"))
DbtRunOperator(task_id="one", project_dir="project", select="a", **common) >> DbtTestOperator(
    task_id="fails", project_dir="project", **common
)
DqlSnapshotOperator(task_id="snapshot", manifest="dql-manifest.json", **common)
step()
"""


@pytest.fixture(scope="module")
def home(new_airflow):
    return new_airflow()


@pytest.fixture(scope="module")
def events(home):
    write_project(home.home / "dags", FILES, "create table people as select 1 as analytics_id")
    manifest = json.loads((BAKERY_DQL / "dql-manifest.json").read_text())
    for block in manifest["blocks"].values():
        block["description"] = "With MARK-salt and MARK-token"
    (home.home / "dags" / "dql-manifest.json").write_text(json.dumps(manifest))
    # Airflow knows a password in its settings from its start, and so the provider's redactor does too.
    run = home.run_dag(DAG, env={"AIRFLOW__API__SECRET_KEY": "analytics"})
    assert {task for task, state in run.states.items() if state != "success"} == {"fails"}, run.log
    return run.events


def test_no_secret_is_sent_or_kept(events, home):
    (announcement,) = (home.home / "dql_lineage" / "cache" / "announcements").iterdir()
    assert "By ***, *** and ***" in announcement.read_text()
    assert "With *** and ***" in json.dumps(events)
    assert "_id_text__***" in events.last("dag.fails")["run"]["facets"]["errorMessage"]["message"]
    assert "MARK" not in json.dumps(events) + announcement.read_text()


def test_a_tasks_own_events_keep_their_names(events):
    _, running, end = events.of_task("one")
    for event in (running, end):
        assert list(columns_of(event["outputs"][0])) == ["analytics_id", "md5('***')"]
    assert set(end["outputs"][0]["facets"]["columnLineage"]["fields"]) == {"analytics_id", "md5('***')"}
    assert end["job"]["facets"]["dbt_node"]["alias"] == "analytics_a"


def test_the_emitter_masks(events):
    end = events.last("analytics_export")
    assert [one["name"] for one in (*end["inputs"], *end["outputs"])] == ["analytics.t", "/analytics/***.csv"]
    assert columns_of(end["inputs"][0]) == {"analytics_id": "ENUM", "f('***')": "text"}


def test_the_emitter_masks_names_but_for_plain_words(events):
    (read,) = events.last("analytics_***")["inputs"]
    assert (read["name"], list(columns_of(read))) == ("analytics.t_***", ["analytics_***"])
