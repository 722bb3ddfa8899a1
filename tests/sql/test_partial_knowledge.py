"""Unknown tables, stale schemas and the true output columns: what is lost, and that nothing is guessed."""

import pytest

from airflow_dql_lineage.sql import MISSING_COLUMN, Column, SqlError, TableName, operands, parse_query, trace_columns
from tests.sql.notation import cases, summary, trace, written

# `mystery` has no schema, and `t` has no column `gone`.
PARTIAL = """
select b, m.x, y, coalesce(c, m.x) as z from t join mystery m using (a)
    b=t.b; x=?; y=?; z=?
select a, t.gone, gone + b as x, session_id from t where gone > 0
    a=t.a; gone=?; x=?; session_id=?
with m as (select * from mystery) select t.*, m.x from t, m
    a=t.a; b=t.b; c=t.c; x=?
select b, (select max(c) from mystery) as x from t
    b=t.b; x=?
select b + 1 as x, x * 2 as y from t, mystery
    x=t.b; y=?
select a, b from t union all select * from mystery
    a=?; b=?
select a, b, c from t union all select d, m.*, e from mystery m, u
    a=t.a u.d; c=t.c u.e; b=?
select * from t union all select * from v
    a=?; b=?; c=?
select a from t union all by name select * from mystery
    a=?; *=?
select a from t except select * from mystery
    a=t.a
select a, t.b as x from mystery natural left join t
    x=t.b; a=?
select a from mystery join t using (a)
    a=t.a
select p, q from (select f, * from mystery, v) as z (p, q)
    p=v.f; q=?
select * from mystery as z (p)
    p=?; *=?
select b, f.x from t, read_csv('f.csv') as f
    b=t.b; x=?
select b, x from t, my_macro(1)
    b=t.b; x=?
select a from t, u
    a=?
select b, columns(lambda n: len(n) = 1) from t
    b=t.b; *=?
select s.* from (select coalesce(a, b) as s from t)
    *=?
"""


@pytest.mark.parametrize(("sql", "expected"), cases(PARTIAL))
def test_only_dependent_columns_are_lost(sql, expected):
    assert summary(trace(sql)) == expected


@pytest.mark.parametrize(
    ("sql", "output", "expected"),
    [
        ("select b, a from t", "A B", "a=t.a; b=t.b"),
        ("select a + 1, b, max(c) from t", "(a+1) b max(c)", "(a+1)=t.a; b=t.b; max(c)=t.c"),
        ("select t.a, u.a, t.b as a from t, u", "a a_1 a_2", "a=t.a; a_1=u.a; a_2=t.b"),
        ("select a, b as A, c as a_1 from t", "a A_1 a_1_1", "a=t.a; a_1=t.b; a_1_1=t.c"),
        ("select * from t", "a b renamed", "a=t.a; b=t.b; renamed=?"),
        ("select *, a + 1 from t", "a b c new (a+1)", "a=t.a; b=t.b; c=t.c; new=?; (a+1)=?"),
        ("select b + 1, m.*, c + 1 from t, mystery m", "p x y q", "p=t.b; q=t.c; x=?; y=?"),
        ("select * from mystery, v", "a a_1 f", "a_1=v.a; f=v.f; a=?"),
        ("select * replace (f as x) from v, mystery", "a f y x", "a=v.a; f=v.f; x=v.f; y=?"),
        ("pivot t on c using sum(b)", "a 7 8", "a=t.a; 7=t.b t.c:conditional; 8=t.b t.c:conditional"),
        ("select unnest(doc) from docs", "p q", "p=docs.doc; q=docs.doc"),
        ("select columns(['c', 'a']) from t", "c a", "c=t.c; a=t.a"),
        (f"select a as {'n' * 70} from t", "n" * 63, f"{'n' * 63}=t.a"),
    ],
)
def test_outputs_match_by_name_then_position(sql, output, expected):
    assert summary(trace(sql, output=output.split())) == expected


def test_a_table_with_its_own_columns_matches_by_name_only():
    result = trace("select b, a + 1 from t", output=["dbt_scd_id", "b"], by_name=True)
    assert summary(result) == "b=t.b; dbt_scd_id=?"


