"""The Lineage page and the commands, against a scheduler and an API server with separate homes, on Postgres."""

import gzip
import json
import re
import shutil

import msgspec
import pytest
import sqlalchemy
from click.testing import CliRunner
from playwright.sync_api import expect

from airflow_dql_lineage.airflow.kept.records import MOST_STORED_BYTES, RUNS_KEY
from airflow_dql_lineage.cli.main import main
from airflow_dql_lineage.cli.sources import read_graph
from tests.explore.conftest import browser as browser
from tests.kept.deployment import Deployment
from tests.kept.stored import by_label, kept_graph, session_of
from tests.support.airflow import Airflow
from tests.support.projects import ROOT, write_project

pytestmark = pytest.mark.slow

ROUTES = ("dql-lineage/", "dql-lineage/events")
MARKUP = "<img src=x onerror=alert(1)></script>"
LUCK = "create sequence luck minvalue 0 start 0"
# `flaky` fails once.
FLAKY = {
    "models/early.sql": "select 1 as id",
    "models/flaky.sql": "select if(nextval('luck') = 0, error('unlucky'), id) as id from {{ ref('early') }}",
    "models/late.sql": "select id from {{ ref('flaky') }}",
}


@pytest.fixture(scope="module")
def cluster(postgres_url, tmp_path_factory):
    airflow = Airflow(tmp_path_factory.mktemp("airflow"))
    for folder in "dbt", "dql":
        shutil.copytree(ROOT / "dags" / folder, airflow.home / "dags" / folder)
    airflow.env["BAKERY_DB"] = str(airflow.home / "bakery.duckdb")
    airflow.write_dag(
        """
        build = DbtBuildOperator(task_id="build", project_dir="dbt/bakery")
        manifest = "dql/bakery/dql-manifest.json"
        build >> DqlSnapshotOperator(task_id="snapshot", manifest=manifest, project_dir="dbt/bakery")
        """,
        "bakery",
    )

    def project(name, files):
        return str(write_project(tmp_path_factory.mktemp(name), files, LUCK))

    marked_up = {
        "models/early.sql": "select 1 as id",
        "models/s.yml": f"models: [{{name: early, description: '{MARKUP}'}}]",
    }
    airflow.write_dag(
        f"""
        operator = DbtRunOperator.partial(task_id="run", retries=1, retry_delay=timedelta(0))
        operator.expand(project_dir={[project("resumed", FLAKY), project("tenant", marked_up)]!r})
        """,
        "mapped",
    )
    airflow.write_dag(
        f"""
        DbtTaskGroup(
            "shop",
            project_config=ProjectConfig({project("watched", FLAKY)!r}),
            execution_config=ExecutionConfig(execution_mode="watcher"),
            operator_args={{"retries": 1, "retry_delay": timedelta(0)}},
        )
        """,
        "watched",
    )
    with Deployment(airflow, postgres_url) as cluster:
        cluster.first = {dag_id: cluster.trigger(dag_id) for dag_id in ("watched", "mapped", "bakery")}
        for dag_id, run_id in cluster.first.items():
            assert set(cluster.finish(dag_id, run_id).values()) == {"success"}, cluster.task_log()
        broken = airflow.home / "dags/dbt/bakery/models/marts/order_lines.sql"
        broken.write_text(broken.read_text().replace("orders.customer_id", "orders.client_id"))
        cluster.failed = cluster.trigger("bakery")
        assert cluster.finish("bakery", cluster.failed) == {"build": "failed", "snapshot": "upstream_failed"}
        yield cluster


@pytest.fixture
def page(browser):
    page, errors = browser.new_page(viewport={"width": 1600, "height": 1000}), []
    page.set_default_timeout(120_000)
    expect.set_options(timeout=120_000)
    page.on("pageerror", lambda error: errors.append(error))
    page.on("dialog", lambda dialog: errors.append(dialog.message))
    yield page
    page.close()
    assert not errors


def command(cluster, user, *arguments):
    token = cluster.token_of(user) if user else "expired"
    return CliRunner().invoke(main, arguments, env={"AIRFLOW_CLI_TOKEN": token, "no_proxy": "*"})


