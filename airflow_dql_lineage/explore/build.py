"""Makes the graph from the runs that count."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace
from functools import lru_cache

from airflow_dql_lineage.explore import spec
from airflow_dql_lineage.explore.accounts import Account, accounts_of
from airflow_dql_lineage.explore.graph import Check, Column, Edge, Flow, Graph, Key, LastRun, Link, Table, kind_of
from airflow_dql_lineage.explore.jobs import Job, Merged, age, is_deleted, read_jobs
from airflow_dql_lineage.explore.never_built import add_never_built
from airflow_dql_lineage.explore.not_refreshed import CHECK_JOB_TYPES, mark_not_refreshed
from airflow_dql_lineage.explore.runs import History, PlacedFacets

EXPOSURE_NAMESPACE = "dbt"
# The description of a transformation that a dbt node's hook makes in the node's own table.
BY_HOOK = "hook"


def build_graph(history: History) -> Graph:
    return _Builder(history).build()


class _Builder:
    def __init__(self, history: History) -> None:
        self._history, self._facet = history, history.facet
        self._jobs, self._deleted_jobs = read_jobs(history)
        self._tables: dict[Key, Table] = {}

    def build(self) -> Graph:
        writers: dict[Key, list[Job]] = defaultdict(list)
        for job in self._jobs:
            for key in job.outputs:
                writers[key].append(job)
        accounts = accounts_of(self._history, self._jobs)
        for key, found in accounts.items():
            self._tables[key] = self._table(key, found, writers.get(key, []))
        builders: dict[Key, list[Job]] = {}
        for key, jobs in writers.items():
            self._tables[key].is_hook_made = all(job.hook for job in jobs)
            builders[key] = [job for job in _own_writers(jobs) if not job.hook]
            for job in _without_repeats(jobs):
                self._add_writer(self._tables[key], job)
        for job in self._jobs:
            self._add_reader(job)
            self._add_task(job)
        for key, found in accounts.items():
            self._add_exposures(key, found)
        never_built = add_never_built(self._tables, self._history, self._jobs)
        self._mark_deleted()
        code = (self._facet(job.latest.job_facets, "hookWords", spec.HookWords).words for job in self._jobs)
        graph = Graph(self._tables, {owner: words for project in code for owner, words in project.items()})
        self._add_checks(builders)
        mark_not_refreshed(graph, self._history, self._jobs, builders, never_built)
        for table in self._tables.values():
            _mark_checks_before_skip(table)
        return graph

    def _mark_deleted(self) -> None:
        for job in self._deleted_jobs:
            for table in filter(None, map(self._tables.get, job.outputs)):
                table.is_deleted |= not table.has_writer and table.dbt_id == job.dbt_id

    def _table(self, key: Key, accounts: list[Account], writers: list[Job]) -> Table:
        facets = {name: facet for account in accounts for name, facet in account.facets.items()}
        dbt_id = self._facet(facets, "dbt_resource", spec.DbtNode).unique_id
        if kind_of(key, None) != "file":  # A file that a model writes is not that model.
            dbt_id = next((job.dbt_id for job in reversed(writers) if job.dbt_id), dbt_id)
        table = Table(key, kind_of(key, dbt_id), dbt_id)
        fields = self._facet(facets, "schema", spec.Schema).fields or ()
        # Marquez needs some type, so events say UNKNOWN where there is none.
        table.columns = {
            one.name: Column(None if one.type == "UNKNOWN" else one.type, one.description) for one in fields
        }
        table.materialized = self._facet(facets, "dbt_model", spec.DbtModel).config.materialized
        self._describe(table, facets)
        for account in reversed(accounts):
            self._add_tags(table, account)
        return table

    def _add_tags(self, table: Table, account: Account) -> None:
        """The table has the tags of the best account that gives any. A column has those of all, so none is missed."""
        is_tagged = bool(table.tags)
        for tag in self._facet(account.facets, "tags", spec.Tags).tags or ():
            value = str(tag.value or "true")
            text = tag.key if value.lower() == "true" else f"{tag.key}={value}"
            if not tag.field:
                table.tags += [] if is_tagged else [text]
            elif (column := table.columns.get(table.spelling(tag.field))) and text not in column.tags:
                column.tags += (text,)

    def _describe(self, table: Table, facets: PlacedFacets) -> None:
        table.description = table.description or self._facet(facets, "documentation", spec.Documentation).description
        table.owners = table.owners or [
            owner.name for owner in self._facet(facets, "ownership", spec.Ownership).owners or ()
        ]

    def _add_writer(self, table: Table, job: Job) -> None:
        """A hook adds its edges to a table that another job builds, and says nothing else about it."""
        digest = self._facet(job.runs[0].run_facets, "dbt_result", spec.DbtResult).query_digest
        table.query_digest = None if table.has_writer else digest
        table.has_writer, is_builder = True, table.is_hook_made or not job.hook
        for merged in job.runs:
            if table.key not in merged.outputs:
                continue
            if merged is job.runs[0]:
                self._add_links(table, merged, job.hook)
            else:  # A run that has not completed adds to the edges, and takes none away.
                for key in merged.inputs.keys() - table.parents.keys() - {table.key}:
                    _link(table, key, [job.hook]).opaque = True
            if merged.run.is_complete and is_builder:
                table.is_written, table.last_build = True, self._last_run(merged)
                table.row_count = self._facet(merged.outputs[table.key], "outputStatistics", spec.Statistics).row_count
        # The task that runs a dbt node has the owners and the description of its DAG, which are not the node's.
        facets = job.latest.job_facets
        if not (table.dbt_id or job.dbt_id) or self._facet(facets, "jobType", spec.JobType).integration == "DBT":
            self._describe(table, facets)
        if is_builder:
            table.last_run = self._last_run(job.latest) or table.last_run
            table.target = job.target.name or table.target
            table.project = job.target.project_name or table.project
            if (node := self._facet(job.runs[0].job_facets, "dbt_node", spec.DbtNode)).schema:
                table.dbt_place = node.database, node.schema

    def _last_run(self, merged: Merged) -> LastRun | None:
        run, message = merged.run, self._facet(merged.run_facets, "errorMessage", spec.ErrorMessage).message
        return LastRun(run.job[1], run.state, run.time, self._history.task_run(run), message) if run.state else None

    def _add_task(self, job: Job) -> None:
        task = next(filter(None, (self._history.task_run(merged.run) for merged in reversed(job.runs))), None)
        if not task:
            return
        name, inputs = (task.dag_id, task.task_id), [key for merged in job.runs for key in merged.inputs]
        for key in inputs:
            self._tables[key].tasks.setdefault(name, False)
        for key in job.outputs or ([job.latest.run.job] if job.latest.run.job in self._tables else inputs):
            self._tables[key].tasks[name] = True

    def _add_links(self, table: Table, merged: Merged, hook: str) -> None:
        lineage = self._facet(merged.outputs[table.key], "columnLineage", spec.ColumnLineage)
        own_hook = table.dbt_id or table.name
        targets = [name if name in table.columns else table.spelling(name) for name in lineage.fields]
        edges = self._edges(lineage, targets, merged.inputs, (hook, own_hook))
        edges.pop(table.key, None)
        for key, found in edges.items():
            is_for_hook = "dbt_hook" in merged.inputs.get(key, ())
            link = _link(table, key, [own_hook if is_for_hook else hook, *{edge.hook for edge in found}])
            link.edges = list(dict.fromkeys(link.edges + found))
            # Only lineage that lists its keys, beside a schema, can show that no column of an input is used.
            link.opaque |= not lineage.fields or not (found or (table.columns and lineage.dataset is not None))
            link.opaque |= is_for_hook and not found
        if lineage.fields:
            traced = set(targets) - set(table.untraced if hook else ())
            table.untraced = [name for name in table.columns if name not in traced]

    def _edges(
        self, lineage: spec.ColumnLineage, targets: list[str], inputs: Collection[Key], hooks: tuple[str, str]
    ) -> dict[Key, list[Edge]]:
        """By parent. `hooks` are whose the edges of the job's query are, and whose those of its own hooks.

        The inner loop runs for each edge of the graph, so it looks up only what differs from the edge before.
        """
        edges: dict[Key, list[Edge]] = {key: [] for key in inputs}
        by_lower_name = {(namespace, name.lower()): (namespace, name) for namespace, name in inputs}
        keys = spec.OutputField(tuple(lineage.dataset or ()))
        namespace = name = last_form = None
        for target, column in [*zip(targets, lineage.fields.values(), strict=True), (None, keys)]:
            is_key, is_masked = target is None, column.transformation_type == "MASKED"
            for source in column.input_fields:
                if source.name != name or source.namespace != namespace:
                    key = namespace, name = source.namespace, source.name
                    if key not in edges:
                        key = by_lower_name.get((namespace, name.lower()), key)
                        self._tables.setdefault(key, Table(key, kind_of(key, None)))
                    parent, found = self._tables[key], edges.setdefault(key, [])
                field = source.field if source.field in parent.columns else parent.spelling(source.field)
                if (form := (source.transformations or (), is_key, is_masked)) != last_form:
                    last_form, flows = form, _flows(*form)
                for flow, use, is_by_hook in flows:
                    found.append(Edge(field, target, flow, use, hooks[is_by_hook]))
        return edges

    def _add_checks(self, builders: dict[Key, list[Job]]) -> None:
        ended = [[merged for merged in job.runs if merged.run.state != "running"][-1:] for job in self._jobs]
        for merged in sorted((merged for last in ended for merged in last), key=age):
            run = merged.run
            for key, facets in (merged.inputs | merged.outputs).items():
                table, found = self._tables[key], self._facet(facets, "dataQualityAssertions", spec.Assertions)
                is_earlier = any(
                    self._is_before(merged, job.latest) for job in builders.get(key, ()) if found.assertions
                )
                for one in found.assertions:
                    outcome = "passed" if one.success else "warned" if one.severity == "warn" else "failed"
                    name = one.name or " ".join(filter(None, (one.assertion, one.column)))
                    column = one.column and table.spelling(one.column)
                    table.checks[name] = Check(name, column, outcome, run.time, self._history.task_run(run), is_earlier)

    def _is_before(self, check: Merged, build: Merged) -> bool:
        """In watcher mode a build has its task's time, which is later than dbt's time for the tests that followed."""
        first, second = (self._facet(one.run_facets, "dbt_run", spec.DbtRun).invocation_id for one in (check, build))
        return bool(build.run.state) and check.run.time < build.run.started and not (first and first == second)

    def _add_reader(self, job: Job) -> None:
        """A job that reads and writes no dataset, such as an export, is itself the end of the line."""
        inputs = {key: facets for merged in job.runs for key, facets in merged.inputs.items()}
        if not inputs or job.dbt_id or any(merged.outputs for merged in job.runs):
            return
        run, facets = job.latest.run, job.latest.job_facets
        is_check = self._facet(facets, "jobType", spec.JobType).job_type in CHECK_JOB_TYPES
        if is_check or run.job in self._tables or any("dataQualityAssertions" in one for one in inputs.values()):
            return
        reader = Table(run.job, "job", parents={key: Link(opaque=True) for key in inputs})
        reader.has_writer = reader.is_written = True
        reader.last_run = self._last_run(job.latest)
        self._describe(reader, facets)
        self._tables[reader.key] = reader

    def _add_exposures(self, parent: Key, accounts: list[Account]) -> None:
        exposures = [
            (exposure, account.run.target.project_name)
            for account in accounts
            for exposure in self._facet(account.facets, "dbt_exposures", spec.Exposures).exposures
            if not is_deleted(self._history, exposure.unique_id, account.run.target.id, account.run)
        ]
        for exposure, project in exposures:
            key = EXPOSURE_NAMESPACE, exposure.unique_id
            table = self._tables.setdefault(key, Table(key, "exposure", exposure.unique_id))
            table.has_writer = table.is_written = True
            table.project = project or table.project
            table.owners, table.url = exposure.owners or table.owners, exposure.url
            table.tags = [exposure.type] if exposure.type else []
            table.parents[parent] = Link(opaque=True)


def _link(table: Table, parent: Key, readers: list[str]) -> Link:
    """The link to a parent, which these also read: the owners of hooks, and "" for what is no hook."""
    link = table.parents.setdefault(parent, Link(is_only_hooks=True))
    link.hooks |= frozenset(filter(None, readers))
    link.is_only_hooks &= all(readers)
    return link


def _mark_checks_before_skip(table: Table) -> None:
    for name, check in table.checks.items():
        if table.not_refreshed and check.time and check.time < table.not_refreshed.time:
            table.checks[name] = check._replace(is_earlier=True)


def _own_writers(jobs: list[Job]) -> list[Job]:
    """A table's writers without the tasks that only sum up their children."""
    parents = {job.parent for job in jobs}
    return [job for job in jobs if job.dbt_id or job.latest.run.job not in parents] or jobs


