"""Makes a dbt profile from an Airflow connection. What differs by warehouse is in `warehouses/*/profile.py`."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml

from airflow_dql_lineage.dbt.config import ProfileConfig
from airflow_dql_lineage.dbt.env_vars import env_var_calls
from airflow_dql_lineage.dbt.errors import DbtProfileError
from airflow_dql_lineage.dbt.invocation import Invocation
from airflow_dql_lineage.dbt.profiles import SENSITIVE, is_sensitive
from airflow_dql_lineage.dbt.work_folder import work_folder
from airflow_dql_lineage.urls import passwords_in
from airflow_dql_lineage.warehouses.bigquery import profile as bigquery
from airflow_dql_lineage.warehouses.databricks import profile as databricks
from airflow_dql_lineage.warehouses.duckdb import profile as duckdb
from airflow_dql_lineage.warehouses.postgres import profile as postgres
from airflow_dql_lineage.warehouses.profile_rule import Connection, Profile, Secret, UnusableConnectionError
from airflow_dql_lineage.warehouses.redshift import profile as redshift
from airflow_dql_lineage.warehouses.snowflake import profile as snowflake
from airflow_dql_lineage.warehouses.spark import profile as spark
from airflow_dql_lineage.warehouses.trino import profile as trino

DEFAULT_NAME = "default"
# A connection's type goes to the first adapter that takes it.
PROFILE_RULES = {
    "postgres": postgres.RULE,
    "redshift": redshift.RULE,
    "snowflake": snowflake.RULE,
    "bigquery": bigquery.RULE,
    "databricks": databricks.RULE,
    "duckdb": duckdb.RULE,
    "trino": trino.RULE,
    "spark": spark.RULE,
}
CONN_TYPES = list(dict.fromkeys(kind for rule in PROFILE_RULES.values() for kind in rule.conn_types))
SUPPORTED = f"The supported connection types are {', '.join(CONN_TYPES)}."


def target_from_connection(
    connection: Any,
    profile_args: Mapping[str, Any],
    find_other: Callable[[str], Any] = lambda _: None,
    airflow_uses_kerberos: bool = False,
) -> Profile:
    """One entry of a profile's `outputs`. `find_other` gives Airflow's connection of a name, or None."""
    adapter = _adapter(connection, profile_args.get("type"))
    rule, profile = PROFILE_RULES[adapter], Profile({**profile_args, "type": adapter})
    try:
        rule.fill(profile, _read(connection, find_other, airflow_uses_kerberos))
    except UnusableConnectionError as error:
        raise DbtProfileError(f"Unsupported connection: '{connection.conn_id}' {error}") from None
    if missing := [name for name in rule.required if not profile.has(name)]:
        raise DbtProfileError(
            f"Incomplete connection: dbt needs {', '.join(missing)}, which '{connection.conn_id}' does not give. "
            f'Add it there, or as in ProfileConfig(profile_args={{"{missing[0]}": ...}}).'
        )
    return profile


def stand_in_target(adapter: str, profile_args: Mapping[str, Any]) -> Profile:
    """A target with which dbt can parse, but not connect."""
    if adapter not in PROFILE_RULES:
        raise DbtProfileError(f"Unsupported type in profile_args: {adapter}. Use one of {', '.join(PROFILE_RULES)}.")
    rule, profile = PROFILE_RULES[adapter], Profile({**profile_args, "type": adapter})
    profile.add(**rule.required, **rule.stand_ins)
    return profile


@contextmanager
def with_target(invocation: Invocation, target: Profile) -> Iterator[Invocation]:
    """The invocation with a profiles.yml of its own, whose secrets are in dbt's environment."""
    name, target_name = invocation.profile.profile_name or DEFAULT_NAME, invocation.profile.target_name or DEFAULT_NAME
    env = {"DBT_SEND_ANONYMOUS_USAGE_STATS": "false", **target.env, **invocation.env}
    outputs = {target_name: _without_secrets(target.target(), "profile", env)}
    with work_folder() as folder:
        file = folder / "profiles.yml"
        file.write_text(yaml.safe_dump({name: {"target": target_name, "outputs": outputs}}, width=10_000))
        yield replace(invocation, profile=ProfileConfig(name, target_name, file), env=env, named_as=target.named_as)


def _adapter(connection: Any, wanted: str | None) -> str:
    fitting = [adapter for adapter, rule in PROFILE_RULES.items() if connection.conn_type in rule.conn_types]
    if not fitting:
        raise DbtProfileError(
            f"Unsupported connection: '{connection.conn_id}' has the type {connection.conn_type}. {SUPPORTED} "
            "For another warehouse, use a profiles.yml."
        )
    if wanted and wanted not in fitting:
        raise DbtProfileError(
            f"Unsupported connection: '{connection.conn_id}' has the type {connection.conn_type}, which makes no "
            f"{wanted} profile. {SUPPORTED}"
        )
    return wanted or fitting[0]


def _read(connection: Any, find_other: Callable[[str], Any], airflow_uses_kerberos: bool) -> Connection:
    def read_other(conn_id: str) -> Connection | None:
        other = find_other(conn_id)
        return None if other is None else _read(other, find_other, airflow_uses_kerberos)

    given = connection.extra_dejson
    # Airflow's older forms saved extras with a prefix. A name without it wins, even if its value is empty.
    extra = {re.sub(r"^extra__.+?__", "", name): value for name, value in given.items()} | given
    return Connection(
        conn_type=connection.conn_type,
        host=connection.host or None,
        port=connection.port or None,
        login=connection.login or None,
        password=connection.password or None,
        schema=connection.schema or None,
        extra={name: value for name, value in extra.items() if value not in (None, "", [], {})},
        find_other=read_other,
        airflow_uses_kerberos=airflow_uses_kerberos,
    )


def _without_secrets(value: Any, name: str, env: dict[str, str]) -> Any:
    """Moves secrets to `env`. dbt keeps a variable with this prefix out of its logs and its cache."""
    if isinstance(value, Mapping):
        return {key: _without_secrets(item, str(key), env) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_without_secrets(item, name, env) for item in value]
    text = str(value) if isinstance(value, Path) else value
    if not (isinstance(text, str) and text) or ("{{" in text and env_var_calls(text)):
        return text
    named_secret = isinstance(text, Secret) or (is_sensitive(name) and not name.endswith("_uri"))
    if not (
        named_secret or passwords_in("".join(text.split())) or re.search(rf"(?:{SENSITIVE})\w*=", text, re.IGNORECASE)
    ):
        return text
    variable = f"DBT_ENV_SECRET_CONNECTION_{len(env)}"
    env[variable] = str(text)
    return f"{{{{ env_var('{variable}') }}}}"
