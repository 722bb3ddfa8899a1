"""DQL and DataLex manifests to lineage. docs/dql.md has the names and the rules."""

from airflow_dql_lineage.dql.api import SnapshotResult, build_events_from_manifest, emit_project_snapshot
from airflow_dql_lineage.dql.files import ManifestError

__all__ = ["ManifestError", "SnapshotResult", "build_events_from_manifest", "emit_project_snapshot"]
