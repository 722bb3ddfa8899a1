"""What a task leaves for whoever is on call: its nodes' SQL, their results as data, and why some failed."""

from __future__ import annotations

import json
import logging
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

from airflow.providers.common.compat.sdk import conf
from airflow.providers.common.compat.version_compat import AIRFLOW_V_3_0_PLUS

from airflow_dql_lineage.airflow.guard import logging_faults
from airflow_dql_lineage.dbt.errors import DbtRunError, FailedNode
from airflow_dql_lineage.dbt.results import RELATION_TYPES, Describe, Json, Listener, NodeResult, Plan, Status

if TYPE_CHECKING:
    from airflow_dql_lineage.airflow.reporter import Reporter
    from airflow_dql_lineage.dbt.runner import DbtRunner

log = logging.getLogger(__name__)
_guard = partial(logging_faults, log)

RESULTS_KEY = "dbt_results"
MOST_RESULT_BYTES = 64_000
MOST_SQL_CHARACTERS = 100_000
MOST_MESSAGE_CHARACTERS = 2_000
CUT = "\n-- Cut short here."
CUT_BY_AIRFLOW = "\n-- Cut short by [core] max_templated_field_length. The log of a failed task has the rest."


@dataclass(repr=False)
class Findings:
    """Of some nodes. It is plain data, with secrets masked, so that one task can hand it to another."""

    sql: str = ""
    # By node: its status, seconds, rows and failures.
    nodes: dict[str, Json] = field(default_factory=dict)
    # The fields of each `FailedNode`.
    failed: list[Json] = field(default_factory=list)

    def __add__(self, later: Findings) -> Findings:
        return Findings(self.sql + later.sql, self.nodes | later.nodes, self.failed + later.failed)

    def explain(self, error: Exception) -> Exception:
        """The error, with the failed nodes on it."""
        if isinstance(error, DbtRunError):
            error.failed_nodes = [FailedNode(**fields) for fields in self.failed]
        return error

    def show(self, task: Any, task_instance: Any) -> None:
        """Put them where Airflow's UI and later tasks find them. A fault in here is logged, and never raised."""
        if self.nodes and task.do_xcom_push:
            with _guard("push the XCom dbt_results"):
                task_instance.xcom_push(key=RESULTS_KEY, value=self.as_xcom())
        if self.sql and task.should_store_compiled_sql:
            task.compiled_sql = _as_field(self.sql)
            if self.failed and task.compiled_sql != self.sql:
                task.log.info("The compiled SQL:\n%s", self.sql)
            # A watching task has no others, unless it has run dbt itself.
            task.template_fields = task.template_fields or ("compiled_sql",)
            with _guard("show compiled_sql"):
                _store_rendered_fields(task, task_instance)

    def as_xcom(self) -> Json:
        """The counts of all nodes, and as many nodes as fit. Those that need a look come first."""
        counts = dict(Counter(node["status"] for node in self.nodes.values()))
        failed, later = {node["unique_id"] for node in self.failed}, {Status.WARN: 1, Status.SKIPPED: 2}
        listed: Json = {}
        size = len(json.dumps({"counts": counts, "nodes": {}, "nodes_left_out": len(self.nodes)}))
        for one in sorted(self.nodes, key=lambda one: 0 if one in failed else later.get(self.nodes[one]["status"], 3)):
            if (size := size + len(json.dumps({one: self.nodes[one]}))) > MOST_RESULT_BYTES:
                break
            listed[one] = self.nodes[one]
        return {"counts": counts, "nodes": listed, "nodes_left_out": len(self.nodes) - len(listed)}


