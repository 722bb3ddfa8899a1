"""What the tasks of a watched group tell each other within one DAG run.

It is the XCom of the group's last task. Airflow empties a task's XCom whenever it starts, and never starts that one,
which is an EmptyOperator. So the board outlives every retry and clear, needs no disk, and is deleted with the DAG run.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

from airflow.providers.common.compat.sdk import XCom
from airflow.providers.common.compat.version_compat import AIRFLOW_V_3_0_PLUS

from airflow_dql_lineage.airflow.task_memory import packed, unpacked
from airflow_dql_lineage.airflow.watcher.report import Report, Verdict
from airflow_dql_lineage.airflow.watcher.steps import FINISHED, States
from airflow_dql_lineage.caches import cache_key

# A cleared task is "restarting" until its process has ended.
AT_WORK = ("running", "restarting")


@dataclass(frozen=True)
class Board:
    dag_id: str
    run_id: str
    task_id: str
    shared_run: str
    # How often the DAG run, or any task in it, had been cleared when this process began.
    clears: int

    def read(self, name: str) -> Any:
        return unpacked(XCom.get_one(key=name, **self._place()))

    def write(self, name: str, value: Any) -> None:
        XCom.set(key=name, value=packed(value), **self._place())

    def forget(self, name: str) -> None:
        self.write(name, None)

    def report(self, task_id: str) -> Report | None:
        fields = self.read(_key("report", task_id))
        return Report(**fields) if fields else None

    def ready_report(self, task_id: str) -> Report | None:
        """The report with which a try of the task can end."""
        report = self.report(task_id)
        return report if report and self._can_end_with(report) else None

    def has_passed(self, task_id: str) -> bool | None:
        """Whether a leader can build on the task's nodes. None if they have yet to be built, and it may do that.

        A task takes its report some time before it ends, so a taken one holds until the task is due again. A task
        that runs after a clear is on a new try, and nothing may be built on what its earlier try left.
        """
        report = self.report(task_id)
        if report and report.is_taken:
            state = self.states(task_id).get(task_id)
            if state == "running" and report.clears >= self.clears:
                return report.verdict == Verdict.PASSED
            return state == "success" if state in (*FINISHED, "up_for_retry") else None
        return report.verdict == Verdict.PASSED if report and self._can_end_with(report) else None

    def publish(self, task_id: str, report: Report) -> None:
        self.write(_key("report", task_id), vars(report) | {"clears": self.clears})

    def mark_taken(self, task_id: str, report: Report) -> None:
        """Leave only the little that others may still ask for."""
        self.publish(task_id, replace(report, log=[], findings={}, lineage=None, is_taken=True))

    def claim(self, leader: str, task_ids: Collection[str], rivals: Collection[str]) -> str | None:
        """Claim these tasks' nodes for the leader, or return the rival who holds any of them.

        Each writes its claim before it looks at the others', so of two at least one sees the other, and gives way.
        A claim counts only while its task is at work, so a leader that dies holds nothing.
        """
        self.write(_key("claim", leader), {"task_ids": list(task_ids), "clears": self.clears})
        if rival := self.holder(task_ids, {*rivals} - {leader}, self.states()):
            self.release(leader)
        return rival

    def release(self, leader: str) -> None:
        self.forget(_key("claim", leader))

    def holder(self, task_ids: Collection[str], rivals: Collection[str], states: States) -> str | None:
        """The rival that is building any of these tasks' nodes."""
        wanted = set(task_ids)
        at_work = (rival for rival in rivals if states.get(rival) in AT_WORK)
        return next((rival for rival in at_work if wanted.intersection(self._claim_of(rival)["task_ids"])), None)

    def states(self, *task_ids: str) -> States:
        """Of these tasks, or of all in the DAG run. A mapped task is not among them under its id."""
        if not AIRFLOW_V_3_0_PLUS:
            return self._states_in_database(task_ids)
        from airflow.sdk.execution_time.task_runner import RuntimeTaskInstance

        found = RuntimeTaskInstance.get_task_states(self.dag_id, task_ids=[*task_ids] or None, run_ids=[self.run_id])
        return dict(found.get(self.run_id, {}))

    def _place(self) -> dict[str, Any]:
        return {"dag_id": self.dag_id, "run_id": self.run_id, "task_id": self.task_id, "map_index": -1}

    def _claim_of(self, leader: str) -> Any:
        return self.read(_key("claim", leader)) or {"task_ids": [], "clears": None}

    def _can_end_with(self, report: Report) -> bool:
        return report.is_ready and not self._is_outdated(report)

    def _is_outdated(self, report: Report) -> bool:
        """Whether it is from before a clear of the shared run, which has yet to replace it."""
        if report.clears >= self.clears:
            return False
        state = self.states(self.shared_run).get(self.shared_run)
        goes_on = state == "running" and self._claim_of(self.shared_run)["clears"] == report.clears
        return state not in FINISHED and not goes_on

    def _states_in_database(self, task_ids: Collection[str]) -> States:
        from airflow.models.taskinstance import TaskInstance
        from airflow.utils.session import create_session

        with create_session() as session:
            query = session.query(TaskInstance.task_id, TaskInstance.state)
            query = query.filter_by(dag_id=self.dag_id, run_id=self.run_id, map_index=-1)
            rows = query.filter(TaskInstance.task_id.in_(task_ids)) if task_ids else query
            return {row.task_id: row.state for row in rows}


def _key(kind: str, task_id: str) -> str:
    """A key is part of a URL, and an id may hold any letter."""
    return f"{kind}.{cache_key(task_id)}"
