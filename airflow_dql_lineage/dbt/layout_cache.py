"""Keeps a task group's layout until something that it depends on changes. Airflow parses a DAG file for every task."""

import fcntl
import json
import logging
import os
import uuid
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from airflow_dql_lineage.dbt import watch
from airflow_dql_lineage.dbt.cache import cache_key, private_folder
from airflow_dql_lineage.version import __version__

log = logging.getLogger(__name__)

Steps = list[dict[str, Any]]

# Each group has two, and so has each value of a var that a DAG file works out anew.
FILES_KEPT = 1000


@dataclass
class Dependencies:
    """A path is noted before it is read, so that an edit made meanwhile renews the entry."""

    files: dict[str, str] = field(default_factory=dict)
    variables: list[str] | None = field(default_factory=list)

    def add(self, path: Path) -> None:
        if str(path) not in self.files:
            self.files[str(path)] = watch.files_digest([str(path)])


def cached_layout(cache_dir: Path, key: object, env: Mapping[str, str], make: Callable[[Dependencies], Steps]) -> Steps:
    """`key` holds the arguments of the group. `make` notes whatever else it depends on."""
    index = cache_dir / "layouts" / f"{cache_key(__version__, key)}.json"
    if (steps := _read(index, env)) is not None:
        return steps
    needs = Dependencies()
    try:
        lock = (private_folder(index.parent) / f"{index.stem[:2]}.lock").open("w")
    except OSError as error:
        log.warning("Each parse of this DAG file reads the dbt project anew; set [dql_lineage] cache_dir: %s", error)
        return make(needs)
    with lock:
        # A worker's tasks start together, and one of them is enough to ask dbt.
        fcntl.flock(lock, fcntl.LOCK_EX)
        if (steps := _read(index, env)) is None:
            steps = make(needs)
            _write(_entry_file(index, needs.variables, env), {"files": needs.files, "steps": steps})
            _write(index, needs.variables)
            _prune(index.parent)
    return steps


def _entry_file(index: Path, variables: list[str] | None, env: Mapping[str, str]) -> Path:
    """The index names the variables that count. Processes that differ in them each keep their own entry."""
    return index.with_stem(f"{index.stem}-{watch.env_digest(variables, env)}")


def _read(index: Path, env: Mapping[str, str]) -> Steps | None:
    try:
        file = _entry_file(index, json.loads(index.read_bytes()), env)
        entry = json.loads(file.read_bytes())
    except (OSError, ValueError):
        return None
    if any(watch.files_digest([path]) != digest for path, digest in entry["files"].items()):
        return None
    with suppress(OSError):
        os.utime(index)
        os.utime(file)
    steps: Steps = entry["steps"]
    return steps


def _write(file: Path, content: object) -> None:
    unfinished = file.with_name(f"{uuid.uuid4()}.tmp")
    unfinished.write_text(json.dumps(content))
    unfinished.replace(file)


def _prune(folder: Path) -> None:
    with suppress(OSError):
        for unused in sorted(folder.glob("*.json"), key=lambda file: file.stat().st_mtime)[:-FILES_KEPT]:
            unused.unlink()
