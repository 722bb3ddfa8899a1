"""A model that `diff` does not trace hides no break. The events are made without dbt, from a list of tables."""

import re
from pathlib import Path

import pytest
from openlineage.client.serde import Serde

from airflow_dql_lineage.dbt.results import NodeResult, Plan
from airflow_dql_lineage.explore.build import build_graph
from airflow_dql_lineage.explore.runs import History
from airflow_dql_lineage.gate.check import check_against_events
from airflow_dql_lineage.lineage.dbt_run import DbtRunLineage
from airflow_dql_lineage.lineage.events import Parent
from airflow_dql_lineage.lineage.masking import Masker
from airflow_dql_lineage.lineage.project import DbtProject

PARENT = Parent.parse("default/dag.task/019b7a2e-0000-7000-8000-000000000000")
BOTH, ONE = "struct(x integer, y integer)", "struct(x integer)"
MODELS = {"a": f"select null::{BOTH} as s", "b": "select s.* from <a>", "c": "select y from <b>"}
TABLES = {"a": {"s": BOTH.upper()}, "b": {"x": "INTEGER", "y": "INTEGER"}, "c": {"y": "INTEGER"}}


def project(models):
    def node(name, sql):
        return {
            "unique_id": f"model.shop.{name}",
            "resource_type": "model",
            "name": name,
            "raw_code": sql,
            "database": "db",
            "schema": "main",
            "relation_name": f"db.main.{name}",
            "config": {"materialized": "table"},
            "compiled_code": re.sub(r"<(\w+)>", r"db.main.\1", sql),
            "depends_on": {"nodes": [f"model.shop.{parent}" for parent in re.findall(r"<(\w+)>", sql)]},
        }

    def entry(name):
        columns = [{"name": one, "type": kind, "index": 0} for one, kind in TABLES.get(name, {}).items()]
        metadata = {"database": "db", "schema": "main", "name": name}
        return {"metadata": metadata, "columns": {one["name"]: one for one in columns}}

    nodes = {f"model.shop.{name}": node(name, sql) for name, sql in models.items()}
    manifest = {"metadata": {"invocation_id": "1", "dbt_version": "1.11.0", "project_name": "shop"}, "nodes": nodes}
    plan = Plan("shop", "dev", (), manifest, {"type": "duckdb", "path": "db.duckdb", "database": "db"})
    return DbtProject.of_plan(plan, Path(), lambda names: {"tables": [entry(one[2]) for one in names], "unknown": []})


def built(masker=None):
    lineage, history = DbtRunLineage(project(MODELS), (), masker), History()
    runs = lineage.read([NodeResult(f"model.shop.{name}", "success") for name in MODELS])
    history.read(("", Serde.to_json(event).encode()) for run in runs for event in run.child_events(PARENT))
    return build_graph(history)


def with_digest(graph):
    return {table.label for table in graph.tables.values() if table.query_digest}


@pytest.mark.parametrize(("struct", "broken"), [(BOTH, set()), (ONE, {"c"})])
def test_a_field_that_a_struct_loses_is_lost_by_the_model_that_spreads_it(struct, broken):
    old = built()
    assert with_digest(old) == {"a", "b", "c"}
    diff = check_against_events(old, project(MODELS | {"a": f"select null::{struct} as s"}), Masker()).diff
    assert {diff.graph.tables[one.node.key].label for change in diff.changes for one in change.breaks} == broken


def test_no_digest_covers_a_parent_whose_id_is_masked():
    assert with_digest(built(Masker(in_name=lambda text: text.replace("shop.a", "shop.***")))) == {"a", "c"}


def test_the_skipped_relations_are_the_same_in_whatever_order_dbt_skips_them():
    """They are part of a kept run's slot, so a night that fails like the last must give the same."""
    models = {"a": "", "z": "", "y": "<a>", "x": "<a>", "w": "<z>", "b": "<y>"}

    def facet(failed, skipped):
        lineage = DbtRunLineage(project(models), [f"model.shop.{name}" for name in models])
        ends = [*((name, "error") for name in failed), *((name, "skipped") for name in skipped)]
        list(lineage.read([NodeResult(f"model.shop.{name}", status) for name, status in ends]))
        return lineage.skipped_facets()["dbt_skipped"]

    assert facet("az", "ybxw") == facet("za", "wxyb")
    assert [one.name[-1] for one in facet("az", "ybxw").relations] == list("wxyb")
