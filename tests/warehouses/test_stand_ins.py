"""The real adapters of BigQuery, Databricks and Redshift, against stand-ins for what goes wrong on each."""

import json
import shutil
import socket
from collections import Counter
from contextlib import closing
from pathlib import Path

import psycopg2
import pytest
import yaml

from tests.support.cluster import PostgresDatabase
from tests.support.dbt import run_dbt, wrapper
from tests.support.environments import python_with
from tests.support.events import columns_of, problems_of
from tests.support.projects import write_project
from tests.warehouses.stand_ins.bigquery import BigQuery
from tests.warehouses.stand_ins.redshift import SYSTEM_VIEWS, Redshift

pytestmark = pytest.mark.slow


def project_on(folder, target, files):
    profiles = yaml.safe_dump({"shop": {"target": "dev", "outputs": {"dev": target}}})
    return write_project(folder, {"profiles.yml": profiles, **files})


def schemas(events):
    return {one["name"]: columns_of(one) for one in events.datasets if "schema" in one["facets"]}


def field(name, kind, **more):
    return {"name": name, "type": kind, **more}


def table(*fields):
    return {"schema": {"fields": fields}, "numRows": "3"}


PARAMETERS = field(
    "params", "RECORD", mode="REPEATED", fields=[field("key", "STRING", maxLength="20"), field("value", "FLOAT")]
)
BIGQUERY_TABLES = {
    "raw.events_*": table(field("user_id", "INTEGER"), PARAMETERS),
    "raw.users": table(field("id", "INTEGER"), field("credit", "NUMERIC", precision="10", scale="2")),
    "marts.visits": table(field("user_id", "INTEGER"), PARAMETERS, field("day", "STRING")),
    "marts.paid": table(field("id", "INTEGER"), field("credit", "NUMERIC"), field("salary", "INTEGER")),
    "marts.late": table(field("salary", "INTEGER")),
}
BIGQUERY_FILES = {
    "models/sources.yml": "sources: [{name: raw, tables: [{name: events, identifier: 'events_*'}, {name: users}]}]",
    "models/visits.sql": "select *, _table_suffix as day from {{ source('raw', 'events') }}",
    "models/paid.sql": "select u.*, s.salary from hr.salaries s join {{ source('raw', 'users') }} u on s.id = u.id",
    "models/late.sql": """
        -- slow
        select s.salary from hr.salaries s join {{ ref('paid') }} p on s.id = p.id
    """,
}


def test_bigquery_starts_no_job_reads_wildcards_and_outlives_a_missing_grant(tmp_path):
    with BigQuery(BIGQUERY_TABLES, forbidden={"hr.salaries"}) as server:
        project = project_on(tmp_path, server.target(), BIGQUERY_FILES)
        events = run_dbt(project, python=python_with("adapters")).events
    assert len(server.jobs) == 3
    asked = Counter(path.partition("/")[2] for path in server.requests if path.startswith("datasets/"))
    assert {path: count for path, count in asked.items() if not path.startswith("marts/")} == {
        "raw/tables/events_*": 1,
        "raw/tables/users": 1,
        "hr/tables/salaries": 1,
    }
    assert {dataset["namespace"] for dataset in events.datasets} == {"bigquery"}
    known = schemas(events)
    assert known["acme-shop.raw.users"] == {"id": "INT64", "credit": "NUMERIC(10, 2)"}
    assert known["acme-shop.raw.events_*"]["params"] == "ARRAY<STRUCT<key STRING(20), value FLOAT64>>"
    assert {tuple(part.removeprefix("acme-shop.") for part in edge) for edge in events.column_edges} == {
        ("raw.events_*", "user_id", "marts.visits", "user_id"),
        ("raw.events_*", "params", "marts.visits", "params"),
        ("raw.users", "id", "marts.paid", "id"),
        ("raw.users", "credit", "marts.paid", "credit"),
        ("hr.salaries", "salary", "marts.paid", "salary"),
        ("hr.salaries", "salary", "marts.late", "salary"),
    }
    assert problems_of(events.last("paid")) == ["the columns of acme-shop.hr.salaries are unknown"]


def test_a_plain_program_lists_no_dataset_and_reads_wildcards_and_nested_fields_too(tmp_path):
    files = {name: text for name, text in BIGQUERY_FILES.items() if "salaries" not in text}
    files["models/paid.sql"] = "select * from {{ source('raw', 'users') }}"
    with BigQuery(BIGQUERY_TABLES, forbidden=()) as server:
        program = wrapper(tmp_path, python=python_with("adapters"))
        events = run_dbt(project_on(tmp_path, server.target(), files), program=program).events
    assert "datasets/raw/tables" not in server.requests
    assert list(schemas(events)["acme-shop.raw.users"]) == ["id", "credit"]
    assert schemas(events)["acme-shop.raw.events_*"]["params"].startswith("ARRAY<STRUCT<`key` STRING")
    assert ("acme-shop.raw.events_*", "params", "acme-shop.marts.visits", "params") in events.column_edges


