"""Facets for the tables that dbt does not describe, spelled just as for those that it does."""

from functools import cache

from airflow_dql_lineage.lineage.catalog import Table
from airflow_dql_lineage.lineage.datasets import Facets, dataset_facets
from airflow_dql_lineage.lineage.identity import Dataset
from airflow_dql_lineage.lineage.manifest import Manifest
from airflow_dql_lineage.lineage.processor import Processor
from airflow_dql_lineage.lineage.relations import Relation


@cache
def _no_project() -> tuple[Manifest, Processor]:
    return Manifest({"metadata": {}}), Processor("")


def table_facets(dataset: Dataset, table: Table | None) -> Facets:
    """`dataSource`, and `schema` and `documentation` as far as the table is known."""
    return dataset_facets(Relation(dataset, None, table), *_no_project())
