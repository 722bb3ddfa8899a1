"""Secrets and enums in the events of one real project: from a watched run, from a later one, and from the commands."""

import json
import os

import pytest
from click.testing import CliRunner

from airflow_dql_lineage.cli.main import main
from tests.dql.manifests import BAKERY_DQL
from tests.support.dbt import run_dbt
from tests.support.events import Events, columns_of
from tests.support.projects import write_project

pytestmark = pytest.mark.slow

ENV = {
    "WORD_PASSWORD": "analytics",
    "NAME_PASSWORD": "falcon",
    "PATH_TOKEN": "heron",
    "HASH_SECRET": "MARK-salt-1",
    "OTHER_SECRET": "MARK-salt-2",
    "API_TOKEN": "MARK_token",
    "SCHEMA": "analytics",
}
SETUP = """
create schema analytics;
create table analytics.people as select 1 as analytics_id, 'MARK_row' as email;
create type who as enum (select email from analytics.people);
"""
PEOPLE = "{{ source('app', 'people') }}"
FILES = {
    "profiles.yml": """
        shop:
          target: dev
          outputs: {dev: {type: duckdb, path: ../warehouse.duckdb, schema: "{{ env_var('SCHEMA') }}"}}
    """,
    "data/heron/MARK_token.csv": "id\n1\n",
    "models/analytics_daily.sql": f"""
        select *, md5(email || '{{{{ env_var('WORD_PASSWORD') }}}}'), md5(email || '{{{{ env_var('HASH_SECRET') }}}}'),
            md5(email || '{{{{ env_var('OTHER_SECRET') }}}}'), 1 as k_{{{{ env_var('API_TOKEN') }}}}
        from {PEOPLE}
    """,
    "models/later.sql": "select * from {{ ref('analytics_daily') }}",
    "models/aliased.sql": "{{ config(alias='t_' ~ env_var('NAME_PASSWORD')) }} select 1 as falcon_id",
    "models/filed.sql": "select id from 'data/{{ env_var('PATH_TOKEN') }}/{{ env_var('API_TOKEN') }}.csv'",
    "models/typed.sql": f"select email::who as one, [email::who] as many, {{'a b': email::who}} as held from {PEOPLE}",
    "models/shop.yml": """
        sources: [{name: app, schema: analytics, tables: [{name: people}]}]
        models:
          - name: analytics_daily
            description: "Loaded with {{ env_var('WORD_PASSWORD') }} and {{ env_var('HASH_SECRET') }}"
            columns:
              - name: email
                data_tests:
                  - accepted_values:
                      arguments: {values: [MARK-salt-1, "{{ env_var('SCHEMA') }}"]}
                      config: {severity: warn}
              - name: "md5((email || '{{ env_var('HASH_SECRET') }}'))"
                quote: true
                data_tests: [not_null]
    """,
}
DAILY = "warehouse.analytics.analytics_daily"
HASHED = ["md5((email || '***'))", "md5((email || '***'))_2", "md5((email || '***'))_3"]
COLUMNS = ["analytics_id", "email", *HASHED, "k_***"]


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return write_project(tmp_path_factory.mktemp("secrets"), FILES, SETUP)


@pytest.fixture(scope="module")
def run(project):
    options = {"env": ENV, "artifacts_dir": project / "target", "lineage_options": {"include_sql": True}}
    return run_dbt(project, **options)


def command(project, *arguments):
    """The variables are the shell's here, so nothing but the project says that they are for dbt."""
    os.environ.update(ENV)
    result = CliRunner().invoke(main, [*map(str, arguments), "--out", str(project.parent / "out.jsonl")])
    assert result.exit_code == 0, result.output
    return Events.read(project.parent / "out.jsonl")


def test_no_secret_and_no_row_is_sent(run):
    assert "mark" not in json.dumps(run.events).lower()
    assert "mark" not in repr(run.lineage.summary_facets()).lower()
    assert run.events.written[DAILY]["facets"]["documentation"]["description"] == "Loaded with *** and ***"
    assert "md5(email || '***')" in run.events.last("shop.analytics_daily")["job"]["facets"]["sql"]["query"]


def test_an_enum_goes_without_its_values(run):
    types = columns_of(run.events.written["warehouse.analytics.typed"])
    assert types == {"one": "ENUM", "many": "ENUM[]", "held": 'STRUCT("a b" ENUM)'}


def test_names_that_only_look_like_a_password_stay_whole(run):
    end = run.events.last("model.shop.analytics_daily")
    assert [one["name"] for one in (*end["inputs"], *end["outputs"])] == ["warehouse.analytics.people", DAILY]
    assert end["outputs"][0]["facets"]["dbt_resource"]["unique_id"] == "model.shop.analytics_daily"
    assert end["job"]["facets"]["dbt_node"]["schema"] == "analytics"
    assert ("warehouse.analytics.people", "analytics_id", DAILY, "analytics_id") in run.events.column_edges


def test_a_secret_that_env_var_put_into_a_name_is_masked_even_if_it_is_a_word(run):
    assert list(columns_of(run.events.written["warehouse.analytics.t_***"])) == ["falcon_id"]
    assert run.events.last("shop.aliased")["job"]["facets"]["dbt_node"]["alias"] == "t_***"
    assert ("shop/data/***/***.csv", "id", "warehouse.analytics.filed", "id") in run.events.column_edges


def test_masked_columns_have_one_name_in_all_facets(run):
    facets = run.events.written[DAILY]["facets"]
    assert list(columns_of(run.events.written[DAILY])) == COLUMNS
    assert set(facets["columnLineage"]["fields"]) == set(COLUMNS)
    assert {(DAILY, name, "warehouse.analytics.later", name) for name in COLUMNS} <= run.events.column_edges
    assert {one["column"] for one in run.events.assertions.values()} == {"email", HASHED[1]}


def test_a_tests_name_has_its_arguments_as_written_but_for_secrets(run):
    assert (DAILY, "accepted_values_analytics_daily_email__***___env_var_SCHEMA_") in run.events.assertions


def test_a_run_that_only_reads_the_table_masks_alike(run, project):
    (read,) = run_dbt(project, "run", "-s", "later", env=ENV).events[-1]["inputs"]
    assert (read["name"], list(columns_of(read))) == (DAILY, COLUMNS)


@pytest.mark.parametrize("options", [[], ["--dataset-namespace", "duckdb://analytics"]])
def test_emit_masks_alike(run, project, options):
    events = command(project, "emit", project, "--include-sql", *options)
    assert "mark" not in json.dumps(events).lower()
    assert set(events.written) == set(run.events.written)
    assert events.written[DAILY]["facets"]["documentation"]["description"] == "Loaded with *** and ***"


def test_snapshot_masks(project, tmp_path):
    manifest = json.loads((BAKERY_DQL / "dql-manifest.json").read_text())
    for block in manifest["blocks"].values():
        block["description"] = "Fetched with MARK-dql"
    (tmp_path / "dql-manifest.json").write_text(json.dumps(manifest))
    os.environ["DBT_ENV_SECRET_KEY"] = "MARK-dql"
    text = json.dumps(command(project, "snapshot", tmp_path))
    assert "Fetched with ***" in text
    assert "MARK" not in text
