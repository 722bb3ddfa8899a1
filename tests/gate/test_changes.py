"""What `diff` makes of one large change to a project: its failures, its changed logic and its selection."""

import json
import shutil

import pytest

from airflow_dql_lineage.cli.sources import project_at, read_graph
from airflow_dql_lineage.gate.check import check_against_events
from airflow_dql_lineage.lineage import reads
from airflow_dql_lineage.lineage.masking import Masker
from airflow_dql_lineage.sql import parse_query
from tests.explore.made import NAMESPACE, cli, diff, event, exposure, label, model, write
from tests.gate.judge import without_digests
from tests.support.dbt import run_dbt
from tests.support.projects import PROFILES, write_project

pytestmark = pytest.mark.slow

USERS = "create table users as select 1 as id, 'a@b' as email, 250 as amount, 3 as age, date '2024-01-05' as seen"
STG = "from {{ ref('stg') }}"
STAR = """{% macro star(table) %}{% if execute %}
    {{ adapter.get_columns_in_relation(table) | map(attribute='name') | join(', ') }}{% endif %}{% endmacro %}"""


def incremental(sql, **config):
    return f"{{{{ config({ {'materialized': 'incremental'} | config }) }}}} {sql}"


def snapshot(name, columns, checked):
    config = f"unique_key='id', strategy='check', check_cols={checked}, target_schema='main'"
    return f"{{% snapshot {name} %}}{{{{ config({config}) }}}} select {columns} {STG} {{% endsnapshot %}}"


BEFORE = {
    "profiles.yml": PROFILES.replace("threads: 1", "keep_open: false"),
    "macros/star.sql": STAR,
    "models/all.yml": """
        sources: [{name: raw, schema: main, tables: [{name: users}]}]
        exposures: [{name: board, type: dashboard, owner: {name: Finance}, depends_on: ["ref('revenue')"]}]
        models:
          - {name: stg, columns: [{name: email, data_tests: [not_null]}]}
          - {name: inlined, columns: [{name: euros, data_tests: [not_null]}]}
          - {name: revenue, config: {meta: {owner: Sales}}}
          - {name: promised, config: {contract: {enforced: true}}, columns: [{name: id, data_type: int}]}
        unit_tests:
          - name: ages_pass
            model: ages
            given: [{input: ref('stg'), rows: [{id: 1, email: x}]}]
            expect: {rows: [{id: 1}]}
    """,
    "seeds/rates.csv": "code,rate\na,1\n",
    "models/codes.sql": "select code from {{ ref('rates') }}",
    "models/priced.sql": "select rate from {{ ref('rates') }}",
    "models/stg.sql": "select id, email, amount / 100 as euros, age, seen from {{ source('raw', 'users') }}",
    "models/inlined.sql": f"{{{{ config(materialized='ephemeral') }}}} select euros {STG}",
    "models/revenue.sql": f"select sum(euros) as total, count(*) {STG}",
    "models/ages.sql": f"with people as (select * {STG}) select id, age from people",
    "models/filtered.sql": "select id, age from {{ ref('ages') }} where age > 1",
    "models/filtered/in a folder/after.sql": "select 1 as one from {{ ref('filtered') }}",
    "models/filtered/beside.sql": "select id, '{{ run_started_at }}' as stamp from {{ ref('ages') }}",
    "models/ledger.sql": incremental(f"select id, age {STG}"),
    "models/archived.sql": incremental(f"select id, age {STG}"),
    "models/journal.sql": incremental(f"select id, age {STG}"),
    "models/totals.sql": "select sum(age) as age from {{ ref('ledger') }}",
    "models/strict.sql": incremental(f"select id {STG}", on_schema_change="fail"),
    "models/growing.sql": incremental(f"select id, age {STG}", on_schema_change="append_new_columns"),
    "models/old_ages.sql": "select age from {{ ref('growing') }}",
    "models/recent.sql": incremental(f"select id {STG} {{% if is_incremental() %}} where seen > today() {{% endif %}}"),
    "models/promised.sql": f"select id {STG}",
    "models/starred.sql": f"select {{{{ star(ref('stg')) }}}} {STG}",
    "models/indexed.sql": f"{{{{ config(post_hook='create index i on {{{{ this }}}} (seen)') }}}} select * {STG}",
    "models/scores.py": "def model(dbt, session):\n    return dbt.ref('stg').select('id')",
    "snapshots/history.sql": snapshot("history", "id, age", ["age"]),
}
AFTER = {
    "models/all.yml": BEFORE["models/all.yml"].replace("schema: main", "schema: MAIN"),
    "seeds/rates.csv": "code,rate\na,2\n",
    "models/stg.sql": "select id, amount / 1000 as euros, age from {{ source('raw', 'users') }}",
    "models/ages.sql": f"-- Tidied.\nWITH persons AS (SELECT * {STG})\nSELECT persons.id, age FROM persons",
    "models/filtered.sql": "select id, age from {{ ref('ages') }} where age > 2",
    "models/ledger.sql": incremental(f"select id, age as years {STG}"),
    "models/archived.sql": incremental(f"select id {STG}", schema="archive"),
    "models/journal.sql": "{{ config(enabled=false) }}",
    "models/diary.sql": incremental(f"select id {STG}", alias="journal"),
    "models/totals.sql": "select sum(years) as age from {{ ref('ledger') }}",
    "models/strict.sql": incremental(f"select id, age {STG}", on_schema_change="fail"),
    "models/growing.sql": incremental(f"select id {STG}", on_schema_change="append_new_columns"),
    "models/promised.sql": f"select id as key {STG}",
    "models/fresh.sql": f"select id, nickname {STG}",
    "snapshots/history.sql": snapshot("history", "id", ["age"]),
}


