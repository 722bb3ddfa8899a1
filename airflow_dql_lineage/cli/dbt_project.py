"""Reads the lineage of a dbt project on disk, with the help of its profile and warehouse where they can be had."""

import logging
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Generic, TypeVar

from airflow_dql_lineage.dbt.config import ProfileConfig
from airflow_dql_lineage.dbt.environments import local_python
from airflow_dql_lineage.dbt.errors import DbtProfileError
from airflow_dql_lineage.dbt.packages import project_setting
from airflow_dql_lineage.dbt.profiles import LogFilter, find_profiles_file
from airflow_dql_lineage.dbt.runner import DbtRunner, Describe, Invocation
from airflow_dql_lineage.dbt.secrets import ProjectSecrets
from airflow_dql_lineage.errors import DqlLineageError
from airflow_dql_lineage.lineage.artifacts import ArtifactError, Artifacts, read_catalog
from airflow_dql_lineage.lineage.dbt_run import DbtRunLineage
from airflow_dql_lineage.lineage.identity import Renames
from airflow_dql_lineage.lineage.manifest import Json
from airflow_dql_lineage.lineage.masking import Masker

log = logging.getLogger(__name__)

Result = TypeVar("Result")


@dataclass(frozen=True)
class DbtProject:
    folder: Path
    target_path: Path | None = None
    profiles_dir: Path | None = None
    target: str | None = None
    dbt_executable_path: str | None = None
    dataset_namespace: str | None = None
    renames: Renames = field(default_factory=Renames)
    include_sql: bool = False

    @property
    def artifacts_dir(self) -> Path:
        """As for dbt, a relative path starts from the project."""
        given = self.target_path or os.environ.get("DBT_TARGET_PATH")
        return self.folder / (given or project_setting(self.folder, "target-path", "target"))

    def with_lineage(self, artifacts: Artifacts, use: Callable[[DbtRunLineage], Result]) -> Result:
        """Call `use` with a reader for these artifacts. The warehouse is within reach until it returns."""
        adapter = artifacts.manifest["metadata"].get("adapter_type") or "unknown"
        runner: DbtRunner | None = None

        def read(place: Json, describe: Describe | None) -> Result:
            if place["connection"]["type"] != adapter:
                raise DbtProfileError(
                    f"The run was made on {adapter}, but the profile's target '{place['target']}' is for "
                    f"{place['connection']['type']}. Name the right one with --target."
                )
            if not (self.dataset_namespace or self.target or artifacts.arguments.get("target")):
                log.info("Using the profile's default target, '%s'. --target picks another.", place["target"])
            selected = [result["unique_id"] for result in artifacts.results]
            lineage = DbtRunLineage.of_plan(
                {**place, "manifest": artifacts.manifest, "selected": selected},
                self.folder.absolute(),
                describe,
                stored_tables=self._stored_tables(),
                renames=self.renames,
                dataset_namespace=self.dataset_namespace or "",
                masker=self.masker(runner),
                include_sql=self.include_sql,
            )
            return use(lineage)

        if self.dataset_namespace:
            return read({"connection": {"type": adapter}, "target": ""}, None)
        connected = _WhenConnected(read)
        try:
            runner = DbtRunner(self.parse_command(artifacts.arguments), log.debug)
            runner.run(connected)
        except DqlLineageError as error:
            if not connected.plan:
                raise type(error)(
                    f"{error}\nWith the artifacts alone, name the warehouse with --dataset-namespace."
                ) from None
            if not connected.results:
                raise
            log.warning("The warehouse was not asked for columns. %s", error)
        return connected.results[0]

    def masker(self, runner: DbtRunner | None) -> Masker:
        """Where dbt is not run, a profile that can be found still tells of secrets."""
        if runner:
            return masker_of(ProjectSecrets.of(runner))
        text, folder = "", self.folder.absolute()
        with suppress(DbtProfileError, OSError):
            file = find_profiles_file(self.profiles_dir and self.profiles_dir / "profiles.yml", folder, os.environ)
            text = file.read_text(encoding="utf-8", errors="replace")
        return masker_of(ProjectSecrets(LogFilter(text, os.environ), folder))

    def parse_command(self, recorded: Json) -> Invocation:
        """`dbt parse` sets up the adapter and its macros, and runs nothing."""
        profiles_file = self.profiles_dir and self.profiles_dir.absolute() / "profiles.yml"
        return Invocation(
            command=["parse"],
            project_dir=self.folder.absolute(),
            python=local_python(self.dbt_executable_path),
            cache_dir=Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "dql-lineage").expanduser().absolute(),
            profile=ProfileConfig(recorded.get("profile"), self.target or recorded.get("target"), profiles_file),
            vars=recorded.get("vars"),
        )

    def _stored_tables(self) -> list[Json]:
        try:
            return read_catalog(self.artifacts_dir)
        except ArtifactError as error:
            log.warning("%s It is not used.", error)
            return []


def masker_of(secrets: ProjectSecrets) -> Masker:
    return Masker(secrets.in_text, secrets.in_name, secrets.project_dir)


class _WhenConnected(Generic[Result]):
    """A listener that does its work once dbt is done, while the driver still answers."""

    def __init__(self, work: Callable[[Json, Describe], Result]) -> None:
        self.plan: Json | None = None
        self.results: list[Result] = []
        self._work = work
        self._describe: Describe | None = None

    def started(self) -> None:
        pass

    def planned(self, plan: Json, describe: Describe) -> None:
        self.plan, self._describe = plan, describe

    def finished(self, results: list[Json]) -> None:
        pass

    def ended(self) -> None:
        if self.plan and self._describe:
            self.results.append(self._work(self.plan, self._describe))
