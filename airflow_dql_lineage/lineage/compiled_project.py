"""The lineage that a compiled dbt project would have if it were built now."""

import re
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property
from graphlib import CycleError, TopologicalSorter

import attrs
import msgspec
from openlineage.client.event_v2 import InputDataset, OutputDataset
from openlineage.client.facet_v2 import JobFacet

from airflow_dql_lineage.dbt.artifacts import ArtifactError
from airflow_dql_lineage.dbt.results import RELATION_TYPES, Json, NodeResult, Status
from airflow_dql_lineage.lineage import columns
from airflow_dql_lineage.lineage.catalog import Catalog, Table
from airflow_dql_lineage.lineage.datasets import column_lineage_facet, dataset_facets
from airflow_dql_lineage.lineage.dbt_run import DbtRunLineage, unknown_columns
from airflow_dql_lineage.lineage.events import NodeRun
from airflow_dql_lineage.lineage.kept_columns import FormerTable, kept_columns
from airflow_dql_lineage.lineage.lost_columns import lost_columns, trace_with_lost_columns
from airflow_dql_lineage.lineage.manifest import Manifest, config, hooks, is_relation
from airflow_dql_lineage.lineage.masking import Masker
from airflow_dql_lineage.lineage.node_code import words
from airflow_dql_lineage.lineage.processor import Processor
from airflow_dql_lineage.lineage.project import DbtProject
from airflow_dql_lineage.lineage.reads import Reader, Reads
from airflow_dql_lineage.lineage.relations import Relation, Relations
from airflow_dql_lineage.sql import MISSING_COLUMN, Column, TableName, missing_columns

# The relations before a change, by dbt id or else by dataset name.
FormerTables = Mapping[str, FormerTable]

# These differ between two compiles of one node.
_OF_ONE_COMPILE = ("created_at", "root_path", "compiled_path", "build_path")
_NOT_IN_A_GRAPH = ("dataSource", "datasetType")
_SYSTEM_SCHEMA = re.compile(r"(?i)information_schema|pg_\w+|sys\w*|temp|account_usage")


@attrs.define
class HookWords(JobFacet):
    """The words in the code of the project's hooks, by whose they are. This facet is for `diff`, and is never sent."""

    words: dict[str, list[str]]


@dataclass
class Traced:
    """What one relation's SQL comes to."""

    reads: Reads
    # The columns that its query or file makes, and those of its table, which may keep older ones.
    made: Table | None = None
    table: Table | None = None
    # The names that it reads and that are not there, and the columns which read them.
    missing: list[str] = field(default_factory=list)
    unresolved: list[str] = field(default_factory=list)
    # The tables that it names without ref(), and that the warehouse says it does not have.
    absent: list[TableName] = field(default_factory=list)
    event: bytes = b""
    # Whether its SQL reads its own table, as that under `is_incremental()` usually does.
    reads_itself: bool = False


class _InputsOnly(Catalog):
    """Answers only for relations that the project does not build. The warehouse has the others as they were."""

    def __init__(self, relations: Relations, built: Iterable[Json]) -> None:
        super().__init__(None, relations.warehouse)
        self.relations = relations
        self._settled = {relations.key(relations.name_of(node)) for node in built}

    def look_up(self, read: Iterable[TableName], written: Iterable[TableName] = ()) -> None:
        names = [name for name in read if self.relations.key(name) not in self._settled]
        self.relations.catalog.look_up(names)
        for table in filter(None, map(self.relations.catalog.find, names)):
            self.add(table)

    def settle(self, table: Table) -> None:
        """Take these columns, whatever the warehouse says."""
        self._settled.add(self.relations.key(table.name))
        self.add(table)

    def lacks(self, name: TableName) -> bool:
        return self.relations.catalog.lacks(name) and not self.find(name)


