"""Large SQL works up to the stated limits, and is refused past them."""

import pytest

from airflow_dql_lineage.sql import SqlError, parse_query
from airflow_dql_lineage.sql.limits import MAX_CHARACTERS, MAX_NESTING
from tests.sql.notation import summary, trace, written


@pytest.mark.parametrize("operator", ["union all", "union all by name"])
def test_1200_union_branches(operator):
    tables = {f"t{index}": ["a", "b"] for index in range(1200)}
    result = trace(f" {operator} ".join(f"select a, b from {name}" for name in tables), tables=tables)
    assert [(origin.table.name, origin.column) for origin in result.columns["b"]] == [(name, "b") for name in tables]


def test_2000_columns_through_ten_ctes():
    names = [f"c{index}" for index in range(2000)]
    steps = ", ".join(f"s{n + 1} as (select {', '.join(names) if n % 2 else '*'} from s{n})" for n in range(10))
    result = trace(f"with {steps} select * from s10", output=names, tables={"s0": names})
    assert [written(origins) for origins in result.columns.values()] == [f"s0.{name}" for name in names]


@pytest.mark.parametrize(
    "sql",
    [
        "select " + "a + " * 5000 + "b as x from t",
        "with s0 as (select a + b as x from t), "
        + ", ".join(f"s{n + 1} as (select l.x + r.x as x from s{n} l, s{n} r)" for n in range(1200))
        + " from s1200",
        "select x from (" * MAX_NESTING + "select a + b as x from t" + ")" * MAX_NESTING,
        "select " + "(select " * MAX_NESTING + "a + b" + ")" * MAX_NESTING + " as x from t",
        "select " + "coalesce(a, " * MAX_NESTING + "b" + ")" * MAX_NESTING + " as x from t",
        "select t.a + t.b as x from t " + " ".join(f"left join u u{n} on u{n}.a = t.a" for n in range(300)),
    ],
    ids=["operators", "ctes", "derived tables", "subqueries", "calls", "joins"],
)
def test_long_and_deep_sql(sql):
    assert summary(trace(sql)) == "x=t.a t.b"


@pytest.mark.parametrize("opener", ["(", "[", "case when a then ", "not ", "from ", "array<", "t join ", "(t.end + "])
def test_deep_nesting_is_refused(opener):
    with pytest.raises(SqlError, match=f"more than {MAX_NESTING} levels"):
        parse_query(f"select {opener * 20_000} 1", "duckdb")


def test_nesting_that_doubles_the_parsers_work_is_refused():
    with pytest.raises(SqlError, match="too long to parse"):
        parse_query("select " + "date(" * 40 + "a" + ")" * 40, "duckdb")


def test_oversized_sql_is_refused():
    with pytest.raises(SqlError, match="the limit is"):
        parse_query("select 1" + " " * MAX_CHARACTERS, None)
