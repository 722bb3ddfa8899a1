"""A DQL project as datasets, and the steps that make one of others."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from openlineage.client.facet_v2 import ownership_dataset

from airflow_dql_lineage.lineage.catalog import Table
from airflow_dql_lineage.lineage.columns import ColumnLineage
from airflow_dql_lineage.lineage.datasets import table_facets
from airflow_dql_lineage.lineage.identity import Dataset
from airflow_dql_lineage.sql import Column, TableName
from airflow_dql_lineage.version import PRODUCER


@dataclass(eq=False)
class Node:
    """A dataset, with what is known of it."""

    dataset: Dataset
    description: str = ""
    owners: Sequence[str] = ()
    # Those that are documented or that a query uses, by their names in lower case.
    columns: dict[str, Column] = field(default_factory=dict)
    has_all_columns: bool = False
    column_descriptions: dict[str, str] = field(default_factory=dict)
    given_facets: dict[str, Any] = field(default_factory=dict)
    # Others describe a physical dataset too, so only what the warehouse has said is passed on.
    is_physical: bool = False
    # It is read through an ephemeral model, whose columns are others.
    is_behind_ephemeral: bool = False

    def add_columns(self, columns: Iterable[Column]) -> None:
        for column in columns:
            known = self.columns.setdefault(column.name.lower(), column)
            if self.has_all_columns and known.name != column.name:
                self.columns[f'"{column.name}"'] = column  # Quoted names can differ in letter case alone.

    def spelling(self, column: str) -> str:
        """The name of a column that a query uses, which is known from then on."""
        if self.has_all_columns or self.is_physical:
            return column
        return self.columns.setdefault(column.lower(), Column(column)).name

    def facets(self) -> dict[str, Any]:
        if self.is_physical:
            return self.given_facets
        name = TableName(None, None, self.dataset.name)
        table = Table(name, tuple(self.columns.values()), self.description, self.column_descriptions)
        facets = table_facets(self.dataset, table)
        del facets["dataSource"]
        if not self.columns:
            del facets["schema"]
        if self.owners:
            owners = [ownership_dataset.Owner(owner) for owner in self.owners]
            facets["ownership"] = ownership_dataset.OwnershipDatasetFacet(owners, producer=PRODUCER)
        return facets | self.given_facets


@dataclass(eq=False)
class Step:
    job: str
    kind: str
    output: Node
    inputs: dict[Dataset, Node] = field(default_factory=dict)
    lineage: ColumnLineage = field(default_factory=ColumnLineage)
    # What was left out, and why.
    problems: list[str] = field(default_factory=list)

    def read(self, nodes: Iterable[Node]) -> None:
        self.inputs.update((node.dataset, node) for node in nodes if node.dataset != self.output.dataset)
