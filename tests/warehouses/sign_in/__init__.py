"""Has the providers' real hooks and dbt's real adapters sign in, up to the point where a client would connect.

`ask_hooks.py` and `ask_adapters.py` are scripts for those two environments, and `clients.py` serves both.
"""

import contextlib
import json
import os
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

from airflow_dql_lineage import ProfileConfig
from airflow_dql_lineage.dbt.connection_profiles import (
    PROFILE_RULES,
    stand_in_target,
    target_from_connection,
    with_target,
)
from tests.support.connections import connection
from tests.support.dbt import invocation
from tests.support.environments import python_with
from tests.warehouses.sign_in.cases import CASES, ONLY_NAMES, write_files

NO_PROBES = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "DBT_SEND_ANONYMOUS_USAGE_STATS": "false",
    "DO_NOT_TRACK": "1",
    "NO_GCE_CHECK": "true",
    "SF_OCSP_RESPONSE_CACHE_SERVER_ENABLED": "false",
    "SNOWFLAKE_DISABLE_PLATFORM_DETECTION": "true",
}


# This adapter is not among the others, and tests/airflow parses with it.
STOOD_IN = [adapter for adapter in PROFILE_RULES if adapter != "duckdb"]


def ask_both(folder):
    """By case, what the "hook" answers to its connection, and the "adapter" to our profile of it.

    An adapter's own name stands for the profile with which a DAG file has dbt parse.
    """
    write_files(folder)
    cases = CASES | ONLY_NAMES
    for_hooks = {name: case._asdict() for name, case in cases.items() if case.has_hook}
    for_adapters = {name: _written(_our_target(case, folder), folder, case.env) for name, case in cases.items()}
    for adapter in STOOD_IN:
        for_adapters[adapter] = _written(stand_in_target(adapter, {}), folder, {}) | {"only_loads": True}
    with ThreadPoolExecutor() as pool:
        hooks = pool.submit(_ask, "providers", "ask_hooks.py", for_hooks, folder)
        adapters = pool.submit(_ask, "adapters", "ask_adapters.py", for_adapters, folder)
    return {"hook": hooks.result(), "adapter": adapters.result()}


def _our_target(case, folder):
    others = {"aws_default": connection("aws", **case.aws)} if case.aws else {}
    uses_kerberos = case.env.get("AIRFLOW__CORE__SECURITY") == "kerberos"
    with mock.patch.dict(os.environ, case.env), contextlib.chdir(folder):
        given = connection(**case.connection)
        return target_from_connection(given, {"schema": "s", **case.profile_args}, others.get, uses_kerberos)


def _written(target, folder, env):
    with with_target(invocation(folder, profile=ProfileConfig("shop", "prod")), target) as connected:
        file = connected.profile.profiles_yml_filepath.read_text()
        return {"file": file, "env": env | connected.env, "named_as": connected.named_as}


def _ask(environment, script, questions, folder):
    # A home of its own keeps the developer's cloud credentials out.
    with tempfile.TemporaryDirectory() as home:
        file = Path(home, "answers.json")
        process = subprocess.run(
            [python_with(environment), Path(__file__).with_name(script), file],
            input=json.dumps(questions),
            env={"HOME": home, "PATH": os.defpath, **NO_PROBES},
            cwd=folder,
            text=True,
            capture_output=True,
            check=False,
        )
        assert process.returncode == 0, process.stderr
        return json.loads(file.read_text())
