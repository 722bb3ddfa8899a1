"""The columns that a table has after the next build, where dbt adds rows to it and does not make it anew."""

from collections.abc import Sequence
from dataclasses import dataclass

from airflow_dql_lineage.dbt.results import Json
from airflow_dql_lineage.lineage.manifest import config
from airflow_dql_lineage.sql import Column

_ON_SCHEMA_CHANGE = ("append_new_columns", "sync_all_columns", "fail")


@dataclass(frozen=True)
class FormerTable:
    """A relation as it is before the change."""

    # The last part of its name.
    label: str
    columns: tuple[Column, ...]
    is_view: bool = False
    # In lower case, the columns that its query is not known to make.
    untraced: frozenset[str] = frozenset()
    # Whether its last build has left a digest of its query.
    has_digest: bool = False
    # Whether its node now builds in another schema or database.
    is_left: bool = False


def on_schema_change(node: Json, former: FormerTable | None) -> str | None:
    """What dbt does if the node's columns are not its table's, as that config says it. None for a new table."""
    settings, is_snapshot = config(node), node["resource_type"] == "snapshot"
    if not (is_snapshot or settings.get("materialized") == "incremental") or not is_kept(node, former):
        return None
    if is_snapshot:
        return "append_new_columns"
    return settings["on_schema_change"] if settings.get("on_schema_change") in _ON_SCHEMA_CHANGE else "ignore"


def is_kept(node: Json, former: FormerTable | None) -> bool:
    """Whether the next build finds the node's table, and is not told to make it anew."""
    if not former or not former.columns or former.is_view or former.is_left:
        return False
    is_refreshed = config(node).get("full_refresh") is True and node["resource_type"] != "snapshot"
    return not is_refreshed and former.label.lower() == (node.get("alias") or node["name"]).lower().rpartition(".")[2]


def kept_columns(node: Json, made: Sequence[Column], former: FormerTable | None) -> tuple[Column, ...]:
    """The table's columns, given those that its query makes."""
    rule = on_schema_change(node, former)
    if not former or rule not in ("ignore", "append_new_columns"):
        return tuple(made)
    stored = {column.name.lower() for column in former.columns}
    return (*former.columns, *(one for one in made if rule != "ignore" and one.name.lower() not in stored))
