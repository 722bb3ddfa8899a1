"""Where a dbt node lives: the table that it names, or the files that stand in for it."""

from dataclasses import dataclass
from pathlib import Path

from airflow_dql_lineage.lineage.catalog import Catalog, Table
from airflow_dql_lineage.lineage.identity import Dataset, file_dataset
from airflow_dql_lineage.lineage.manifest import Json, meta
from airflow_dql_lineage.lineage.naming import Warehouse, dotted
from airflow_dql_lineage.sql import SqlError, TableName, parse_query, parse_table_name


@dataclass(frozen=True)
class Relation:
    """A dataset, with what dbt and the warehouse know about it."""

    dataset: Dataset
    node: Json | None = None
    table: Table | None = None
    is_file: bool = False


class Relations:
    def __init__(self, warehouse: Warehouse, catalog: Catalog, project_dir: Path) -> None:
        self.warehouse = warehouse
        self.catalog = catalog
        self.project_dir = project_dir
        self._names: dict[tuple[str | None, ...], TableName] = {}

    def name_of(self, node: Json) -> TableName:
        """The node's table. Only `relation_name` shows which parts dbt quotes, and so keeps in their letter case."""
        database, schema = node.get("database") or None, node["schema"]
        identifier = node.get("identifier") or node.get("alias") or node["name"]
        key = node.get("relation_name"), database, schema, identifier
        if key not in self._names:
            parsed = parse_table_name(node.get("relation_name") or "", self.warehouse.dialect)
            if not parsed or (str(parsed.schema).lower(), parsed.name.lower()) != (schema.lower(), identifier.lower()):
                parsed = TableName(database, schema, identifier)
            self._names[key] = self.warehouse.complete(parsed, database)
        return self._names[key]

    def key(self, name: TableName) -> str:
        """The same text for any two spellings of one table."""
        return dotted(name).lower() if self.warehouse.ignores_case else dotted(name)

    def table(self, name: TableName, node: Json | None = None) -> Relation:
        return Relation(self.warehouse.dataset(self.catalog.stored_name(name)), node, self.catalog.find(name))

    def file(self, location: str | Path, node: Json | None = None) -> Relation:
        return Relation(self.warehouse.renames.apply(file_dataset(location, self.project_dir)), node, is_file=True)

    def of(self, node: Json) -> list[Relation]:
        """One table, or the files of a dbt-duckdb source with an `external_location`."""
        if not is_external(node):
            return [self.table(self.name_of(node), node)]
        try:
            files = parse_query(f"select 1 from {node['relation_name']}", self.warehouse.dialect).files
        except SqlError:
            return []
        return [self.file(location, node) for location in files]

    def seed_file(self, node: Json) -> Path:
        return Path(self.project_dir, node.get("root_path") or "", node["original_file_path"])


def is_external(node: Json) -> bool:
    settings = {**meta(node), **(node.get("config") or {})}
    return node["resource_type"] == "source" and "external_location" in settings and "plugin" not in settings
