"""For each profiles.yml, how dbt's adapter signs in and where it says that it is. Runs where the adapters are."""

import os
import sys
import types
from pathlib import Path
from unittest import mock

import clients
import yaml

PACKAGE = Path(__file__).parents[3] / "airflow_dql_lineage"


def answer(question):
    from dbt.adapters.bigquery.credentials import _create_bigquery_defaults
    from dbt.adapters.contracts.connection import Connection
    from dbt.adapters.factory import get_adapter_class_by_name
    from dbt.config.profile import Profile
    from dbt.config.renderer import ProfileRenderer
    from dbt_common.context import set_invocation_context
    from ours.warehouses import kind_of

    set_invocation_context(os.environ)
    _create_bigquery_defaults.cache_clear()
    target = ProfileRenderer({}).render_data(yaml.safe_load(question["file"])["shop"]["outputs"]["prod"])
    credentials = Profile._credentials_from_profile(dict(target), "shop", "prod")
    kind = kind_of(credentials.type)
    manager = get_adapter_class_by_name(credentials.type).ConnectionManager

    def connect():
        if credentials.type == "databricks":
            databricks(credentials)
        manager.open(Connection(type=credentials.type, name="test", credentials=credentials))

    # dbt takes any field without a word, and ignores those that it does not know.
    known = {*vars(credentials), *credentials._ALIASES, "type", "threads", "method"}
    return {
        "sign_in": None if question.get("only_loads") else clients.sign_in_of(connect),
        "unknown_fields": sorted(target.keys() - known),
        "fields": kind.as_written(kind.connection(credentials), lambda: target) | question["named_as"],
        "file": question["file"],
        "env": question["env"],
    }


def databricks(credentials):
    """The adapter signs in through the SDK, whose settings say which token it would fetch."""
    with mock.patch("dbt.adapters.databricks.credentials.Config", dict):
        given = credentials.authenticate().config
    service = f"at https://{given['host']}/oidc/v1/token"
    tokens = {
        None: lambda: given["token"],
        "oauth-m2m": lambda: f"{given['client_id']}:{given['client_secret']} {service}",
        "azure-client-secret": lambda: (
            f"{given['azure_client_id']}:{given['azure_client_secret']} at Azure's {os.environ['ARM_TENANT_ID']}"
        ),
        "file-oidc": lambda: f"{given['client_id']}{Path(given['oidc_token_filepath']).read_text()} {service}",
    }
    token = tokens[given.get("auth_type")]()
    raise clients.Connecting(host=given["host"], http_path=credentials.http_path, token=token)


if __name__ == "__main__":
    # As the driver loads it, since dbt's environment does not hold our package.
    sys.modules["ours"] = types.ModuleType("ours")
    sys.modules["ours"].__path__ = [str(PACKAGE)]
    clients.forbid_network()
    clients.stop_clients()
    with mock.patch("dbt.adapters.bigquery.clients.BigQueryClient", clients.bigquery):
        clients.answer_all(answer)
