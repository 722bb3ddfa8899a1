"""Keeps a task group's layout until something that it depends on changes. Airflow parses a DAG file for every task."""

import fcntl
import json
import logging
import os
import uuid
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from airflow_dql_lineage.dbt.cache import cache_key, private_folder
from airflow_dql_lineage.group import dependencies
from airflow_dql_lineage.version import __version__

log = logging.getLogger(__name__)

# The group's tasks under "steps", and the project's on-run hooks under "hooks".
Layout = dict[str, Any]

# Each group has two, and so has each value of a var that a DAG file works out anew.
FILES_KEPT = 1000


@dataclass
class Dependencies:
    """A path is noted before it is read, so that an edit made meanwhile renews the entry."""

    files: dict[str, str] = field(default_factory=dict)
    variables: list[str] | None = field(default_factory=list)

    def add(self, path: Path) -> None:
        if str(path) not in self.files:
            self.files[str(path)] = dependencies.files_digest([str(path)])


def cached_layout(
    cache_dir: Path, key: object, env: Mapping[str, str], make: Callable[[Dependencies], Layout]
) -> Layout:
    """`key` holds the arguments of the group. `make` notes whatever else it depends on.

    A cache that cannot be written, as on a full disk, is skipped.
    """
    index = cache_dir / "layouts" / f"{cache_key(__version__, key)}.json"
    if (layout := _read(index, env)) is not None:
        return layout
    needs = Dependencies()
    with ExitStack() as stack:
        with suppress(OSError):
            # A worker's tasks start together, and one of them is enough to ask dbt.
            lock = stack.enter_context((private_folder(index.parent) / f"{index.stem[:2]}.lock").open("w"))
            fcntl.flock(lock, fcntl.LOCK_EX)
        if (layout := _read(index, env)) is not None:
            return layout
        layout = make(needs)
        try:
            _write(_entry_file(index, needs.variables, env), {"files": needs.files, "layout": layout})
            _write(index, needs.variables)
        except OSError as error:
            log.warning("Each parse reads the dbt project anew while [dql_lineage] cache_dir takes no file: %s", error)
        _prune(index.parent)
    return layout


def _entry_file(index: Path, variables: list[str] | None, env: Mapping[str, str]) -> Path:
    """The index names the variables that count. Processes that differ in them each keep their own entry."""
    return index.with_stem(f"{index.stem}-{dependencies.env_digest(variables, env)}")


def _read(index: Path, env: Mapping[str, str]) -> Layout | None:
    try:
        file = _entry_file(index, json.loads(index.read_bytes()), env)
        entry = json.loads(file.read_bytes())
    except (OSError, ValueError):
        return None
    if any(dependencies.files_digest([path]) != digest for path, digest in entry["files"].items()):
        return None
    with suppress(OSError):
        os.utime(index)
        os.utime(file)
    layout: Layout = entry["layout"]
    return layout


def _write(file: Path, content: object) -> None:
    unfinished = file.with_name(f"{uuid.uuid4()}.tmp")
    try:
        unfinished.write_text(json.dumps(content))
        unfinished.replace(file)
    finally:
        unfinished.unlink(missing_ok=True)


def _prune(folder: Path) -> None:
    with suppress(OSError):
        for unused in sorted(folder.glob("*.json"), key=lambda file: file.stat().st_mtime)[:-FILES_KEPT]:
            unused.unlink()
