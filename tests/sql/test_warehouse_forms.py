"""Forms that several warehouses spell in their own ways. The expectations are model-labelled; no SQL is run."""

import logging

import pytest

from airflow_dql_lineage.sql import TableName, columns_in_use, parse_query, parse_table_name
from tests.sql.notation import TABLES, cases, summary, trace, trace_as_run, written

# A form starts with its dialects.
FORMS = """
databricks,spark: select a, b from stream(c.d.t)
    a=t.a; b=t.b
databricks: select s.b, d, f from STREAM (`c`.`d`.`t`) s join stream u on s.a = u.a, stream default.v as x
    b=t.b; d=u.d; f=v.f
databricks: select stream.a from stream t watermark b delay of interval 10 seconds as stream
    a=t.a
databricks: select t.a, ts from stream t watermark to_timestamp(b) as ts delay of interval '1' minute
    a=t.a; ts=t.b
databricks: select x.a from stream(identifier('d.t')) with (skipchangecommits) x
    a=t.a
databricks: with stream as (select a from t) select s.a from stream s
    a=t.a
databricks: select stream s, b is distinct from stream x from (select a stream, b from t) order by b, stream desc
    s=t.a; x=t.a t.b
databricks: select a, table x, 1 y from (select a, b `table` from t)
    a=t.a; x=t.b; y=
databricks: select window.start s, count(*) n from stream t group by window(a, '1 hour')
    s=t.a; n=
databricks: select b, _change_type from table_changes('c.d.t', 2)
    b=t.b; _change_type=
trino,snowflake,databricks,starrocks,doris: select max_by(a, b) x, min_by(a, b, 3) over (partition by c) y from t
    x=t.a t.b:sort; y=t.a t.b:sort t.c:window
clickhouse: select argMinIf(a, b, c > 0) x, argMaxState(a, b) y, argMaxOrNull((a, c), b).2 z from t
    x=t.a t.b:sort t.c:conditional; y=t.a t.b:sort; z=t.b:sort t.c
postgres: select first(a, b) x from t
    x=t.a t.b:sort
databricks: select transform(array_sort(collect_list(struct(a, b))), s -> s.b) x from t
    x=t.a:sort t.b
trino,athena: select p, q, r from t cross join unnest(zip(a, b), c) z (p, q, r)
    p=t.a; q=t.b; r=t.c
trino: select p, q from t, unnest(cast(zip_with(a, b, (x, y) -> row(x, y)) as array(row(x int, y int)))) z (p, q)
    p=t.a; q=t.b
trino: select k, w from (select map_agg(a, b) m from t) cross join unnest(m) z (k, w)
    k=t.a; w=t.b
databricks,spark: select z.a, z['1'] y from t lateral view outer posexplode(arrays_zip(a, split(b, ','))) e p, z
    a=t.a; y=t.b
databricks: select inline(arrays_zip(a, b)), inline_outer(arrays_zip(c, a)) as (p, q) from t
    a=t.a; b=t.b; p=t.c; q=t.a
databricks: select k, w from t lateral view explode(map('x', a, 'y', b)) e as k, w
    k=; w=t.a t.b
databricks: select z.x from (select collect_set(struct(a as x, b)) l from t) lateral view explode(l) e as z
    x=t.a
snowflake: select f.value:"$1" x, f.value:"$2" y from t, lateral flatten(arrays_zip(a, b)) f
    x=t.a; y=t.b
snowflake: select l[0]:x x from (select array_agg({'x': a, 'y': b}) within group (order by c) l from t)
    x=t.a t.c:sort
snowflake: select o:x x, get(o, 'y') y from (select {'x': a, 'y': b} o from t union all select {'y': d, 'z': e} from u)
    x=t.a; y=t.b u.d
snowflake: select f.key, f.value, o:A x from (select object_construct(*) o from v), lateral flatten(o) f
    key=; value=v.a v.f; x=v.a
bigquery: select z.x, z.b from t, unnest(array_zip(a as x, b)) z
    x=t.a; b=t.b
bigquery: select x from t, unnest(array<struct<x int64, y int64>>[(a, b)] || [struct(c, b)])
    x=t.a t.c
clickhouse: select z.1 x, z.2 y from t array join arrayZip(a, b) as z
    x=t.a; y=t.b
bigquery: select tags, lines.sku from docs, unnest(split(doc)) tags, unnest(lines) as lines
    tags=docs.doc; sku=docs.lines
redshift: select lines, x, i from docs d, d.lines lines, unnest(d.tags) with offset as z (x, i) with no schema binding
    lines=docs.lines; x=docs.tags; i=docs.tags
snowflake: select split(doc, ',') p, f.value v, g.value w from docs, lateral flatten(p) f, lateral flatten(v) g
    p=docs.doc; v=docs.doc; w=docs.doc
snowflake: select (select sum(f.value) as tags from table(flatten(tags)) f) x from docs
    x=docs.tags
snowflake: select b from t left join (select a, d as b from u) using (a)
    b=t.b
snowflake: select b from unknown join t using (a)
    b=?
postgres: select b from t left join (select a, d as b from u) x using (a)
    b=?
trino: select 0x as x, coalesce(a, 0x) y, t."$path" p from t
    x=; y=t.a; p=
databricks: select _metadata.file_path p, t._metadata.file_name n from t
    p=; n=
databricks: select _metadata.file_path p from (select a as _metadata from t)
    p=t.a
bigquery: select _table_suffix s, e._partitiontime p from `p.d.events_*` e, unnest(e.params)
    s=; p=
bigquery: select _table_suffix s from docs, unnest(doc)
    s=
snowflake: select metadata$filename f from @stage
    f=
snowflake: select metadata$action f, trunc(a, month) m from t
    f=; m=t.a
bigquery: declare n, m, a int64 default 3; set n = (select max(d) from u); select b + n as x, m, a from t
    x=t.b u.d; m=; a=t.a
databricks: declare n int; set var (n, m) = (select d, e from u); select session.n + a as x from t
    x=t.a u.d
snowflake: set n = (select max(d) from u); select a + $n as x, n from t
    x=t.a u.d; n=?
duckdb: set variable n = (select max(d) from u); select getvariable('n') x
    x=u.d
tsql: declare @n int, @m int = (select max(e) from u); select @n = d from u; select @m as x, @n as y
    x=u.e; y=?
postgres,duckdb,bigquery: select a, f.x from t, my_function(a, b) f
    a=t.a; x=?
snowflake: select a, x from t, table(db.s.my_function(a, b) over (partition by c))
    a=t.a; x=?
databricks: select p, key from docs, lateral json_tuple(doc, 'a') j (p), lateral variant_explode(home)
    p=docs.doc; key=docs.home
postgres: select x, e.key from docs, lower(doc) x, pg_catalog.jsonb_each(home) e
    x=docs.doc; key=docs.home
snowflake: select "'x'" x from t pivot (sum(b) for c in (select distinct d from u))
    x=t.b t.c:conditional
bigquery: select l.sku, n, (select max(x) from d.tags x with offset) m from docs d left join d.lines l with offset as n
    sku=docs.lines; n=docs.lines; m=docs.tags
snowflake: select a in (** [1, 2], **$more) x, count(*) * 2 n from t
    x=t.a; n=
snowflake,databricks,spark: select identifier('t.a') x, identifier(:name) y from t
    x=t.a; y=?
starrocks,doris: select `b`, date_format(d, '%Y') y, array_map(x -> x + e, c) z from `t` join [broadcast] u using (a)
    b=t.b; y=u.d; z=t.c u.e
doris: select id, x from docs lateral view explode_split(doc, ',') e as x
    id=docs.id; x=docs.doc
databricks,spark,hive,redshift: select array(a, b)[0] x, array(a, b)[1] y, array(a, b)[2] z, array(a, b)[c] w from t
    x=t.a; y=t.b; z=; w=t.a t.b t.c
trino,athena,postgres,duckdb: select l[1] x, (array[l, array[c, c]])[1][2] y from (select c, array[a, b] l from t) s
    x=t.a; y=t.b
duckdb,clickhouse,starrocks,doris: select [a, b][1] x, l[2] y, l[-2] z, l[0] w from (select *, [a, b] l from t) s
    x=t.a; y=t.b; z=t.a; w=
bigquery: select [a, b][0] x, [a, b][offset(1)] y, [a, b][safe_ordinal(1)] z, array_last([a, b]) w from t
    x=t.a; y=t.b; z=t.a; w=t.b
bigquery: select array(select d from u)[1] x
    x=u.d
snowflake: select array_construct(a, b)[0] x, get([a, b], 1) y, o:l[1] z from (select *, {'l': [a, b]} o from t)
    x=t.a; y=t.b; z=t.b
databricks,spark: select element_at(array(a, b), 1) x, try_element_at(array(a, b), -1) y, get(array(a, b), 1) z from t
    x=t.a; y=t.b; z=t.b
trino,starrocks,doris: select element_at(array[a, b], 2) x from t
    x=t.b
databricks,hive,clickhouse,starrocks: select map('x', a, 'y', b)['x'] x, map(1, a, 2, b)[1] y, map(1, a)[2] z from t
    x=t.a; y=t.a; z=
clickhouse,starrocks,spark: select m[2] x from (select map(1, a, 2, b) m from t) s
    x=t.b
trino: select map(array['x', 'y'], array[a, b])['y'] x, map_from_entries(array[(1, a), (2, b)])[1] y from t
    x=t.b; y=t.a
databricks: select map_concat(map('x', a), map('y', b)).y x, if(c, map(1, a, 2, b), null)[1] y from t
    x=t.b; y=t.a t.c:conditional
trino: select element_at(m, 'x') x from (select map_agg(a, b) m from t)
    x=t.a:conditional t.b
duckdb: select map {'x': a, 'y': b}['x'] x, map {1: a, 2: b}[1] y, list_extract([a, b], 2) z from t
    x=t.a; y=t.a; z=t.b
duckdb: select [a, b][2:][1] x, list_reverse([a, b])[1] y, list_concat([a], [b])[2] z, list_sort([a, b])[1] w from t
    x=t.a t.b; y=t.a t.b; z=t.a t.b; w=t.a t.b
duckdb: select l[1] x, l[-1] y from (select [a, b] l from t union all select [d, e, a]::int[] from u)
    x=t.a u.d; y=t.b u.a
bigquery: select struct(a, b)[offset(1)] x, struct(a, b)[ordinal(1)] y, struct(a, b)[0] z from t
    x=t.b; y=t.a; z=t.a
duckdb,trino: select row(a, b)[1] x, s[2] y from (select *, row(a, b) s from t) z
    x=t.a; y=t.b
bigquery: select d.e, t.b, f from `d.u` d join `d.t` t on d.a = t.a, `d.v`
    e=u.e; b=t.b; f=v.f
bigquery: with p as (select * from u) select e, x.b, f from p join `p`.`d`.`t` x using (a) join `p`.`d`.`v` on true
    e=u.e; b=t.b; f=v.f
redshift: with p as (select * from u) select e, x.b, f from p join "p"."d"."t" x using (a) join "p"."d"."v" on true
    e=u.e; b=t.b; f=v.f
redshift: select e, x.b, v.f from u.u join u.t x on u.a = x.a, u.v
    e=u.e; b=t.b; f=v.f
bigquery,redshift: select l.sku, m.sku x from docs d, d.lines l left join d.lines m on true
    sku=docs.lines; x=docs.lines
redshift: select x, d.tags[0] y from docs d, d.doc.orders[0].lines x
    x=docs.doc; y=docs.tags
snowflake: select trunc(a, month) x, trunc(a, b) y from (select a, b, c as month from t)
    x=t.a; y=t.a t.b
databricks: select timediff(month, a, b) x from (select a, b, c as month from t)
    x=t.a t.b
bigquery: select normalize_and_casefold(a, nfkc) x, safe.net.host(b) y from (select a, b, c as nfkc from t)
    x=t.a; y=t.b
databricks: select * except (s.b, s.n.c) from (select struct(a, b, struct(c, 1 as one) as n) s, b from t)
    s=t.a; b=t.b
snowflake: select object_delete(object_construct(*), 'A') x, object_pick({'k': a, 'l': b}, ['k']) y from t
    x=t.b t.c; y=t.a
snowflake: select object_insert({'k': a}, 'l', b):l x, object_insert({'k': a}, 'k', b, true) y from t
    x=t.b; y=t.b
snowflake: select f.index, f.value[0] x, f.value[1] y from t, lateral flatten([['a', a], ['b', b]]) f
    index=; x=; y=t.a t.b
snowflake: select f.value x from t, lateral flatten(outer => true, path => 'k', input => {'k': [a], 'l': [b]}) f
    x=t.a
bigquery: select x, n from t, unnest([a, b]) x with offset n
    x=t.a t.b; n=
databricks: select posexplode(array(a, b)) from t
    pos=; col=t.a t.b
databricks: select array_max(collect_list(struct(c, a))).a x, array_except(a, b) y from t
    x=t.a t.c:sort; y=t.a t.b:conditional
databricks: select try_cast(struct(a, b) as struct<p int, q int>).p x from t
    x=t.a
duckdb: select [i * 2 for i in a][2] x, n from t, unnest([i for i in b if i > 0]) with ordinality z(item, n)
    x=t.a; n=t.b
duckdb: select l[2] x from (select list_value(unpack(columns('a|b'))) l from t)
    x=t.a t.b
postgres: select (array(values (a), (b)))[2] x from t
    x=t.a t.b
snowflake: select [** a, c][1] x, array_construct(** [a, b])[1] y, coalesce(** a, b) z from t
    x=t.a t.c; y=t.a t.b; z=t.a t.b
spark: select m.Foo x from (select map('Foo', a, 'bar', b) m from t) s
    x=t.a
duckdb: select m.Foo x, m['bar'] y from (select map {'Foo': a, 'Bar': a, 'bar': b} m from t) s
    x=t.a; y=t.b
trino: select array_first(array[a, b], i -> i > c) x from t
    x=t.a t.b t.c
bigquery: select ml.distance(model.a, model.b) x from t model
    x=t.a t.b
bigquery: select ai.generate(model || b) x, ml.label_encoder(model in ('x')) over () y from (select a model, b from t)
    x=t.a t.b; y=t.a
spark: select * except (d.t.a, t.b) from d.t
    c=t.c
spark: select * except (z.s.a) from (select struct(a, b) s from t) z
    s=t.b
"""


