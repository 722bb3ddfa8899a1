import json
import os
import sqlite3
import uuid
from contextlib import closing
from pathlib import Path

import duckdb
import psycopg
import psycopg2
import psycopg2.extras
import pytest
import sqlalchemy

from airflow_dql_lineage import Dataset, sql_datasets
from airflow_dql_lineage.steps import open_database

TABLES = """
create table orders (id integer, customer_id integer, total integer);
create table customers (id integer, district text);
create table report (district text, revenue integer);
"""
SALES = """
with recent as (select * from orders where id > 3)
select c.district, sum(total) as revenue from recent as r join customers as c on c.id = r.customer_id group by 1
"""
REPORT_LINEAGE = {"district": {"customers.district"}, "revenue": {"orders.total"}}


def short(datasets):
    return [dataset.name.rpartition(".")[2] for dataset in datasets]


def lineage(dataset):
    return {
        name: {f"{one.name.rpartition('.')[2]}.{one.field}" for one in column.inputFields}
        for name, column in dataset.facets["columnLineage"].fields.items()
    }


@pytest.fixture
def lite():
    with closing(sqlite3.connect("shop.db")) as connection:
        connection.executescript(TABLES)
        yield connection


@pytest.fixture
def duck():
    with duckdb.connect("shop.duckdb") as connection:
        connection.execute(TABLES)
        yield connection


@pytest.fixture
def schema(postgres_url):
    name = f"steps_{uuid.uuid4().hex[:8]}"
    with psycopg.connect(postgres_url, autocommit=True) as connection:
        connection.execute(f"create schema {name}; set search_path = {name}; {TABLES}")
        yield name
        connection.execute(f"drop schema {name} cascade")


@pytest.fixture
def pg(postgres_url, schema):
    with closing(psycopg.connect(postgres_url, options=f"-csearch_path={schema},public")) as connection:
        yield connection


@pytest.fixture(params=["lite", "duck", "pg"])
def connection(request):
    return request.getfixturevalue(request.param)


def test_ctes_and_aliases_are_no_tables(connection):
    found = sql_datasets(SALES, connection)
    assert (short(found.inputs), found.outputs, found.problems) == (["orders", "customers"], [], [])
    assert [name for name, _ in found.inputs[1].fields] == ["id", "district"]


@pytest.mark.parametrize(
    "head", ["insert into report", "insert into REPORT (district, revenue)", "create table copy as"]
)
def test_a_write_has_column_lineage_and_is_not_run(connection, head):
    found = sql_datasets(f"{head} {SALES}", connection)
    assert short(found.inputs) == ["orders", "customers"]
    assert lineage(found.outputs[0]) == REPORT_LINEAGE
    assert not sql_datasets("copy", connection, writes=True).outputs[0].fields


def test_a_later_read_gets_the_identity_of_the_write(connection):
    by_name = sql_datasets("Fresh", connection, writes=True)
    by_sql = sql_datasets("create table Fresh as select id from orders", connection)
    connection.execute("create table Fresh as select id from orders")
    assert sql_datasets("select * from FRESH", connection).inputs == by_name.outputs == by_sql.outputs != []
    assert not by_name.inputs


@pytest.mark.parametrize(
    ("sql", "inputs", "outputs"),
    [
        ("delete from orders where customer_id in (select id from customers)", ["customers"], ["orders"]),
        ("update report set revenue = revenue + 1", [], ["report"]),
        ("insert into orders select * from orders", [], ["orders"]),
        ("drop table orders", [], []),
        ("create index i on orders (id)", [], []),
        ("-- why\nselect 1;", [], []),
        (
            "begin; delete from report; insert into report select district, 1 from customers; commit",
            ["customers"],
            ["report"],
        ),
        (
            "create temp table t as select * from orders; insert into report select 'a', total from t",
            ["orders"],
            ["report"],
        ),
    ],
)
def test_statements(connection, sql, inputs, outputs):
    found = sql_datasets(sql, connection)
    assert (short(found.inputs), short(found.outputs)) == (inputs, outputs)


@pytest.mark.parametrize("kind", ["duck", "pg"])
def test_a_tables_comment_is_its_documentation(kind, request):
    connection = request.getfixturevalue(kind)
    connection.execute("comment on table orders is 'One row per sale.'")
    assert sql_datasets("orders", connection).inputs[0].facets["documentation"].description == "One row per sale."


def test_two_writes_to_one_table_add_up(connection):
    sql = "insert into report select district, id from customers; insert into report (revenue) select total from orders"
    (report,) = sql_datasets(sql, connection).outputs
    assert lineage(report) == {"district": {"customers.district"}, "revenue": {"customers.id", "orders.total"}}


def test_a_temporary_table_hides_the_lasting_one(connection, caplog):
    connection.execute("create temp table orders (id integer)")
    assert short(sql_datasets("select * from orders, customers", connection).inputs) == ["customers"]
    assert "orders is left out: it is temporary" in caplog.text