def test_from_a_failed_task_to_what_it_left_stale_and_from_a_column_to_its_source(cluster, page):
    cluster.sign_in(page)
    task = f"{cluster.url}/dags/bakery/runs/{cluster.failed}/tasks/build"
    page.goto(task)
    page.locator("a[href$='task-run-lineage']").click()
    lineage = page.frame_locator("iframe[title=Lineage]")
    panel = lineage.locator("#panel")
    expect(panel.get_by_label("Failed", exact=True)).to_contain_text("order_lines")
    stale = panel.get_by_label("Not refreshed", exact=True)
    assert sorted(stale.locator(".name").all_inner_texts()) == ["customer_value", "daily_sales"]

    stale.get_by_role("button", name="customer_value").click()
    expect(panel).to_contain_text("order_lines failed")
    assert "client_id" not in page.frames[1].content().partition('id="data"')[2]
    panel.get_by_label("Columns", exact=True).get_by_role("button", name="email_hash").click()
    sources = panel.get_by_label("Comes from", exact=True).get_by_role("button")
    assert [one.get_attribute("title").split(".", 2)[2] for one in sources.all()] == [
        "stg_customers.email",
        "customers.email",
    ]

    panel.get_by_role("link", name=re.compile("log", re.I)).first.click()
    page.wait_for_url(lambda url: "lineage" not in url)
    assert page.url.replace("%3A", ":").replace("%2B", "+") == f"{task}?try_number=1"
    expect(page.locator("a[href$='task-run-lineage']")).to_be_visible()
    assert "client_id" in cluster.task_log("build")


def test_the_navigation_has_all_dags_and_a_dags_page_its_own(cluster, page):
    cluster.sign_in(page)
    page.get_by_role("link", name="Lineage").click()
    lineage = page.frame_locator("iframe[title=Lineage]")
    expect(lineage.get_by_label("Where data ends up")).to_be_visible()
    lineage.get_by_role("combobox").fill("early")
    expect(lineage.get_by_role("option").first).to_be_visible()

    page.goto(f"{cluster.url}/dags/mapped")
    page.locator("a[href$='dag-lineage']").click()
    expect(lineage.locator(".card")).to_have_count(4)
    lineage.locator(".card[aria-label$=early] .head").last.click()
    expect(lineage.locator("#panel")).to_contain_text(MARKUP)
    lineage.get_by_role("link", name=re.compile("run", re.I)).first.click()
    page.wait_for_url("**/tasks/run/mapped/1/details?try_number=1")


@pytest.mark.parametrize("route", ROUTES)
def test_every_route_needs_a_user_and_shows_only_their_dags(cluster, route):
    from airflow_dql_lineage.airflow.plugin.routes import app

    assert {f"dql-lineage{one.path}" for one in app.routes} == set(ROUTES)
    assert cluster.get(route).status_code == 401
    assert cluster.get(route, Authorization="Bearer expired").status_code in (401, 403)
    seen = {user: cluster.get(route, user).text for user in ("admin", "watched", "nobody")}
    found = {
        user: {name for name in ("daily_sales", "/tenant0", "/watched0") if name in text} for user, text in seen.items()
    }
    assert found == {"admin": {"daily_sales", "/tenant0", "/watched0"}, "watched": {"/watched0"}, "nobody": set()}
    assert "keep_lineage" in seen["nobody"] or route.endswith("events")
    statuses = [
        cluster.get(f"{route}?dag_id={dag_id}", "watched").status_code for dag_id in ("watched", "bakery", "no")
    ]
    assert statuses == [200, 403, 403]


def test_the_commands_get_what_the_events_say(cluster, monkeypatch):
    def facts(graph):
        return {
            key: (
                (table.kind, table.dbt_id, table.description, table.owners, table.tags, table.columns),
                {parent: set(link.edges) for parent, link in table.parents.items()},
                {name: check.outcome for name, check in table.checks.items()},
                (table.row_count, table.last_run and (table.last_run.job, table.last_run.state)),
                table.not_refreshed and table.not_refreshed.reason,
            )
            for key, table in graph.tables.items()
        }

    monkeypatch.setenv("AIRFLOW_CLI_TOKEN", cluster.token_of("admin"))
    monkeypatch.setenv("no_proxy", "*")
    kept, sent = facts(read_graph([cluster.url])), facts(read_graph([cluster.airflow.events_file]))
    assert kept == sent
    assert any(name.startswith("dql.block.") for _, name in kept)
    impact = command(cluster, "admin", "impact", f"{cluster.url}/dags/bakery", "--of", "customers", "--column", "email")
    assert impact.exit_code == 0 and "email_hash" in impact.stdout


