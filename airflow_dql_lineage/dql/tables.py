"""What a table's name or a dbt reference means: a logical dataset or, given the dbt project, a physical one."""

import re
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from airflow_dql_lineage.dbt.results import RELATION_TYPES, Json
from airflow_dql_lineage.dql.graph import Node, Step
from airflow_dql_lineage.dql.manifest import DbtModel, DqlManifest
from airflow_dql_lineage.dql.names import Names
from airflow_dql_lineage.lineage.datasets import dataset_facets
from airflow_dql_lineage.lineage.file_names import DQL_PROJECT, KnownProject, file_dataset
from airflow_dql_lineage.lineage.identity import Dataset, logical_namespace
from airflow_dql_lineage.lineage.manifest import is_relation
from airflow_dql_lineage.lineage.naming import dotted
from airflow_dql_lineage.lineage.processor import Processor
from airflow_dql_lineage.lineage.project import DbtProject
from airflow_dql_lineage.lineage.relations import Relation, is_external
from airflow_dql_lineage.sql import Column, TableName, parse_table_name

# A manifest does not name its warehouse. DuckDB is DQL's default.
LIKELY_DIALECTS = ("duckdb", "bigquery", "snowflake", "databricks", "tsql")


@dataclass(frozen=True)
class DbtNode:
    unique_id: str
    # None for what is no table: an ephemeral model, or a source in files.
    table: TableName | None
    is_latest: bool = True

    @property
    def is_source(self) -> bool:
        return self.unique_id.startswith("source.")


class Tables(ABC):
    """Finds the tables that a DQL project names.

    Each look-up gives no node if the name means nothing, and several for an ephemeral model's inputs.
    """

    dialects: tuple[str | None, ...] = LIKELY_DIALECTS

    def __init__(self, manifest: DqlManifest, dbt_nodes: Iterable[DbtNode]) -> None:
        self._project = KnownProject(DQL_PROJECT, Path(manifest.project_root), manifest.project)
        self._unknown_place = logical_namespace("dql", manifest.project)
        self._others: dict[Dataset, Node] = {}
        self._by_id = {node.unique_id: node for node in dbt_nodes}
        self._by_table: dict[str, list[DbtNode]] = defaultdict(list)
        self._by_name: dict[str, list[DbtNode]] = defaultdict(list)
        for node in self._by_id.values():
            if node.table:
                self._by_table[node.table.name.lower()].append(node)
            # After the type and package comes `orders`, `orders.v2` or a source's `shop.orders`.
            name = node.unique_id.split(".", 2)[-1].lower()
            self._by_name[name].append(node)
            if node.is_latest and not node.is_source and (versioned := re.fullmatch(r"(.+?)\.v.+", name)):
                self._by_name[versioned[1]].append(node)

    def by_name(self, written: TableName) -> list[Node]:
        node = self._dbt_table(written)
        return self._of_dbt(node.unique_id) if node else self._outside_dbt(written)

    def by_reference(self, name: str, within: str = "", version: str = "", *, source: bool = False) -> list[Node]:
        """The tables that a reference means. By unique id, or by the arguments of dbt's `ref` or `source`."""
        unique_id = self._referred(name, within, version, source)
        return self._of_dbt(unique_id) if unique_id else []

    def not_imported(self, name: str, source: str = "") -> list[Node]:
        """What is surely dbt's, though `by_reference` does not know it."""
        return []

    def file(self, location: str) -> Node:
        dataset = file_dataset(location, self._project.folder, self._project)
        return self._others.setdefault(dataset, Node(dataset, is_physical=True))

    def unplaced(self, written: TableName) -> Node:
        """A table that is read, though we cannot tell where it is."""
        dataset = Dataset(self._unknown_place, dotted(written).lower())
        return self._others.setdefault(dataset, Node(dataset))

    @abstractmethod
    def prepare(self, names: Iterable[TableName], references: Iterable[tuple[str, str, str, bool]]) -> None:
        """Announce many look-ups, so that the warehouse is asked about them together."""

    @abstractmethod
    def steps(self) -> Iterator[Step]:
        """How dbt's models are built, if nobody else reports that."""

    @abstractmethod
    def _of_dbt(self, unique_id: str) -> list[Node]: ...

    @abstractmethod
    def _outside_dbt(self, written: TableName) -> list[Node]: ...

    @abstractmethod
    def _search_order(self, written: TableName) -> list[TableName]: ...

    def _referred(self, name: str, within: str, version: str, source: bool) -> str | None:
        if name in self._by_id:
            return name
        key = f"{within}.{name}" if source and within else f"{name}.v{version}" if version else name
        found = [node for node in self._by_name.get(key.lower(), ()) if node.is_source == source]
        if within and not source:
            found = [node for node in found if node.unique_id.split(".")[1] == within]
        return found[0].unique_id if len(found) == 1 else None

    def _dbt_table(self, written: TableName) -> DbtNode | None:
        """A bare name means what the warehouse would find first, or else, as for DQL, the model of that name."""
        found = [node for node in self._by_table.get(written.name.lower(), ()) if _fits(written, node.table)]
        for place in self._search_order(written) if len(found) > 1 else ():
            if there := [node for node in found if _fits(place, node.table)]:
                found = there
                break
        # A source can be another name for a model's table, or for another source's.
        found = [node for node in found if not node.is_source] or found
        return found[0] if len({node.table for node in found}) == 1 else None