def test_a_name_as_pandas_takes_it(connection):
    assert short(sql_datasets("Order Items", connection, writes=True).outputs) == ["Order Items"]
    assert short(sql_datasets("delete from orders", connection, writes=True).outputs) == ["orders"]
    connection.execute('create table "Order Items" (id integer)')
    assert [short(sql_datasets(name, connection).inputs) for name in ("Order Items", '"Order Items"')] == [
        ["Order Items"]
    ] * 2


def test_sqlite_names_by_every_kind_of_connection(lite, tmp_path):
    lite.row_factory, lite.text_factory = lambda *_: None, bytes
    engine = sqlalchemy.create_engine("sqlite:///shop.db")
    with engine.connect() as borrowed:
        for given in (
            lite,
            engine,
            borrowed,
            engine.url,
            f"sqlite:///{tmp_path}/shop.db",
            "sqlite:///file:shop.db?uri=true",
        ):
            (orders,) = sql_datasets("select * from Main.ORDERS where id in (:id, ?2)", given).inputs
            assert orders == Dataset(f"sqlite:///{tmp_path}/shop.db", "orders")
            assert orders.fields[0] == ("id", "INTEGER")
    engine.dispose()


def test_the_same_table_in_two_databases_stays_distinct(lite, duck):
    lite.executescript("attach 'old.db' as Old; create table old.orders (id); create table old.only_here (id)")
    found = sql_datasets("replace into old.orders select id from orders, only_here", lite)
    assert [Path(one.namespace).name for one in (*found.inputs, *found.outputs)] == ["shop.db", "old.db", "old.db"]

    duck.execute("attach 'archive.duckdb' as old; create table old.orders (id integer); use old")
    found = sql_datasets("insert into orders select id from shop.orders", duck)
    assert found.inputs == [Dataset(f"duckdb://{Path.cwd()}/shop.duckdb", "shop.main.orders")]
    assert found.outputs == [Dataset(f"duckdb://{Path.cwd()}/archive.duckdb", "archive.main.orders")]


def test_a_missing_file_is_named_and_not_created():
    for given in ("sqlite:///new.db", sqlalchemy.create_engine("sqlite:///new.db")):
        assert sql_datasets("t", given, writes=True).outputs == [Dataset(f"sqlite:///{Path.cwd()}/new.db", "t")]
    assert sql_datasets("t", "duckdb:///new.duckdb", writes=True).outputs[0].name == "new.main.t"
    assert not list(Path.cwd().glob("new*"))


def test_duckdb_schemas_files_and_data_frames(duck):
    duck.execute("create schema marts; create table marts.orders (id integer); set search_path = 'marts'")
    found = sql_datasets("copy (select * from orders, customers, frame, 'in.csv') to 'out.parquet'", duck)
    assert [one.name for one in found.inputs] == ["shop.marts.orders", "shop.main.customers", f"{Path.cwd()}/in.csv"]
    assert found.outputs == [Dataset("file", f"{Path.cwd()}/out.parquet")]
    assert [problem.split()[0] for problem in found.problems] == ["frame"]
    assert sql_datasets("new", duck, writes=True).outputs[0].name == "shop.marts.new"
    assert sql_datasets("marts.ORDERS", "duckdb:///shop.duckdb").inputs == found.inputs[:1]


def test_duckdb_keeps_the_rows_that_wait_to_be_fetched(duck):
    duck.execute("create schema marts; create table marts.orders (id integer); set search_path = 'marts'")
    duck.execute("select * from range(100000)").fetchone()
    found = sql_datasets("select * from customers, main.report, orders", duck)
    assert [one.name for one in found.inputs] == ["shop.main.customers", "shop.main.report"]
    assert "orders is left out" in found.problems[0]
    assert len(duck.fetchall()) == 99999


def test_what_cannot_be_identified_is_left_out_with_a_reason(caplog):
    with closing(sqlite3.connect(":memory:")) as memory, duckdb.connect() as duck:
        for given in (memory, duck):
            given.execute("create table orders (id integer)")
        for given in (memory, duck, "sqlite://", sqlalchemy.create_engine("sqlite:///:memory:")):
            found = sql_datasets("orders", given)
            assert (found.inputs, "in memory" in found.problems[0]) == ([], True)
        for sql, given, reason in [
            ("orders", object(), "is no SQLAlchemy engine"),
            ("orders", "password=hunter2", "no URL"),
            ("select 'hunter2' from from (", memory, "could not be parsed"),
            (7, memory, "neither SQL nor"),
        ]:
            assert not sql_datasets(sql, given).inputs
            assert reason in caplog.text
    assert "cannot be asked" in sql_datasets("orders", memory).problems[0]
    assert "hunter2" not in caplog.text


def test_a_shared_connection_keeps_its_open_transaction(lite):
    engine = sqlalchemy.create_engine("sqlite:///shop.db", poolclass=sqlalchemy.StaticPool)
    with engine.begin() as borrowed:
        borrowed.exec_driver_sql("insert into orders (id) values (1)")
        assert short(sql_datasets("orders", engine).inputs) == ["orders"]
    engine.dispose()
    assert lite.execute("select count(*) from orders").fetchone() == (1,)


