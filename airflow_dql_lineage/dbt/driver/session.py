"""One dbt command, watched while it runs."""

from __future__ import annotations

import queue
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from . import artifacts, patches, shortcuts, warehouse
from .artifacts import Json
from .fitting import best_effort
from .hooks import HookWatch
from .lookups import Lookups
from .node_logs import NodeLogs

BATCH_SECONDS = 2.0
# dbt fires these after parsing and before its first connection.
PARSED_EVENTS = ("FoundStats", "ConcurrencyLine")
# Only these tell why the macro of `dbt run-operation` failed.
OPERATION_ERRORS = ("RunningOperationCaughtError", "RunningOperationUncaughtError")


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
        self._batched: set[str] = set()
        self._lookups: Lookups | None = None
        self._hooks = HookWatch()
        self._logs = NodeLogs()
        self._operation_error: str | None = None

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
        answer["hooks"] = self._hooks.take_project() if self._planned else []
        answer["results"] = [self._results.get() for _ in range(self._results.qsize())]
        if self._plan:
            answer["plan"], self._plan = self._plan, None
        return answer

    def columns(self, relations: list[list[Any]]) -> Json:
        if not self._lookups:
            return {"tables": [], "unknown": relations}
        if not self._lookups.runs_beside_dbt:
            self.ended.wait()
        return self._lookups.describe(relations)

    def close(self) -> None:
        """Let go of the warehouse, once the task has no more questions."""
        if self._lookups:
            self._lookups.close()
        warehouse.after_run()

    def _invoke(self) -> Any:
        shortcuts.pause_collector()
        from dbt.cli.main import dbtRunner

        if folder := self._request["packages_dir"]:
            with best_effort("keep packages outside the project"):
                patches.install_packages_in(folder)
            with best_effort("keep the packages' lock file outside the project"):
                patches.write_package_lock_in(folder)
        with best_effort("keep dbt from importing DAG files"):
            patches.hide_dag_files_from_plugin_search()
        with best_effort("keep dbt's JSON Schemas"):
            shortcuts.keep_json_schemas(self._request["schemas_dir"])
        with best_effort("speed up dbt's JSON Schemas"):
            shortcuts.remember_schema_defaults()
        with best_effort("speed up dbt's Jinja contexts"):
            shortcuts.copy_macro_namespaces()
        with best_effort("speed up dbt's behaviour flags"):
            shortcuts.name_behavior_source_quickly()
        with best_effort("follow dbt's progress"):
            patches.call_before_nodes(self._on_selection)
            patches.call_after_each_node(self._on_result)
        with best_effort("tell dbt's warnings and errors from its other lines"):
            patches.mark_levels_in_output()
        if self._request["detail"] == "lineage":
            self._hooks.watch_project()
            if self._request["arguments"][0] == "run-operation":
                with best_effort("see the SQL of the macro"):
                    patches.call_around_operation(self._on_operation)
        return dbtRunner(callbacks=[self._on_event]).invoke(self._request["arguments"])

    def _on_event(self, event: Any) -> None:
        self._logs.add(event)
        if event.info.name in OPERATION_ERRORS:
            with best_effort("read the macro's error"):
                from dbt_common.exceptions import env_secrets, scrub_secrets

                self._operation_error = scrub_secrets(event.data.exc, env_secrets())
        if not self._parsed and event.info.name in PARSED_EVENTS:
            self._after_parsing()

    def _after_parsing(self) -> None:
        self._parsed = True
        shortcuts.collect_rarely()
        with best_effort("skip dbt's debug events"):
            shortcuts.skip_unread_debug_events()
        if self._request["uses_warehouse"]:
            with best_effort("speed up dbt's empty results"):
                shortcuts.make_empty_tables_quickly()
            with best_effort("check that the database file is free"):
                warehouse.before_run()
            with best_effort("have Postgres watch dbt's connections"):
                if warehouse.current_adapter().type() == "postgres":
                    patches.end_postgres_queries_with_this_process()

    def _on_selection(self, task: Any) -> None:
        if not self._parsed:
            self._after_parsing()
        selected = [node.unique_id for node in task._flattened_nodes]
        self._make_plan(task.config, task.manifest, [*selected, *getattr(task, "selected_unit_tests", ())], True)
        if self._request["detail"] == "lineage":
            self._hooks.watch_nodes(task)

    @contextmanager
    def _on_operation(self, task: Any) -> Iterator[None]:
        with ExitStack() as watching:
            with best_effort("see the SQL of the macro"):
                if not self._parsed:
                    self._after_parsing()
                self._make_plan(task.config, task.manifest, [], True)
                watching.enter_context(self._hooks.operation(warehouse.adapter_of(task.config)))
            yield

    def _on_result(self, runner: Any, result: Any) -> None:
        node = result.node
        self._hooks.node_ended(node.unique_id)
        is_microbatch = getattr(node.config, "incremental_strategy", None) == "microbatch"
        if is_microbatch and getattr(node, "compiled_code", None):
            # Only the batches of a microbatch model are compiled.
            self._batch_code.setdefault(node.unique_id, node.compiled_code)
        if getattr(runner, "batch_idx", None) is not None:
            self._batched.add(node.unique_id)
        # A microbatch model's own result follows its batches. Any that we cannot tell from a batch waits for the end.
        elif self._planned and (not is_microbatch or node.unique_id in self._batched):
            self._report(result)

    def _make_plan(self, config: Any, manifest: Any, selected: list[str], is_whole: bool = False) -> None:
        """Prepare what the task learns first. The part that Assets need does not depend on the part for lineage."""
        plan: Json = {"project_name": config.project_name, "target": config.target_name, "selected": selected}
        plan |= {"is_whole": is_whole, "adapter": config.credentials.type}
        if self._request["detail"] != "results":
            with best_effort("read dbt's manifest"):
                plan.update(artifacts.names(config, manifest, selected))
                if self._request["detail"] == "lineage":
                    self._prepare_lookups(config, plan)
        self._plan, self._planned = plan, True
        self._hurry.set()

    def _prepare_lookups(self, config: Any, plan: Json) -> None:
        with best_effort("use dbt's adapter, so columns are inferred"):
            adapter = warehouse.adapter_of(config)
            self._lookups = Lookups(adapter)
            with best_effort("look columns up while dbt runs, so lineage comes at its end"):
                self._lookups.give_way_to_dbt()
            if search_path := self._lookups.search_path():
                plan["connection"]["search_path"] = search_path

    def _report(self, result: Any) -> None:
        node = result.node
        # An ephemeral model does not run. Its readers fail if it does not compile.
        if node.unique_id not in self._reported and not getattr(node, "is_ephemeral_model", False):
            entry = artifacts.result_entry(result)
            entry["log"], entry["after_interrupt"] = self._logs.take(node.unique_id), self._interrupted
            entry["compiled_code"] = self._batch_code.get(node.unique_id) or getattr(node, "compiled_code", None)
            if self._request["detail"] == "lineage":
                entry["hook_statements"] = self._hooks.take_node(node.unique_id)
                entry["is_seen_as_hook"] = node.resource_type == "operation" and self._hooks.sees_project_hooks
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
        if self._request["arguments"][0] == "run-operation":
            # Its result has no node, and is an entry of run_results.json already.
            with best_effort("read the macro's result"):
                for result in results:
                    self._results.put(result.to_dict() | {"message": self._operation_error})
            results = []
        with best_effort("read dbt's manifest"):
            if not self._planned and warehouse.has_adapter():
                adapter = warehouse.current_adapter()
                selected = [result.node.unique_id for result in results]
                self._make_plan(adapter.config, adapter.get_macro_resolver(), selected)
        # Hooks, and the nodes that --fail-fast skips, show up only here.
        for result in results:
            with best_effort("read a node's result"):
                self._report(result)
