"""How often we ask again when the warehouse refuses. No dbt runs: the answers are made up."""

import json
from types import SimpleNamespace
from unittest import mock

import pytest

from airflow_dql_lineage.dbt.driver import connection
from airflow_dql_lineage.dbt.driver.lookups import Lookups as DriverLookups
from airflow_dql_lineage.dbt.program.finished import Finished
from airflow_dql_lineage.dbt.program.lookups import Lookups
from airflow_dql_lineage.dbt.program.questions import MARK


class Program:
    """Answers as the template does, up to the first question that holds one of the `refused` texts."""

    def __init__(self, *refused):
        self.refused, self.starts = refused, 0

    def __call__(self, asked):
        self.starts += 1
        answers = [{"target": {}, "env": {}}]
        for question in json.loads(asked)["questions"]:
            if any(text in json.dumps(question) for text in self.refused):
                break
            name = question["name"]
            answers.append([[*name, None, "ID", "int", None]] if name else [])
        return [MARK + json.dumps(answer) for answer in answers], True


def test_under_a_program_any_number_of_unreadable_relations_cost_no_other():
    names = [("SHOP", schema, f"T{number}") for number in range(6) for schema in ("HR", "RAW")]
    program = Program("HR")
    answer = Lookups(program, "snowflake", []).describe(names)
    assert [table["metadata"]["schema"] for table in answer["tables"]] == ["RAW"] * 6
    assert (answer["unknown"], program.starts) == (names[::2], 6)


@pytest.mark.parametrize("adapter", ["snowflake", "postgres", "redshift"])
def test_a_program_that_cannot_connect_is_not_started_again(adapter):
    program = Program("")
    lookups = Lookups(program, adapter, [])
    for schema in ("raw", "marts"):
        names = [("shop", schema, "a"), ("shop", schema, "b")]
        assert lookups.describe(names) == {"tables": [], "unknown": names}
    assert program.starts == 1


@pytest.mark.parametrize(
    ("adapter", "relation_name", "stored"),
    [
        ("snowflake", 'shop."raw".Orders', ("SHOP", "raw", "ORDERS")),
        ("databricks", "`shop`.`raw`.`Orders`", ("shop", "raw", "orders")),
        ("bigquery", "`shop`.`raw`.`Orders`", ("shop", "raw", "Orders")),
    ],
)
def test_a_program_is_asked_about_a_relation_as_the_warehouse_spells_it(adapter, relation_name, stored):
    node = {"resource_type": "model", "database": "shop", "schema": "raw", "alias": "Orders"}
    manifest = {"metadata": {"adapter_type": adapter}, "nodes": {"m": node | {"relation_name": relation_name}}}
    assert list(Finished(manifest, [SimpleNamespace(unique_id="m", ran=True)]).relations_concerned()) == [stored]


def test_the_driver_signs_in_three_times_with_a_wrong_password_and_again_once_dbt_has(monkeypatch):
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(connection, "time", clock)
    adapter = mock.MagicMock(type=lambda: "snowflake")
    adapter.acquire_connection.side_effect = ConnectionError("Incorrect password")
    lookups = DriverLookups(adapter)

    def sign_ins_after_five_batches():
        for _ in range(5):
            assert lookups.describe([["SHOP", "RAW", "T"]]) == {"tables": [], "unknown": [("SHOP", "RAW", "T")]}
        return adapter.acquire_connection.call_count

    assert sign_ins_after_five_batches() == 2
    for clock.now in (61.0, 100_000.0):
        assert sign_ins_after_five_batches() == 3
    lookups._open_at_the_limit(lambda: "dbt's own connection")
    assert sign_ins_after_five_batches() == 5
