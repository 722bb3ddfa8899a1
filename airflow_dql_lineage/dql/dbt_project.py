"""The dbt project under a DQL project: its manifest, and the names and columns of its tables."""

import fcntl
import hashlib
import logging
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, Self, TypeVar

from airflow_dql_lineage.lineage.artifacts import ArtifactError, read_artifact, read_catalog
from airflow_dql_lineage.lineage.catalog import Catalog, Describe
from airflow_dql_lineage.lineage.identity import Renames
from airflow_dql_lineage.lineage.manifest import Json, Manifest
from airflow_dql_lineage.lineage.naming import Warehouse
from airflow_dql_lineage.lineage.relations import Relations

log = logging.getLogger(__name__)

Result = TypeVar("Result")


@dataclass(frozen=True)
class DbtProject:
    manifest: Manifest
    relations: Relations

    @classmethod
    def from_artifacts(cls, folder: Path, target: Path, dataset_namespace: str, renames: Renames | None = None) -> Self:
        """Without dbt or a warehouse. Columns come from catalog.json, if there is one."""
        manifest = Manifest(read_artifact(target / "manifest.json"))
        connection = {"type": manifest.metadata.get("adapter_type") or "unknown"}
        warehouse = Warehouse(connection, (), renames, dataset_namespace)
        catalog = Catalog(None, warehouse.ignores_case, _stored_tables(target))
        return cls(manifest, Relations(warehouse, catalog, folder.absolute()))


def _stored_tables(target: Path) -> list[Json]:
    try:
        return read_catalog(target)
    except ArtifactError as error:
        log.warning("%s It is not used.", error)
        return []


class DbtParse(Generic[Result]):
    """Calls `use` once `dbt parse` is done, while dbt's adapter still answers. It is the dbt runner's listener."""

    def __init__(self, folder: Path, cache_dir: Path, renames: Renames, use: Callable[[DbtProject], Result]) -> None:
        self._folder, self._renames, self._use = folder, renames, use
        # The folder lasts, so that dbt parses only what has changed.
        self._target = cache_dir / "snapshots" / hashlib.sha256(bytes(folder)).hexdigest()[:16]
        self._plan: tuple[Json, Describe] | None = None
        self._results: list[Result] = []

    @property
    def flags(self) -> list[str]:
        """For `dbt parse`."""
        return ["--write-json", "--target-path", str(self._target)]

    def run(self, run_dbt: Callable[[Any], object]) -> Result:
        try:
            self._target.mkdir(mode=0o700, parents=True, exist_ok=True)
            lock = (self._target / "lock").open("w")
        except OSError as error:
            raise ArtifactError(f"The cache folder {self._target} cannot be written: {error.strerror}.") from None
        with lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            (self._target / "manifest.json").unlink(missing_ok=True)
            run_dbt(self)
        if not self._results:
            raise ArtifactError(f"dbt parsed {self._folder}, but did not say where its tables are. See its log.")
        return self._results[0]

    def started(self) -> None:
        pass

    def planned(self, plan: Json, describe: Describe) -> None:
        self._plan = plan, describe

    def finished(self, results: list[Json]) -> None:
        pass

    def ended(self) -> None:
        file = self._target / "manifest.json"
        # Where it is missing, the runner raises dbt's own error.
        if self._plan and file.exists():
            (plan, describe), manifest = self._plan, Manifest(read_artifact(file))
            logical = (plan["connection"]["type"], manifest.metadata.get("project_name") or "dbt", plan["target"])
            warehouse = Warehouse(plan["connection"], logical, self._renames)
            relations = Relations(warehouse, Catalog(describe, warehouse.ignores_case), self._folder)
            self._results.append(self._use(DbtProject(manifest, relations)))