@pytest.mark.parametrize(
    ("sql", "output", "expected"),
    [
        ("select b, a + 1 from t", "b ?column?", "b=t.b; ?column?=t.a"),
        ("select sum(b), max(t.c) from t", "sum(b) max(t.c)", "sum(b)=t.b; max(t.c)=t.c"),
        ("select max(c), sum(b) from t", "sum(b) max(c)", "sum(b)=?; max(c)=?"),
        ("select b + 1, b + 2 from t", "(b+2) (b+1)", "(b+2)=?; (b+1)=?"),
        ("select b, a + 1 from t", "b old (a+1)", "b=t.b; old=?; (a+1)=?"),
    ],
)
def test_such_a_table_matches_by_position_where_all_columns_line_up(sql, output, expected):
    assert summary(trace(sql, output=output.split(), by_name=True)) == expected


@pytest.mark.parametrize(("written", "stored"), [("x" * 70, "x" * 63), ("é" * 40, "é" * 31)])
def test_postgres_cuts_long_names(written, stored):
    made = trace(f"select a as {written} from t", "postgres", ["old", stored], by_name=True)
    assert summary(made) == f"{stored}=t.a; old=?"
    assert summary(trace(f"select {written} as y from t", "postgres", tables={"t": [stored]})) == f"y=t.{stored}"


@pytest.mark.parametrize(
    ("rest", "is_missing"),
    [
        ("where gone", True),
        ("join u on gone = d", True),
        ("join u using (d)", True),
        ("where a in (select a from u where gone)", True),
        ("join u using (a) where d > rowid order by 1", False),
        ("join mystery on maybe", False),
    ],
)
def test_a_key_that_is_not_there_is_reported(rest, is_missing):
    assert (MISSING_COLUMN in trace(f"select b from t {rest}").key_gaps) is is_missing


def test_a_column_that_passes_through_the_models_own_table_keeps_its_other_origins():
    sql = "select a, coalesce(t.b, v.f) as f from t left join v using (a) where c > (select max(f) from v)"
    assert summary(trace(sql, output=["a", "f"], by_name=True)) == "a=t.a; f=t.b v.f"


def test_origins_are_spelled_as_in_the_schemas():
    query = parse_query("select paidat from Billing.payments union all select PAIDAT from payments", "duckdb")
    result = trace_columns(query, {table: [Column("PaidAt")] for table in query.tables}, [Column("PaidAt")])
    assert [(origin.table, origin.column) for origin in result.columns["PaidAt"]] == [
        (TableName(None, "Billing", "payments"), "PaidAt"),
        (TableName(None, None, "payments"), "PaidAt"),
    ]


def test_other_schemas_give_another_answer():
    query = parse_query("select * from t", "duckdb")
    answers = [list(trace_columns(query, {query.tables[0]: [Column(name)]}).columns) for name in "ab"]
    assert answers == [["a"], ["b"]]


def test_an_internal_error_costs_one_column_and_quotes_nothing(monkeypatch):
    def fail(node):
        raise KeyError(node.sql())

    monkeypatch.setattr(operands, "own_role", fail)
    result = trace("select a, b || 'secret' as x from t where c = 'secret'")
    assert summary(result) == "a=t.a; x=?"
    assert result.untraced == {"x": "the SQL could not be analysed (KeyError)"}


@pytest.mark.parametrize(
    ("sql", "output", "expected", "keys"),
    [
        ("insert into w (x, y) select b, a from t", None, "x=t.b; y=t.a", ""),
        ("insert into w select b, a from t", ["a", "b"], "a=t.b; b=t.a", ""),
        ("insert into w by name select b, a from t", ["a", "b"], "a=t.a; b=t.b", ""),
        ("with c as (from t) insert into w (x) select b from c", None, "x=t.b", ""),
        ("create table w as select b from t where a > 0", None, "b=t.b", "t.a:filter"),
        ("create view w (x) as select b from t", None, "x=t.b", ""),
        ("update w set x = t.b, (y, z) = (t.a, 1) from t where w.k = t.c", None, "x=t.b; y=t.a; z=", "t.c:filter"),
        (
            "merge into w using t on w.k = t.a when matched then update set x = t.b"
            " when not matched then insert (k, x) values (t.a, t.c)",
            None,
            "x=t.b t.c; k=t.a",
            "t.a:join",
        ),
    ],
)
def test_writes(sql, output, expected, keys):
    result = trace(sql, output=output)
    assert (summary(result), written(result.dataset)) == (expected, keys)


@pytest.mark.parametrize("sql", ["delete from t", "insert into w select a from t"])
def test_nothing_to_trace_is_an_error(sql):
    with pytest.raises(SqlError):
        trace(sql)
