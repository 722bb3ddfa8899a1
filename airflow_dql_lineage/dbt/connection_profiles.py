"""Makes a dbt profile from the fields of an Airflow connection."""

import base64
import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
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

Fields = dict[str, Any]

DEFAULT_NAME = "default"
# dbt refuses two spellings of one field.
SYNONYMS = (("database", "dbname", "project", "catalog"), ("schema", "dataset"), ("password", "pass"))


def _snowflake(profile: Fields, connection: Fields) -> None:
    region, account = connection.get("extra.region"), profile.get("account")
    # An account in Snowflake's first region goes by its bare name.
    if account and region and region != "us-west-2" and region not in account:
        profile["account"] = f"{account}.{region}"
    if "private_key" in profile:
        # Airflow keeps the PEM text in base64.
        with suppress(ValueError):
            if "-----BEGIN" in (text := base64.b64decode(profile["private_key"]).decode()):
                profile["private_key"] = text
    if "password" in profile and profile.keys() & {"private_key", "private_key_path"}:
        profile["private_key_passphrase"] = profile.pop("password")


def _bigquery(profile: Fields, connection: Fields) -> None:
    if connection.get("extra.key_secret_name") or connection.get("extra.credential_config_file"):
        raise DbtProfileError("Unsupported connection: give BigQuery's key as keyfile_dict or key_path, or give none.")
    profile["method"] = "service-account" if "keyfile" in profile else "oauth"
    if key := profile.get("keyfile_json"):
        try:
            key = json.loads(key) if isinstance(key, str) else key
            profile.setdefault("project", key.get("project_id"))
        except (ValueError, AttributeError):
            raise DbtProfileError("Invalid connection: keyfile_dict is not the JSON of a service account.") from None
        profile.update(method="service-account-json", keyfile_json=key)


def _databricks(profile: Fields, connection: Fields) -> None:
    if "host" in profile:
        profile["host"] = profile["host"].removeprefix("https://").rstrip("/")
    if connection.get("extra.service_principal_oauth") or connection.get("login") not in (None, "token"):
        profile.pop("token", None)
        profile.update(auth_type="oauth", client_id=connection.get("login"), client_secret=connection.get("password"))


@dataclass(frozen=True)
class ProfileRule:
    conn_types: tuple[str, ...]
    # From dbt's field to the connection's fields that may hold it.
    fields: Mapping[str, str]
    # The fields that dbt insists on, with a stand-in for when it only parses.
    required: Mapping[str, Any]
    defaults: Mapping[str, Any] | None = None
    adjust: Callable[[Fields, Fields], None] | None = None


def _extras(*names: str) -> dict[str, str]:
    return {name: f"extra.{name}" for name in names}


_HOST = "unused.invalid"
_SERVER = {"host": "host", "port": "port", "user": "login", "password": "password", "dbname": "schema"}
_SERVER |= _extras("sslmode", "connect_timeout")

PROFILE_RULES = {
    "postgres": ProfileRule(
        ("postgres",),
        _SERVER | _extras("sslcert", "sslkey", "sslrootcert", "keepalives_idle"),
        {"host": _HOST, "user": "unknown", "dbname": "unknown", "schema": "unknown"},
        {"port": 5432, "password": ""},
    ),
    "redshift": ProfileRule(
        ("redshift", "postgres"),
        _SERVER | _extras("region") | {"connect_timeout": "extra.timeout extra.connect_timeout"},
        {"host": _HOST, "dbname": "unknown", "schema": "unknown"},
        {"port": 5439},
    ),
    "snowflake": ProfileRule(
        ("snowflake",),
        {"user": "login", "password": "password", "schema": "schema"}
        | {"private_key": "extra.private_key_content", "private_key_path": "extra.private_key_file"}
        | _extras("account", "database", "warehouse", "role", "authenticator", "host", "port", "query_tag")
        | _extras("insecure_mode", "client_session_keep_alive"),
        {"account": "unknown", "user": "unknown", "database": "unknown", "schema": "unknown"},
        {"threads": 4},
        _snowflake,
    ),
    "bigquery": ProfileRule(
        ("google_cloud_platform", "gcpbigquery"),
        {"keyfile": "extra.key_path", "keyfile_json": "extra.keyfile_dict"}
        | {"impersonate_service_account": "extra.impersonation_chain"}
        | _extras("project", "dataset", "location"),
        {"method": "oauth", "project": "unknown", "dataset": "unknown"},
        adjust=_bigquery,
    ),
    "databricks": ProfileRule(
        ("databricks",),
        {"host": "host", "schema": "schema", "token": "password extra.token"} | _extras("http_path", "catalog"),
        {"host": _HOST, "http_path": "/unknown", "schema": "unknown"},
        adjust=_databricks,
    ),
    "duckdb": ProfileRule(("duckdb",), {"path": "host", "schema": "schema"}, {"path": ":memory:"}),
}
CONN_TYPES = list(dict.fromkeys(kind for rule in PROFILE_RULES.values() for kind in rule.conn_types))
SUPPORTED = f"The supported connection types are {', '.join(CONN_TYPES)}."