class CompiledProject(DbtRunLineage):
    def __init__(
        self,
        connected: DbtProject,
        masker: Masker,
        former: FormerTables,
        guessed: Container[str] | None = None,
        only: Container[str] | None = None,
        is_unchanged: Callable[[Json, Reads, Table], bool] | None = None,
    ) -> None:
        """`only` names the nodes to trace, and `guessed` those whose expressions' types are worked out, if not all.

        A node of which `is_unchanged` says that it makes its former table again has those columns, and no lineage.
        """
        self.former, self._is_unchanged = former, is_unchanged
        self.traced: dict[str, Traced] = {}
        self._today, self._guessed = connected.relations, guessed
        built = _parents_first(connected.manifest)
        self._built = {node["unique_id"]: node for node in built if only is None or node["unique_id"] in only}
        self._catalog = _InputsOnly(self._today, built)
        relations = Relations(self._today.warehouse, self._catalog, self._today.project_dir, self._today.project.name)
        super().__init__(DbtProject(connected.manifest, relations), (), masker)
        self._lineages: dict[str, columns.ColumnLineage | None] = {}
        self._now = datetime.now(UTC)
        self._processor = Processor(relations.warehouse.adapter)

    def events(self, earlier: "CompiledProject | None" = None) -> Iterator[bytes]:
        """A job event for each relation, as JSON. What is the same in the `earlier` project is not traced again."""
        self._look_up_inputs()
        for unique_id, node in self._built.items():
            if earlier and self._is_as_in(earlier, node):
                traced = self.traced[unique_id] = earlier.traced[unique_id]
                if traced.table:
                    self._catalog.add(traced.table)
                yield traced.event
                continue
            result = NodeResult(unique_id, Status.SUCCESS)
            for run in self._as_before(result, node) or self.read([result]):
                traced = self.traced[unique_id]
                if (lineage := self._lineages.pop(unique_id, None)) and lineage.columns:
                    self._add_lineage(run, lineage)
                traced.event = self._event(run.name, run.job_facets, run.inputs, run.outputs)
                yield traced.event
        if code := self.manifest.hook_words():
            yield self._event(f"{self.manifest.metadata.get('project_name')}.hooks", {"hookWords": HookWords(code)})

    def gaps(self) -> list[str]:
        """What could not be traced, masked for the log."""
        return [self.masker.apply(f"{subject}: {reason}") for subject, reason in dict.fromkeys(self.problems)]

    def former_of(self, relation: Relation) -> FormerTable | None:
        return self.former.get(relation.node["unique_id"] if relation.node else relation.dataset.name)

    @cached_property
    def table_words(self) -> set[str]:
        """In lower case, the last parts of the former tables' names, and the words of hooks, which may make tables."""
        in_hooks = {word for code in self.manifest.hook_words().values() for word in code}
        return in_hooks | {table.label.lower() for table in self.former.values()}

    @cached_property
    def sees_sources(self) -> bool:
        """False for a warehouse that has none of the former sources, and so says nothing about production's tables."""
        known = [(one, table.label) for one, table in self.former.items() if one.startswith("source.")]
        nodes = [(self.manifest.nodes[one], label) for one, label in known if one in self.manifest.nodes]
        names = [name for node, label in nodes if (name := self._today.name_of(node)).name.lower() == label.lower()]
        return not names or not all(map(self._today.catalog.lacks, names))

    def _event(self, name: str, facets: Json, inputs: Iterable[object] = (), outputs: Iterable[object] = ()) -> bytes:
        job = {"namespace": "dbt", "name": name, "facets": facets}
        return msgspec.json.encode({"eventTime": self._now, "job": job, "inputs": inputs, "outputs": outputs})

    def _add_lineage(self, run: NodeRun, lineage: columns.ColumnLineage) -> None:
        """Give the masked run its column lineage. That is most of an event, and seldom has a name to be masked."""
        read = {(one.dataset, one.name) for inputs in (*lineage.columns.values(), lineage.keys) for one in inputs}
        names = {*lineage.columns, *(name for _, name in read)}
        for output in run.targets:
            facets: Json = {"columnLineage": _plain_facet(lineage)}
            if not self.masker.leaves_alone({dataset for dataset, _ in read}, names):
                facets = {"columnLineage": column_lineage_facet(lineage)}
                facets = self.masker.facets(facets, (output.namespace, output.name))
            output.facets = (output.facets or {}) | facets

    def _look_up_inputs(self) -> None:
        """Ask about sources and seeds in one go. A source that is out of reach has the columns that it had."""
        relations = self._today
        parents = {one["unique_id"]: one for node in self._built.values() for one in self.manifest.parents(node)}
        sources = [node for node in parents.values() if node["resource_type"] == "source"]
        seeds = [node for node in self._built.values() if node["resource_type"] == "seed"]
        relations.catalog.look_up([name for node in (*sources, *seeds) for name in relations.names_of(node)])
        self._catalog.look_up([name for node in sources for name in relations.names_of(node)])
        for node in sources:
            name, former = relations.name_of(node), self.former.get(node["unique_id"])
            is_live = (table := self._catalog.find(name)) and table.live
            if not is_live and former and former.columns and former.label.lower() == name.name.lower():
                self._catalog.settle(Table(name, former.columns))

    def _is_as_in(self, earlier: "CompiledProject", node: Json) -> bool:
        traced = earlier.traced.get(node["unique_id"])
        if not traced or not traced.event or traced.missing or node["resource_type"] == "seed":
            return False
        sources = [one.node for one in traced.reads.inputs if one.node and one.node["resource_type"] == "source"]
        ids = [one["unique_id"] for one in (node, *sources)]
        if any(described(self.manifest, one) != described(earlier.manifest, one) for one in ids):
            return False
        inputs = [one.table for one in traced.reads.meanings.values() if one.table]
        self._catalog.look_up(table.name for table in inputs)
        # An input that was unknown may be known now.
        unknown = [one.node for one in traced.reads.inputs if one.node and not one.table and not one.is_file]
        if any(self._catalog.find(self.relations.name_of(one)) for one in unknown):
            return False
        found = [(table, self._catalog.find(table.name)) for table in inputs if table is not traced.table]
        return all(now and now.columns == before.columns for before, now in found)

    def _as_before(self, result: NodeResult, node: Json) -> list[NodeRun]:
        """The masked run of a model that is proven not to have changed, or else none."""
        former = self.former.get(result.unique_id)
        if not (self._is_unchanged and former and former.has_digest):
            return []
        reader = Reader(node, self.manifest, None, self.relations)
        reads, table = reader.resolve(), Table(reader.target, former.columns)
        if not self._is_unchanged(node, reads, table):
            return []
        self._catalog.add(table)
        self.traced[result.unique_id] = Traced(reads, table, table)
        return [self.masker.run(self._run(result, [self.relations.table(reader.target, node)], reads))]

    def _build_run(self, result: NodeResult, reader: Reader) -> NodeRun:
        relations, node = self.relations, reader.node
        if reader.query and self._guessed is not None and result.unique_id not in self._guessed:
            reader.query = reader.query.without_guesses()
        traced = self.traced[result.unique_id] = Traced(reader.resolve())
        if self._makes_no_relation(node, result):
            return super()._build_run(result, reader)
        lineage = self._lineages[result.unique_id] = self._trace(reader, traced)
        # A bare name may be one of the warehouse's own, such as a view in its catalog.
        unplaced = [name for name in reader.query.tables if name not in traced.reads.meanings] if reader.query else []
        traced.absent = [name for name in unplaced if name.schema and not _SYSTEM_SCHEMA.fullmatch(name.schema)]
        target = relations.table(reader.target, node)
        problems = [*traced.reads.problems, *unknown_columns([target, *traced.reads.inputs])]
        problems += columns.untraced_columns(lineage) if lineage and traced.table else []
        self.problems += [(result.unique_id, problem) for problem in problems]
        file = relations.written_file(node) if relations.writes_file(node) else None
        return self._run(result, [target, file] if file else [target], traced.reads)

    def _run(self, result: NodeResult, targets: list[Relation], reads: Reads) -> NodeRun:
        """No more than a graph takes. What the project builds is described by its own event."""

        def facets(relation: Relation) -> Json:
            found = dataset_facets(relation, self.manifest, self._processor)
            return {name: facet for name, facet in found.items() if name not in _NOT_IN_A_GRAPH}

        run = NodeRun(result.unique_id, result.resource_type.upper(), "", self._now, self._now, True)
        run.job_facets["dbt_node"] = {"unique_id": result.unique_id}
        run.targets = [OutputDataset(one.dataset.namespace, one.dataset.name, facets(one)) for one in targets]
        for one in reads.inputs:
            is_built = one.node and one.node["unique_id"] in self._built
            run.inputs.append(InputDataset(one.dataset.namespace, one.dataset.name, {} if is_built else facets(one)))
        return run

    def _trace(self, reader: Reader, traced: Traced) -> columns.ColumnLineage | None:
        node, former = reader.node, self.former.get(reader.node["unique_id"])
        made = columns.infer_table(reader, traced.reads, self.relations)
        if node["resource_type"] == "seed":
            traced.made = traced.table = made and self._typed_seed(made, former)
        elif made:
            made = self._with_hooks_columns(node, made, former)
            traced.made = self._as_listed_at_build(reader, traced.reads, _with_former_names(made, former))
            traced.table = replace(traced.made, columns=kept_columns(node, traced.made.columns, former))
        if traced.table:
            self._catalog.add(traced.table)
        if node["resource_type"] == "seed" or not (traced.table or node["resource_type"] == "model"):
            return None
        traced.reads_itself = any(relation.node is node for relation in traced.reads.meanings.values())
        if traced.reads_itself:
            traced.reads = reader.resolve()  # The columns of its table are known now.
        reads, own = traced.reads, self.relations.table(reader.target).dataset
        lineage = columns.trace(reader, reads, traced.table, own)
        schemas = {name: one.table.columns for name, one in reads.meanings.items() if one.table}
        missing = missing_columns(reader.query, schemas) if reader.query else []
        traced.missing = [name for name in missing if not self._is_generated(name, node)]
        if lost := lost_columns(reader, reads, self.former_of, traced.missing):
            lineage = trace_with_lost_columns(reader, reads, lost, traced.table, own)
        traced.unresolved = [name for name, reason in lineage.untraced.items() if reason == MISSING_COLUMN]
        # A column that the table keeps, and that the query no longer makes, reads nothing.
        for name in _names(traced.table) - _names(traced.made):
            spelled = next((one for one in lineage.untraced if one.lower() == name), None)
            if spelled and not (former and name in former.untraced):
                lineage.columns[spelled] = []
                del lineage.untraced[spelled]
        return lineage

    def _typed_seed(self, made: Table, former: FormerTable | None) -> Table:
        """A seed's file gives its columns. No SQL gives their types, so those not configured stay as they are."""
        stored = former or self._today.catalog.find(made.name)
        types = {column.name.lower(): column.type for column in (stored.columns if stored else ())}
        typed = (Column(one.name, one.type or types.get(one.name.lower())) for one in made.columns)
        return replace(made, columns=tuple(typed))

    def _with_hooks_columns(self, node: Json, made: Table, former: FormerTable | None) -> Table:
        """A column that the query never made stays, as long as a hook that adds columns still names it."""
        code = words(self.code.of_hooks(node)) if former and hooks(node) else set()
        if not former or "add" not in code:
            return made
        added = (former.untraced & code) - _names(made)
        return replace(made, columns=(*made.columns, *(one for one in former.columns if one.name.lower() in added)))

    def _as_listed_at_build(self, reader: Reader, reads: Reads, made: Table) -> Table:
        """A macro such as `dbt_utils.star` saw the parents' old columns, and a build will show it the new ones."""
        if not self.former or not self.code.lists_columns(reader.node):
            return made
        listed = list(made.columns)
        for parent in reads.inputs:
            if parent.node and parent.node["unique_id"] in self._built and parent.table:
                before, now = _names(self.former_of(parent)), _names(parent.table)
                gone = {name for name in before - now if self._is_generated(name, reader.node)}
                gained = now - before - {one.name.lower() for one in listed} if before else set()
                listed = [one for one in listed if one.name.lower() not in gone]
                listed += [one for one in parent.table.columns if one.name.lower() in gained]
        return replace(made, columns=tuple(listed))

    def _is_generated(self, name: str, node: Json) -> bool:
        """Whether the name is in the compiled SQL only because a macro found it in the warehouse, or is a variable."""
        code = f"{config(node).get('sql_header')} {self.code.whole(node)}"
        if re.search(rf"(?i)\bdeclare\s+[\w\s,]*\b{re.escape(name)}\b", code) and name:
            return True
        return self.code.lists_columns(node) and not set(re.findall(r"\w+", name.lower())) <= words(code)