def test_a_command_that_is_refused_says_why(cluster):
    for user, reason in (None, "AIRFLOW_CLI_TOKEN"), ("watched", "you may not read it"):
        result = command(cluster, user, "impact", f"{cluster.url}/dags/bakery", "--of", "customers")
        assert result.exit_code == 2 and reason in result.stderr


def test_a_retry_that_resumes_keeps_what_the_first_try_built(cluster):
    graph, notices = kept_graph(cluster.airflow, "mapped")
    runs = {table.label: table.last_run for key, table in graph.tables.items() if "/resumed0" in key[0]}
    assert {name: (run.state, run.task.try_number) for name, run in runs.items()} == {
        "early": ("succeeded", 1),
        "flaky": ("succeeded", 2),
        "late": ("succeeded", 2),
    }
    assert not notices


def test_each_copy_of_a_mapped_task_keeps_its_own_tables(cluster):
    tables = kept_graph(cluster.airflow, "mapped")[0].tables.values()
    assert sorted(table.last_run.task.map_index for table in tables if table.label == "early") == [0, 1]


def test_in_watcher_mode_the_task_that_runs_dbt_keeps_all(cluster):
    graph, notices = kept_graph(cluster.airflow, "watched")
    runs = {name: (table.last_run.state, table.last_run.task.task_id) for name, table in by_label(graph).items()}
    assert runs == {name: ("succeeded", f"shop.{name}_run") for name in ("early", "flaky", "late")}
    with session_of(cluster.airflow) as session:
        query = "select distinct task_id from xcom where dag_id = 'watched' and key like 'dql_lin%'"
        holders = session.scalars(sqlalchemy.text(query)).all()
    assert (holders, notices) == (["shop.dbt_producer_watcher_done"], [])
    assert "Could not keep" not in cluster.task_log()


def test_a_record_that_is_damaged_or_too_large_is_skipped_with_a_notice(cluster):
    insert = sqlalchemy.text(
        "insert into xcom (dag_run_id, task_id, map_index, key, dag_id, run_id, value, timestamp)"
        " select dag_run_id, task_id, map_index, :key, dag_id, run_id, cast(:value as jsonb), timestamp from xcom"
        " where dag_id = 'watched' limit 1"
    )
    with session_of(cluster.airflow) as session:
        for name, value in ("damaged", {"not": "ours"}), ("large", "1:" + "A" * MOST_STORED_BYTES):
            session.execute(insert, {"key": f"{RUNS_KEY}{name}.shape", "value": json.dumps(value)})
    page = cluster.get(ROUTES[0], "watched").text
    assert all(text in page for text in ("is skipped: it is damaged", "it is larger than 32 MiB", "main.late"))


@pytest.mark.parametrize(("first", "seconds", "status"), [("no question", 120, 500), (None, 0, 503)])
def test_a_process_that_fails_or_is_late_ends_the_request_though_parts_are_unsent(first, seconds, status, monkeypatch):
    from airflow_dql_lineage.airflow.plugin import routes

    monkeypatch.setattr(routes, "MOST_SECONDS", seconds)
    with pytest.raises(routes.HTTPException) as raised:
        routes._in_own_process([first or ({"kind": "page"}, {}), *["a notice" * 100] * 1000])
    assert raised.value.status_code == status


def test_a_line_break_in_the_values_of_a_record_costs_no_answer():
    from airflow_dql_lineage.airflow.plugin import routes

    runs = ["2026-W01", 0, 1, {"": [["slot", 1, 0, "template", msgspec.Raw(b"[1,\n2]")]]}]
    selection = {"records": [["dag", "run", "task", -1, "writer", runs]]}
    assert b"Some lineage of dag" in gzip.decompress(routes._in_own_process([({"kind": "events"}, selection)]))
