"""The columns that dbt adds to a snapshot's query, and where their values come from."""

from collections.abc import Callable
from dataclasses import replace

from airflow_dql_lineage.dbt.results import Json
from airflow_dql_lineage.lineage.manifest import config
from airflow_dql_lineage.sql import ColumnTrace, Origin, Transformation

Origins = tuple[Origin, ...]

HASHED = Transformation("DIRECT", "TRANSFORMATION", masking=True)
TIME_COLUMNS = ("dbt_updated_at", "dbt_valid_from", "dbt_valid_to")


def snapshot_columns(node: Json) -> dict[str, str]:
    """dbt's name for each added column, and the name that it has in this snapshot."""
    added = ["dbt_scd_id", *TIME_COLUMNS]
    if config(node).get("hard_deletes") == "new_record":
        added.append("dbt_is_deleted")
    renamed = config(node).get("snapshot_meta_column_names") or {}
    return {name: renamed.get(name) or name for name in added}


def with_snapshot_columns(traced: ColumnTrace, node: Json, trace: Callable[[str], Origins | None]) -> ColumnTrace:
    """Add the lineage of the columns that dbt adds to a snapshot.

    `trace` gives the origins of an expression over the query's columns, or None if they are not all known.
    """
    by_name = {name.lower(): origins for name, origins in traced.columns.items()}

    def origins_of(setting: str) -> Origins | None:
        value = config(node).get(setting) or []
        found: Origins = ()
        for text in [value] if isinstance(value, str) else value:
            name = text.strip('"`').lower()
            if (origins := by_name[name] if name in by_name else trace(text)) is None:
                return None
            found += origins
        return found

    key, updated_at = origins_of("unique_key"), origins_of("updated_at")
    hashed = None if key is None or updated_at is None else tuple(map(_hashed, key + updated_at))
    sources = {"dbt_scd_id": hashed, "dbt_is_deleted": (), **dict.fromkeys(TIME_COLUMNS, updated_at)}
    added = {name.lower(): sources[role] for role, name in snapshot_columns(node).items()}

    columns, untraced = dict(traced.columns), dict(traced.untraced)
    for name in [name for name in untraced if name.lower() in added]:
        origins = added[name.lower()]
        if origins is None:
            untraced[name] = "the snapshot's unique_key or updated_at is not traced"
        else:
            columns[name] = origins
            del untraced[name]
    return replace(traced, columns=columns, untraced=untraced)


def _hashed(origin: Origin) -> Origin:
    return replace(
        origin, transformations=tuple(HASHED if how.type == "DIRECT" else how for how in origin.transformations)
    )
