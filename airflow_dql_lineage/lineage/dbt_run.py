"""The lineage of one dbt command, read from its results as they come. All that it gives out is masked."""

import hashlib
import logging
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from itertools import filterfalse, islice
from typing import Any

from airflow_dql_lineage import node_sets
from airflow_dql_lineage.dbt.results import RELATION_TYPES, HookStatement, Json, NodeResult
from airflow_dql_lineage.lineage import columns
from airflow_dql_lineage.lineage.catalog import Table
from airflow_dql_lineage.lineage.checks import CheckGroup, TestGroups
from airflow_dql_lineage.lineage.clones import is_copy
from airflow_dql_lineage.lineage.events import NodeRun
from airflow_dql_lineage.lineage.facets import (
    DbtProjectRunFacet,
    DbtSkippedRunFacet,
    DbtSummaryRunFacet,
    DbtTargetRunFacet,
    SkippedNodes,
    SkippedRelation,
    extraction_error,
)
from airflow_dql_lineage.lineage.hooks import HookDatasets, Hooks, statements_in_results
from airflow_dql_lineage.lineage.manifest import is_custom, is_relation
from airflow_dql_lineage.lineage.masking import Masker
from airflow_dql_lineage.lineage.node_code import NodeCode
from airflow_dql_lineage.lineage.node_runs import NodeRuns
from airflow_dql_lineage.lineage.project import DbtProject
from airflow_dql_lineage.lineage.query_digest import query_digest
from airflow_dql_lineage.lineage.reads import Reader, Reads
from airflow_dql_lineage.lineage.relations import Relation
from airflow_dql_lineage.lineage.skipped import nearest_first, skipped_by_cause
from airflow_dql_lineage.sql import TableName
from airflow_dql_lineage.version import PRODUCER

log = logging.getLogger(__name__)

# Parsed queries are large, so only this many are held at a time.
NODES_PER_LOOKUP = 100
# The task's own event has to pass the listener's time limit, whatever the project's size.
NODES_LISTED = 100


