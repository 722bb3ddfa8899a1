"""The graph as the page's scripts read it."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

from airflow_dql_lineage.explore.graph import Check, Column, Graph, Key, LastRun, Link, NotRefreshed, Table, TaskRun
from airflow_dql_lineage.explore.tag_flow import InheritedTag, inherited_tags

Json = dict[str, Any]

WHOLE_TABLE = -1
# Another producer's FAIL event may quote a whole log.
LONGEST_MESSAGE = 2000


class PageData:
    """Tables, columns and task runs refer to each other by position, which keeps a large project's page small."""

    def __init__(self, graph: Graph, links: Callable[[TaskRun], tuple[str, str] | None] | None) -> None:
        self._graph, self._links = graph, links
        self._tables = [table for _, table in sorted(graph.tables.items()) if not graph.is_seed_file(table)]
        self._places = {table.key: place for place, table in enumerate(self._tables)}
        self._columns = {
            table.key: {name: place for place, name in enumerate(graph.column_names(table))} for table in self._tables
        }
        self._inherited: dict[Key, dict[str | None, list[InheritedTag]]] = defaultdict(dict)
        for node, tags in inherited_tags(graph).items():
            self._inherited[node.key][node.column] = tags
        self._task_runs: dict[TaskRun, int] = {}

    def as_json(self) -> Json:
        tables = list(map(self._table, self._tables))
        return {"tables": tables, "taskRuns": list(map(self._task_run, self._task_runs))}

    def _table(self, table: Table) -> Json:
        own = self._columns[table.key]
        details = _given(
            dbtId=table.dbt_id,
            materialized=table.materialized,
            description=table.description,
            url=table.url,
            target=table.target,
            qualifier=self._graph.qualifiers.get(table.key),
            isDeleted=table.is_deleted or None,
            rowCount=table.row_count,
            run=self._run(table.last_run),
            build=self._run(table.last_build) if table.last_build != table.last_run else None,
            notRefreshed=self._not_refreshed(table.not_refreshed),
            files=[key[1] for key in table.parents if key not in self._places] or None,
        )
        return details | {
            "namespace": table.key[0],
            "name": table.name,
            "label": table.label,
            "kind": table.kind,
            "owners": table.owners,
            "tags": table.tags,
            "tasks": [[*task, is_own] for task, is_own in table.tasks.items()],
            "checks": list(map(self._check, table.checks.values())),
            "columns": self._column_list(table),
            "untraced": [own[name] for name in table.untraced],
            "links": self._parents(table),
        }

    def _parents(self, table: Table) -> list[Json]:
        targets: dict[str | None, int] = {None: WHOLE_TABLE, **self._columns[table.key]}  # type: ignore[dict-item]
        return [
            {"parent": self._places[key], "opaque": link.opaque, "edges": _edges(link, self._columns[key], targets)}
            for key, link in sorted(table.parents.items())
            if key in self._places
        ]

    def _column_list(self, table: Table) -> list[tuple[object, ...]]:
        columns, inherited = (
            dict.fromkeys(self._columns[table.key], Column()) | table.columns,
            self._inherited[table.key],
        )
        return [
            (name, column.type, column.description, column.tags, self._origins(inherited.get(name, ())))
            if column.description or column.tags or name in inherited
            else (name, column.type)
            for name, column in columns.items()
        ]

    def _origins(self, tags: Iterable[InheritedTag]) -> list[list[object]]:
        return [
            [tag, self._places[origin.key], self._columns[origin.key][origin.column or ""], is_hashed]
            for tag, origin, is_hashed in tags
            if origin.key in self._places
        ]

    def _run(self, run: LastRun | None) -> Json | None:
        if not run:
            return None
        message = run.message and run.message[:LONGEST_MESSAGE]
        return _given(
            job=run.job, state=run.state, time=run.time.isoformat(), task=self._task(run.task), message=message
        )

    def _not_refreshed(self, mark: NotRefreshed | None) -> Json | None:
        if not mark:
            return None
        table = self._places.get(mark.table) if mark.table else None
        return _given(reason=mark.reason, time=mark.time.isoformat(), table=table, task=self._task(mark.task))

    def _check(self, check: Check) -> Json:
        return _given(
            name=check.name,
            column=check.column,
            outcome=check.outcome,
            task=self._task(check.task) if check.outcome != "passed" else None,
            earlier=check.time.isoformat() if check.is_earlier and check.time else None,
        )

    def _task(self, task: TaskRun | None) -> int | None:
        return self._task_runs.setdefault(task, len(self._task_runs)) if task else None

    def _task_run(self, task: TaskRun) -> Json:
        url, log_url = (self._links and self._links(task)) or (None, None)
        return _given(dag=task.dag_id, run=task.run_id, task=task.task_id, url=url, logUrl=log_url)


def _edges(link: Link, sources: dict[str, int], targets: dict[str | None, int]) -> list[tuple[object, ...]]:
    edges: list[tuple[object, ...]] = [
        (sources[edge.source], targets[edge.target], edge.flow, edge.use)
        if edge.use
        else (sources[edge.source], targets[edge.target], edge.flow)
        for edge in link.edges
    ]
    # A hook's edge may repeat another.
    return list(dict.fromkeys(edges)) if link.hooks else edges


def _given(**fields: object) -> Json:
    return {name: value for name, value in fields.items() if value is not None}
