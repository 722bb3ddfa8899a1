"""A project's own compile is used only if it matches the files. Else dbt compiles it, outside its folder."""

import shutil

import pytest

from airflow_dql_lineage.lineage.own_compile import StaleCompileError, read_own_compile
from tests.explore.made import cli, diff, write
from tests.gate.judge import Postgres, put
from tests.support.dbt import run_dbt
from tests.support.projects import PROFILES, PROJECT, fingerprint, write_project

pytestmark = pytest.mark.slow

FILES = {
    "profiles.yml": PROFILES.replace("threads: 1", "keep_open: false"),
    ".dbtignore": "models/drafts/\n",
    "models/drafts/broken.sql": "{{",
    "dbt_packages/tools/dbt_project.yml": "name: tools\r\nversion: '1.0'\r",
    "dbt_packages/tools/macros/picked.sql": "{% macro picked() %}id, {{ var('more', 'cents') }}{% endmacro %}\r\n",
    "seeds/sales.csv": "id,cents\n1,250\n",
    "tests/fixtures/sold.csv": "cents\n250\n",
    "models/picked.sql": "select {{ tools.picked() }} from {{ ref('sales') }} -- {{ env_var('SHOP', 'none') }}",
    "models/totals.sql": "select sum(cents) as cents from {{ ref('picked') }}",
    "models/all.yml": "models: [{name: picked, columns: [{name: id, data_tests: [not_null]}]}]",
}
NO_DBT = "--dataset-namespace", "duckdb://x"


@pytest.fixture(scope="module")
def compiled(tmp_path_factory, dbt):
    project = write_project(tmp_path_factory.mktemp("compiled"), FILES)
    assert not dbt(project, "compile")
    return project


@pytest.fixture
def copy(compiled, tmp_path):
    return shutil.copytree(compiled, tmp_path / "project", copy_function=shutil.copy)


@pytest.mark.parametrize(
    ("name", "text", "reason"),
    [
        ("dbt_packages/tools/macros/picked.sql", "", "picked.sql has changed"),
        ("dbt_packages/tools/dbt_project.yml", None, "the package tools is gone"),
        ("dbt_project.yml", PROJECT + "vars: {more: id}", "dbt_project.yml has changed"),
        ("models/all.yml", "", "all.yml has changed"),
        ("models/totals.sql", None, "totals.sql is gone"),
        ("seeds/sales.csv", None, "sales.csv is gone"),
        ("tests/fixtures/sold.csv", "pence\n250\n", "sold.csv has changed"),
        ("tests/new.sql", "select 1", "new.sql is new"),
        (".dbtignore", None, "broken.sql is new"),
        (".dbtignore", "models/", "is gone"),
        ("target/partial_parse.msgpack", "\x00", "lacks a readable"),
        ("target/manifest.json", "[]", "lacks a readable"),
    ],
)
def test_any_file_can_outdate_a_compile(copy, name, text, reason):
    (copy / name).parent.mkdir(exist_ok=True)
    (copy / name).unlink() if text is None else (copy / name).write_text(text)
    with pytest.raises(StaleCompileError, match=reason):
        read_own_compile(copy, copy / "target")


def test_so_can_a_variable_a_later_parse_or_a_partial_compile(copy, dbt, monkeypatch):
    def assert_stale(reason):
        with pytest.raises(StaleCompileError, match=reason):
            read_own_compile(copy, copy / "target")

    monkeypatch.setenv("SHOP", "other")
    assert_stale(r"without \$SHOP")
    monkeypatch.delenv("SHOP")
    (copy / "models/totals.sql").write_text("select 1 as id")
    dbt(copy, "ls", "--no-write-json")
    assert_stale("parsed it again")
    dbt(copy, "compile", "--select", "picked")
    assert_stale("totals is not compiled")


def test_a_copy_needs_no_dbt_and_has_its_own_seeds(compiled, copy):
    (copy / "profiles.yml").unlink()
    (copy / "README.md").write_text("No part of the project.")
    assert cli("diff", compiled, copy, *NO_DBT).output == "No changes.\n"
    (copy / "seeds/sales.csv").write_bytes(b'\xef\xbb\xbf"id","cents"\r\n"1","250"')
    assert cli("diff", compiled, copy, *NO_DBT).output == "No changes.\n"
    (copy / "seeds/sales.csv").write_text("cents,id\n250,1\n")
    assert "dbt build --full-refresh --select sales" in cli("diff", compiled, copy, *NO_DBT).stdout
    (copy / "seeds/sales.csv").write_text("id\n1\n")
    assert "warehouse.main.picked.cents" in diff(compiled, copy, *NO_DBT)[1]["removed warehouse.main.sales.cents"]


def test_other_vars_are_compiled_outside_the_project(copy):
    before = fingerprint(copy)
    result = cli("impact", copy, "--of", "sales", "--column", "cents", "--vars", "{more: cents as pence}")
    assert "picked.pence" in result.stdout
    assert fingerprint(copy) == before


def test_a_project_that_does_not_compile_is_refused_in_dbts_words(compiled, copy):
    (copy / "models/picked.sql").write_text("select {{ no_such_macro() }}")
    result = cli("diff", compiled, copy)
    assert result.exit_code == 2
    assert "picked.sql has changed" in result.stderr
    assert "'no_such_macro' is undefined" in result.stderr


def test_a_ref_to_a_deleted_model_is_a_break(compiled, copy):
    (copy / "models/picked.sql").unlink()
    assert diff(compiled, copy)[:2] == (1, {"fails model.shop.totals": {"model.shop.totals"}})


TYPED = """
select id / 100 as divided, id + 1.5 as added, day - day as days, now() as seen, id::bigint as big, id::float as f,
    name::char(3) as code, name::varchar(9) as short, array[id]::int[][] as ids, id::numeric as n, day::timestamp(3),
    max(name) over () as last, 'x' as literal, null as nothing, length(name), extract(year from day), 1 + 1
from {{ source('raw', 'things') }}
"""


def test_on_postgres_only_a_real_change_is_one(postgres_url, dbt, tmp_path):
    warehouse = Postgres(postgres_url)
    files = {
        "dbt_project.yml": PROJECT,
        "models/typed.sql": TYPED,
        "models/all.sql": "select * from {{ ref('typed') }}",
    }
    files["models/raw.yml"] = "sources: [{name: raw, schema: public, tables: [{name: things}]}]"
    try:
        warehouse.query("create table things as select 1 as id, 'a'::varchar(5) as name, current_date as day")
        events = write(tmp_path / "events.jsonl", run_dbt(project := put(tmp_path / "p", files, warehouse)).events)
        assert cli("diff", events, project).stdout == "No changes.\n"
        files["models/typed.sql"] = TYPED.replace("bigint", "smallint")
        files["models/lost.sql"] = "select * from {{ source('raw', 'lost') }}"
        files["models/raw.yml"] = files["models/raw.yml"].replace("things}", "things}, {name: lost}")
        assert not dbt(put(project, files, warehouse), "compile")
        breaking = {
            change.split()[0] + " " + change.rpartition(".")[2]
            for change, hit in diff(events, project)[1].items()
            if hit
        }
        assert breaking == {"retyped big", "fails lost"}
    finally:
        warehouse.close()
