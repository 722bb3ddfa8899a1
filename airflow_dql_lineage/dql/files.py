"""Reads a manifest, from a file or from its parsed content, and says what is wrong with it."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from airflow_dql_lineage import disk
from airflow_dql_lineage.errors import DqlLineageError

ManifestSource = str | os.PathLike[str] | Mapping[str, Any]
Shape = TypeVar("Shape")


class ManifestError(DqlLineageError):
    """A DQL or DataLex manifest is missing, damaged, or of another kind or version."""


def locate(source: ManifestSource, usual_name: str) -> Path | None:
    """The file, which may be given by its folder. None for parsed content."""
    if isinstance(source, Mapping):
        return None
    path = Path(source).expanduser()
    return path / usual_name if path.is_dir() else path


def read_json(source: ManifestSource, usual_name: str, command: str) -> tuple[str, dict[str, Any]]:
    """What to call it in messages, and its content without nulls. `command` is the one that writes the file."""
    file = locate(source, usual_name)
    label = str(file or f"The given {usual_name}")
    if file:
        content = disk.read_json(file, ManifestError, f"`{command}` writes it.", object_pairs_hook=_without_nulls)
    else:
        try:
            content = json.loads(json.dumps(source, default=str), object_pairs_hook=_without_nulls)
        except (RecursionError, ValueError):
            raise ManifestError(f"{label} is nested too deeply, or holds itself.") from None
    return label, content if isinstance(content, dict) else {}


def _without_nulls(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    return {key: value for key, value in pairs if value is not None}


def convert(label: str, content: dict[str, Any], shape: type[Shape]) -> Shape:
    try:
        return msgspec.convert(content, shape, strict=False)
    except msgspec.ValidationError as error:
        raise ManifestError(f"{label} is damaged: {error}.") from None
