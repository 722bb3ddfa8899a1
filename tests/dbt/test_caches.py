"""A cache is never why dbt builds something stale."""

import logging
import os
import shutil
from pathlib import Path

import pytest

from airflow_dql_lineage.dbt.packages import packages_key
from airflow_dql_lineage.dbt.parse_key import parse_key
from tests.support.dbt import run_dbt
from tests.support.projects import PROFILES, query, write_project

FILES = {
    "models/a.sql": "{{ config(tags=['invocation_id'], post_hook=\"log '{{ invocation_id }}'\") }}"
    "select '{{ run_started_at }}'",
    "models/b.sql": "{{ config(enabled=is_on()) }} select '{{ env_var('DAY') }}' from {{ ref('a') }}",
    "models/sources.yml": "sources: [{name: raw, schema: \"{{ env_var('RAW') }}\"}]",
    "macros/switch.sql": """
        {% macro is_on() %}{{ return(stage() == 'prod') }}{% endmacro %}
        {% macro stage() %}{{ return(env_var('STAGE')) }}{% endmacro %}
        {% macro audit() %}{{ invocation_id }} {{ env_var('TASK') }}{% endmacro %}
    """,
    "dbt_project.yml": "name: shop\non-run-end: \"insert '{{ run_started_at }}', '{{ env_var('TASK') }}'\"",
    "models/d.sql": "{% set at = run_started_at %}{{ config(enabled=var('on')) }} from {{ ref('a') }} -- {{ at }}",
    "vars.yml": "vars: {'on': \"{{ env_var('ON') }}\", unread: \"{{ env_var('DAY') }}\"}",
    "seeds/codes.csv": "code\n1\n",
    "README.md": "A shop.",
    "integration_tests/dbt_project.yml": "name: other",
    "integration_tests/models/c.sql": "{{ config(alias=invocation_id) }}",
}
ENV = {"DAY": "1", "RAW": "raw", "STAGE": "prod", "TASK": "one", "TARGET": "dev", "PASSWORD": "one"}
PROFILE = "shop:\n  target: \"{{ env_var('TARGET') }}\"\n  outputs: {dev: {password: \"{{ env_var('PASSWORD') }}\"}}"


def key(folder, files=None, **env):
    return parse_key([write_project(folder, FILES | (files or {}))], PROFILE, ENV | env)


@pytest.mark.parametrize(
    ("files", "env"),
    [
        ({"models/b.sql": FILES["models/b.sql"] + " join {{ source('raw', 'c') }} {# why #} where 1 = 1"}, {}),
        ({"seeds/codes.csv": "code\n2\n", "README.md": "Our shop.", "scripts/load.py": "print(1)"}, {}),
        ({}, {"DAY": "2", "TASK": "two", "PASSWORD": "two"}),
    ],
)
def test_what_dbt_tracks_or_renders_in_each_run_keeps_the_parse(tmp_path, files, env):
    assert key(tmp_path / "old") == key(tmp_path / "new", files, **env) is not None


@pytest.mark.parametrize(
    ("files", "env"),
    [
        ({"models/b.sql": FILES["models/b.sql"].replace("is_on()", "true")}, {}),
        ({"models/c.sql": "select 1"}, {}),
        ({"macros/switch.sql": FILES["macros/switch.sql"].replace("prod", "test")}, {}),
        ({"models/sources.yml": FILES["models/sources.yml"].replace("raw", "new")}, {}),
        ({"models/docs.md": "{% docs a %}A{% enddocs %}"}, {}),
        ({"models/p.py": "def model(dbt, session): ..."}, {}),
        ({}, {"STAGE": "dev"}),
        ({}, {"RAW": "other"}),
        ({}, {"ON": "1"}),
        ({}, {"TARGET": "prod"}),
    ],
)
def test_what_can_change_the_nodes_renews_the_parse(tmp_path, files, env):
    assert key(tmp_path / "old") != key(tmp_path / "new", files, **env) is not None


@pytest.mark.parametrize(
    "files",
    [
        {"models/c.sql": "{{ config(alias='c_' ~ run_started_at.strftime('%Y%m%d')) }} select 1"},
        {"models/c.sql": "{% set day = modules.datetime.date.today() %}{{ config(enabled=day.day == 1) }} select 1"},
        {"models/c.sql": "{% if flags.FULL_REFRESH %}{{ config(materialized='table') }}{% endif %} select 1"},
        {"macros/names.sql": "{% macro generate_alias_name(name, node) %}{{ audit() }}{% endmacro %}"},
        {
            "vars.yml": "vars: {shop: {day: '{{ run_started_at.day }}'}}",
            "models/c.sql": "{{ config(alias='c_' ~ var('day')) }} select 1",
        },
        {
            "macros/day.sql": "{% macro day() %}{{ return(adapter.dispatch('day')()) }}{% endmacro %}"
            "{% macro default__day() %}{{ run_started_at.day }}{% endmacro %}",
            "models/c.sql": "{% set name %}c_{{ day() }}{% endset %}{{ config(alias=name) }} select 1",
        },
        {"models/c.sql": "{% set dt = modules.datetime.datetime %}{{ config(alias='c' ~ dt.now().day) }} select 1"},
        {"models/c.sql": "from {% if flags.FULL_REFRESH %}{{ ref('a') }}{% else %}{{ ref('b') }}{% endif %}"},
        {"models/c.yml": "sources: [{name: c, tables: [{name: t, identifier: 't_{{ run_started_at.day }}'}]}]"},
    ],
)
def test_a_name_or_config_that_changes_with_each_run_is_never_kept(tmp_path, files):
    assert key(tmp_path, files) is None


