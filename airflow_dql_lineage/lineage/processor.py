"""What we take from OpenLineage's dbt processor, so that our names and facets are the ones receivers know.

No other module imports that library. Its own loop is not used: it needs a finished run, stops at ephemeral models,
leaves out seeds, and puts SQL and `meta` into events.
"""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import attrs
from openlineage.common.provider.dbt import facets
from openlineage.common.provider.dbt.processor import DbtArtifactProcessor, ModelNode, expected_from_test_config

from airflow_dql_lineage.dbt.results import Json
from airflow_dql_lineage.version import PRODUCER

__all__ = ["Processor", "expected_from_test_config"]


class Processor(DbtArtifactProcessor):  # type: ignore[misc]
    def __init__(self, adapter: str) -> None:
        super().__init__(producer=PRODUCER, job_namespace="")
        with suppress(NotImplementedError):
            self.extract_adapter_type({"type": adapter})

    def namespace(self, profile: Mapping[str, Any]) -> str:
        """Unlike `extract_dataset_namespace`, this never calls AWS. Raises for a profile that it cannot name."""
        return str(self.extract_namespace(dict(profile)))

    def query_id(self, response: Json) -> str | None:
        found = self.get_query_id({"adapter_response": response}) if response else None
        return str(found) if found else None

    def model_facets(self, node: Json) -> Json:
        """How the relation is materialised."""
        described = ModelNode(type=node["resource_type"], metadata_node={**node, "columns": {}, "meta": {}})
        facet = self.extract_dataset_data(described, None, has_facets=True)[2].get("dbt_model")
        if facet and facet.config.incremental:
            facet.config.incremental.incremental_predicates = None  # These are SQL.
            facet.config.incremental.unique_key = [
                key for key in facet.config.incremental.unique_key or () if key.isidentifier()
            ] or None
        return {"dbt_model": attrs.evolve(facet, producer=PRODUCER)} if facet else {}

    @staticmethod
    def exposures_facet(exposures: list[Json]) -> Any:
        return facets.DbtExposuresDatasetFacet(exposures=exposures, producer=PRODUCER)

    @staticmethod
    def node_facet(node: Json) -> Any:
        fields = ("original_file_path", "database", "schema", "alias", "unique_id")
        return facets.DbtNodeJobFacet(**{name: node.get(name) for name in fields}, producer=PRODUCER)

    @staticmethod
    def invocation_facet(metadata: Json) -> Any:
        return facets.DbtRunRunFacet(
            invocation_id=metadata["invocation_id"],
            project_name=metadata.get("project_name"),
            dbt_runtime="core",
            producer=PRODUCER,
        )