class DbtRunLineage:
    def __init__(
        self,
        project: DbtProject,
        selected: Iterable[str],
        masker: Masker | None = None,
        include_sql: bool = False,
        parts: Mapping[str, str] | None = None,
    ) -> None:
        """`parts` names each node's part, if several tasks share the command. A part reads as if it had run alone."""
        self._parts = parts or {}
        self.manifest, self.relations = project.manifest, project.relations
        self.masker = masker or Masker()
        self.runs = NodeRuns(self.manifest, self.relations.warehouse, include_sql, self._target(project.target))
        self._selected = selected = list(selected)
        # What was left out, as (node, reason).
        self.problems: list[tuple[str, str]] = []
        # By node. For a table, the warehouse may have told what dbt has not.
        self.rows_written: dict[str, int | None] = {}
        self._tests = TestGroups(self.manifest, selected, parts)
        self._results: dict[str, NodeResult] = {}
        self._selected_from: dict[str, bool] = {}
        # By node: how many columns it has, and how many of them are traced.
        self._columns: Counter[str] = Counter()
        self._columns_traced: Counter[str] = Counter()
        self._include_sql = include_sql
        self._hook_datasets = HookDatasets(project)
        # Those that have run and are not yet described, by their node's id or their stage.
        self._hooks: dict[str, Hooks] = {}

    @cached_property
    def code(self) -> NodeCode:
        return NodeCode(self.manifest)

    def read(self, results: Sequence[NodeResult]) -> Iterator[NodeRun]:
        """The runs that these results complete, in dbt's order."""
        yield from self.read_project_hooks(statements_in_results(results, "on-run-start"))
        for start in range(0, len(results), NODES_PER_LOOKUP):
            yield from self._read_together(results[start : start + NODES_PER_LOOKUP])
        yield from self.read_project_hooks(statements_in_results(results, "on-run-end"))

    def read_project_hooks(self, statements: Sequence[HookStatement]) -> Iterator[NodeRun]:
        """The runs of all on-run-start hooks, of all on-run-end hooks, or of an operation's macro."""
        if stage := next((one.stage for one in statements if one.stage), None):
            with self._guard(stage):
                self._hooks[stage] = Hooks(statements, self._hook_datasets)
            yield from self._describe([], [])

    def finish(self) -> Iterator[NodeRun]:
        """The test runs that dbt left unfinished."""
        yield from self._describe([], self._tests.rest())

    def unfinished(self, unique_id: str) -> NodeRun | None:
        """What a node that has no result was going to read and write."""
        node = self.manifest.nodes[unique_id]
        reader = Reader(node, self.manifest, None, self.relations)
        result = NodeResult(unique_id, self._results[unique_id].status if unique_id in self._results else "interrupted")
        return next(iter(list(self._describe([(result, reader)], []))), None)

    def summary_facets(self, only: Sequence[str] | None = None) -> dict[str, Any]:
        """Of the whole command, or of these nodes."""
        results, problems = self._results, self.problems
        if only is not None:
            results = {unique_id: results[unique_id] for unique_id in only if unique_id in results}
            problems = [problem for problem in problems if problem[0].removesuffix(".hook") in results]

        def nodes(wanted: Callable[[NodeResult], bool]) -> list[str]:
            return [unique_id for unique_id, result in results.items() if wanted(result)][:NODES_LISTED]

        summary = DbtSummaryRunFacet(
            invocation_id=self.manifest.metadata["invocation_id"],
            status_counts=dict(Counter(result.status for result in results.values())),
            failed=nodes(lambda result: result.failed),
            warned=nodes(lambda result: result.warned),
            skipped=nodes(lambda result: result.skipped),
            columns=sum(self._columns[unique_id] for unique_id in results),
            columns_traced=sum(self._columns_traced[unique_id] for unique_id in results),
            producer=PRODUCER,
        )
        facets = {"dbt_summary": summary, **extraction_error(problems[:NODES_LISTED], len(results))}
        return self.masker.facets(facets) | self.skipped_facets(None if only is None else list(results))

    def skipped_facets(self, only: Sequence[str] | None = None) -> dict[str, Any]:
        """The relations that were not built, of the whole command or of these nodes. Nothing if there are none.

        The order does not depend on dbt's threads, or no kept run that fails would outdate one that failed alike.
        """
        found = skipped_by_cause(self.manifest, self._results, self._selected if only is None else only)
        groups = [SkippedNodes(*cause, self._packed(nodes)) for cause, nodes in sorted(found.items(), key=repr)]
        nodes = nearest_first(self.manifest, {unique_id for unique_ids in found.values() for unique_id in unique_ids})
        named = list(map(self._skipped_relation, islice(filterfalse(is_custom, nodes), NODES_LISTED)))
        facet = DbtSkippedRunFacet(self.runs.target.id, groups, named, producer=PRODUCER)
        return self.masker.facets({"dbt_skipped": facet}) if groups else {}

    def project_facets(self) -> dict[str, Any]:
        """The nodes that the project has. This grows with the project, so only a few tasks of a DAG may send it."""
        if (present := self.manifest.present_ids()) is None:
            return {}
        return {"dbt_project": DbtProjectRunFacet(self.runs.target.id, self._packed(present), producer=PRODUCER)}

    def log_report(self) -> None:
        for subject, reason in self.problems:
            log.warning("Lineage of %s", self.masker.apply(f"{subject}: {reason}"))
        if self._columns:
            log.info("%d of %d columns traced", self._columns_traced.total(), self._columns.total())

    def _skipped_relation(self, node: Json) -> SkippedRelation:
        dataset = self.relations.table(self.relations.name_of(node)).dataset
        parents = [parent["unique_id"] for parent in self.manifest.parents(node)]
        return SkippedRelation(node["unique_id"], dataset.namespace, dataset.name, parents)

    def _packed(self, unique_ids: Iterable[str]) -> str:
        return node_sets.pack(map(self.masker.node_id, unique_ids))

    def _target(self, name: str) -> DbtTargetRunFacet:
        """Its id is made of masked texts, since the digest of a short secret would give that away."""
        warehouse, project = self.relations.warehouse, self.manifest.metadata.get("project_name") or ""
        connection = warehouse.connection
        schema = warehouse.dataset(TableName(connection.get("database"), connection.get("schema"), "_"))
        texts = self.masker.apply([project, name, schema.namespace, schema.name])
        digest = hashlib.sha256("\n".join(texts).encode()).hexdigest()[:12]
        return DbtTargetRunFacet(digest, project, name, producer=PRODUCER)

    def _read_together(self, results: Sequence[NodeResult]) -> Iterator[NodeRun]:
        builds: list[tuple[NodeResult, Reader]] = []
        groups: list[CheckGroup] = []
        for result in results:
            unique_id, kind = result.unique_id, result.resource_type
            self._results[unique_id] = result
            with self._guard(f"{unique_id}.hook"):
                if statements := result.hook_statements:
                    self._hooks[unique_id] = Hooks(statements, self._hook_datasets, self.manifest.nodes[unique_id])
            with self._guard(unique_id):
                groups += self._tests.add(result, self._reader(result) if self._is_singular_test(result) else None)
                if not result.ran or kind not in (*RELATION_TYPES, "source"):
                    continue
                node = self.manifest.nodes[unique_id]
                if kind == "source":
                    groups.append(CheckGroup(node, results=[result]))
                elif is_relation(node):
                    builds.append((result, self._reader(result)))
        return self._describe(builds, groups)

    def _is_singular_test(self, result: NodeResult) -> bool:
        node = self.manifest.nodes.get(result.unique_id, {})
        return node.get("resource_type") == "test" and not node.get("test_metadata") and result.ran

    def _reader(self, result: NodeResult) -> Reader:
        node = self.manifest.nodes[result.unique_id]
        if is_copy(node):
            # A seed's clone reads no file, and a snapshot's adds no columns.
            return Reader(node | {"resource_type": "model"}, self.manifest, node["compiled_code"], self.relations)
        code = result.compiled_code or node.get("compiled_code")
        return Reader(node, self.manifest, code, self.relations)

    def _describe(self, builds: Sequence[tuple[NodeResult, Reader]], groups: Sequence[CheckGroup]) -> Iterator[NodeRun]:
        relations = self.relations
        with self._guard("catalog"):
            tested = [name for one in groups if is_relation(one.subject) for name in relations.names_of(one.subject)]
            readers = [*(reader for _, reader in builds), *(group.reader for group in groups if group.reader)]
            hooks_read = [name for hooks in self._hooks.values() for name in hooks.names_read()]
            hooks_changed = [name for hooks in self._hooks.values() for name in hooks.names_changed()]
            relations.catalog.look_up(
                read=[*tested, *(name for reader in readers for name in reader.names()), *hooks_read],
                written=[*(reader.target for _, reader in builds), *hooks_changed],
            )
            for reader in readers:
                reader.parents = self._seen_through(reader.parents, self._results.get(reader.node["unique_id"]))
        for result, reader in builds:
            with self._guard(result.unique_id):
                yield from self._given_out([self._build_run(result, reader)], result.unique_id)
        while self._hooks:
            hooks = self._hooks.pop(owner := next(iter(self._hooks)))
            with self._guard(hooks.subject):
                self.problems += [(hooks.subject, problem) for problem in hooks.problems]
                yield from self._given_out(hooks.runs(self.runs.invocation_facets(), self._include_sql), owner)
        for group in groups:
            with self._guard(group.subject["unique_id"]):
                yield from self._given_out(self._check_run(group), group.results[0].unique_id)

    def _given_out(self, runs: Iterable[NodeRun], unique_id: str) -> Iterator[NodeRun]:
        """A node's runs, masked and with its part."""
        return (replace(self.masker.run(run), part=self._parts.get(unique_id)) for run in runs)

    def _makes_no_relation(self, node: Json, result: NodeResult | None) -> bool:
        """Whether the node's materialization makes no table or view.

        `result` is of a run that built or read the node. After a failure, a missing relation proves nothing.
        """
        catalog = self.relations.catalog
        if not is_custom(node) or catalog.find(name := self.relations.name_of(node)):
            return False
        if result and result.query_ran and catalog.lacks(name):
            return True
        return self.manifest.declares_no_relation(node) and not self._is_selected_from(node)

    def _is_selected_from(self, node: Json) -> bool:
        """Whether another node's compiled SQL reads this one as a table, unless the warehouse says that it is none."""
        if self.relations.catalog.lacks(self.relations.name_of(node)):
            return False
        if node["unique_id"] not in self._selected_from:
            self._selected_from[node["unique_id"]] = any(
                Reader(child, self.manifest, child.get("compiled_code"), self.relations).is_in_query(node)
                for child in self.manifest.children(node)
                if child["resource_type"] in RELATION_TYPES
            )
        return self._selected_from[node["unique_id"]]

    def _seen_through(self, parents: list[Json], result: NodeResult | None) -> list[Json]:
        """In place of a parent that is no relation, those that it reads, as for an ephemeral model."""
        found = []
        for parent in parents:
            if self._makes_no_relation(parent, result):
                behind = self.manifest.parents(parent)
                self.relations.catalog.look_up(name for node in behind for name in self.relations.names_of(node))
                found += self._seen_through(behind, result)
            else:
                found.append(parent)
        return found

    def _check_run(self, group: CheckGroup) -> Iterator[NodeRun]:
        if not group.reader:
            subject = group.subject
            has_relation = is_relation(subject) and not self._makes_no_relation(subject, group.results[0])
            yield self.runs.check(group, self.relations.of(subject) if has_relation else [])
            return
        reads = group.reader.resolve()
        self.problems += [(group.subject["unique_id"], problem) for problem in reads.problems]
        undeclared = [relation for relation in reads.inputs if not relation.node]
        if undeclared or not group.reader.parents:
            yield self.runs.check(group, undeclared)

    def _build_run(self, result: NodeResult, reader: Reader) -> NodeRun:
        relations, node = self.relations, reader.node
        reads = reader.resolve()
        problems, lineage = reads.problems, None
        if self._makes_no_relation(node, result):
            problems.append("it has no output: its materialization makes no table or view")
            self.problems += [(node["unique_id"], problem) for problem in problems]
            return self.runs.build(result, [], reads.inputs, reader.sql, None, problems)
        written = result.succeeded
        table = relations.catalog.find(reader.target)
        if written and not (table and table.live) and (table := columns.infer_table(reader, reads, relations)):
            relations.catalog.add(table)
        target = relations.table(reader.target, self.manifest.nodes[node["unique_id"]])
        if is_copy(node) and not reader.sql:
            problems.append("its input is left out: dbt did not tell which relation it cloned")
        file = relations.written_file(node) if relations.writes_file(node) else None
        if relations.writes_file(node) and not file:
            problems.append("the file that it writes is left out: its location is a template, or needs the profile")
        hook_inputs = []
        if written:
            problems += unknown_columns([target, *reads.inputs])
            if node["resource_type"] == "model" or (table and node["resource_type"] != "seed"):
                lineage = columns.trace(reader, reads, table, target.dataset)
            if hooks := self._hooks.get(node["unique_id"]):
                with self._guard(hooks.subject):
                    lineage, hook_inputs = hooks.with_own_writes(lineage), hooks.own_inputs(reads.inputs)
            if lineage and table and node["resource_type"] != "seed":
                self._columns[node["unique_id"]] += len(table.columns)
                self._columns_traced[node["unique_id"]] += len(lineage.columns)
                problems += columns.untraced_columns(lineage)
        self.problems += [(node["unique_id"], problem) for problem in problems]
        targets = [target, file] if file else [target]
        run = self.runs.build(result, targets, reads.inputs, reader.sql, lineage, problems)
        run.inputs += hook_inputs
        if lineage and table and not (problems or lineage.key_gaps or result.batches):
            run.result_facets["dbt_result"].query_digest = self._digest(reader, reads, table)
        self.rows_written[result.unique_id] = self.runs.rows_written(target, result)
        return run

    def _digest(self, reader: Reader, reads: Reads, own: Table) -> str | None:
        """None unless the warehouse has told all columns, and no name is masked, as it would help to guess that."""
        tables = [own, *(one.table for one in reads.inputs if one.table)]
        names = (column.name for table in tables for column in table.columns)
        if not (reader.sql and all(table.live for table in tables) and self.masker.leaves_alone((), names)):
            return None
        if any(self.masker.node_id(one.node["unique_id"]) != one.node["unique_id"] for one in reads.inputs if one.node):
            return None
        return query_digest(reader.node, reader.sql, reads, own, self.code)

    @contextmanager
    def _guard(self, subject: str) -> Iterator[None]:
        """Log a fault of ours and go on, so that it costs one node its lineage and no other."""
        try:
            yield
        except Exception as error:
            log.exception("Could not read the lineage of %s", subject)
            self.problems.append((subject, f"its lineage could not be read ({type(error).__name__}; see the log)"))


def unknown_columns(relations: Iterable[Relation]) -> list[str]:
    return [
        f"the columns of {relation.dataset.name} are unknown"
        for relation in relations
        if not relation.table and not relation.is_file
    ]
