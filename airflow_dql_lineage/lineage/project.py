"""A dbt project as lineage sees it: its manifest, and the names and columns of its tables."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

from airflow_dql_lineage.dbt.artifacts import read_artifact
from airflow_dql_lineage.dbt.profiles import as_mapping
from airflow_dql_lineage.dbt.project_files import read_mapping
from airflow_dql_lineage.dbt.results import Describe, Json, Plan
from airflow_dql_lineage.dbt.runner import DbtRunner
from airflow_dql_lineage.lineage.artifacts import read_catalog
from airflow_dql_lineage.lineage.catalog import Catalog
from airflow_dql_lineage.lineage.identity import Renames
from airflow_dql_lineage.lineage.manifest import Manifest
from airflow_dql_lineage.lineage.naming import Warehouse
from airflow_dql_lineage.lineage.relations import Relations


@dataclass(frozen=True)
class DbtProject:
    manifest: Manifest
    relations: Relations
    # Empty if it is not known.
    target: str = ""

    @classmethod
    def of_plan(
        cls,
        plan: Plan,
        folder: Path,
        describe: Describe | None,
        renames: Renames | None = None,
        stored_tables: Iterable[Json] = (),
        dataset_namespace: str = "",
    ) -> Self:
        """The project that a plan tells of. Columns come from `describe`, and else from the stored tables."""
        manifest = Manifest(plan.manifest)
        name = manifest.metadata.get("project_name") or ""
        logical = (plan.connection["type"], name or "dbt", plan.target)
        warehouse = Warehouse(plan.connection | plan.named_as, logical, renames, dataset_namespace)
        catalog = Catalog(describe, warehouse, stored_tables)
        return cls(manifest, Relations(warehouse, catalog, folder.absolute(), name), plan.target)

    @classmethod
    def from_artifacts(
        cls, folder: Path, target: Path, dataset_namespace: str, renames: Renames, manifest: Json | None = None
    ) -> Self:
        """The project in a target folder, without dbt or a warehouse. Columns come from catalog.json, if any."""
        manifest = manifest or read_artifact(target / "manifest.json")
        plan = Plan("", "", (), manifest, {"type": manifest["metadata"].get("adapter_type") or "unknown"})
        return cls.of_plan(plan, folder, None, renames, read_catalog(target), dataset_namespace)

    @cached_property
    def variables(self) -> Mapping[object, object]:
        """The vars in the project's own files."""
        files = (self.relations.project_dir / name for name in ("dbt_project.yml", "vars.yml"))
        return {key: value for file in files for key, value in as_mapping(read_mapping(file).get("vars")).items()}

    def beside(self, manifest: Json, folder: Path, stored_tables: Iterable[Json]) -> Self:
        """Another version of the project, whose tables are named and looked up as this one's are."""
        own = self.relations
        relations = Relations(own.warehouse, own.catalog.another(stored_tables), folder.absolute(), own.project.name)
        return type(self)(Manifest(manifest), relations)

    @classmethod
    @contextmanager
    def parsed(cls, runner: DbtRunner, renames: Renames) -> Iterator[Self]:
        """The project as dbt parses it now. The warehouse is within reach until the block ends."""
        with runner.parsed(with_manifest=True) as parsed:
            if parsed.error:
                raise parsed.error
            plan = replace(parsed.plan, manifest=read_artifact(parsed.target / "manifest.json"))
            yield cls.of_plan(plan, runner.invocation.project_dir, parsed.describe, renames)