@pytest.mark.slow
def test_a_test_that_was_enabled_again_runs(tmp_path):
    files = {
        "models/items.sql": "select -1 as qty",
        "models/extra.sql": "{{ config(enabled=false) }} select 1 as id",
        "models/items.yml": "models: [{name: items, columns: [{name: qty, data_tests: [positive]}]}]",
        "tests/of_extra.sql": "select * from {{ ref('extra') }} where false",
        "tests/generic/positive.sql": """
            {% test positive(model, column_name) %}{{ config(enabled=false) }}
            select * from {{ model }} where {{ column_name }} <= 0{% endtest %}
        """,
    }
    project = write_project(tmp_path, files)
    assert not run_dbt(project).events.assertions
    write_project(tmp_path, files | {"models/extra.sql": "{{ config(enabled=true) }} select 1 as id"})
    assert set(run_dbt(project).events.assertions) == {("warehouse.main.extra", "of_extra")}
    macro = project / "tests/generic/positive.sql"
    macro.write_text(macro.read_text().replace("false", "true"))
    assert "failed test in test.shop.positive_items_qty" in str(run_dbt(project, may_fail=True).error)


@pytest.mark.slow
def test_each_commit_in_a_new_folder_is_built_as_it_is_with_no_more_work_than_its_change_needs(tmp_path, caplog):
    """A link leads to the commit, as with git-sync, and the earlier commit is gone."""
    caplog.set_level(logging.INFO)

    def deploy(commit, rate, code):
        files = {
            "profiles.yml": PROFILES.replace("..", str(tmp_path)),
            "packages.yml": "packages: [{local: \"{{ var('kit', '../kit') | as_text }}\"}]",
            "README.md": commit,
            "../kit/dbt_project.yml": "name: kit",
            "../kit/macros/rate.sql": f"{{% macro rate() %}}{rate}{{% endmacro %}}",
            "../kit/seeds/sizes.csv": f"size\n{code}\n",
            "seeds/codes.csv": "code\n1\n",
            "models/priced.sql": f"select {{{{ kit.rate() }}}}, code * {code}, size from"
            " {{ ref('codes') }}, {{ ref('sizes') }}",
        }
        shutil.rmtree((tmp_path / "current").resolve(), ignore_errors=True)
        write_project(tmp_path / commit, files)
        (tmp_path / "next").symlink_to(commit)
        (tmp_path / "next").replace(tmp_path / "current")
        caplog.clear()
        log = run_dbt(tmp_path / "current" / "project", cache_dir=tmp_path / "cache").log
        return query(tmp_path, "from priced"), "Starting full parse" in log, "Installing" in caplog.text

    assert deploy("first", rate=1, code=1) == ([(1, 1, 1)], True, True)
    assert deploy("readme", rate=1, code=1) == ([(1, 1, 1)], False, False)
    assert deploy("model", rate=1, code=2) == ([(1, 2, 2)], False, False)
    assert deploy("macro", rate=2, code=2) == ([(2, 2, 2)], True, False)


def test_packages_are_installed_again_when_a_local_package_needs_others(tmp_path):
    files = {"packages.yml": "packages: [{local: \"{{ env_var('KIT') }}\"}]", "../kit/dbt_project.yml": "name: kit"}
    project, env = write_project(tmp_path, files), {"KIT": "../kit"}
    before = packages_key(project, env, None)
    (tmp_path / "kit" / "README.md").write_text("A kit.")
    assert packages_key(project, env, None) == before
    (tmp_path / "kit" / "packages.yml").write_text("packages: [{local: ../base}]")
    assert packages_key(project, env, None) != before


@pytest.mark.slow
def test_a_cache_that_cannot_be_written_is_skipped(tmp_path):
    files = {
        "packages.yml": "packages: [{local: ../kit}]",
        "../kit/dbt_project.yml": "name: kit",
        "../kit/models/of_kit.sql": "select 1 as id",
    }
    project = write_project(tmp_path, files)
    assert list(run_dbt(project, cache_dir=Path(os.devnull, "cache")).events.written) == ["warehouse.main.of_kit"]