@pytest.fixture(scope="module")
def sides(tmp_path_factory, dbt):
    """Production's events, and the project before and after, compiled against production's tables."""
    folder = tmp_path_factory.mktemp("changes")
    project = write_project(folder, BEFORE, USERS)
    events = write(folder / "events.jsonl", run_dbt(project, "build", "--exclude-resource-type", "unit_test").events)
    assert not dbt(project, "compile")
    old = shutil.copytree(project, folder / "old")
    assert not dbt(write_project(folder, BEFORE | AFTER), "compile")
    return events, old, project


@pytest.fixture(scope="module", params=["events", "project"])
def answer(request, sides):
    code, _, whole = diff(sides[request.param == "project"], sides[2])
    assert code == 1
    return json.loads(json.dumps(whole).replace("warehouse.main.", ""))


def findings(answer):
    return {
        (one["change"], label(one), one["reason"], one["full_refresh"])
        for one in answer["changes"]
        if one["reason"] and one["change"] != "ignored"
    }


def test_the_unchanged_project_has_no_change(sides):
    unknown = "Not compared, as only one side knows their columns\n  warehouse.main.scores\n"
    for events in sides[0], without_digests(sides[0]):
        assert cli("diff", events, sides[1], "--dataset-namespace", "duckdb://x").stdout == f"{unknown}\nNo changes.\n"


def test_what_is_as_it_was_built_is_not_parsed_and_the_answer_is_the_same(sides, monkeypatch):
    def run(events):
        parsed = []
        with monkeypatch.context() as patch:
            patch.setattr(reads, "parse_query", lambda sql, dialect: parsed.append(sql) or parse_query(sql, dialect))
            return diff(events, sides[2], "--dataset-namespace", "duckdb://x")[:2], set(parsed)

    (answer, parsed), (traced_answer, all_parsed) = run(sides[0]), run(without_digests(sides[0]))
    assert answer == traced_answer
    assert {sql.split()[1] for sql in all_parsed - parsed} == {"code", "rate", "1", "age"}


def test_each_failure_is_told_with_its_fix(answer):
    assert findings(answer) == {
        ("fails", "ledger", "its table has age, and its query does not", "ledger"),
        ("unresolved", "totals.age", "it reads years, which dbt does not add to an existing table", "ledger"),
        ("fails", "journal", "its table has age, and its query does not", "diary"),
        ("fails", "strict", "its on_schema_change is fail, and its query and its table differ in age", "strict"),
        ("fails", "promised", "its contract has id, and its query does not", None),
        ("fails", "promised", "its query has key, and its contract does not", None),
        ("fails", "history", "its check_cols has age, and its query does not", None),
        ("fails", "indexed", "its hook reads seen, which is gone", None),
        ("unresolved", "fresh.nickname", "it reads nickname, which no input has", None),
        ("unfilled", "growing.age", "its table keeps it, and new rows have no value", None),
        ("unfilled", "history.age", "its table keeps it, and new rows have no value", None),
    }