class Finder(Listener):
    """Makes findings of a run's results. It keeps them as they come, since a timeout leaves the task no outcome."""

    def __init__(self, runner: DbtRunner, reporter: Reporter | None) -> None:
        from airflow_dql_lineage.airflow.redaction import mask_known_secrets
        from airflow_dql_lineage.dbt.secrets import ProjectSecrets

        self.results: list[NodeResult] = []
        secrets = ProjectSecrets.of(runner)
        secrets.also_mask = mask_known_secrets
        self._mask: Callable[[str], str] = secrets.in_text
        self._reporter = reporter
        self._adapter = ""

    def planned(self, plan: Plan, describe: Describe) -> None:
        self._adapter = plan.adapter

    def finished(self, results: Sequence[NodeResult]) -> None:
        self.results += results

    def findings(self, results: Sequence[NodeResult], own_node: str | None = None) -> Findings:
        """The SQL is that of the failed nodes, and of `own_node` or of a node that ran alone."""
        found = Findings()
        with _guard("read dbt's results"):
            nodes = [result for result in results if result.resource_type != "operation" or result.failed]
            found.nodes = {result.unique_id: self._summary(result) for result in nodes}
            failed = [result for result in nodes if result.failed]
            found.failed = [vars(self._failure(result)) for result in failed]
            own = [one for one in nodes if not one.failed and (one.unique_id == own_node or len(nodes) == 1)]
            found.sql = self._sql([*failed, *own]) if failed else _as_field(self._sql(own))
        return found

    def _summary(self, result: NodeResult) -> Json:
        is_test = result.resource_type in ("test", "unit_test")
        return {
            "status": str(result.status),
            "seconds": None if result.seconds is None else round(result.seconds, 3),
            "rows": self._rows(result),
            "failures": result.failures if is_test else None,
        }

    def _rows(self, result: NodeResult) -> int | None:
        from airflow_dql_lineage.warehouses import kind_of

        if result.resource_type not in RELATION_TYPES or not result.ran:
            return None
        rows = self._reporter.rows_written(result.unique_id) if self._reporter else None
        return kind_of(self._adapter).rows_written(result.adapter_response) if rows is None else rows

    def _failure(self, result: NodeResult) -> FailedNode:
        message = result.message or (
            f"Its data is {result.freshness.age_seconds:.0f} s old." if result.freshness else ""
        )
        lines = (line for line in self._mask(message).splitlines() if "compiled code at" not in line.lower())
        message = _cut("\n".join(lines), MOST_MESSAGE_CHARACTERS, "...")
        return FailedNode(
            result.unique_id, str(result.status), result.path or None, self._summary(result)["failures"], message
        )

    def _sql(self, results: Iterable[NodeResult]) -> str:
        text = ""
        for result in results:
            if result.compiled_code and len(text) <= MOST_SQL_CHARACTERS:
                # Masked before it is cut, which could leave half of a secret.
                text += self._mask(f"-- {result.unique_id} ({result.path})\n{result.compiled_code.strip()}\n\n")
        # Postgres stores no NUL.
        return _cut(text.rstrip().replace("\0", ""), MOST_SQL_CHARACTERS, CUT)


def _as_field(sql: str) -> str:
    """Airflow would cut a long one as well, but not say where the rest is."""
    return _cut(sql, conf.getint("core", "max_templated_field_length"), CUT_BY_AIRFLOW)


def _cut(text: str, most: int, ending: str) -> str:
    return text if len(text) <= most else text[: max(most - len(ending), 0)] + ending


def _store_rendered_fields(task: Any, task_instance: Any) -> None:
    """Airflow stores them only before a task runs. Its `overwrite_rtif_after_execution` comes too late for a retry."""
    if AIRFLOW_V_3_0_PLUS:
        from airflow.sdk.execution_time import task_runner
        from airflow.sdk.execution_time.comms import SetRenderedFields

        task_runner.SUPERVISOR_COMMS.send(
            SetRenderedFields(rendered_fields=task_runner._serialize_rendered_fields(task))
        )
    else:
        from airflow.models.renderedtifields import RenderedTaskInstanceFields

        RenderedTaskInstanceFields(task_instance, render_templates=False).write()