def target_from_connection(connection: Any, profile_args: Mapping[str, Any]) -> Fields:
    """One entry of a profile's `outputs`."""
    adapter = _adapter(connection, profile_args.get("type"))
    rule, given = PROFILE_RULES[adapter], _connection_fields(connection)
    target = {"type": adapter, **(rule.defaults or {})}
    for name, sources in rule.fields.items():
        if found := [given[source] for source in sources.split() if source in given]:
            target[name] = found[0]
    target = _overridden(target, profile_args)
    if rule.adjust:
        rule.adjust(target, given)
    # What the user spelled out also wins over what was derived.
    derived = ("method", "auth_type", "client_id", "client_secret")
    target |= {name: profile_args[name] for name in derived if name in profile_args}
    target = {name: value for name, value in target.items() if value is not None}
    if missing := [name for name in rule.required if not target.keys() & _spellings(name)]:
        raise DbtProfileError(
            f"Incomplete connection: dbt needs {', '.join(missing)}, which '{connection.conn_id}' does not give. "
            f'Add it there, or as in ProfileConfig(profile_args={{"{missing[0]}": ...}}).'
        )
    return target


def stand_in_target(adapter: str, profile_args: Mapping[str, Any]) -> Fields:
    """A target with which dbt can parse, but not connect."""
    if adapter not in PROFILE_RULES:
        raise DbtProfileError(f"Unsupported type in profile_args: {adapter}. Use one of {', '.join(PROFILE_RULES)}.")
    rule = PROFILE_RULES[adapter]
    # Without a token, some versions of dbt-databricks try to sign in as soon as they load.
    token = {"token": "never-sent"} if adapter == "databricks" else {}
    target = _overridden({"type": adapter, **(rule.defaults or {}), **rule.required, **token}, profile_args)
    return {name: value for name, value in target.items() if value is not None}


@contextmanager
def with_target(invocation: Invocation, target: Fields) -> Iterator[Invocation]:
    """The invocation with a profiles.yml of its own, whose secrets are in dbt's environment."""
    name, target_name = invocation.profile.profile_name or DEFAULT_NAME, invocation.profile.target_name or DEFAULT_NAME
    env = {"DBT_SEND_ANONYMOUS_USAGE_STATS": "false", **invocation.env}
    outputs = {target_name: _without_secrets(target, "profile", env)}
    with work_folder() as folder:
        file = folder / "profiles.yml"
        file.write_text(yaml.safe_dump({name: {"target": target_name, "outputs": outputs}}, width=10_000))
        yield replace(invocation, profile=ProfileConfig(name, target_name, file), env=env)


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


def _connection_fields(connection: Any) -> Fields:
    fields = {name: getattr(connection, name) for name in ("host", "port", "login", "password", "schema")}
    for name, value in connection.extra_dejson.items():
        # Airflow's older forms saved extras with this prefix.
        name = f"extra.{re.sub(r'^extra__.+?__', '', name)}"
        # A connection that is written as a URI has only text.
        if name.endswith(("port", "timeout", "_idle", "_mode", "_alive", "_oauth")) and isinstance(value, str):
            value = yaml.safe_load(value.lower()) if re.fullmatch(r"(?i)[1-9]\d*|0|true|false", value) else value
        fields[name] = value
    return {name: value for name, value in fields.items() if value not in (None, "")}


def _spellings(name: str) -> set[str]:
    return set(next((names for names in SYNONYMS if name in names), [name]))


def _overridden(target: Fields, profile_args: Mapping[str, Any]) -> Fields:
    kept = {name: value for name, value in target.items() if not profile_args.keys() & _spellings(name)}
    return kept | dict(profile_args)


def _without_secrets(value: Any, name: str, env: dict[str, str]) -> Any:
    """Moves secrets to `env`. dbt keeps a variable with this prefix out of its logs and its cache."""
    if isinstance(value, Mapping):
        return {key: _without_secrets(item, str(key), env) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_without_secrets(item, name, env) for item in value]
    text = str(value) if isinstance(value, Path) else value
    if not (isinstance(text, str) and text) or ("{{" in text and env_var_calls(text)):
        return text
    named_secret = is_sensitive(name) and not name.endswith("_uri")
    if not (
        named_secret or passwords_in("".join(text.split())) or re.search(rf"(?:{SENSITIVE})\w*=", text, re.IGNORECASE)
    ):
        return text
    variable = f"DBT_ENV_SECRET_CONNECTION_{len(env)}"
    env[variable] = text
    return f"{{{{ env_var('{variable}') }}}}"
