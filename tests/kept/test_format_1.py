"""`format_1.json` holds XComs that real tasks wrote, newest first and with their folders renamed. Never make it anew.

`bakery` built, took a DQL snapshot, and then failed in `order_lines`. `mapped` has two copies, of which the first
resumed in a retry. `watched` is a group in watcher mode, in which the retry of a node's task built the rest.
"""

import gzip
import json
import subprocess
import sys
from pathlib import Path

import msgspec
import pytest

from airflow_dql_lineage.airflow.kept.answers import Question
from airflow_dql_lineage.airflow.kept.selection import Row
from tests.kept.made import graph_of, selected


@pytest.fixture(scope="module")
def selection():
    return selected([Row(*row) for row in json.loads(Path(__file__).with_name("format_1.json").read_text())])


@pytest.fixture(scope="module")
def tables(selection):
    graph, notices = graph_of(selection)
    assert not notices
    return list(graph.tables.values())


def test_it_has_columns_edges_results_and_what_a_failure_left_stale(tables):
    named = {table.label: table for table in tables}
    value, lines = named["customer_value"], named["order_lines"]
    edges = value.parents[named["stg_customers"].key].edges
    assert ("email", "email_hash", "HASHED") in [(edge.source, edge.target, edge.flow.name) for edge in edges]
    assert (value.row_count, value.not_refreshed.reason, lines.last_run.state) == (5, "order_lines failed", "failed")
    assert value.last_run.time < lines.last_run.time
    assert "warned" in {check.outcome for check in named["stg_customers"].checks.values()}
    assert value.key in named["spend_by_district"].parents


def test_it_has_the_task_run_behind_each_table(tables):
    runs = [(table.label, table.last_run.task) for table in tables if table.label in ("early", "late")]
    assert {(name, task.task_id, task.map_index, task.try_number) for name, task in runs} == {
        ("early", "run", 0, 1),
        ("early", "run", 1, 1),
        ("late", "run", 0, 2),
        ("early", "shop.early_run", -1, None),
        ("late", "shop.late_run", -1, None),
    }


def test_the_page_links_below_airflows_own_path_and_says_if_nothing_is_kept_any_more(selection):
    question = Question("page", "/team/airflow", "Keeping is off.", is_switched_off=True)
    request = msgspec.json.Encoder().encode_lines([(question, selection[0]), *selection[1]])
    page = gzip.decompress(subprocess.check_output([sys.executable, "-m", Question.__module__], input=request)).decode()
    assert '"/team/airflow/dags/mapped/runs/manual__' in page and "/tasks/run/mapped/0?try_number=2" in page
    assert "Keeping is off. This is from earlier runs." in page


def test_the_process_that_makes_the_page_does_not_load_airflow():
    code = "import sys, airflow_dql_lineage.airflow.kept.answers; print('airflow' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
