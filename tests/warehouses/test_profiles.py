"""dbt's real adapter, given our profile, signs in as the provider's real hook does with the same connection."""

import json
import subprocess

import pytest

from airflow_dql_lineage.warehouses.postgres.profile import LIBPQ_VARIABLES
from tests.support.environments import python_with
from tests.warehouses.sign_in import STOOD_IN
from tests.warehouses.sign_in.cases import CASES

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("name", CASES)
def test_the_adapter_signs_in_as_the_hook_does(name, answer_of):
    case, adapter = CASES[name], answer_of("adapter", name)
    assert {key: adapter["sign_in"].get(key) for key in case.expected} == case.expected
    assert adapter["unknown_fields"] == []
    if case.has_hook:
        ours, theirs = adapter["sign_in"], answer_of("hook", name)["sign_in"]
        if name == "redshift through postgres: iam":
            ours = {"dbname": ours["database"]} | {key: ours[key] for key in ("host", "port", "user", "password")}
        assert ours == theirs


@pytest.mark.parametrize("name", CASES)
def test_secrets_reach_dbt_only_in_its_secret_variables(name, answer_of):
    adapter = answer_of("adapter", name)
    ours = {variable: value for variable, value in adapter["env"].items() if variable not in CASES[name].env}
    in_the_open = [value for variable, value in ours.items() if not variable.startswith("DBT_ENV_SECRET_")]
    for text in (adapter["file"], *in_the_open):
        assert "hunter" not in text
        assert "PRIVATE KEY" not in text


@pytest.mark.parametrize("adapter", STOOD_IN)
def test_the_adapter_takes_the_profile_with_which_a_dag_file_is_parsed(adapter, answer_of):
    assert answer_of("adapter", adapter)["fields"]["type"] == adapter


def test_libpq_reads_each_setting_from_the_variable_that_we_put_it_in():
    script = (
        "import json; from psycopg import pq; "
        "print(json.dumps({o.keyword.decode(): o.envvar.decode() for o in pq.Conninfo.get_defaults() if o.envvar}))"
    )
    variables = json.loads(subprocess.check_output([python_with("providers"), "-c", script]))
    assert {name: variables.get(name) for name in LIBPQ_VARIABLES} == LIBPQ_VARIABLES