@pytest.mark.parametrize(
    ("dialect", "sql", "expected"),
    [
        (dialect, form.partition(": ")[2], expected)
        for form, expected in cases(FORMS)
        for dialect in form.partition(": ")[0].split(",")
    ],
)
def test_forms(dialect, sql, expected):
    assert summary(trace(sql, dialect)) == expected


def test_an_alias_in_a_join_condition_gives_its_key():
    result = trace("select b + 1 as k, k * 2 as m from t join u on m = u.d", "snowflake")
    assert (written(result.dataset), result.key_gaps) == ("t.b:join u.d:join", frozenset())


@pytest.mark.parametrize("item", ["stream read_files('/in', format => 'csv')", "stream(read_files('/in')) r"])
def test_a_stream_of_files_reads_no_table(item):
    query = parse_query(f"select * from {item}", "databricks")
    assert (query.tables, query.files) == ((), ("/in",))


@pytest.mark.parametrize(
    "name", ["csv", "db.s.csv", '"My Format"', "'db.s.csv'", "identifier('x')", "identifier($name)"]
)
def test_the_file_format_of_a_stage_is_no_table(name):
    query = parse_query(f"select $1 from @db.s.stage/in (file_format => {name}, pattern => '.*') s, t", "snowflake")
    assert query.tables == (TableName(None, None, "T"),)