def test_databricks_outlives_a_refused_session_and_then_keeps_one(tmp_path):
    columns = {"id": "bigint", "# of items": "int", "address": "struct<zip:varchar(8)>"}
    tables = {f"shop.{name}": columns for name in ("raw.sales", "marts.first", "marts.second", "marts.third")}
    settings = tmp_path / "databricks.json"
    settings.write_text(json.dumps({"tables": {**tables, "shop.hr.locked": None}, "refusals": 1}))
    shutil.copy(Path(__file__).parent / "stand_ins" / "databricks_client.py", tmp_path / "sitecustomize.py")
    files = {
        "models/first.sql": "select 1 as id",
        "models/second.sql": """
            -- slow
            -- depends_on: {{ ref('first') }}
            select s.* from stream(raw.sales) s, hr.locked
        """,
        "models/third.sql": "-- slow\nselect * from {{ ref('second') }}",
    }
    # The adapter asks the host what kind it is. This port is ours, and refuses.
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        host = f"127.0.0.1:{closed.getsockname()[1]}"
        target = {"type": "databricks", "host": host, "http_path": "/sql/1.0/warehouses/a", "token": "plain-token"}
        project = project_on(tmp_path, {**target, "catalog": "shop", "schema": "marts"}, files)
        env = {"PYTHONPATH": str(tmp_path), "STAND_IN": str(settings)}
        result = run_dbt(project, python=python_with("adapters"), env=env)
    assert "is not asked again" not in result.log
    ours = [
        fact for fact in map(json.loads, settings.with_suffix(".jsonl").read_text().splitlines()) if fact["is_ours"]
    ]
    assert [fact["sql"] for fact in ours].count(None) == 2, ours
    described = [fact["sql"] for fact in ours if fact["sql"] not in (None, "select 1")]
    assert len(described) == len(set(described)) == 5
    assert schemas(result.events)["shop.raw.sales"] == columns
    assert result.events.column_edges == {
        (f"shop.{source}", column, f"shop.{target}", column)
        for source, target in (("raw.sales", "marts.second"), ("marts.second", "marts.third"))
        for column in columns
    }


# Postgres has to run the models, so the tables that only Redshift's views list are read only by a hint.
REDSHIFT_SETUP = """
create schema raw;
create table raw.orders (id int, price numeric(10, 2), note varchar(40));
insert into late_binding values ('raw', 'late', 'code', 'character varying(8)', 1);
insert into svv_external_columns values (current_database(), 'lake', 'clicks', 'url', 'varchar(200)', 1);
insert into svv_external_columns values ('other', 'lake', 'clicks', 'of_a_namesake', 'int', 1);
insert into svv_all_columns values ('other', 'public', 'rates', 'rate', 1, 'numeric', null, 9, 4, null);
"""
REDSHIFT_FILES = {
    "models/sources.yml": """
        sources:
          - {name: raw, tables: [{name: orders}, {name: late}]}
          - {name: lake, tables: [{name: clicks}]}
          - {name: far, database: other, schema: public, tables: [{name: rates}]}
    """,
    "models/orders.sql": """
        -- depends_on: {{ source('raw', 'late') }} {{ source('lake', 'clicks') }} {{ source('far', 'rates') }}
        select * from {{ source('raw', 'orders') }}
    """,
    "models/prices.sql": """
        {% if execute %}{% do run_query('select pg_sleep(3)') %}{% endif %}
        select price from {{ ref('orders') }}
    """,
}


def test_redshift_is_asked_on_one_connection_and_in_each_of_its_catalogs(tmp_path, postgres_url):
    with PostgresDatabase(postgres_url) as url, Redshift(url) as server:
        with closing(psycopg2.connect(url)) as connection, connection:
            connection.cursor().execute(SYSTEM_VIEWS + REDSHIFT_SETUP)
        result = run_dbt(project_on(tmp_path, server.target(), REDSHIFT_FILES), python=python_with("adapters"))
    here = server.target()["dbname"]
    orders = {"id": "integer", "price": "numeric(10,2)", "note": "character varying(40)"}
    assert schemas(result.events) == {
        f"{here}.raw.orders": orders,
        f"{here}.raw.late": {"code": "character varying(8)"},
        f"{here}.lake.clicks": {"url": "varchar(200)"},
        "other.public.rates": {"rate": "numeric(9,4)"},
        f"{here}.marts.orders": orders,
        f"{here}.marts.prices": {"price": "numeric(10,2)"},
    }
    assert (f"{here}.marts.orders", "price", f"{here}.marts.prices", "price") in result.events.column_edges
    [ours] = [" ".join(sql) for sql in server.sessions if "format_type" in str(sql) or "current_schemas" in str(sql)]
    assert (ours.count("from pg_class"), ours.count("svv_external_columns"), ours.count("svv_table_info")) == (2, 1, 0)
