"""Each shortcut in dbt's process takes effect. A spy in that process counts the work that they are to spare."""

import json
import random
from types import SimpleNamespace

import pytest

from airflow_dql_lineage.dbt.driver import shortcuts
from tests.support.dbt import run_dbt
from tests.support.projects import write_project

pytestmark = pytest.mark.slow

SPY = """
import atexit, collections, gc, inspect, json
import agate
from dbt.context.macros import MacroNamespaceBuilder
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
count(MacroNamespaceBuilder, "__init__", lambda *_: "namespaces")
count(MacroNamespaceBuilder, "add_macro", lambda _, macro, *__: f"sorted {macro.name}")
count(agate.TypeTester, "run", lambda _, rows, columns: f"types guessed for {len(columns)} columns")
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


def test_most_namespaces_of_macros_are_copies(runs):
    assert 0 < runs[1]["sorted run_query"] < runs[1]["namespaces"] / 2


def test_no_types_are_guessed_for_an_empty_result(runs):
    # One is the sample that shows what dbt's own looks like.
    assert runs[1]["types guessed for 0 columns"] == 1


def test_remembered_defaults_give_the_same_json_schemas(monkeypatch):
    from dbt.artifacts.resources import NodeConfig, SnapshotConfig, TestConfig
    from mashumaro.jsonschema import build_json_schema, schema

    def derived():
        calls.clear()
        return [build_json_schema(kind).to_json() for kind in (NodeConfig, SnapshotConfig, TestConfig)], len(calls)

    def counted(f_type, f_value, config_cls):
        calls.append(f_value)
        return usual(f_type, f_value, config_cls)

    calls, usual = [], schema._default
    monkeypatch.setattr(schema, "_default", counted)
    expected, usual_calls = derived()
    shortcuts.remember_schema_defaults()
    schemas, fewer_calls = derived()
    assert schemas == expected
    assert fewer_calls < usual_calls / 2


def test_a_copied_namespace_is_the_one_that_dbt_would_build(monkeypatch):
    from dbt.context.macros import MacroNamespaceBuilder

    def described(member):
        if hasattr(member, "items"):
            return {name: described(one) for name, one in member.items()}
        return type(member), {name: id(value) for name, value in vars(member).items()}

    usual = MacroNamespaceBuilder.build_namespace
    monkeypatch.setattr(MacroNamespaceBuilder, "build_namespace", usual)
    shortcuts.copy_macro_namespaces()
    dice, packages = random.Random(0), ["dbt", "dbt_duckdb", "shop", "kit"]
    macros = {package: {} for package in packages}
    for _ in range(500):
        # Macros come and go while dbt parses. One may have the name of a package.
        package, name = dice.choice(packages), dice.choice(["a", "b", "c", "kit", "dbt"])
        if dice.random() < 0.1 and not (macros[package].pop(name, None) and dice.random() < 0.5):
            macros[package][name] = SimpleNamespace(name=name, package_name=package)
        arguments = "shop", dice.choice(packages), object(), dice.sample(packages[:2], 2), object()
        context = {}
        found = MacroNamespaceBuilder(*arguments).build_namespace(macros, context)
        expected = usual(MacroNamespaceBuilder(*arguments), macros, context)
        assert described(found) == described(expected)
        assert described(found.packages) == described(expected.packages)
        # A unit test's overrides are written into its namespace. They count there, and in no other.
        found.global_project_namespace["overridden"] = "value"
        assert found["overridden"] == "value"
