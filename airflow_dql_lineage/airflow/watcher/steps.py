"""A watched group's tasks, and which of them one run of dbt may build. Pure: the tasks' links and states are given."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

# By task id, Airflow's state of each task of a DAG run.
States = Mapping[str, str | None]
# By task id, the tasks that it waits for. Users add links after the group is made, so they are read when a task runs.
Links = Mapping[str, Collection[str]]

FINISHED = ("success", "failed", "skipped", "upstream_failed", "removed")


@dataclass
class Step:
    """One task of the group's layout."""

    task_id: str
    # The nodes whose results it shows. An ephemeral model's task has none.
    nodes: list[str] = field(default_factory=list)
    # The tasks before it by dbt's graph. dbt knows of no other link.
    parents: list[str] = field(default_factory=list)
    # The unit tests that hold its model back, though another task shows them.
    unit_tests: list[str] = field(default_factory=list)
    # The node whose lineage is on the task's own event.
    own_node: str | None = None
    # Whether it is an ordinary task, with a run of dbt to itself.
    is_alone: bool = False
    # The tasks that test its node.
    tested_by: list[str] = field(default_factory=list)
    # The tasks whose Assets it updates, which may be its own.
    announces: list[str] = field(default_factory=list)

    @property
    def built_node(self) -> str | None:
        """The node that it builds, with or without its tests."""
        return next((one for one in self.nodes[:1] if not one.startswith(("test.", "unit_test.", "source."))), None)

    @property
    def checks_freshness(self) -> bool:
        return any(one.startswith("source.") for one in self.nodes[:1])

    def follows(self, task_id: str, batch: Collection[str]) -> bool:
        """Whether dbt itself has this step wait for that task's, if it builds both in one run."""
        return task_id in batch and task_id in self.parents


@dataclass(repr=False)
class Steps:
    shared_run: str
    closing: str
    board: str
    # Each comes after those that it waits for.
    by_id: dict[str, Step] = field(default_factory=dict)

    def __deepcopy__(self, memo: Any) -> Self:
        """All tasks of a group hold this, and Airflow copies tasks."""
        return self

    def watched(self) -> list[Step]:
        return [step for step in self.by_id.values() if step.nodes and not step.is_alone]

    def shared(self, links: Links) -> set[str]:
        """The tasks that wait for the shared run: those that wait for nothing else but each other."""
        before = _ancestors(self.shared_run, links)
        found: set[str] = set()
        for task_id, step in self.by_id.items():
            may_start = all(step.follows(one, found) or one in before for one in links[task_id])
            if may_start and not step.is_alone and task_id not in before:
                found.add(task_id)
        return found

    def for_shared_run(self, links: Links, states: States) -> list[Step]:
        """What the shared run builds: all that is shared, unless a person or a branch has skipped it."""
        shared, has_passed = self.shared(links), _passed_by(self.shared_run, links, states)
        batch: dict[str, Step] = {}
        for task_id, step in self.by_id.items():
            is_wanted = task_id in shared and states.get(task_id) not in ("skipped", "removed")
            if is_wanted and all(step.follows(one, batch) or has_passed(one) for one in links[task_id]):
                batch[task_id] = step
        return list(batch.values())

    def led_by(self, leader: str, links: Links, states: States, passed: Callable[[str], bool | None]) -> list[Step]:
        """What a node's task builds: its own step, and all others that would otherwise have to start dbt after it.

        `passed` is `Board.has_passed`.
        """
        left_to_shared_run = () if states.get(self.shared_run) in FINISHED else self.shared(links)
        has_passed = _passed_by(leader, links, states)
        batch: dict[str, Step] = {}
        # These are ready, or will be as soon as their tasks have run.
        built: set[str] = set()
        for task_id, step in self.by_id.items():
            state = states.get(task_id)
            if task_id == leader:
                batch[task_id] = step
            elif state == "success":
                built.add(task_id)
            # A task that waits for its retry is to have its delay.
            elif state in (*FINISHED, "up_for_retry") or step.is_alone:
                continue
            elif all(step.follows(one, batch) or one in built or has_passed(one) for one in links[task_id]):
                # What was built on the leader's earlier work is outdated, and the warehouse may drop it.
                is_outdated = any(one in batch for one in links[task_id])
                result = None if is_outdated else passed(task_id) if step.nodes else True
                if result:
                    built.add(task_id)
                elif result is None and task_id not in left_to_shared_run:
                    batch[task_id] = step
        return list(batch.values())


def after_freshness(batch: Iterable[Step], stale: Iterable[str]) -> list[Step]:
    """What is left to build when the sources are checked: all but what comes after a task that has failed at that."""
    held_back, left = set(stale), []
    for step in batch:
        if held_back.intersection(step.parents):
            held_back.add(step.task_id)
        elif not step.checks_freshness:
            left.append(step)
    return left


def _passed_by(leader: str, links: Links, states: States) -> Callable[[str], bool]:
    """A test of whether waiting for a task holds a step back no more than it has held the leader."""
    before = _ancestors(leader, links)
    return lambda task_id: (
        task_id in before
        and (
            states.get(task_id) == "success"
            or (task_id in links[leader] and states.get(task_id, "success") in FINISHED)
        )
    )


def _ancestors(task_id: str, links: Links) -> set[str]:
    found: set[str] = set()
    pending = [task_id]
    while pending:
        new = set(links[pending.pop()]) - found
        found |= new
        pending += new
    return found
