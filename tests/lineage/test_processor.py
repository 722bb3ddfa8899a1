"""What must not depend on the release of OpenLineage's libraries. `make test-versions` runs this on the oldest too."""

import pytest
from openlineage.client.serde import Serde

from airflow_dql_lineage.lineage.processor import Processor

FABRIC = "datawarehouse.fabric.microsoft.com"


@pytest.mark.parametrize(
    ("adapter", "profile", "namespace"),
    [
        ("fabric", {"server": f"ABC.z4f.{FABRIC}", "port": 1433}, f"fabric-warehouse://abc.{FABRIC}"),
        ("fabric", {"server": f"abc.{FABRIC}", "port": 1500}, f"fabric-warehouse://abc.{FABRIC}:1500"),
        ("presto", {"host": "lake", "port": 8080}, "presto://lake:8080"),
    ],
)
def test_namespace(adapter, profile, namespace):
    assert Processor(adapter).namespace(profile) == namespace


def test_a_bigquery_job_is_named_with_its_project_and_location():
    assert Processor("bigquery").query_id({"project_id": "shop", "location": "EU", "job_id": "j1"}) == "shop:EU.j1"


def test_an_incremental_model_is_described_without_its_sql():
    config = {
        "materialized": "incremental",
        "incremental_strategy": "merge",
        "unique_key": ["id", "coalesce(code, 'x')"],
        "incremental_predicates": ["day > '2024-01-01'"],
        "partition_by": {"field": "day", "data_type": "date"},
        "full_refresh": False,
        "group": None,
    }
    assert Serde.to_dict(Processor.model_facets({"config": config})["dbt_model"])["config"] == {
        "materialized": "incremental",
        "incremental": {
            "strategy": "merge",
            "unique_key": ["id"],
            "partition_by": {"field": "day", "data_type": "date"},
            "full_refresh": False,
        },
    }
