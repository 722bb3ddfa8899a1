"""Each shortcut in dbt's process takes effect. A spy in that process counts the work that they are to spare."""

import json

import pytest

from tests.support.dbt import run_dbt
from tests.support.projects import write_project

pytestmark = pytest.mark.slow

SPY = """
import atexit, collections, gc, inspect, json
from dbt_common import dataclass_schema
from dbt_common.events.base_types import BaseEvent

seen = collections.Counter()

def count(owner, name, kind):
    usual = getattr(owner, name)
    def counted(*args, **kwargs):
        seen[kind(*args)] += 1
        return usual(*args, **kwargs)
    setattr(owner, name, counted)

count(dataclass_schema, "build_json_schema", lambda kind: f"schema of {kind.__name__}")
count(inspect, "stack", lambda *_: "stacks read")
count(BaseEvent, "__init__", lambda event, *_: type(event).__name__)
atexit.register(lambda: print("SEEN", json.dumps({**seen, "collector": [gc.isenabled(), gc.get_threshold()[0]]})))
"""


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shortcuts")
    (folder / "sitecustomize.py").write_text(SPY)
    project = write_project(folder, {"models/a.sql": "select 1 as id"})
    logs = [run_dbt(project, env={"PYTHONPATH": str(folder)}).log for _ in range(2)]
    return [json.loads(log.rpartition("SEEN ")[2].splitlines()[0]) for log in logs]


def test_json_schemas_are_derived_by_the_first_run_alone(runs):
    assert [run.get("schema of Project") for run in runs] == [1, None]


def test_no_stack_is_read_for_a_behaviour_flag(runs):
    assert "stacks read" not in runs[1]


def test_no_message_is_built_for_a_debug_event(runs):
    assert runs[1]["LogModelResult"] == 1
    assert "SQLQuery" not in runs[1]


def test_the_collector_is_on_for_the_run_but_runs_rarely(runs):
    is_enabled, threshold = runs[1]["collector"]
    assert is_enabled
    assert threshold > 10_000