def _without_repeats(jobs: list[Job]) -> list[Job]:
    """Of a table's writers, oldest first, those that have something of their own to say.

    Jobs that build the same dbt node count as one job, and so do those for its hooks. Hooks come last.
    """
    alike: dict[object, list[Job]] = defaultdict(list)
    for job in _own_writers(jobs):
        # What on-run-end reads may depend on the task that runs it.
        of_node = "" if job.hook.startswith("on-run-") else job.hook
        alike[job.dbt_id or (of_node, of_node or job.latest.run.job)].append(job)
    kept = []
    for group in alike.values():
        runs = sorted((merged for job in group for merged in job.runs), key=age)
        completed = [merged for merged in runs[:-1] if merged.run.is_complete and not runs[-1].run.is_complete]
        kept.append(replace(group[-1], runs=[*completed[-1:], runs[-1]]))
    return sorted(kept, key=lambda job: (bool(job.hook), age(job.latest)))


@lru_cache(maxsize=1024)
def _flows(
    transformations: tuple[spec.Transformation, ...], is_key: bool, is_masked: bool
) -> list[tuple[Flow, str, bool]]:
    """How a query uses a column, and how a hook does. The last of each three is whether it is the hook."""
    own = tuple(one for one in transformations if one.description != BY_HOOK)
    by_hook = tuple(one for one in transformations if one.description == BY_HOOK)
    flows = [(*_flow(own, is_key, is_masked), False)] if own or not by_hook else []
    return [*flows, (*_flow(by_hook, is_key, is_masked), True)] if by_hook else flows


def _flow(transformations: tuple[spec.Transformation, ...], is_key: bool, is_masked: bool) -> tuple[Flow, str]:
    direct = [one for one in transformations if one.type == "DIRECT"]
    if is_key or (transformations and not direct):
        uses = dict.fromkeys((one.subtype or "key").lower().replace("_", " ") for one in transformations)
        return Flow.INDIRECT, ", ".join(uses) or "key"
    return Flow.HASHED if (all(one.masking for one in direct) if direct else is_masked) else Flow.VALUE, ""
