"""Reads a manifest, from a file or from its parsed content, and says what is wrong with it."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from airflow_dql_lineage.errors import DqlLineageError

ManifestSource = str | os.PathLike[str] | Mapping[str, Any]
Shape = TypeVar("Shape")

MAX_BYTES = 2**30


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
    try:
        if file and file.stat().st_size > MAX_BYTES:
            raise ManifestError(f"{label} is larger than the limit of 1 GiB.")
        text = file.read_bytes() if file else json.dumps(source, default=str)
        if not text.strip():
            raise ManifestError(f"{label} is empty. `{command}` writes it.")
        content = json.loads(text, object_pairs_hook=lambda pairs: {key: one for key, one in pairs if one is not None})
    except FileNotFoundError:
        raise ManifestError(f"{label} does not exist. `{command}` writes it.") from None
    except OSError as error:
        raise ManifestError(f"{label} cannot be read: {error.strerror}.") from None
    except json.JSONDecodeError as error:
        raise ManifestError(f"{label} is truncated or is not JSON: {error}.") from None
    except UnicodeDecodeError:
        raise ManifestError(f"{label} is not JSON in UTF-8, as `{command}` writes it.") from None
    except (RecursionError, ValueError):
        raise ManifestError(
            f"{label} is not a manifest: its JSON is nested too deeply, or has a vast number."
        ) from None
    return label, content if isinstance(content, dict) else {}


def convert(label: str, content: dict[str, Any], shape: type[Shape]) -> Shape:
    try:
        return msgspec.convert(content, shape, strict=False)
    except msgspec.ValidationError as error:
        raise ManifestError(f"{label} is damaged: {error}.") from None
