"""One dbt command, watched while it runs."""

from __future__ import annotations

import gc
import queue
import threading
import time
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from . import artifacts, packages, shortcuts, warehouse
from .artifacts import Json
from .lookups import Lookups

BATCH_SECONDS = 2.0
# Each node builds a Jinja context of thousands of objects. By default the collector would look at them many times.
YOUNG_OBJECTS = 50_000
# dbt fires these after parsing and before its first connection.
PARSED_EVENTS = ("FoundStats", "ConcurrencyLine")


@contextmanager
def best_effort(purpose: str) -> Iterator[None]:
    """What we add leans on dbt's internals. If one has moved, dbt must still run."""
    try:
        yield
    except Exception:  # noqa: BLE001
        print(f"Could not {purpose}; dbt is not affected.\n{traceback.format_exc()}")


class Session:
    def __init__(self, request: Json) -> None:
        self.ended = threading.Event()
        self._request = request
        self._hurry = threading.Event()
        self._handed_over_at = time.monotonic()
        self._interruptible = False
        self._interrupted = False
        self._parsed = False
        self._plan: Json | None = None
        self._planned = False
        self._outcome: Json = {"success": False}
        self._results: queue.SimpleQueue[Json] = queue.SimpleQueue()
        self._reported: set[str] = set()
        self._batch_code: dict[str, str] = {}
        self._lookups: Lookups | None = None

    def run(self) -> None:
        try:
            self._interruptible = True
            response = None if self._interrupted else self._invoke()
            self._interruptible = False
            if response:
                self._conclude(response)
        except (Exception, KeyboardInterrupt) as error:  # noqa: BLE001
            self._interruptible = False
            traceback.print_exc()
            self._outcome["error"] = artifacts.describe_error(error)
        self._outcome["interrupted"] = self._interrupted
        self.ended.set()
        self._hurry.set()

    def on_signal(self, *_: object) -> None:
        self._interrupted = True
        self._hurry.set()
        if self._interruptible:
            self._interruptible = False
            raise KeyboardInterrupt

    def progress(self) -> Json:
        """Wait a moment, so that nodes go out in batches, and hand over what is new."""
        if not self.ended.is_set():
            self._hurry.wait(self._handed_over_at + BATCH_SECONDS - time.monotonic())
            self._hurry.clear()
        self._handed_over_at = time.monotonic()
        # Read in the reverse of the order written: no result comes before the plan or after the outcome.
        answer: Json = {"outcome": self._outcome} if self.ended.is_set() else {}
        answer["results"] = [self._results.get() for _ in range(self._results.qsize())]
        if self._plan:
            answer["plan"], self._plan = self._plan, None
        return answer

    def columns(self, relations: list[list[Any]]) -> Json:
        return self._lookups.describe(relations) if self._lookups else {"tables": [], "unknown": relations}

    def _invoke(self) -> Any:
        from dbt.cli.main import dbtRunner

        if self._request["packages_dir"]:
            packages.keep_outside_project(self._request["packages_dir"])
        with suppress(Exception):  # Without them dbt is only slower.
            shortcuts.keep_json_schemas(self._request["schemas_dir"])
            shortcuts.name_behavior_source_quickly()
        with best_effort("follow dbt's progress"):
            self._follow_tasks()
        return dbtRunner(callbacks=[self._on_event]).invoke(self._request["arguments"])

    def _on_event(self, event: Any) -> None:
        if not self._parsed and event.info.name in PARSED_EVENTS:
            self._parsed = True
            gc.freeze()
            gc.set_threshold(YOUNG_OBJECTS)
            gc.enable()
            with suppress(Exception):
                shortcuts.skip_unread_debug_events()
            if self._request["uses_warehouse"]:
                with best_effort("check that the database file is free"):
                    warehouse.wait_for_database_file()

    def _follow_tasks(self) -> None:
        """dbt's events lack a node's SQL, batches and freshness, so take whole results from its task."""
        from dbt.task.runnable import GraphRunnableTask

        execute_nodes, call_runner = GraphRunnableTask.execute_nodes, GraphRunnableTask.call_runner

        def execute_nodes_after_plan(task: Any) -> Any:
            with best_effort("read dbt's selection"):
                selected = [node.unique_id for node in task._flattened_nodes]
                self._make_plan(task.manifest, [*selected, *getattr(task, "selected_unit_tests", ())])
            return execute_nodes(task)

        def call_runner_and_report(task: Any, runner: Any) -> Any:
            result = call_runner(task, runner)
            with best_effort("read a node's result"):
                if getattr(runner, "batch_idx", None) is None:
                    if self._planned:
                        self._report(result)
                elif result.node.compiled_code:
                    # Only the batches of a microbatch model are compiled.
                    self._batch_code[result.node.unique_id] = result.node.compiled_code
            return result

        GraphRunnableTask.execute_nodes = execute_nodes_after_plan
        GraphRunnableTask.call_runner = call_runner_and_report

    def _make_plan(self, manifest: Any, selected: Iterable[str]) -> None:
        adapter = warehouse.current_adapter()
        plan = artifacts.plan(adapter.config, manifest, list(selected), self._request["lineage"])
        if self._request["lineage"]:
            self._lookups = Lookups(adapter)
            self._lookups.give_way_to_dbt()
            if search_path := warehouse.search_path(adapter):
                plan["connection"]["search_path"] = search_path
        self._plan, self._planned = plan, True
        self._hurry.set()

    def _report(self, result: Any) -> None:
        node = result.node
        # An ephemeral model does not run. Its readers fail if it does not compile.
        if node.unique_id not in self._reported and not getattr(node, "is_ephemeral_model", False):
            entry = artifacts.result_entry(result)
            if self._request["lineage"]:
                entry["compiled_code"] = self._batch_code.get(node.unique_id) or getattr(node, "compiled_code", None)
            if self._lookups and entry["status"] == "success" and getattr(node, "is_relational", False):
                self._lookups.built.add((node.database, node.schema, node.alias))
            self._reported.add(node.unique_id)
            self._results.put(entry)

    def _conclude(self, response: Any) -> None:
        self._outcome["success"] = response.success
        if response.exception:
            self._outcome["error"] = artifacts.describe_error(response.exception)
        if isinstance(response.result, list):
            self._outcome["lines"] = response.result
        results = getattr(response.result, "results", [])
        if not self._planned and warehouse.has_adapter():
            with best_effort("read dbt's manifest"):
                manifest = warehouse.current_adapter().get_macro_resolver()
                self._make_plan(manifest, (result.node.unique_id for result in results))
        # Hooks, and the nodes that --fail-fast skips, show up only here.
        for result in results:
            with best_effort("read a node's result"):
                self._report(result)
