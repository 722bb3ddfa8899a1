"""Which reports a task may take after a clear. A dict stands in for XCom, so that each moment can be set up."""

import pytest

from airflow_dql_lineage.airflow.watcher.board import Board
from airflow_dql_lineage.airflow.watcher.report import Report, Verdict


@pytest.fixture(autouse=True)
def _xcom_in_a_dict(monkeypatch):
    xcom = {}
    monkeypatch.setattr(Board, "read", staticmethod(xcom.get))
    monkeypatch.setattr(Board, "write", staticmethod(xcom.__setitem__))


@pytest.mark.parametrize(
    ("clears", "state", "claimed_at", "is_ready"),
    [
        pytest.param(0, "running", 0, True, id="no clear"),
        pytest.param(1, "running", 0, True, id="another task was cleared"),
        pytest.param(1, "success", None, True, id="another task was cleared after the shared run"),
        pytest.param(1, None, None, False, id="the shared run was cleared"),
        pytest.param(1, "restarting", 0, False, id="the shared run is being stopped by a clear"),
        pytest.param(1, "running", None, False, id="the cleared shared run is starting"),
        pytest.param(1, "running", 1, False, id="the cleared shared run has yet to drop the old reports"),
    ],
)
def test_a_result_from_before_the_shared_run_was_cleared_is_not_taken(monkeypatch, clears, state, claimed_at, is_ready):
    def board(clears):
        return Board("dag", "run_id", "done", "shared_run", clears)

    monkeypatch.setattr(Board, "states", lambda *_: {"shared_run": state})
    board(0).publish("a", Report(Verdict.PASSED, "shared_run"))
    if claimed_at is not None:
        board(claimed_at).claim("shared_run", ["a"], [])
    assert bool(board(clears).ready_report("a")) == is_ready


@pytest.mark.parametrize(
    ("verdict", "state", "has_passed"),
    [
        pytest.param(Verdict.PASSED, "running", True, id="its task is about to succeed"),
        pytest.param(Verdict.PASSED, "success", True, id="its task has just succeeded"),
        pytest.param(Verdict.FAILED, "running", False, id="its task is about to fail"),
        pytest.param(Verdict.FAILED, "up_for_retry", False, id="its task is to have its delay"),
        pytest.param(Verdict.PASSED, "failed", False, id="its task failed for a reason of its own"),
        pytest.param(Verdict.FAILED, "queued", None, id="its retry is due"),
        pytest.param(Verdict.PASSED, None, None, id="its task was cleared"),
        pytest.param(Verdict.PASSED, "restarting", None, id="its task was cleared as it ended"),
    ],
)
def test_a_node_whose_report_is_taken_is_built_again_only_if_its_task_is_due(monkeypatch, verdict, state, has_passed):
    board = Board("dag", "run_id", "done", "shared_run", 0)
    monkeypatch.setattr(Board, "states", lambda *_: {"a": state})
    board.mark_taken("a", Report(verdict, "shared_run"))
    assert board.has_passed("a") is has_passed


@pytest.mark.parametrize(("state", "has_passed"), [("running", None), ("success", True)])
def test_nothing_is_built_on_a_node_that_runs_again_after_a_clear(monkeypatch, state, has_passed):
    monkeypatch.setattr(Board, "states", lambda *_: {"a": state})
    Board("dag", "run_id", "done", "shared_run", 0).mark_taken("a", Report(Verdict.PASSED, "shared_run"))
    assert Board("dag", "run_id", "done", "shared_run", 1).has_passed("a") is has_passed