def _fits(written: TableName, table: TableName | None) -> bool:
    pairs = ((written.database, table.database), (written.schema, table.schema)) if table else ()
    return all(not given or not known or given.lower() == known.lower() for given, known in pairs)


class LogicalTables(Tables):
    """Knows dbt only from the DQL manifest, and calls its models and sources `dbt.<name>`."""

    def __init__(self, manifest: DqlManifest, namespace: str) -> None:
        # Models come first to a name that a source has too.
        self._models = sorted(manifest.dbt_models, key=lambda one: (one.unique_id.startswith("source."), one.unique_id))
        super().__init__(manifest, [DbtNode(model.unique_id, _table_of(model)) for model in self._models])
        self._namespace, self._names = namespace, Names()
        self._nodes: dict[str, Node] = {}
        for model in self._models:
            node = self._add(model.unique_id, model.name)
            node.description = model.description
            node.add_columns(Column(column.name, column.type) for column in model.columns)
            node.column_descriptions = {one.name: one.description for one in model.columns if one.description}

    def prepare(self, names: Iterable[TableName], references: Iterable[tuple[str, str, str, bool]]) -> None:
        """There is no warehouse to ask."""

    def not_imported(self, name: str, source: str = "") -> list[Node]:
        return self._of_dbt(f"source..{source}.{name}" if source else f"model..{name}")

    def steps(self) -> Iterator[Step]:
        for model in self._models:
            if model.depends_on:
                output = self._nodes[model.unique_id]
                step = Step(output.dataset.name.replace("dbt.", "dbt.model_run.", 1), "MODEL", output)
                step.read(node for parent in model.depends_on for node in self._of_dbt(parent))
                yield step

    def _referred(self, name: str, within: str, version: str, source: bool) -> str | None:
        """The dbt id that a reference means.

        DQL imports no seeds or snapshots, and only the models that it sees in use. dbt's ids need no import.
        """
        is_id = name.count(".") > 1 and name.partition(".")[0] in (*RELATION_TYPES, "source")
        return name if is_id else super()._referred(name, within, version, source)

    def _of_dbt(self, unique_id: str) -> list[Node]:
        if unique_id not in self._nodes:
            name = unique_id.split(".", 3 if unique_id.startswith("source.") else 2)[-1]
            self._add(unique_id, name.replace(".", "_"))
        return [self._nodes[unique_id]]

    def _add(self, unique_id: str, name: str) -> Node:
        node = self._nodes[unique_id] = Node(Dataset(self._namespace, self._names.claim(f"dbt.{name}", unique_id)))
        return node

    def _outside_dbt(self, written: TableName) -> list[Node]:
        return []

    def _search_order(self, written: TableName) -> list[TableName]:
        return []


