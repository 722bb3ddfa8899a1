"""Only what the warehouse has is named, on one real project: watched, and from its artifacts alone."""

import random
import warnings

import agate
import pytest
from click.testing import CliRunner

from airflow_dql_lineage.cli.main import main
from airflow_dql_lineage.lineage.seeds import column_names
from tests.support.dbt import run_dbt
from tests.support.events import Events, columns_of, problems_of
from tests.support.projects import query, write_project

BASE = "{{ ref('base') }}"
MODELS = {
    "base": "select 1 as id, 'a' as code",
    "quoted": f"select 'copied from {BASE}' as note, $${BASE}$$ as again",
    "part": "select 1 as one where '{{ ref('base').identifier }}' <> ''",
    "dynamic": "select id from query_table('{{ ref('base') }}')",
    "hooked": f"""{{{{ config(post_hook="select * from {BASE}") }}}} select '{BASE}' as note""",
    "queried": "{% set base = ref('base') %}{% do run_query('select * from ' ~ base) %} select 'base' as note",
    "counted": "{% set base = ref('base') %}{% do run_query('select * from ' ~ base) %} select '{{ base }}' as note",
    "asked": "{% do adapter.get_columns_in_relation(ref('base')) %} select '{{ ref('base') }}' as note",
    "upper": "select '{{ ref('base').identifier | upper }}' as note",
    "replaced": """select '{{ ref("base") | replace('"', '') }}' as note""",
    "included": "select '{{ ref('base').include(database=false) }}' as note",
    "named": "{% set base = ref('base') %} select '{{ base.identifier }}' as note",
    "by_macro": "{% set base = ref('base') %} select '{{ base }}' as note, {{ outer(base) }} as n",
    "by_name": f"select '{BASE}' as note {{% if execute %}}, {{{{ by_name('base') }}}} as n {{% endif %}}",
    "quiet": f"{{{{ config(materialized='quiet') }}}} select id from {BASE}",
    "hidden": f"{{{{ config(materialized='hidden') }}}} select id from {BASE}",
    "after": "select id from {{ ref('hidden') }}",
    "checked": f"{{{{ config(materialized='only_run') }}}} select count(*) from {BASE}",
    "kept": f"{{{{ config(materialized='own_table') }}}} select id from {BASE}",
    "function": f"{{{{ config(materialized='table_function') }}}} select id from {BASE}",
    "caller": "select id from {{ ref('function') }}()",
    "bare": f"select id, upper(code) from {BASE}",
    "renamed": "select * from {{ ref('bare') }} as given (a, b)",
}
MATERIALIZATION = """
{{% materialization {name}, default %}}
  {{% call statement('main') %}} {sql} {{% endcall %}}
  {{% do adapter.commit() %}}
  {{{{ return({{'relations': [{relations}]}}) }}}}
{{% endmaterialization %}}
"""
FILES = {f"models/{name}.sql": sql for name, sql in MODELS.items()} | {
    "macros/only_run.sql": MATERIALIZATION.format(name="only_run", sql="{{ sql }}", relations=""),
    "macros/own_table.sql": MATERIALIZATION.format(
        name="own_table",
        sql="create or replace table {{ this }} as {{ sql }}",
        relations="this.incorporate(type='table')",
    ),
    "macros/quiet.sql": MATERIALIZATION.format(name="quiet", sql="create table {{ this }} as {{ sql }}", relations=""),
    "macros/hidden.sql": MATERIALIZATION.format(name="hidden", sql="{{ make(this) }} {{ sql }}", relations=""),
    "macros/helpers.sql": """
        {% macro make(name) %} create table {{ name }} as {% endmacro %}
        {% macro rows(name) %}{{ run_query('select count(*) from ' ~ name)[0][0] if execute else 0 }}{% endmacro %}
        {% macro outer(name) %}{{ rows(name) }}{% endmacro %}
        {% macro by_name(name) %}{{ rows(ref(name)) }}{% endmacro %}
    """,
    "seeds/messy.csv": "id,,id,b,id,\n1,2,3,4,5,6\n",
}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return write_project(tmp_path_factory.mktemp("names"), FILES)


@pytest.fixture(scope="module")
def watched(project):
    return run_dbt(project, artifacts_dir=project / "target").events


@pytest.fixture(scope="module")
def from_artifacts(project, watched):
    out = project.parent / "events.jsonl"
    result = CliRunner().invoke(main, ["emit", str(project), "--dataset-namespace", "duckdb://x", "--out", str(out)])
    assert result.exit_code == 0, result.output
    return Events.read(out)


@pytest.fixture(params=["watched", "from_artifacts"])
def events(request):
    return request.getfixturevalue(request.param)


def inputs(events, model):
    return [one["name"].removeprefix("warehouse.main.") for one in events.last(f"shop.{model}")["inputs"]]


@pytest.mark.slow
def test_a_ref_in_a_string_is_no_input_unless_something_reads_it(events):
    expected = {one: [] for one in ("quoted", "part", "upper", "replaced", "included", "named")} | {
        one: ["base"] for one in ("dynamic", "hooked", "queried", "counted", "asked", "by_macro", "by_name")
    }
    assert {model: inputs(events, model) for model in expected} == expected


@pytest.mark.slow
def test_every_table_and_column_that_is_named_exists(events, project):
    listed = "select table_name, list(column_name order by column_index) from duckdb_columns() where not internal"
    true = {f"warehouse.main.{table}": columns for table, columns in query(project.parent, f"{listed} group by 1")}
    tables = [one for one in events.datasets if one["namespace"] != "file"]
    assert set(events.written) == {one["name"] for one in tables} == set(true)
    assert all(set(columns_of(one)) <= set(true[one["name"]]) for one in tables if "schema" in one["facets"])
    assert all(source in true[read] and own in true[written] for read, source, written, own in events.column_edges)
    assert list(columns_of(events.written["warehouse.main.messy"])) == true["warehouse.main.messy"]


@pytest.mark.slow
def test_a_model_that_makes_no_relation_reads_and_is_seen_through(events):
    assert inputs(events, "checked") == inputs(events, "caller") == ["base"]
    assert inputs(events, "after") == ["hidden"]
    assert problems_of(events.last("shop.checked")) == ["it has no output: its materialization makes no table or view"]


@pytest.mark.slow
def test_a_task_for_one_model_sees_through_such_a_parent_too(watched, project):
    assert inputs(run_dbt(project, "run", "-s", "caller").events, "caller") == ["base"]


@pytest.mark.slow
def test_a_column_whose_name_is_unknown_is_left_out_and_still_depends_on_its_input(from_artifacts):
    lineage = from_artifacts.written["warehouse.main.bare"]["facets"]["columnLineage"]
    assert (list(lineage["fields"]), [key["field"] for key in lineage["dataset"]]) == (["id"], ["code"])
    assert problems_of(from_artifacts.last("shop.bare"))[0].startswith("column 2 not traced")
    assert problems_of(from_artifacts.last("shop.renamed"))[0].startswith("b not traced")


def test_a_seeds_columns_are_named_as_dbts_reader_names_them():
    chance = random.Random(1)
    for _ in range(200):
        header = chance.choices(["", "", " ", "a", "A", "b", "a_2", "aa"], k=chance.randint(1, 30))
        with warnings.catch_warnings(action="ignore"):
            assert column_names(header) == list(agate.utils.deduplicate(header, column_names=True))
