"""Finds the tables that a failure kept from being built.

A dbt command lists those that it skipped. A task that Airflow held back, or that failed before dbt had a result, says
nothing, so its tables are found from the failure and from the DAG that builds them.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from airflow_dql_lineage import node_sets
from airflow_dql_lineage.explore import spec
from airflow_dql_lineage.explore.graph import Graph, Key, NotRefreshed, Table
from airflow_dql_lineage.explore.jobs import Job, Merged
from airflow_dql_lineage.explore.never_built import NeverBuilt
from airflow_dql_lineage.explore.runs import History, Run, Skip

# What only stands for a query or a definition holds no rows that could be out of date.
REFRESHED_KINDS = ("model", "seed", "snapshot", "source", "table", "file", "job")
CHECK_JOB_TYPES = ("TEST", "FRESHNESS")


class _Failure(NamedTuple):
    run: Run
    # The table whose readers it holds back.
    table: Table
    mark: NotRefreshed
    is_check: bool = False


def mark_not_refreshed(
    graph: Graph, history: History, jobs: list[Job], builders: Mapping[Key, list[Job]], never_built: list[NeverBuilt]
) -> None:
    """`builders` has each table's jobs, oldest first and without hooks."""
    _Marker(graph, history, jobs, builders).mark(never_built)