@pytest.mark.parametrize("clause", ["having b > 1", "qualify rank() over (order by b) = 1"])
@pytest.mark.parametrize(("dialect", "key"), [("bigquery", "t.a:filter"), ("snowflake", "t.b:filter")])
def test_only_on_bigquery_an_alias_hides_a_column_in_having_and_qualify(dialect, key, clause):
    assert written(trace(f"select max(a) as b from t {clause}", dialect).dataset) == key


@pytest.mark.parametrize(("key", "expected"), [("c", "t.b:group_by"), ("lower(c)", "t.c:group_by")])
def test_on_bigquery_only_a_bare_name_in_group_by_is_an_alias(key, expected):
    assert written(trace(f"select b as c from t group by b, {key}", "bigquery").dataset).endswith(expected)


def test_a_model_is_no_table():
    query = parse_query("select * from ml.forecast(model my-project.d.m, struct(3 as horizon))", "bigquery")
    assert query.tables == ()


@pytest.mark.parametrize(
    ("dialect", "item"),
    [
        ("bigquery", "ML.PREDICT(MODEL `p`.`d`.`m`, (select a from d.t), struct(0.5 as threshold))"),
        ("bigquery", "ml.evaluate(model d.m, table d.t)"),
        ("bigquery", "ai.generate_table(model `p.d.m`, table `d.t`, struct('a string' as output_schema))"),
        ("snowflake", 'semantic_view("d"."t" metrics orders.a dimensions customers.b)'),
        ("databricks", "f(table(d.t), 1)"),
        ("databricks", "f(table d.t)"),
        ("trino", "table(f(input => table(d.t)))"),
        ("snowflake", 'table(f(table("d"."t")))'),
        ("snowflake", 'table(model!forecast(input_data => table("d"."t"), series_colname => \'a\'))'),
    ],
)
def test_a_table_argument_is_read_and_gives_no_edges(dialect, item):
    sql = f"select a from {item}"
    assert parse_query(sql, dialect).tables == (TableName(None, "d", "t"),)
    assert summary(trace(sql, dialect)) == "a=?"


