"""What a query that ran tells of tables without a schema: `m` and `n`."""

import pytest

from airflow_dql_lineage.sql import columns_in_use, infer_columns, parse_query
from tests.sql.notation import cases, summary, trace_as_run

TRACED = """
with c as (select *, x * 2 as x from m) select x_1 from c
    x_1=m.x
select x, y + 1 as z, lower(w) as w from m
    x=m.x; z=m.y; w=m.w
with s as (select * from m), r as (select x as y from s) select y from r
    y=m.x
select b, x, coalesce(c, m.y) as z from t join m using (a)
    b=t.b; x=m.x; z=m.y t.c
select m.x, n.y, k from m join n using (k)
    x=m.x; y=n.y; k=m.k
select x from m union all select y from n
    x=m.x n.y
select *, x + 1 as y from m
    x=m.x; y=m.x; *=?
select x, filename from read_csv('f.csv', filename = true)
    x=read_csv('f.csv', filename = true).x; filename=?
"""
NOT_GUESSED = """
select x from m, n
    x=?
select to_json(m) as j, hash(*columns(*)) as h, x from m
    x=m.x; j=?; h=?
select x + 1 as y, y * 2 as z from m
    y=m.x; z=?
select rowid, current_user as who from m
    who=; rowid=?
select x from (select * from m where x > 0 union all select * from n where y > 0)
    x=?
select p from (select * from m where x > 0) as z (p)
    p=?
select p from m as z (p)
    p=?
with j as (select * from n, m where m.x > 0) select x from j
    x=?
select (select max(x) from n) as y from m
    y=?
select s.y from m, (select x as y from n) s
    y=?
select s.y from m, lateral (select x as y from n) s
    y=?
select x from (select columns('x.*') from m), n
    x=?
select x from (select home.* from m), n
    x=?
select jan from m pivot (sum(x) for y in ('jan'))
    jan=?
select jan from (select * from m) pivot (sum(x) for y in ('jan')) p
    jan=?
"""


@pytest.mark.parametrize(("sql", "expected"), cases(TRACED + NOT_GUESSED))
def test_a_name_is_traced_if_only_one_input_can_hold_it(sql, expected):
    assert summary(trace_as_run(sql)) == expected


@pytest.mark.parametrize(
    ("sql", "names"),
    [
        ("select [i + 1 for i in xs] as ys from m", ["xs"]),
        ("select x from m semi join n on x = y", ["x"]),
        ("select x from m where exists (select 1 from n where y = z)", ["x"]),
    ],
)
def test_no_column_is_made_up(sql, names):
    query = parse_query(sql, "duckdb")
    used = columns_in_use(query, {}, dict.fromkeys(query.tables, ()))
    assert [column.name for columns in used.values() for column in columns] == names


def test_the_columns_in_use_are_no_whole_schema():
    sql = "select * from m where x > 0"
    query = parse_query(sql, "duckdb")
    assert infer_columns(query, {}, columns_in_use(query, {}, {query.tables[0]: ()})) is None
    assert summary(trace_as_run(sql, output=["w", "x"])) == "x=m.x; w=?"
    assert summary(trace_as_run(sql, output=["w"])) == "w=?"
