"""A dataset's identity, and the user's table of other identities."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePath
from typing import Any, Self
from urllib.parse import urlsplit

from airflow_dql_lineage import settings
from airflow_dql_lineage.errors import DqlLineageError
from airflow_dql_lineage.urls import with_users_masked, without_credentials

Fields = Iterable[str | tuple[str, str | None]] | Mapping[str, str | None]

# Marquez takes a column without a type for a new one in each event, and then cannot show its lineage.
UNKNOWN_TYPE = "UNKNOWN"
OBJECT_STORES = {"s3a": "s3", "s3n": "s3", "gcs": "gs"}
_SECRET_SETTING = re.compile(
    r"\?[\w.%-]+=|(?:^|[;&#\s])(?:password|pwd|\w*token|\w*secret|accountkey)\s*=", re.IGNORECASE
)


class DatasetNameError(DqlLineageError, ValueError):
    """A dataset's identity, or a mapping of identities, cannot be used."""


@dataclass(frozen=True)
class Dataset:
    """What a catalog knows a table or file by. Two are equal if their namespaces and names are.

    `fields` are its columns: names, (name, type) pairs, or a mapping of names to types. `facets` are OpenLineage's.
    """

    namespace: str
    name: str
    fields: Fields = field(default=(), compare=False, repr=False)
    facets: Mapping[str, Any] = field(default_factory=dict, compare=False, repr=False)

    @classmethod
    def logical(cls, logical_id: str, fields: Fields = ()) -> Self:
        """A dataset whose place is left to the emitter's `datasets`."""
        return cls("", logical_id, fields)


def namespace_part(text: str) -> str:
    """Spell other characters than Marquez accepts as `=` and their bytes in hex. It refuses `%`, and splits at `:`."""
    return re.sub(r"[^A-Za-z0-9_./@+;-]", lambda found: "".join(f"={byte:02X}" for byte in found[0].encode()), text)


def logical_namespace(*parts: str) -> str:
    """For a place that we cannot establish. No warehouse has this scheme, so nothing merges by accident."""
    return f"logical://{namespace_part('/'.join(parts))}"


def file_dataset(location: str | PurePath, folder: Path) -> Dataset:
    """A local file, relative to the folder, or a URL without its credentials and query."""
    text = str(location).removeprefix("file://")
    if "://" not in text:
        return Dataset("file", os.path.normpath(folder / (Path(text).expanduser() if text.startswith("~/") else text)))
    url = urlsplit(without_credentials(text))
    host = ":".join(map(namespace_part, url.netloc.split(":")))
    return Dataset(f"{OBJECT_STORES.get(url.scheme, url.scheme)}://{host}", url.path.lstrip("/") or "/")


def check_identity(namespace: str, name: str) -> None:
    """Refuse what holds a credential or a signed URL. The message does not quote it."""
    for text in (namespace, name):
        address = "".join(text.split())
        if with_users_masked(address) != address or _SECRET_SETTING.search(text):
            raise DatasetNameError(
                "A dataset's namespace or name holds credentials or a URL's query. Give the place alone, "
                'as in Dataset("postgres://db.internal:5432", "shop.public.orders") or Dataset("s3://bucket", "key").'
            )


class Renames:
    """Maps a namespace to another, or one dataset, written `namespace/name`, to another namespace and name."""

    def __init__(self, mapping: Any = None) -> None:
        mapping = mapping or {}
        if not isinstance(mapping, Mapping) or not all(map(_is_identity, mapping.values())):
            raise DatasetNameError(
                'dataset_names must be a JSON object whose values are a namespace, or {"namespace": ..., "name": ...}.'
            )
        self._mapping = {old: {"namespace": new} if isinstance(new, str) else new for old, new in mapping.items()}

    def apply(self, dataset: Dataset) -> Dataset:
        changes = {
            **self._mapping.get(dataset.namespace, {}),
            **self._mapping.get(f"{dataset.namespace}/{dataset.name}", {}),
        }
        return replace(dataset, **changes)


def configured_renames() -> Renames:
    """The `dataset_names` setting, so that all producers rename alike."""
    return Renames(settings.dataset_names())


def _is_identity(value: object) -> bool:
    parts = {"namespace": value} if isinstance(value, str) else value
    return (
        isinstance(parts, Mapping)
        and bool(parts)
        and all(key in ("namespace", "name") and isinstance(part, str) and part for key, part in parts.items())
    )