@pytest.mark.parametrize(
    ("dialect", "item", "name"),
    [
        ("snowflake", "other..t", TableName("OTHER", None, "T")),
        ("snowflake", "identifier('other..t')", TableName("OTHER", None, "T")),
        ("tsql", "[other]..t", TableName("other", None, "t")),
        ("tsql", "server.other..t", TableName("server.other", None, "t")),
    ],
)
def test_a_name_without_its_schema_keeps_its_database(dialect, item, name):
    assert parse_table_name(item, dialect) == name
    assert summary(trace(f"select b from {item}", dialect)) == "b=t.b"


def test_a_wildcard_table_is_traced_under_its_pattern():
    result = trace("select a from p.d.events_* where _table_suffix > '1'", "bigquery", tables={"events_*": TABLES["t"]})
    assert (summary(result), result.dataset, result.key_gaps) == ("a=events_*.a", (), frozenset())


def test_a_variable_is_not_taken_for_a_column_of_a_table_without_a_schema():
    assert summary(trace_as_run("declare n int64; select a, n from unknown", "bigquery")) == "a=unknown.a; n=?"


def test_looking_for_columns_in_use_logs_no_sql(caplog):
    query = parse_query("with x as ('secret') select a from x, unknown", "snowflake")
    with caplog.at_level(logging.DEBUG):
        columns_in_use(query, {}, dict.fromkeys(query.tables, ()))
    assert "secret" not in caplog.text
