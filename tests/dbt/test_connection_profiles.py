"""Profiles from connections. Postgres runs for real in test_runs.py; the other warehouses cannot."""

import base64
import json
from types import SimpleNamespace

import pytest
import yaml

from airflow_dql_lineage import DqlLineageError, ProfileConfig
from airflow_dql_lineage.dbt.connection_profiles import target_from_connection, with_target
from tests.support.dbt import invocation

pytestmark = pytest.mark.usefixtures("own_cache")

PEM = "-----BEGIN PRIVATE KEY-----\nhunter2\n-----END PRIVATE KEY-----\n"
KEY = {"project_id": "acme", "private_key": PEM, "token_uri": "https://token.invalid"}
SNOWFLAKE = {"account": "xy1", "database": "DB", "warehouse": "WH"}
IN_SNOWFLAKE = {"type": "snowflake", "threads": 4, "user": "me", "schema": "s", **SNOWFLAKE}
IN_DATABRICKS = {"type": "databricks", "host": "db.invalid", "schema": "s", "http_path": "/sql"}


def connection(conn_type, extra=None, **fields):
    empty = dict.fromkeys(("host", "port", "login", "password", "schema"))
    return SimpleNamespace(conn_id="warehouse", conn_type=conn_type, extra_dejson=extra or {}, **empty | fields)


SERVER = {"host": "db.invalid", "login": "me", "password": "hunter2", "schema": "shop"}
IN_SERVER = {"host": "db.invalid", "user": "me", "password": "hunter2", "schema": "s"}
CASES = {
    "postgres": (
        connection("postgres", {"sslmode": "require", "connect_timeout": "5", "cursor": "dict"}, **SERVER),
        {"schema": "s"},
        {"type": "postgres", "port": 5432, "dbname": "shop", "sslmode": "require", "connect_timeout": 5, **IN_SERVER},
    ),
    "redshift, with the database in its other spelling": (
        connection("redshift", **SERVER),
        {"schema": "s", "database": "other"},
        {"type": "redshift", "port": 5439, "database": "other", **IN_SERVER},
    ),
    "snowflake password, from an old form": (
        connection(
            "snowflake",
            {f"extra__snowflake__{name}": value for name, value in (SNOWFLAKE | {"region": "eu-west-1"}).items()},
            **SERVER | {"schema": "s"},
        ),
        {},
        IN_SNOWFLAKE | {"account": "xy1.eu-west-1", "password": "hunter2"},
    ),
    "snowflake key in base64": (
        connection("snowflake", SNOWFLAKE | {"private_key_content": base64.b64encode(PEM.encode()).decode()}, **SERVER),
        {"schema": "s"},
        IN_SNOWFLAKE | {"private_key": PEM, "private_key_passphrase": "hunter2"},
    ),
    "snowflake key as text": (
        connection("snowflake", SNOWFLAKE | {"private_key_content": PEM, "private_key_file": ""}, login="me"),
        {"schema": "s"},
        IN_SNOWFLAKE | {"private_key": PEM},
    ),
    "snowflake key file": (
        connection("snowflake", SNOWFLAKE | {"private_key_file": "/keys/me.p8"}, **SERVER),
        {"schema": "s"},
        IN_SNOWFLAKE | {"private_key_path": "/keys/me.p8", "private_key_passphrase": "hunter2"},
    ),
    "bigquery key": (
        connection("google_cloud_platform", {"keyfile_dict": json.dumps(KEY)}),
        {"dataset": "s"},
        {"type": "bigquery", "method": "service-account-json", "keyfile_json": KEY, "project": "acme", "dataset": "s"},
    ),
    "bigquery key file": (
        connection("google_cloud_platform", {"key_path": "/keys/me.json", "project": "acme"}),
        {"schema": "s"},
        {"type": "bigquery", "method": "service-account", "keyfile": "/keys/me.json", "project": "acme", "schema": "s"},
    ),
    "databricks token": (
        connection("databricks", {"http_path": "/sql"}, host="https://db.invalid/", login="token", password="hunter2"),
        {"schema": "s"},
        IN_DATABRICKS | {"token": "hunter2"},
    ),
    "databricks service principal": (
        connection("databricks", {"http_path": "/sql", "service_principal_oauth": "true"}, **SERVER),
        {"schema": "s"},
        IN_DATABRICKS | {"auth_type": "oauth", "client_id": "me", "client_secret": "hunter2"},
    ),
    "motherduck": (
        connection("duckdb", host="md:shop?motherduck_token=hunter2"),
        {"settings": {"s3_secret_access_key": "hunter2"}},
        {"type": "duckdb", "path": "md:shop?motherduck_token=hunter2", "settings": {"s3_secret_access_key": "hunter2"}},
    ),
}


@pytest.mark.parametrize(("given", "profile_args", "expected"), CASES.values(), ids=CASES)
def test_dbt_reads_the_profile_and_its_secrets_are_in_no_file(given, profile_args, expected, tmp_path):
    from dbt.config.renderer import ProfileRenderer
    from dbt_common.context import set_invocation_context

    target = target_from_connection(given, profile_args)
    with with_target(invocation(tmp_path, profile=ProfileConfig("shop", "prod")), target) as connected:
        text = connected.profile.profiles_yml_filepath.read_text()
    assert "hunter2" not in text
    set_invocation_context(connected.env)
    assert ProfileRenderer({}).render_data(yaml.safe_load(text)["shop"]["outputs"]["prod"]) == expected


@pytest.mark.parametrize(
    ("given", "profile_args", "message"),
    [
        (
            connection("mysql"),
            {},
            "type mysql.*postgres, redshift, snowflake, google_cloud_platform.*databricks, duckdb",
        ),
        (connection("postgres", **SERVER), {"type": "snowflake"}, "makes no snowflake profile"),
        (connection("postgres", **SERVER), {}, "needs schema.*profile_args"),
        (connection("google_cloud_platform", {"keyfile_dict": "hunter2"}), {}, "keyfile_dict is not"),
        (connection("google_cloud_platform", {"key_secret_name": "key"}), {}, "keyfile_dict or key_path"),
    ],
)
def test_a_connection_that_makes_no_profile_says_why(given, profile_args, message):
    with pytest.raises(DqlLineageError, match=message) as raised:
        target_from_connection(given, profile_args)
    assert "hunter2" not in str(raised.value)