def _table_of(model: DbtModel) -> TableName:
    parsed = model.relation and parse_table_name(model.relation.replace("`", '"'), None)
    return parsed or TableName(model.database, model.schema, model.name)


class PhysicalTables(Tables):
    """Names and describes tables exactly as the dbt operators do."""

    def __init__(self, manifest: DqlManifest, project: DbtProject) -> None:
        self._manifest, self._relations = project.manifest, project.relations
        self._processor = Processor(project.relations.warehouse.adapter)
        self.dialects = (project.relations.warehouse.dialect,)
        nodes = [node for node in self._manifest.nodes.values() if node["resource_type"] in (*RELATION_TYPES, "source")]
        self._database = next((node["database"] for node in nodes if node.get("database")), None)
        super().__init__(manifest, map(self._dbt_node, nodes))

    def prepare(self, names: Iterable[TableName], references: Iterable[tuple[str, str, str, bool]]) -> None:
        wanted, unique_ids = [], {self._referred(*reference) for reference in references}
        for written in names:
            if node := self._dbt_table(written):
                unique_ids.add(node.unique_id)
            else:
                wanted += self._search_order(written)
        stored = [one for unique_id in unique_ids if unique_id for one in self._stored(unique_id)]
        self._relations.catalog.look_up([*wanted, *map(self._relations.name_of, stored)])

    def steps(self) -> Iterator[Step]:
        """No steps. The operators report them, and an edge has one producer."""
        return iter(())

    def file(self, location: str) -> Node:
        dataset = file_dataset(location, self._project.folder, self._project, self._relations.project)
        return self._node(Relation(self._relations.warehouse.renames.apply(dataset), is_file=True))

    def _dbt_node(self, node: Json) -> DbtNode:
        table = self._relations.name_of(node) if is_relation(node) and not is_external(node) else None
        return DbtNode(node["unique_id"], table, str(node.get("version")) == str(node.get("latest_version")))

    def _stored(self, unique_id: str) -> list[Json]:
        node = self._manifest.nodes[unique_id]
        return [node] if is_relation(node) else self._manifest.parents(node)

    def _of_dbt(self, unique_id: str) -> list[Node]:
        stored = self._stored(unique_id)
        self._relations.catalog.look_up(self._relations.name_of(node) for node in stored if not is_external(node))
        nodes = [self._node(relation) for node in stored for relation in self._relations.of(node)]
        is_ephemeral = not is_relation(self._manifest.nodes[unique_id])
        return [replace(node, is_behind_ephemeral=True) for node in nodes] if is_ephemeral else nodes

    def _outside_dbt(self, written: TableName) -> list[Node]:
        catalog, candidates = self._relations.catalog, self._search_order(written)
        catalog.look_up(candidates)
        found = [name for name in candidates if catalog.find(name)]
        # With no word from the warehouse, a name with a schema is taken as written. A bare one could be anything.
        if not found and written.schema and not catalog.lacks(candidates[0]):
            found = candidates
        return [self._node(self._relations.table(name)) for name in found[:1]]

    def _search_order(self, written: TableName) -> list[TableName]:
        return self._relations.warehouse.candidates(written, self._database)

    def _node(self, relation: Relation) -> Node:
        if relation.dataset not in self._others:
            facets = dataset_facets(relation, self._manifest, self._processor)
            node = Node(relation.dataset, has_all_columns=bool(relation.table), given_facets=facets, is_physical=True)
            documented = (Column(name.strip('"`')) for name in (relation.node or {}).get("columns") or ())
            node.add_columns(relation.table.columns if relation.table else documented)
            self._others[relation.dataset] = node
        return self._others[relation.dataset]