class _Marker:
    def __init__(self, graph: Graph, history: History, jobs: list[Job], builders: Mapping[Key, list[Job]]) -> None:
        self._graph, self._history, self._jobs = graph, history, jobs
        self._builders = {
            key: found for key, found in builders.items() if found and graph.tables[key].kind in REFRESHED_KINDS
        }
        self._by_node: dict[tuple[str, str | None], Key] = {
            (job.target.id, job.dbt_id): key
            for key, found in self._builders.items()
            for job in found
            if job.dbt_id and graph.tables[key].kind != "file"
        }
        self._by_node |= {("", table.dbt_id): key for key, table in graph.tables.items() if table.kind == "source"}

    def mark(self, never_built: list[NeverBuilt]) -> None:
        for table, target_id, skip in never_built:
            self._set(table, self._mark_of(skip, target_id))
        failures = [*self._of_nodes(), *self._of_tasks(), *self._of_skips()]
        passed: set[tuple[object, Key]] = set()
        for failure in sorted(failures, key=lambda one: one.run.time, reverse=True):
            self._hold_back_readers(failure, passed)

    def _of_nodes(self) -> Iterator[_Failure]:
        for job in self._jobs:
            if not (failed := job.failure) or job.hook:
                continue
            run, task = failed.run, self._history.task_run(failed.run)
            is_check = self._history.facet(failed.job_facets, "jobType", spec.JobType).job_type in CHECK_JOB_TYPES
            for key in failed.inputs if is_check else job.outputs:
                if table := self._graph.tables.get(key):
                    reason = _reason("test" if is_check else "build", table.label)
                    yield _Failure(run, table, NotRefreshed(reason, run.time, key, task), is_check)

    def _of_tasks(self) -> Iterator[_Failure]:
        """Mark the tables of a task that failed without a word from dbt, as when it was killed or could not parse."""
        children = defaultdict(list)
        for job in self._jobs:
            if not job.latest.run.is_task:
                children[job.parent].append(job)
        for job in self._jobs:
            run = job.latest.run
            if not run.has_failed or "dbt_summary" in job.latest.run_facets:
                continue
            nodes = [one for one in children[run.job] if one.dbt_id]
            if any(one.latest.run.has_failed and one.latest.run.parent.run_id == run.id for one in nodes):
                continue
            task = self._history.task_run(run)
            mark = NotRefreshed(f"the task {task.task_id if task else run.job[1]} failed", run.time, None, task)
            for key in (key for one in nodes for key in one.outputs):
                if self._has_missed(key, run):
                    self._set(self._graph.tables[key], mark)
                    yield _Failure(run, self._graph.tables[key], mark)

    def _of_skips(self) -> Iterator[_Failure]:
        """Mark the tables that dbt says it skipped."""
        for key, jobs in self._builders.items() if self._history.skips else ():
            for job in jobs:
                skip = self._history.skips.get((job.target.id, node_sets.digest(job.dbt_id or "")))
                if skip and self._still_holds(skip, jobs[-1].latest):
                    mark = self._mark_of(skip, job.target.id)
                    self._set(self._graph.tables[key], mark)
                    yield _Failure(skip.run, self._graph.tables[key], mark)

    def _still_holds(self, skip: Skip, latest: Merged) -> bool:
        """In watcher mode, a skipped node's task may fail after the shared run, with no result of dbt's."""
        has_no_result = not latest.run.is_complete and "dbt_result" not in latest.run_facets
        return latest.run.time < skip.run.time or (has_no_result and latest.run.shares_root(skip.run))

    def _mark_of(self, skip: Skip, target_id: str) -> NotRefreshed:
        key = self._by_node.get((target_id, skip.unique_id)) or self._by_node.get(("", skip.unique_id))
        table, task = self._graph.tables[key] if key else None, self._history.task_run(skip.run)
        if table:  # In watcher mode, the task that fails is the node's own and not the one that ran dbt.
            runs = [table.last_run] if table.last_run and table.last_run.state == "failed" else []
            tasks = [one.task for one in runs] + [one.task for one in table.checks.values() if one.outcome == "failed"]
            task = next((one for one in tasks if one and task and one[:2] == task[:2]), task)
        name = table.label if table else (skip.unique_id or "").split(".", 2)[-1]
        return NotRefreshed(_reason(skip.cause, name), skip.run.time, table.key if table else None, task)

    def _hold_back_readers(self, failure: _Failure, passed: set[tuple[object, Key]]) -> None:
        """Mark what later tasks of the same DAG would have built from the table."""
        run, dag = failure.run, _dag_of(failure.run)
        # Where the tests come after all models, a failed one has held nothing back.
        built = failure.table.last_build.time if failure.table.last_build else run.time
        queue = [failure.table] if dag else []
        for table in queue:
            for reader in self._graph.children[table.key]:
                if (dag, reader.key) in passed or not self._has_missed(reader.key, run):
                    continue
                jobs = self._builders[reader.key]
                if failure.is_check and jobs[-1].latest.run.time > built:
                    continue
                if any(_waits_for(job.latest.run, run) for job in jobs):
                    passed.add((dag, reader.key))
                    self._set(reader, failure.mark)
                    queue.append(reader)

    def _has_missed(self, key: Key, failure: Run) -> bool:
        """Whether the table has had no run since the failure, and none earlier in the same run of the DAG."""
        if key not in self._builders:
            return False
        latest = self._builders[key][-1].latest.run
        return latest.time < failure.time and not latest.shares_root(failure)

    @staticmethod
    def _set(table: Table, mark: NotRefreshed) -> None:
        if not table.not_refreshed or table.not_refreshed.time < mark.time:
            table.not_refreshed = mark


def _reason(cause: str, name: str) -> str:
    if cause == "hook":
        return "an on-run-start hook failed"
    if cause == "stopped":
        return f"dbt stopped after a failure in {name}" if name else "dbt stopped early"
    return f"a test of {name} failed" if cause == "test" else f"{name} failed"


def _dag_of(run: Run) -> Key | None:
    return run.root.job.key if run.root.job else None


def _task_of(run: Run) -> Key:
    """The job of the task or command that made this run."""
    return run.parent.job.key if run.parent.job and not run.is_task else run.job


def _waits_for(run: Run, failure: Run) -> bool:
    """Whether the failure would have held this run's job back. A command that names its target lists its own skips."""
    is_listed = run.target.id and _task_of(run) == _task_of(failure)
    return _dag_of(run) == _dag_of(failure) and not is_listed
