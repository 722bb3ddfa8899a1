import logging
import traceback

import pytest
import sqlglot

from airflow_dql_lineage.sql import SqlError, TableName, parse_query, parse_table_name


def dotted(names):
    return " ".join(".".join(filter(None, (name.database, name.schema, name.name))) for name in names)


@pytest.mark.parametrize(
    ("dialect", "text", "parts"),
    [
        ("duckdb", '"Shop"."main"."My Orders"', ("Shop", "main", "My Orders")),
        ("duckdb", '"a"."b"."c.csv"', ("a", "b", "c.csv")),
        ("postgres", 'Shop."Raw".Orders', ("shop", "Raw", "orders")),
        ("redshift", 'Shop."Raw".Orders', ("shop", "raw", "orders")),
        ("snowflake", 'shop."raw".orders', ("SHOP", "raw", "ORDERS")),
        ("oracle", "raw.orders", (None, "RAW", "ORDERS")),
        ("bigquery", "`my-project`.`Raw`.`Orders`", ("my-project", "Raw", "Orders")),
        ("bigquery", "`my-project.Raw.events_*`", ("my-project", "Raw", "events_*")),
        ("databricks", "`Main`.`raw`.Orders", ("main", "raw", "orders")),
        ("tsql", "[Shop]..[Orders]", ("Shop", None, "Orders")),
        ("tsql", '"Shop"."dbo"."Orders"', ("Shop", "dbo", "Orders")),
        ("dremio", '"lake"."a"."b"."Orders"', ("lake", "a.b", "Orders")),
        ("clickhouse", "`Raw`.Orders", (None, "Raw", "Orders")),
        (None, "Orders", (None, None, "Orders")),
    ],
)
def test_table_names_are_folded_as_stored(dialect, text, parts):
    assert parse_table_name(text, dialect) == TableName(*parts)


@pytest.mark.parametrize("text", ["'data/x.parquet'", "read_csv('x.csv')", "(select 1)", "", "a b", "a.'"])
def test_other_relations_have_no_table_name(text):
    assert parse_table_name(text, "duckdb") is None


@pytest.mark.parametrize(
    ("dialect", "sql", "tables"),
    [
        ("duckdb", "with c as (select * from b) select * from a, c, a as z where x in (from d)", "b a d"),
        ("duckdb", "with t as (select * from t) select * from T", "t"),
        ("duckdb", "with a as (from b), b as (from a) from b", "b"),
        ("duckdb", "select * from (with t as (select 1) from t), t", "t"),
        ("duckdb", "with t as (select 1) select * from main.t", "main.t"),
        ("duckdb", "with recursive r as (from a union all from r) from r", "a"),
        ("duckdb", "with r as (from a union all from r) from r", "a r"),
        ("duckdb", "select * from range(3), unnest([1]), a", "a"),
        ("duckdb", "with c as (from a) pivot c on k using sum(v)", "a"),
        ("duckdb", "select * from query_table('raw.orders'), raw.query_table('b')", "raw.orders"),
        ("postgres", 'with "C" as (select 1) select * from c, "C"', "c"),
        ("postgres", "with recursive a as (select * from b), b as (select * from t) select * from a", "t"),
        ("postgres", "select * from t as x for update of x", "t"),
        ("snowflake", "with r as (select * from r union all select * from r) select * from r", "R"),
        ("snowflake", "select * from identifier('a.b'), table('c'), @stage, dual", "A.B C"),
        ("tsql", "with r as (select 1 n union all select n from r) select * from r", ""),
        ("bigquery", "select (select 1 from o.lines) from raw.orders o, o.tags", "raw.orders"),
        ("bigquery", "select * from orders.orders", "orders.orders"),
        ("redshift", "select * from raw.orders o, o.lines l", "raw.orders"),
        ("clickhouse", "select * from t array join tags", "t"),
    ],
)
def test_only_physical_tables_are_read(dialect, sql, tables):
    assert dotted(parse_query(sql, dialect).tables) == tables


@pytest.mark.parametrize(
    ("dialect", "sql", "read", "written"),
    [
        ("postgres", "insert into t (a) select a from s", "s", "t"),
        ("postgres", "insert into t select * from t", "t", "t"),
        ("postgres", "create table t as select * from s; select * from u", "s u", "t"),
        ("postgres", "create schema s", "", ""),
        ("postgres", "merge into t using s on t.a = s.a when matched then delete", "s", "t"),
        ("postgres", "update t set a = s.a from s", "s", "t"),
        ("postgres", "with gone as (delete from t using s returning *) insert into u select * from gone", "s", "u t"),
        ("tsql", "update x set a = 1 from t x join s on 1 = 1", "s", "t"),
        ("tsql", "select * into #t from s", "s", "#t"),
        ("mysql", "delete x from t x join s", "s", "t"),
    ],
)
def test_targets_are_written_not_read(dialect, sql, read, written):
    query = parse_query(sql, dialect)
    assert (dotted(query.tables), dotted(query.written)) == (read, written)


@pytest.mark.parametrize(
    ("dialect", "sql", "files"),
    [
        ("duckdb", "select * from 'a.parquet', read_csv(['b', 'c'], header = true)", ("a.parquet", "b", "c")),
        ("duckdb", "select * from read_parquet('s3://b/*'), read_json_auto('d')", ("s3://b/*", "d")),
        ("duckdb", "select * from read_csv(getvariable('path'))", ()),
        ("duckdb", "select * from read_events('a'), raw.read_csv('b'), read_json()", ()),
        ("postgres", "select * from raw.read_events('a'), read_csv('b')", ()),
        ("databricks", "select * from read_files('s3://b/k', format => 'csv')", ("s3://b/k",)),
        ("spark", "select * from parquet.`/data/Orders`", ("/data/Orders",)),
    ],
)
def test_files_are_not_tables(dialect, sql, files):
    query = parse_query(sql, dialect)
    assert (query.files, query.tables) == (files, ())


def test_comments_survive_a_byte_order_mark_and_windows_line_ends():
    query = parse_query("\ufeff-- one\r\nselect '-- no' /* two */ from t;\r\n-- three", "duckdb")
    assert [comment.strip() for comment in query.comments] == ["one", "two", "three"]


@pytest.mark.parametrize(
    "sql", ["select 'secret' from from (", "select 'secret", "call secret(1)", "secret", "-- secret"]
)
def test_errors_and_logs_never_quote_the_sql(sql, caplog):
    with caplog.at_level(logging.DEBUG), pytest.raises(SqlError) as raised:
        parse_query(sql, "postgres")
    assert "secret" not in "".join(traceback.format_exception(raised.value)) + caplog.text


def test_other_users_of_sqlglot_keep_their_log(caplog):
    sqlglot.parse_one("call anything(1)")
    assert "unsupported syntax" in caplog.text
