"""OpenLineage's facets that its older libraries lack, or have with fewer fields.

Airflow's constraints pin those libraries. With classes of our own, an event says the same under each of them.
"""

from typing import Any, ClassVar

import attrs
from openlineage.client.facet_v2 import DatasetFacet, InputDatasetFacet, RunFacet
from openlineage.client.utils import RedactMixin
from openlineage.common.schema import GITHUB_LOCATION

_SPEC = "https://openlineage.io/spec/facets"


@attrs.define
class TestExecution(RedactMixin):
    name: str
    status: str
    severity: str
    type: str
    description: str | None = None
    expected: str | None = None
    actual: str | None = None
    content: str | None = None
    contentType: str | None = None  # noqa: N815 - the spec's name


@attrs.define
class TestRunFacet(RunFacet):
    tests: list[TestExecution]

    @staticmethod
    def _get_schema() -> str:
        return f"{_SPEC}/1-0-2/TestRunFacet.json#/$defs/TestRunFacet"


@attrs.define
class Assertion(RedactMixin):
    assertion: str
    success: bool
    column: str | None
    severity: str
    name: str
    description: str | None
    expected: str | None
    actual: str | None

    _skip_redact: ClassVar[list[str]] = ["column"]


@attrs.define
class DataQualityAssertionsDatasetFacet(InputDatasetFacet):
    assertions: list[Assertion]

    @staticmethod
    def _get_schema() -> str:
        return f"{_SPEC}/1-2-0/DataQualityAssertionsDatasetFacet.json#/$defs/DataQualityAssertionsDatasetFacet"


@attrs.define
class DbtModelDatasetFacet(DatasetFacet):
    config: dict[str, Any]

    @staticmethod
    def _get_schema() -> str:
        return f"{GITHUB_LOCATION}dbt-model-dataset-facet.json"


@attrs.define
class DbtExposuresDatasetFacet(DatasetFacet):
    exposures: list[dict[str, Any]]

    @staticmethod
    def _get_schema() -> str:
        return f"{GITHUB_LOCATION}dbt-exposures-dataset-facet.json"