def described(manifest: Manifest, unique_id: str) -> object:
    """All that the manifest says of a node, in a form that is the same for each compile."""
    if not (node := manifest.nodes.get(unique_id)):
        return None
    entries = node, *manifest.exposures(node)
    return manifest.owners(node), [one | dict.fromkeys(_OF_ONE_COMPILE) for one in entries]


def _plain_facet(lineage: columns.ColumnLineage) -> Json:
    """What a graph takes from the facet for column lineage, without the time that the client's classes take."""

    def fields(inputs: Iterable[columns.InputColumn]) -> list[Json]:
        return [
            {"namespace": one.dataset.namespace, "name": one.dataset.name}
            | {"field": one.name, "transformations": one.transformations}
            for one in inputs
        ]

    by_column = {name: {"inputFields": fields(inputs)} for name, inputs in lineage.columns.items()}
    return {"fields": by_column, "dataset": fields(lineage.keys)}


def _names(table: Table | FormerTable | None) -> set[str]:
    return {column.name.lower() for column in table.columns} if table else set()


def _with_former_names(made: Table, former: FormerTable | None) -> Table:
    """Columns without an alias keep the names that the warehouse gave them, if there are as many as before."""
    named = _names(made)
    spare = [one.name for one in former.columns if one.name.lower() not in named] if former else []
    if not made.unnamed or len(spare) != len(made.unnamed):
        return made
    names = iter(spare)
    renamed = (replace(one, name=next(names)) if one.name in made.unnamed else one for one in made.columns)
    return replace(made, columns=tuple(renamed), unnamed=frozenset())


def _parents_first(manifest: Manifest) -> list[Json]:
    built = [node for node in manifest.nodes.values() if node["resource_type"] in RELATION_TYPES and is_relation(node)]
    parents = {node["unique_id"]: [parent["unique_id"] for parent in manifest.parents(node)] for node in built}
    try:
        return [manifest.nodes[one] for one in TopologicalSorter(parents).static_order() if one in parents]
    except CycleError as error:
        raise ArtifactError(f"The project's models form a cycle: {', '.join(error.args[1])}.") from None
