"""Our own facets. Their JSON Schemas are in `schemas/`."""

from collections.abc import Sequence

import attrs
from openlineage.client.facet_v2 import DatasetFacet, InputDatasetFacet, JobFacet, RunFacet, extraction_error_run

from airflow_dql_lineage.version import PRODUCER

SCHEMAS = "urn:airflow-dql-lineage:facets:1-0-0"


@attrs.define
class DbtSummaryRunFacet(RunFacet):
    """What one dbt command did, on the run of the task that gave it."""

    invocation_id: str
    status_counts: dict[str, int]
    failed: list[str]
    warned: list[str]
    skipped: list[str]
    columns: int
    columns_traced: int

    @staticmethod
    def _get_schema() -> str:
        return f"{SCHEMAS}/DbtSummaryRunFacet.json"


@attrs.define
class DbtResultRunFacet(RunFacet):
    """dbt's own word on a node's run, which tells more than COMPLETE or FAIL."""

    status: str
    batches_written: int | None = None
    batches_failed: int | None = None
    query_digest: str | None = None

    @staticmethod
    def _get_schema() -> str:
        return f"{SCHEMAS}/DbtResultRunFacet.json"


@attrs.define
class DbtTargetRunFacet(RunFacet):
    """The project and target that a run belongs to. `id` also tells apart targets of one name in different places."""

    id: str
    project_name: str
    name: str

    @staticmethod
    def _get_schema() -> str:
        return f"{SCHEMAS}/DbtTargetRunFacet.json"


@attrs.define
class DbtProjectRunFacet(RunFacet):
    """The nodes that the project has, selected or not, so that a reader can tell which have been deleted."""

    target_id: str
    nodes: str

    @staticmethod
    def _get_schema() -> str:
        return f"{SCHEMAS}/DbtProjectRunFacet.json"


@attrs.define
class SkippedNodes:
    cause: str
    unique_id: str | None
    nodes: str


@attrs.define
class SkippedRelation:
    unique_id: str
    namespace: str
    name: str
    parents: list[str]


@attrs.define
class DbtSkippedRunFacet(RunFacet):
    """The selected relations that a command did not build, by cause. They have no runs that could say so."""

    target_id: str
    groups: list[SkippedNodes]
    # Those nearest to the failure, with their datasets, since no other event tells of one that has never been built.
    relations: list[SkippedRelation]

    @staticmethod
    def _get_schema() -> str:
        return f"{SCHEMAS}/DbtSkippedRunFacet.json"


@attrs.define
class DbtResourceDatasetFacet(DatasetFacet):
    """The dbt node behind a dataset. Its id is the same in every environment."""

    unique_id: str

    @staticmethod
    def _get_schema() -> str:
        return f"{SCHEMAS}/DbtResourceDatasetFacet.json"


@attrs.define
class DbtHookJobFacet(JobFacet):
    """Whose hooks a job stands for: a node's id, on-run-start or on-run-end."""

    owner: str

    @staticmethod
    def _get_schema() -> str:
        return f"{SCHEMAS}/DbtHookJobFacet.json"


@attrs.define
class DbtHookInputDatasetFacet(InputDatasetFacet):
    """Marks an input of a node's run that only its hooks read."""

    @staticmethod
    def _get_schema() -> str:
        return f"{SCHEMAS}/DbtHookInputDatasetFacet.json"


def extraction_error(problems: Sequence[tuple[str, str]], total: int = 1) -> dict[str, RunFacet]:
    """The facet for what was left out, given as (subject, reason). Nothing if nothing was."""
    if not problems:
        return {}
    failed = len({subject for subject, _ in problems})
    facet = extraction_error_run.ExtractionErrorRunFacet(
        totalTasks=max(total, failed),
        failedTasks=failed,
        errors=[extraction_error_run.Error(errorMessage=reason, task=subject) for subject, reason in problems],
        producer=PRODUCER,
    )
    return {"extractionError": facet}
