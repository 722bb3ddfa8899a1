"""The parts of `dql-manifest.json` that lineage needs.

What is not declared here is dropped on reading, so an app's members, policies and schedules cannot reach an event.
"""

from typing import Any

from msgspec import Struct, field

from airflow_dql_lineage.dql.files import ManifestError, ManifestSource, convert, read_json

FILE_NAME = "dql-manifest.json"
VERSIONS = (2, 3, "2", "3")


class Part(Struct, rename="camel", kw_only=True):
    pass


class Field(Part):
    name: str
    type: str | None = None
    description: str = ""


class Block(Part):
    name: str
    file_path: str = ""
    status: str = ""
    owner: str = ""
    description: str = ""
    sql: str = ""
    table_dependencies: list[str] = field(default_factory=list)
    ref_dependencies: list[str] = field(default_factory=list)
    metric_ref: str = ""
    metrics_ref: list[str] = field(default_factory=list)
    dimensions_ref: list[str] = field(default_factory=list)
    datalex_contract: str = ""
    declared_outputs: list[str] = field(default_factory=list)
    output_contract: list[Field] = field(default_factory=list)


class Cell(Part):
    source: str = ""
    table_dependencies: list[str] = field(default_factory=list)
    block_name: str = ""
    binding_path: str = ""


class Notebook(Part):
    title: str = ""
    owner_domain: str = ""
    cells: list[Cell] = field(default_factory=list)


class Dashboard(Part):
    id: str
    app_id: str
    title: str = ""
    description: str = ""
    block_ids: list[str] = field(default_factory=list)
    # Despite its name, this too holds the names of blocks.
    block_path_refs: list[str] = field(default_factory=list)
    unresolved_refs: list[str] = field(default_factory=list)


class AppNotebook(Part):
    path: str


class App(Part):
    name: str = ""
    description: str = ""
    owners: list[str] = field(default_factory=list)
    notebooks: list[AppNotebook] = field(default_factory=list)


class Domain(Part):
    owner: str = ""


class Semantic(Part):
    """A metric or a dimension."""

    name: str
    table: str = ""
    sql: str = ""
    type: str = ""
    metric_type: str = ""
    qualified_name: str = ""


class DbtModel(Part):
    """A model or source. Version 2 has its parts, columns and parents; version 3 only its `relation`."""

    unique_id: str
    name: str
    database: str | None = None
    schema: str | None = None
    relation: str = ""
    description: str = ""
    depends_on: list[str] = field(default_factory=list)
    columns: list[Field] = field(default_factory=list)


class DbtDag(Part):
    models: list[DbtModel] = field(default_factory=list)


class DbtImport(Part):
    dbt_dag: DbtDag = field(default_factory=DbtDag)


class DbtProvenance(Part):
    nodes: dict[str, DbtModel] = field(default_factory=dict)


class Diagnostic(Part):
    severity: str = ""
    message: str = ""
    file_path: str = ""


class DqlManifest(Part):
    blocks: dict[str, Block]
    project: str = "project"
    project_root: str = ""
    dql_version: str = "unknown"
    block_declarations: list[Block] = field(default_factory=list)
    notebooks: dict[str, Notebook] = field(default_factory=dict)
    dashboards: dict[str, Dashboard] = field(default_factory=dict)
    apps: dict[str, App] = field(default_factory=dict)
    domains: dict[str, Domain] = field(default_factory=dict)
    metrics: dict[str, Semantic] = field(default_factory=dict)
    dimensions: dict[str, Semantic] = field(default_factory=dict)
    dbt_import: DbtImport = field(default_factory=DbtImport)
    dbt_provenance: DbtProvenance = field(default_factory=DbtProvenance)
    diagnostics: list[Diagnostic] = field(default_factory=list)

    @property
    def dbt_models(self) -> list[DbtModel]:
        return self.dbt_import.dbt_dag.models or list(self.dbt_provenance.nodes.values())


def read_manifest(source: ManifestSource) -> DqlManifest:
    label, content = read_json(source, FILE_NAME, "dql compile")
    if "manifestVersion" not in content or "blocks" not in content:
        raise ManifestError(f"{label} is not a DQL manifest: {_what_it_is(content)}. `dql compile` writes {FILE_NAME}.")
    if (version := content["manifestVersion"]) not in VERSIONS:
        raise ManifestError(f"{label} has the unknown manifest version {version!s:.20}. We read versions 2 and 3.")
    return convert(label, content, DqlManifest)


def _what_it_is(content: dict[str, Any]) -> str:
    if "datalexVersion" in content:
        return "it is DataLex's"
    if "nodes" in content and "metadata" in content:
        return "it is dbt's"
    return "it has no `blocks`" if "manifestVersion" in content else "it has no `manifestVersion`"
