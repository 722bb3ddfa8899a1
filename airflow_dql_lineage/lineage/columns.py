"""A node's column lineage, and its columns where the warehouse has not told us."""

import csv
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

from airflow_dql_lineage.lineage.catalog import Table
from airflow_dql_lineage.lineage.identity import Dataset
from airflow_dql_lineage.lineage.manifest import Json, config
from airflow_dql_lineage.lineage.reads import Reader, Reads
from airflow_dql_lineage.lineage.relations import Relations
from airflow_dql_lineage.lineage.snapshots import snapshot_columns, with_snapshot_columns
from airflow_dql_lineage.sql import (
    Column,
    Origin,
    SqlError,
    TableName,
    Transformation,
    infer_columns,
    parse_query,
    trace_columns,
)


@dataclass(frozen=True)
class InputColumn:
    dataset: Dataset
    name: str
    transformations: tuple[Transformation, ...]


@dataclass
class ColumnLineage:
    columns: dict[str, list[InputColumn]] = field(default_factory=dict)
    # Join, filter, group and sort keys.
    keys: list[InputColumn] = field(default_factory=list)
    # The reason for each column that is not in `columns`.
    untraced: dict[str, str] = field(default_factory=dict)
    # The reasons why some keys are not in `keys`.
    key_gaps: frozenset[str] = frozenset()


def input_columns(origins: Iterable[Origin], locate: Callable[[Origin], tuple[Dataset, str]]) -> list[InputColumn]:
    """Two names in a query can be one table, whose columns are then listed once."""
    merged: dict[tuple[Dataset, str], tuple[Transformation, ...]] = {}
    for origin in origins:
        key = locate(origin)
        merged[key] = tuple(dict.fromkeys((*merged.get(key, ()), *origin.transformations)))
    return [InputColumn(dataset, name, how) for (dataset, name), how in merged.items()]


def trace(reader: Reader, reads: Reads, output: Table, own: Dataset) -> ColumnLineage:
    node = reader.node
    if not reader.query:
        reason = "it is a Python model" if node.get("language") == "python" else "its SQL could not be read"
        return ColumnLineage(untraced={column.name: reason for column in output.columns})
    # These tables outlive changes to their query, so their columns need not line up with it.
    by_name = node["resource_type"] == "snapshot" or config(node).get("materialized") == "incremental"
    try:
        traced = trace_columns(reader.query, _schemas(reads), output.columns, by_name=by_name)
    except SqlError as error:
        return ColumnLineage(untraced={column.name: str(error) for column in output.columns})
    if node["resource_type"] == "snapshot":
        traced = with_snapshot_columns(traced, node, lambda text: _trace_over_query(text, reader, reads))

    def inputs(origins: Iterable[Origin]) -> list[InputColumn]:
        """A model is not its own input."""
        found = input_columns(origins, lambda origin: (reads.meanings[origin.table].dataset, origin.column))
        return [column for column in found if column.dataset != own]

    columns = {name: inputs(origins) for name, origins in traced.columns.items()}
    return ColumnLineage(columns, inputs(traced.dataset), traced.untraced, traced.key_gaps)


def _trace_over_query(expression: str, reader: Reader, reads: Reads) -> tuple[Origin, ...] | None:
    dialect = reader.query.rules.name if reader.query else None
    try:
        query = parse_query(f"select {expression}\nas result from (\n{reader.sql}\n) snapshot_query", dialect)
        traced = trace_columns(query, _schemas(reads))
    except SqlError:
        return None
    return None if traced.untraced else tuple(origin for origins in traced.columns.values() for origin in origins)


def infer_table(reader: Reader, reads: Reads, relations: Relations) -> Table | None:
    """The best knowledge of a relation that was just built and that the warehouse has not described."""
    node, stored = reader.node, relations.catalog.find(reader.target)
    is_rebuilt = node["resource_type"] != "snapshot" and config(node).get("materialized") != "incremental"
    if stored and not is_rebuilt:
        return stored
    inferred = (
        _seed_columns(node, relations) if node["resource_type"] == "seed" else _query_columns(reader, reads, relations)
    )
    if not inferred:
        return stored
    if not stored:
        return Table(reader.target, inferred)
    # A stored catalog may be older than the run. It still knows the spelling and type of the columns that stayed.
    known = {column.name.lower(): column for column in stored.columns}
    return replace(stored, columns=tuple(known.get(column.name.lower(), column) for column in inferred))


def _schemas(reads: Reads) -> dict[TableName, tuple[Column, ...]]:
    return {name: relation.table.columns for name, relation in reads.meanings.items() if relation.table}


def _query_columns(reader: Reader, reads: Reads, relations: Relations) -> tuple[Column, ...] | None:
    try:
        columns = infer_columns(reader.query, _schemas(reads)) if reader.query else None
    except SqlError:
        return None
    if columns and reader.node["resource_type"] == "snapshot":
        columns += tuple(Column(relations.warehouse.fold(name)) for name in snapshot_columns(reader.node).values())
    return columns


def _seed_columns(node: Json, relations: Relations) -> tuple[Column, ...] | None:
    # The run may have been made on another machine, with the project in another place.
    file = relations.seed_file(node)
    if not file.exists():
        file = relations.project_dir / node["original_file_path"]
    try:
        with file.open(encoding="utf-8-sig", newline="") as lines:
            header = next(csv.reader(lines, delimiter=config(node).get("delimiter") or ","), [])
    except (OSError, ValueError, csv.Error):
        return None
    types = config(node).get("column_types") or {}
    return tuple(
        Column(name if config(node).get("quote_columns") else relations.warehouse.fold(name), types.get(name))
        for name in header
    )
