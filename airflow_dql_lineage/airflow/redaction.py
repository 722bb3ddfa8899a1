"""Spares the provider's redactor the two large facets, on which it would spend as much time as dbt on the model.

Column lineage holds only names, which the redactor leaves alone anyway. Of a schema, we redact the descriptions here.
"""

from typing import Any, ClassVar

import attrs
from airflow.providers.common.compat.sdk import redact
from openlineage.client.facet_v2 import column_lineage_dataset, schema_dataset

from airflow_dql_lineage.lineage.events import NodeRun
from airflow_dql_lineage.version import PRODUCER


@attrs.define
class _RedactedSchema(schema_dataset.SchemaDatasetFacet):
    _additional_skip_redact: ClassVar[list[str]] = ["fields"]


@attrs.define
class _RedactedColumnLineage(column_lineage_dataset.ColumnLineageDatasetFacet):
    _additional_skip_redact: ClassVar[list[str]] = ["fields", "dataset"]


def redact_large_facets(run: NodeRun) -> None:
    for dataset in (*run.inputs, *run.targets):
        facets: dict[str, Any] = dataset.facets or {}
        if schema := facets.get("schema"):
            for field in schema.fields:
                field.description = field.description and redact(field.description)
            facets["schema"] = _RedactedSchema(schema.fields, producer=PRODUCER)
        if lineage := facets.get("columnLineage"):
            facets["columnLineage"] = _RedactedColumnLineage(lineage.fields, lineage.dataset, producer=PRODUCER)
