"""Lets an automatic retry do only what the earlier tries of its task have left."""

import logging
import os
from collections.abc import Sequence
from functools import partial
from typing import Any

from airflow_dql_lineage.airflow.guard import logging_faults
from airflow_dql_lineage.airflow.task_memory import Memory
from airflow_dql_lineage.caches import cache_key
from airflow_dql_lineage.dbt.exact_selection import narrowed
from airflow_dql_lineage.dbt.invocation import Invocation
from airflow_dql_lineage.dbt.profiles import is_sensitive
from airflow_dql_lineage.dbt.progress import Progress
from airflow_dql_lineage.dbt.project_files import outlying_folders
from airflow_dql_lineage.dbt.results import Describe, Listener, NodeResult, Outcome, Plan
from airflow_dql_lineage.group.dependencies import PER_TASK, Dependencies, variables_read

log = logging.getLogger(__name__)
_guard = partial(logging_faults, log, "use the record by which a retry resumes")

# The first is written once, and the second, which is small, whenever nodes have finished.
NODES, RESULTS = "resume.nodes", "resume.results"


class Resume(Listener):
    """Decides what a try runs, and records what it does. A fault in here costs only the resuming."""

    def __init__(self, task_instance: Any, memory: Memory) -> None:
        self._task = task_instance
        self._memory = memory
        self._is_last_try = task_instance.try_number > task_instance.max_tries
        self._inputs: dict[str, str] = {}
        self._progress: Progress | None = None
        self._is_resuming = False
        # The plan of a dbt that tells it only at its end. It is whole only if that dbt was not stopped.
        self._late_plan: Plan | None = None

    def narrow(self, invocation: Invocation) -> Invocation:
        """The invocation with the nodes that this try has to run."""
        left = self.left_to_do(invocation)
        return invocation if left is None else narrowed(invocation, left)

    def left_to_do(self, invocation: Invocation) -> list[str] | None:
        """The ids of the nodes to run, or None for all. The log says which it is."""
        reason: str | None = "the record of the earlier try cannot be read"
        with _guard():
            self._inputs = _inputs(invocation)
            if self._task.try_number == 1:
                return None
            reason = self._restore(invocation)
            if self._progress and not reason:
                left = self._progress.left()
                log.info("This try resumes: it runs %s of %s nodes.", len(left), len(self._progress.nodes))
                self._progress.forget(left)
                self._is_resuming = True
                if self._is_last_try:  # It may be stopped before it could clean up.
                    self._forget()
                return left
        log.info("This try runs everything, since %s.", reason)
        self._progress = None
        self._forget()
        return None

    def planned(self, plan: Plan, describe: Describe) -> None:
        if self._is_resuming:
            self.finished(())
        elif plan.is_whole:
            self._begin(plan)
        else:
            self._late_plan = plan

    def finished(self, results: Sequence[NodeResult]) -> None:
        if self._progress:
            self._progress.add(results)
            if not self._is_last_try:
                with _guard():
                    self._memory.write(RESULTS, self._progress.marks())

    def conclude(self, outcome: Outcome, has_failed: bool) -> Outcome:
        """Keep the record if a retry can use it, and return the outcome of all tries together."""
        # Only a run of all nodes gives a hook all their results.
        hook_failed = any(result.failed and result.resource_type == "operation" for result in outcome.results)
        if not has_failed or hook_failed:
            self._forget()
        elif self._late_plan and outcome.ran_to_its_end:
            self._begin(self._late_plan)
            self.finished(outcome.results)
        return self._progress.with_earlier_tries(outcome) if self._progress and self._is_resuming else outcome

    def _restore(self, invocation: Invocation) -> str | None:
        """Load the earlier tries' progress. Returns why this try cannot go on from there."""
        task = self._task
        record, marks = self._memory.read(NODES), self._memory.read(RESULTS)
        # A clear gives the task its retries anew.
        is_first = task.try_number == task.max_tries - (task.task.retries or 0) + 1
        if is_first or (record and record["max_tries"] != task.max_tries):
            return "the task was cleared"
        if not record or marks is None or record["dag_run"] != self._dag_run():
            return "the earlier try left no record, or one of the project's hooks failed in it"
        if changed := [name for name, digest in self._inputs.items() if record["inputs"].get(name) != digest]:
            return f"these have changed: {', '.join(changed)}"
        if "--favor-state" in invocation.flags or str(invocation.setting("--favor-state")).lower() in ("true", "1"):
            return "with --favor-state dbt would not read what the earlier try built"
        self._progress = Progress.restored(record["nodes"], marks)
        return None if self._progress.left() else "the earlier try failed outside its nodes"

    def _begin(self, plan: Plan) -> None:
        if self._inputs and plan.has_names and not self._is_last_try:
            with _guard():
                progress = Progress.of(plan)
                record = {"max_tries": self._task.max_tries, "inputs": self._inputs, "nodes": progress.nodes}
                self._memory.write(NODES, record | {"dag_run": self._dag_run()})
                self._progress = progress

    def _dag_run(self) -> float:
        """Its start. A Variable outlives a DAG run that is deleted, and the next one may have the same id."""
        return float(self._task.get_template_context()["dag_run"].start_date.timestamp())

    def _forget(self) -> None:
        with _guard():
            self._memory.forget(RESULTS)
            self._memory.forget(NODES)


def _inputs(invocation: Invocation) -> dict[str, str]:
    """Digests of what decides a node's result. They leave out folders and credentials, which differ between tries."""
    project, env, profiles = invocation.project_dir, invocation.whole_env(), invocation.profiles_file()
    folders = [project, *outlying_folders(project, env), *invocation.local_packages()]
    files = Dependencies((), invocation.cache_dir / "digests")
    read = {*invocation.env, *(variables_read(map(os.fspath, [*folders, profiles])) or ())}
    variables = {name: env.get(name) for name in read if not (is_sensitive(name) or name.startswith(PER_TASK))}
    return {
        "the project": cache_key([files.digest(folder) for folder in folders]),
        "the target": cache_key(
            invocation.profile.profile_name, invocation.profile.target_name, files.digest(profiles)
        ),
        "the vars": cache_key(str(invocation.vars or None)),
        "the environment variables": cache_key(variables),
        "the selection or flags": cache_key(invocation.command, invocation.flags, invocation.only),
    }
