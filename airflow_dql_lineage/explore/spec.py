"""The parts of the OpenLineage spec that we read. Facets stay undecoded until their run is known to count."""

from datetime import datetime
from typing import Any

from msgspec import Raw, Struct

Facets = dict[str, Raw]


class Named(Struct):
    namespace: str
    name: str

    @property
    def key(self) -> tuple[str, str]:
        return self.namespace, self.name


class Dataset(Named, rename="camel"):
    facets: Facets | None = None
    input_facets: Facets | None = None
    output_facets: Facets | None = None


class Job(Named):
    facets: Facets | None = None


class Run(Struct, rename="camel"):
    run_id: str
    facets: Facets | None = None


class Event(Struct, rename="camel"):
    """A RunEvent, a JobEvent (no run) or a DatasetEvent (no job)."""

    event_time: datetime
    event_type: str | None = None
    run: Run | None = None
    job: Job | None = None
    inputs: list[Dataset] | None = None
    outputs: list[Dataset] | None = None
    dataset: Dataset | None = None


class SchemaField(Struct):
    name: str
    type: str | None = None
    description: str | None = None


class Schema(Struct):
    fields: list[SchemaField] | None = None


class Transformation(Struct, frozen=True, gc=False):
    type: str
    subtype: str | None = None
    masking: bool | None = None
    description: str | None = None


class InputField(Struct, gc=False):
    namespace: str
    name: str
    field: str
    transformations: tuple[Transformation, ...] | None = None


class OutputField(Struct, rename="camel", gc=False):
    input_fields: tuple[InputField, ...] = ()
    transformation_type: str | None = None


class ColumnLineage(Struct):
    fields: dict[str, OutputField] = {}
    dataset: list[InputField] | None = None


class Documentation(Struct):
    description: str | None = None


class Owner(Struct):
    name: str


class Ownership(Struct):
    owners: list[Owner] | None = None


class Tag(Struct):
    key: str
    value: Any = None
    field: str | None = None


class Tags(Struct):
    tags: list[Tag] | None = None


class Assertion(Struct):
    assertion: str
    success: bool
    name: str | None = None
    column: str | None = None
    severity: str | None = None


class Assertions(Struct):
    assertions: list[Assertion] = []


class Statistics(Struct, rename="camel"):
    row_count: int | None = None


class JobType(Struct, rename="camel"):
    job_type: str | None = None
    integration: str | None = None


class RunRef(Struct, rename="camel"):
    run_id: str = ""


class Parent(Struct):
    job: Named | None = None
    run: RunRef | None = None
    root: "Parent | None" = None

    @property
    def run_id(self) -> str:
        return self.run.run_id if self.run else ""


class AirflowIds(Struct, frozen=True):
    """Any of the parts of the `airflow` facet. Each has some of these."""

    dag_id: str | None = None
    run_id: str | None = None
    task_id: str | None = None
    map_index: int | None = None
    try_number: int | None = None


class Airflow(Struct, rename="camel"):
    dag: AirflowIds = AirflowIds()
    dag_run: AirflowIds = AirflowIds()
    task: AirflowIds = AirflowIds()
    task_instance: AirflowIds = AirflowIds()


class ErrorMessage(Struct):
    message: str | None = None


class DbtRun(Struct):
    invocation_id: str | None = None
    project_name: str | None = None


class DbtTarget(Struct):
    id: str = ""
    project_name: str = ""
    name: str = ""


class DbtProject(Struct):
    target_id: str = ""
    nodes: bytes = b""


class SkippedNodes(Struct):
    cause: str
    nodes: bytes
    unique_id: str | None = None


class SkippedRelation(Named):
    unique_id: str
    parents: list[str] = []


class DbtSkipped(Struct):
    target_id: str = ""
    groups: list[SkippedNodes] = []
    relations: list[SkippedRelation] = []


class DbtNode(Struct):
    unique_id: str | None = None
    database: str | None = None
    schema: str | None = None


class DbtResult(Struct):
    query_digest: str | None = None


class DbtHook(Struct):
    owner: str = ""


class HookWords(Struct):
    words: dict[str, frozenset[str]] = {}


class DbtConfig(Struct, frozen=True):
    materialized: str | None = None


class DbtModel(Struct):
    config: DbtConfig = DbtConfig()


class Exposure(Struct):
    unique_id: str
    type: str | None = None
    url: str | None = None
    owners: list[str] | None = None


class Exposures(Struct):
    exposures: list[Exposure] = []