def test_tests_and_incremental_filters_are_readers_and_a_macros_star_is_none(answer):
    broken = {label(one): {label(hit) for hit in one["breaks"] if not hit["possible"]} for one in answer["changes"]}
    assert {name.split(".")[2] for name in broken["stg.email"]} == {"not_null_stg_email", "ages"}
    assert broken["stg.seen"] == {"recent"}
    assert broken["growing.age"] == set()


def test_changed_logic_is_listed_with_what_it_moves(sides):
    result = cli("diff", *sides[1:], "--dataset-namespace", "duckdb://x")
    section = result.stdout.replace("warehouse.main.", "").partition("Changed logic\n")[2].partition("\n\n")[0]
    assert [line for line in section.splitlines() if "possibly" not in line or "exposure" in line] == [
        "  every column of filtered (changed: its joins, filters or grouping)",
        "    moves after",
        "  rates.rate (changed: its values)",
        "    moves priced.rate",
        "  stg.euros (changed: its SQL)",
        "    moves indexed.euros",
        "    moves revenue.total (owner: Sales)",
        "    moves starred.euros",
        "    moves exposure.shop.board (exposure; possibly affected; owner: Finance)",
        "  totals.age (changed: its SQL)",
        "  every column of warehouse.main_archive.archived (changed: its config)",
    ]


def test_dbt_takes_the_selection_for_just_the_nodes_whose_data_can_differ(sides, dbt):
    def selected(old):
        selection = cli("diff", old, sides[2], "--format", "select", "--dataset-namespace", "duckdb://x").stdout.strip()
        flags = "--output", "name", "--indirect-selection", "empty", "--no-write-json"
        return set(dbt(sides[2], "ls", "--select", selection, *flags))

    every = {name.rpartition("/")[2].partition(".")[0] for name in BEFORE | AFTER} - {"profiles", "star", "all"}
    chosen = selected(sides[1])
    assert every - chosen == {"codes", "ages", "beside", "inlined", "journal"}
    assert "not_null_inlined_euros" in chosen
    assert selected(sides[2]) == set()


def test_another_dbt_project_in_the_events_is_a_reader_and_is_not_removed(sides, tmp_path):
    own = [json.loads(line) for line in sides[0].read_text().splitlines()]
    stg = next(one for event in own for one in event["outputs"] if one["name"].endswith(".stg"))
    node, origin = {"unique_id": "model.crm.contacts"}, "warehouse.main.stg.email"
    other = model("crm.contacts", {"email": origin}, dbt_resource=node, **exposure("mailing", "Sales"))
    other["run"]["facets"] = {"dbt_target": {"id": "crm", "project_name": "crm", "name": "prod"}}
    other = json.loads(json.dumps(other).replace(NAMESPACE, stg["namespace"]))
    events = write(tmp_path / "events.jsonl", [*own, other, event("export", [other["outputs"][0]])])
    no_dbt = "--dataset-namespace", stg["namespace"]
    assert diff(events, sides[1], *no_dbt)[:2] == (0, {})
    broken = diff(events, sides[2], *no_dbt)[1][f"removed {origin}"]
    assert broken >= {"crm.contacts.email", "exposure.shop.mailing", "export"}


def test_a_secret_is_masked_in_the_log_and_in_the_command_to_paste(sides):
    def mask(text):
        return text.replace("nickname", "***").replace("strict", "***")

    with project_at(sides[2], {"dataset_namespace": "duckdb://x"}).open() as (project, _):
        checked = check_against_events(read_graph([sides[0]]), project, Masker(mask, mask))
    assert any(gap.startswith("model.shop.fresh: *** not traced") for gap in checked.gaps)
    assert {one.finding.refresh for one in checked.diff.changes if one.finding} == {None, "ledger", "diary", "***"}


def test_a_selection_needs_two_projects(sides):
    result = cli("diff", sides[0], sides[2], "--format", "select")
    assert (result.exit_code, result.stdout) == (2, "")


def test_code_for_incremental_runs_counts_where_no_table_exists(sides, dbt, tmp_path):
    files = BEFORE | AFTER | {"macros/star.sql": "{% macro star(table) %}*{% endmacro %}"}
    project = write_project(tmp_path, files)
    assert not dbt(project, "compile")
    changes = diff(sides[0], project, "--dataset-namespace", "duckdb://x")[1]
    assert "warehouse.main.recent" in changes["removed warehouse.main.stg.seen"]
