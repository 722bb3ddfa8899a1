"""The snapshot as two functions."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any, Protocol

from openlineage.client.event_v2 import RunEvent

from airflow_dql_lineage import settings
from airflow_dql_lineage.dql.files import ManifestSource
from airflow_dql_lineage.dql.snapshot import DqlProject, Snapshot
from airflow_dql_lineage.lineage.events import Parent
from airflow_dql_lineage.lineage.identity import DatasetNameError, check_identity, configured_renames
from airflow_dql_lineage.lineage.project import DbtProject


class Emitter(Protocol):
    """What `create_emitter` returns."""

    @property
    def enabled(self) -> bool: ...

    @property
    def namespace(self) -> str: ...

    @property
    def parent(self) -> Parent | None: ...

    def emit_all(self, events: Iterable[RunEvent]) -> Any: ...


@dataclass(frozen=True)
class SnapshotResult:
    """An event counts once for each destination."""

    delivered: int = 0
    # In the outbox, to be sent later.
    waiting: int = 0
    # Refused by the receiver, and kept in the outbox.
    set_aside: int = 0
    # Neither stored nor delivered.
    lost: int = 0
    problems: list[str] = field(default_factory=list)


def build_events_from_manifest(
    manifest: ManifestSource,
    *,
    namespace: str | None = None,
    block_statuses: Iterable[str] | None = None,
    datalex: ManifestSource | None = None,
    dbt_project: str | os.PathLike[str] | None = None,
    dataset_namespace: str | None = None,
    event_time: datetime | None = None,
) -> list[RunEvent]:
    """The events of a DQL project's snapshot. What cannot be established is logged, and noted in the events.

    :param manifest: `dql-manifest.json`: its path, its folder, or its parsed content.
    :param namespace: Of the jobs and of DQL's datasets. By default $OPENLINEAGE_NAMESPACE, or `dql`.
    :param block_statuses: Which blocks to report. By default the certified ones; `all` picks every block.
    :param datalex: `datalex-manifest.json`, given likewise. By default the one beside the manifest.
    :param dbt_project: A dbt project with `target/manifest.json`, or that folder, for the models' physical names.
    :param dataset_namespace: The warehouse of `dbt_project`, as in `postgres://db.internal:5432`.
    :param event_time: By default, now.
    """
    namespace = namespace or settings.client_namespace() or settings.DQL_NAMESPACE
    snapshot = _take(manifest, namespace, block_statuses, datalex, dbt_project, dataset_namespace)
    return list(snapshot.events(None, event_time))


def emit_project_snapshot(
    emitter: Emitter,
    manifest: ManifestSource,
    *,
    namespace: str | None = None,
    block_statuses: Iterable[str] | None = None,
    datalex: ManifestSource | None = None,
    dbt_project: str | os.PathLike[str] | None = None,
    dataset_namespace: str | None = None,
    event_time: datetime | None = None,
) -> SnapshotResult:
    """Send the events of `build_events_from_manifest`, by default in the emitter's namespace."""
    if not emitter.enabled:
        return SnapshotResult()
    snapshot = _take(manifest, namespace or emitter.namespace, block_statuses, datalex, dbt_project, dataset_namespace)
    tally = emitter.emit_all(snapshot.events(emitter.parent, event_time))
    return SnapshotResult(tally.delivered, tally.waiting, tally.set_aside, tally.lost, snapshot.problems)


def _take(
    manifest: ManifestSource,
    namespace: str,
    block_statuses: Iterable[str] | None,
    datalex: ManifestSource | None,
    dbt_project: str | os.PathLike[str] | None,
    dataset_namespace: str | None,
) -> Snapshot:
    project, dbt = DqlProject.read(manifest, datalex), None
    if bool(dbt_project) != bool(dataset_namespace):
        raise DatasetNameError(
            "dbt_project and dataset_namespace go together, since dbt's manifest does not name its warehouse. "
            "DqlSnapshotOperator and `dql-lineage snapshot` find it from dbt's profile."
        )
    if dbt_project and dataset_namespace:
        check_identity(dataset_namespace, "")
        folder = Path(dbt_project).expanduser()
        target = folder if (folder / "manifest.json").exists() else folder / "target"
        dbt = DbtProject.from_artifacts(folder, target, dataset_namespace, configured_renames())
    snapshot = Snapshot(project, namespace, block_statuses, dbt)
    snapshot.log_problems()
    return snapshot
