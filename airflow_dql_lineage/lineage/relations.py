"""Where a dbt node lives: the table that it names, or the files that stand in for it."""

from dataclasses import dataclass, replace
from pathlib import Path

from airflow_dql_lineage.dbt.results import Json
from airflow_dql_lineage.lineage.catalog import Catalog, Table
from airflow_dql_lineage.lineage.file_names import DBT_PROJECT, KnownProject, file_dataset, project_file
from airflow_dql_lineage.lineage.identity import Dataset
from airflow_dql_lineage.lineage.manifest import config, meta
from airflow_dql_lineage.lineage.naming import Warehouse, dotted
from airflow_dql_lineage.sql import Query, SqlError, TableName, parse_query, parse_table_name
from airflow_dql_lineage.urls import without_credentials


@dataclass(frozen=True)
class Relation:
    """A dataset, with what dbt and the warehouse know about it."""

    dataset: Dataset
    node: Json | None = None
    table: Table | None = None
    is_file: bool = False


class Relations:
    def __init__(self, warehouse: Warehouse, catalog: Catalog, project_dir: Path, project_name: str = "") -> None:
        self.warehouse = warehouse
        self.catalog = catalog
        self.project_dir = project_dir
        self.project = KnownProject(DBT_PROJECT, project_dir, project_name)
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
        dataset = file_dataset(location, self.project_dir, self.project)
        return Relation(self.warehouse.renames.apply(dataset), node, is_file=True)

    def files(self, query: Query, node: Json | None = None) -> list[Relation]:
        """The files that a query reads, each with the columns that its readers find in it."""
        tables: dict[str, Table] = {}
        for name, location in query.file_tables.items():
            if table := self.as_read(name):
                earlier = tables[location].columns if location in tables else ()
                left_out = query.added_columns(name) | {column.name for column in earlier}
                new = (column for column in table.columns if column.name not in left_out)
                tables[location] = replace(table, columns=(*earlier, *new))
        return [replace(self.file(location, node), table=tables.get(location)) for location in query.files]

    def as_read(self, file_table: TableName) -> Table | None:
        """The catalog's entry for a file, if its path matches exactly.

        Letter case counts in a path, also where it does not in a table's name.
        """
        table = self.catalog.find(file_table)
        return table if table and table.name == file_table else None

    def of(self, node: Json) -> list[Relation]:
        """One table, or the files of a dbt-duckdb source with an `external_location`."""
        if not is_external(node):
            return [self.table(self.name_of(node), node)]
        query = self._external_query(node)
        return self.files(query, node) if query else []

    def names_of(self, node: Json) -> list[TableName]:
        """What the catalog must be asked, for `of` to have the columns."""
        if not is_external(node):
            return [self.name_of(node)]
        query = self._external_query(node)
        return list(query.file_tables) if query else []

    def _external_query(self, source: Json) -> Query | None:
        try:
            return parse_query(f"select 1 from {source['relation_name']}", self.warehouse.dialect)
        except SqlError:
            return None

    def writes_file(self, node: Json) -> bool:
        return self.warehouse.adapter == "duckdb" and config(node).get("materialized") == "external"

    def written_file(self, node: Json) -> Relation | None:
        """Where dbt-duckdb puts an `external` model. None if only Jinja or the profile could tell."""
        settings, root = config(node), without_credentials(self.warehouse.connection.get("external_root", ""))
        options = {key.lower(): value for key, value in (settings.get("options") or {}).items()}
        suffix = "" if "partition_by" in options else f".{settings.get('format', options.get('format') or 'parquet')}"
        location = settings.get("location") or (root and f"{root}/{node.get('alias') or node['name']}{suffix}")
        if not location or any(mark in location for mark in ("{{", "{%", "{#")):
            return None
        table = self.catalog.find(self.name_of(node))
        return replace(self.file(location), table=table)

    def seed_file(self, node: Json) -> Relation:
        """Named from the manifest alone, as the seed's package may be in a cache or on another machine."""
        dataset = project_file(node["package_name"], node["original_file_path"])
        return Relation(self.warehouse.renames.apply(dataset), is_file=True)


def is_external(node: Json) -> bool:
    settings = {**meta(node), **(node.get("config") or {})}
    return node["resource_type"] == "source" and "external_location" in settings and "plugin" not in settings
