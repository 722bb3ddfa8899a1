"""A model's digest is the same in every environment, differs with all that its lineage follows from, and hides vars."""

import pytest

from airflow_dql_lineage.lineage.catalog import Table
from airflow_dql_lineage.lineage.identity import Dataset
from airflow_dql_lineage.lineage.manifest import Manifest
from airflow_dql_lineage.lineage.node_code import NodeCode
from airflow_dql_lineage.lineage.query_digest import query_digest
from airflow_dql_lineage.lineage.reads import Reads
from airflow_dql_lineage.lineage.relations import Relation
from airflow_dql_lineage.sql import Column, TableName

SQL = "select a.id, 7 as n from <a> join <ab> using (id)"
MACRO = {"name": "rounded", "macro_sql": "{% macro rounded(x) %}round({{ x }}, 2){% endmacro %}"}


def digest(sql=SQL, schema="prod", alias="a", columns=("id", "cents"), raw_code=None, **config):
    def table(names):
        return Table(TableName(None, None, "t"), tuple(map(Column, names)))

    inputs = []
    for name, label in ("a", alias), ("ab", "ab"):
        node = {"unique_id": f"model.shop.{name}", "schema": schema, "alias": label}
        node["relation_name"] = f"db.{schema}.{label}"
        inputs.append(Relation(Dataset("db", label), node, table(columns)))
        sql = sql.replace(f"<{name}>", node["relation_name"])
    node = {"raw_code": raw_code, "config": {"materialized": "view"} | config}
    code = raw_code and NodeCode(Manifest({"metadata": {}, "macros": {"macro.shop.rounded": MACRO}}))
    return query_digest(node, sql, Reads(inputs), table(["id", "n"]), code)


def test_it_is_the_same_in_another_environment():
    assert digest() == digest(schema="pr_12") == digest(raw_code=SQL) is not None


@pytest.mark.parametrize(
    "change",
    [
        {"sql": SQL.replace("7", "8")},
        {"sql": SQL.replace("<a> join <ab>", "<ab> join <a>")},
        {"columns": ("id",)},
        {"columns": ("cents", "id")},
        {"columns": ("ID", "cents")},
        {"alias": "renamed"},
    ],
)
def test_it_differs_with_the_sql_and_with_what_that_finds(change):
    assert digest(**change) not in (digest(), None)


@pytest.mark.parametrize(
    "config", [{"materialized": "incremental"}, {"post-hook": [{"sql": "analyze"}]}, {"sql_header": "use schema x;"}]
)
def test_there_is_none_if_more_than_the_query_makes_the_table(config):
    assert digest(**config) is None


def test_there_is_none_for_a_value_that_is_not_in_the_code():
    assert digest(raw_code=SQL.replace("7", "{{ pick() }}")) is None
    assert digest(SQL.replace("7", "round(cents, 2)"), raw_code=SQL.replace("7", "{{ rounded(pick()) }}"))


@pytest.mark.parametrize("call", ["var('pin', 7)", "env_var('PIN', 7)", "run_query('select min(7, n) from t')[0][0]"])
def test_there_is_none_for_a_var_or_a_row_though_its_value_is_in_the_code(call):
    assert digest(raw_code=SQL.replace("7", f"{{{{ {call} }}}}")) is None
