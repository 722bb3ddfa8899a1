"""Files read and written, refs in comments and singular tests, on one real project."""

import json
from pathlib import Path

import pytest

from airflow_dql_lineage.lineage.file_names import file_dataset
from tests.support.dbt import run_dbt
from tests.support.events import columns_of, problems_of
from tests.support.projects import write_project

pytestmark = pytest.mark.slow

SETUP = """
create table orders as select 1 as id, 'new' as status;
create table fx as select 1.5 as rate;
"""
ORDERS = "{{ source('app', 'orders') }}"
MODELS = {
    "staged": "select id as rate_id, rate from {{ source('lake', 'rates') }}",
    "both": """
        select * from read_csv(['data/rates.csv', 'data/fees.csv'], union_by_name = true, filename = true,
                               nullstr = 'MARKER')
    """,
    "computed": "select id from read_csv('data/rates.csv', nullstr = lower('MARKER'))",
    "placed": f"{{{{ config(materialized='external', location='out/here.csv') }}}} select id from {ORDERS}",
    "unplaced": f"{{{{ config(materialized='external', alias='there') }}}} select id from {ORDERS}",
    "templated": """{{ config(materialized='external', location="out/{{ 'MARKER' }}.csv") }} select 1 as id""",
    "reread": "-- depends_on: {{ ref('unplaced') }}\nselect id from 'out/there.parquet'",
    "remark": f"-- This no longer depends on {{{{ ref('staged') }}}}\nselect id from {ORDERS}",
    "hinted": "/* Depends on: {{ ref('staged') }} */ select 1 as id",
    "inlined": "{{ config(materialized='ephemeral') }} select rate from {{ ref('staged') }}",
    "unused": f"-- Was {{{{ ref('inlined') }}}}\nselect id from {ORDERS}",
}
FILES = {f"models/{name}.sql": sql for name, sql in MODELS.items()} | {
    "profiles.yml": """
        shop: {target: dev, outputs: {dev: {type: duckdb, path: ../warehouse.duckdb, external_root: out}}}
    """,
    "data/rates.csv": "id,rate\n1,2.5\n",
    "data/fees.csv": "id,fee\n1,3\n",
    "out/.keep": "",
    "tests/mixed.sql": "-- See {{ ref('remark') }}\nselect 1 from {{ ref('staged') }}, fx where false",
    "tests/declared.sql": "select 1 from {{ ref('staged') }} where false",
    "snapshots/history.yml": """
        snapshots:
          - name: history
            relation: source('app', 'orders')
            config: {unique_key: "id || '-' || status", strategy: check, check_cols: all}
    """,
    "models/sources.yml": """
        sources:
          - {name: app, schema: main, tables: [{name: orders}]}
          - name: lake
            config: {meta: {external_location: "data/{name}.csv"}}
            tables: [{name: rates, columns: [{name: id, data_tests: [not_null]}]}]
    """,
}


@pytest.fixture(scope="module")
def events(tmp_path_factory):
    return run_dbt(write_project(tmp_path_factory.mktemp("files"), FILES, SETUP)).events


def short(name):
    return Path(name).name.removeprefix("warehouse.main.")


def datasets(events, job, side="inputs"):
    return {short(one["name"]): one for one in events.last(f"shop.{job}")[side]}


def edges(events, output):
    found = [(short(source), column, short(target), own) for source, column, target, own in events.column_edges]
    return {(f"{source}:{column}", own) for source, column, target, own in found if target == output}


def test_a_source_in_a_file_has_a_schema_and_column_edges(events):
    for job in ("staged", "lake.rates.test"):
        assert columns_of(datasets(events, job)["rates.csv"]) == {"id": "BIGINT", "rate": "DOUBLE"}
    assert edges(events, "staged") == {("rates.csv:id", "rate_id"), ("rates.csv:rate", "rate")}


def test_files_read_as_one_keep_their_own_columns(events):
    schemas = {name: list(columns_of(one)) for name, one in datasets(events, "both").items()}
    assert schemas == {"rates.csv": ["id", "rate"], "fees.csv": ["id", "fee"]}
    assert edges(events, "both") == {
        ("rates.csv:id", "id"),
        ("fees.csv:id", "id"),
        ("rates.csv:rate", "rate"),
        ("fees.csv:fee", "fee"),
    }
    assert problems_of(events.last("shop.both")) == []


def test_a_readers_arguments_are_not_sent(events):
    assert problems_of(events.last("shop.computed")) == [
        "id not traced: it comes from a file whose columns are unknown"
    ]
    assert "MARKER" not in json.dumps(events)


def test_an_external_model_writes_the_file_that_others_read(events):
    for model, file in (("placed", "here.csv"), ("unplaced", "there.parquet")):
        assert datasets(events, model, "outputs")[file]["name"] == f"shop/out/{file}"
        assert edges(events, file) == {("orders:id", "id")}
    assert datasets(events, "reread")["there.parquet"]["name"] in events.written
    assert edges(events, "reread") == {("there.parquet:id", "id")}


def test_a_location_that_is_a_template_is_left_out(events):
    assert list(datasets(events, "templated", "outputs")) == ["templated"]
    assert "the file that it writes is left out" in problems_of(events.last("shop.templated"))[0]


@pytest.mark.parametrize(
    ("model", "expected"), [("remark", {"orders"}), ("hinted", {"staged"}), ("unused", {"orders", "staged"})]
)
def test_refs_in_comments(events, model, expected):
    assert set(datasets(events, model)) == expected


def test_a_singular_test_is_on_what_it_really_reads(events):
    asserted = {(short(name), test) for name, test in events.assertions if test in ("mixed", "declared")}
    assert asserted == {("staged", "mixed"), ("fx", "mixed"), ("staged", "declared")}
    assert not events.of_job("test.shop.declared")
    assert events.of_job("test.shop.mixed").types == ["START", "COMPLETE"]


def test_a_snapshots_key_may_be_an_expression(events):
    assert {source for source, own in edges(events, "history") if own == "dbt_scd_id"} == {"orders:id", "orders:status"}


def test_a_path_may_start_at_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert file_dataset("~/r.csv", Path("/project")).name == f"{tmp_path}/r.csv"