def test_sqlalchemy_statements(lite):
    engine = sqlalchemy.create_engine("sqlite:///shop.db")
    orders = sqlalchemy.Table("orders", sqlalchemy.MetaData(), autoload_with=engine)
    for given in (orders, orders.select().where(orders.c.id.in_([1, 2])), sqlalchemy.text("select :a from orders")):
        assert short(sql_datasets(given, engine).inputs) == ["orders"]
    engine.dispose()


def test_dataset_names_apply_to_columns_too(lite):
    os.environ["AIRFLOW__DQL_LINEAGE__DATASET_NAMES"] = json.dumps({f"sqlite:///{Path.cwd()}/shop.db": "sqlite://shop"})
    found = sql_datasets(f"insert into report {SALES}", lite)
    fields = found.outputs[0].facets["columnLineage"].fields["revenue"].inputFields
    assert {one.namespace for one in (*found.inputs, *found.outputs, *fields)} == {"sqlite://shop"}


def test_postgres_names_by_every_kind_of_connection(postgres_url, schema, pg):
    url = sqlalchemy.make_url(postgres_url).update_query_dict({"options": f"-csearch_path={schema}"})
    text = url.render_as_string(hide_password=False)
    expected = Dataset(f"postgres://{url.host}:{url.port}", f"{url.database}.{schema}.orders")
    engine = sqlalchemy.create_engine(url.set(drivername="postgresql+psycopg2"))
    pg.row_factory = psycopg.rows.dict_row
    with (
        closing(psycopg2.connect(text, cursor_factory=psycopg2.extras.RealDictCursor)) as old,
        engine.connect() as lent,
    ):
        for given in (pg, old, engine, lent, url, text.replace("postgresql:", "postgres:")):
            found = sql_datasets("select * from Orders where id = %(id)s and total > %s", given)
            assert (found.inputs, found.problems) == ([expected], [])
            assert found.inputs[0].fields[0] == ("id", "integer")
        assert (pg.info.transaction_status, old.info.transaction_status) == (0, 0)
    engine.dispose()


def test_postgres_keeps_an_open_transaction_and_sees_into_it(pg):
    pg.execute('create table "Pending" (id integer)')
    assert sql_datasets('copy "Pending" (id) from stdin', pg).outputs[0].fields == (("id", "integer"),)
    assert pg.execute('select count(*) from "Pending"').fetchone() == (0,)


def test_rows_that_a_delete_returns_are_read(pg):
    found = sql_datasets("with gone as (delete from customers returning id) insert into orders select * from gone", pg)
    assert (short(found.inputs), sorted(short(found.outputs))) == (["customers"], ["customers", "orders"])


def test_a_bare_name_that_two_schemas_could_get_is_left_out(pg):
    assert sql_datasets("select * from not_yet", pg).inputs == []
    assert short(sql_datasets("select * from public.not_yet", pg).inputs) == ["not_yet"]
    assert sql_datasets("set search_path = other; select * from orders", pg).inputs == []


def test_a_driver_that_we_do_not_know_is_asked_through_sqlalchemy(postgres_url, schema, monkeypatch):
    monkeypatch.setattr(open_database, "_of_driver", lambda *_: None)
    found = sql_datasets(f"insert into report {SALES}", f"{postgres_url}?options=-csearch_path%3D{schema}")
    assert found.outputs[0].name.endswith(f".{schema}.report")
    assert lineage(found.outputs[0]) == REPORT_LINEAGE


@pytest.mark.parametrize(
    ("url", "namespace", "name"),
    [
        ("postgresql://ann:hunter2@DB.internal/shop", "postgres://db.internal:5432", "shop.public.orders"),
        ("postgresql://db/shop?options=-csearch_path%3Dmarts", "postgres://db:5432", "shop.marts.orders"),
        ("mysql+pymysql://ann:hunter2@db/shop", "mysql://db:3306", "shop.orders"),
        ("mssql+pyodbc://db:1434/shop", "mssql://db:1434", "shop.dbo.orders"),
        ("snowflake://ann:hunter2@acme-prod/shop/marts", "snowflake://acme-prod", "SHOP.MARTS.ORDERS"),
        ("bigquery://acme/marts", "bigquery", "acme.marts.orders"),
        ("trino://db:8443/hive/marts", "trino://db:8443", "hive.marts.orders"),
    ],
)
def test_a_server_out_of_reach_is_named_by_its_url(url, namespace, name, monkeypatch, caplog):
    def unreachable(url):
        raise ConnectionError(url.render_as_string(hide_password=False))

    monkeypatch.setattr(open_database, "_own_engine", unreachable)
    assert sql_datasets("select * from orders where id = %s", url).inputs == [Dataset(namespace, name)]
    assert "could not be asked" in caplog.text
    assert "hunter2" not in caplog.text
