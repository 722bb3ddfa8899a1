"""Adds the tables that dbt has skipped and that no run has set out to build, as on a DAG's first night."""

from typing import NamedTuple

from airflow_dql_lineage.explore.graph import Key, Link, Table, kind_of
from airflow_dql_lineage.explore.jobs import Job, is_deleted
from airflow_dql_lineage.explore.runs import History, Skip


class NeverBuilt(NamedTuple):
    table: Table
    target_id: str
    skip: Skip


def add_never_built(tables: dict[Key, Table], history: History, jobs: list[Job]) -> list[NeverBuilt]:
    """Each is linked to those of its parents that the graph has in its target. Which columns it reads is not known."""
    if not history.skipped_relations:
        return []
    by_node = {(job.target.id, job.dbt_id): key for job in jobs for key in job.outputs if tables[key].kind != "file"}
    read = ((job.target.id, tables[key]) for job in jobs for merged in job.runs for key in merged.inputs)
    by_node |= {(target, one.dbt_id): one.key for target, one in read if (one.dbt_id or "").startswith("source.")}
    targets = {job.target.id: job.target for job in jobs if job.target.id}
    added = []
    for (target_id, digest), relation in history.skipped_relations.items():
        skip, node = history.skips[target_id, digest], relation.unique_id
        is_known = (target_id, node) in by_node or (relation.key in tables and tables[relation.key].has_writer)
        if is_known or is_deleted(history, node, target_id, skip.run):
            continue
        table = tables.setdefault(relation.key, Table(relation.key))
        table.kind, table.dbt_id, table.has_writer = kind_of(relation.key, node), node, True
        if target := targets.get(target_id):
            table.target, table.project = target.name, target.project_name
        if task := history.task_run(skip.run):
            table.tasks[task.dag_id, task.task_id] = True
        by_node[target_id, node] = table.key
        added.append((NeverBuilt(table, target_id, skip), relation.parents))
    for one, parents in added:
        keys = (by_node.get((one.target_id, parent)) for parent in parents)
        one.table.parents = {key: Link(opaque=True) for key in keys if key and key != one.table.key}
    return [one for one, _ in added]
