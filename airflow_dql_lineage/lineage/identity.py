"""A dataset's identity, and the user's table of other identities."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path, PurePath
from typing import Any
from urllib.parse import urlsplit

from airflow_dql_lineage.errors import DqlLineageError

OBJECT_STORES = {"s3a": "s3", "s3n": "s3", "gcs": "gs"}


class DatasetNameError(DqlLineageError, ValueError):
    """A dataset's identity, or a mapping of identities, cannot be used."""


@dataclass(frozen=True)
class Dataset:
    """What a catalog knows a table or file by."""

    namespace: str
    name: str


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
        return Dataset("file", os.path.normpath(folder / text))
    url = urlsplit(text)
    # Azure's `container@account` is the only user part that is no credential.
    host = url.netloc if url.scheme.startswith(("abfs", "wasb")) and not url.password else url.netloc.rpartition("@")[2]
    host = ":".join(map(namespace_part, host.split(":")))
    return Dataset(f"{OBJECT_STORES.get(url.scheme, url.scheme)}://{host}", url.path.lstrip("/") or "/")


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


def _is_identity(value: object) -> bool:
    parts = {"namespace": value} if isinstance(value, str) else value
    return (
        isinstance(parts, Mapping)
        and bool(parts)
        and all(key in ("namespace", "name") and isinstance(part, str) and part for key, part in parts.items())
    )
