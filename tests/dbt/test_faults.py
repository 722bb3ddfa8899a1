"""Bad input fails with one message of ours: the kind of fault, the file or node, and the fix."""

import venv

import pytest

from airflow_dql_lineage import ProfileConfig
from airflow_dql_lineage.dbt import errors
from tests.support.dbt import run_dbt, wrapper
from tests.support.projects import PROFILES, write_project

pytestmark = pytest.mark.slow

PASSWORD = "hunter2-MARKER"
POSTGRES = f"""\
shop:
  target: dev
  outputs:
    dev:
      type: postgres
      host: 127.0.0.1
      port: 1
      user: app
      password: {PASSWORD}
      dbname: shop
      schema: public
      retries: 0
"""
MODEL = {"models/a.sql": "select 1 as id"}

CASES = {
    "profile": ({}, {"profile": ProfileConfig("nope")}, errors.DbtProfileError, "no profile named 'nope'"),
    "target": ({}, {"profile": ProfileConfig(target_name="prod")}, errors.DbtProfileError, "no target named 'prod'"),
    "adapter": (
        {"profiles.yml": PROFILES.replace("type: duckdb", "type: teradata")},
        {},
        errors.DbtEnvironmentError,
        "Install dbt-teradata",
    ),
    "variable": (
        {"profiles.yml": POSTGRES.replace("app", "\"{{ env_var('SHOP_USER') }}\"")},
        {},
        errors.DbtProjectError,
        "reads SHOP_USER",
    ),
    "profile syntax": (
        {"profiles.yml": POSTGRES.replace("      dbname", "     dbname")},
        {},
        errors.DbtProfileError,
        "Invalid profile",
    ),
    "unquoted password": (
        {"profiles.yml": POSTGRES.replace(PASSWORD, f"{PASSWORD}: x")},
        {},
        errors.DbtProfileError,
        "Invalid profile",
    ),
    "password type": (
        {"profiles.yml": POSTGRES.replace(PASSWORD, f"[{PASSWORD}]")},
        {},
        errors.DbtProfileError,
        "Invalid profile",
    ),
    "unreachable": ({"profiles.yml": POSTGRES}, {}, errors.DbtRunError, "can be reached"),
    "ref": ({"models/b.sql": "select * from {{ ref('gone') }}"}, {}, errors.DbtProjectError, "error in models/b.sql"),
    "jinja": ({"models/b.sql": "select {{ 'MARKER' "}, {}, errors.DbtProjectError, "Compile error in models/b.sql"),
    "yaml": ({"models/b.yml": "models:\n - name: a\n  x: ["}, {}, errors.DbtProjectError, "b.yml"),
    "project yaml": ({"dbt_project.yml": "name: [shop"}, {}, errors.DbtProjectError, "dbt_project.yml"),
    "macro": (
        {"models/b.sql": "select {{ gone('MARKER') }}"},
        {},
        errors.DbtRunError,
        "compile error in model.shop.b (models/b.sql)",
    ),
    "flag": ({}, {"flags": ["--no-such-flag"]}, errors.ConfigError, "dbt_cmd_flags"),
    "selector": ({}, {"flags": ["--selector", "nightly"]}, errors.ConfigError, "none named 'nightly'"),
    "package": ({"packages.yml": "packages: [{local: gone}]"}, {}, errors.DbtProjectError, "`dbt deps` failed"),
    "no packages": (
        {"packages.yml": "packages: [{local: gone}]"},
        {"install_deps": False},
        errors.DbtProjectError,
        "install_deps=True",
    ),
}


# A plain program gives us only its text. These are the faults that the driver tells by their classes.
AS_PROGRAM = ("profile syntax", "ref", "project yaml", "macro", "flag", "no packages")


@pytest.mark.parametrize(
    ("case", "is_program"), [*((case, False) for case in CASES), *((case, True) for case in AS_PROGRAM)]
)
def test_fault(tmp_path, case, is_program):
    files, arguments, kind, text = CASES[case]
    program = wrapper(tmp_path) if is_program else None
    result = run_dbt(write_project(tmp_path, MODEL | files), may_fail=True, program=program, **arguments)
    assert type(result.error) is kind, (result.error, result.log)
    assert text in str(result.error), result.log
    assert "MARKER" not in str(result.error)
    assert PASSWORD not in result.log
    assert result.error.__context__ is None or result.error.__suppress_context__


def test_a_wrapper_that_finds_no_dbt(tmp_path):
    program = wrapper(tmp_path, python=tmp_path / "gone" / "python")
    error = run_dbt(write_project(tmp_path, MODEL), may_fail=True, program=program).error
    assert type(error) is errors.DbtEnvironmentError
    assert f"{program} could not be started, or did not find what it runs" in str(error)


def test_missing_project(tmp_path):
    assert f"no dbt_project.yml in {tmp_path}" in str(run_dbt(tmp_path, may_fail=True).error)


def test_missing_profiles_file(tmp_path):
    project = write_project(tmp_path, MODEL)
    (project / "profiles.yml").unlink()
    error = run_dbt(project, may_fail=True, env={"HOME": str(tmp_path)}).error
    assert f"no {project}/profiles.yml and no {tmp_path}/.dbt/profiles.yml" in str(error)


def test_an_interpreter_without_dbt(tmp_path):
    venv.create(tmp_path / "empty", symlinks=True)
    python = tmp_path / "empty" / "bin" / "python"
    assert f"{python} has no dbt-core" in str(
        run_dbt(write_project(tmp_path, MODEL), may_fail=True, python=python).error
    )
