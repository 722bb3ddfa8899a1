"""Keeps a task group's layout until something that it depends on changes. Airflow parses a DAG file for every task."""

import fcntl
import json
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

Steps = list[dict[str, Any]]

# Each group has an entry, and so has each value of a var that a DAG file works out anew.
ENTRIES = 500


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
    file = cache_dir / "layouts" / f"{cache_key(__version__, key)}.json"
    if (steps := _read(file, env)) is not None:
        return steps
    with (private_folder(file.parent) / f"{file.stem[:2]}.lock").open("w") as lock:
        # A worker's tasks start together, and one of them is enough to ask dbt.
        fcntl.flock(lock, fcntl.LOCK_EX)
        if (steps := _read(file, env)) is None:
            needs = Dependencies()
            steps = make(needs)
            entry = {**vars(needs), "env": watch.env_digest(needs.variables, env), "steps": steps}
            _write(file, json.dumps(entry))
    return steps


def _read(file: Path, env: Mapping[str, str]) -> Steps | None:
    try:
        entry = json.loads(file.read_bytes())
    except (OSError, ValueError):
        return None
    if entry["env"] != watch.env_digest(entry["variables"], env):
        return None
    if any(watch.files_digest([path]) != digest for path, digest in entry["files"].items()):
        return None
    with suppress(OSError):
        os.utime(file)
    steps: Steps = entry["steps"]
    return steps


def _write(file: Path, text: str) -> None:
    unfinished = file.with_name(f"{uuid.uuid4()}.tmp")
    unfinished.write_text(text)
    unfinished.replace(file)
    with suppress(OSError):
        for unused in sorted(file.parent.glob("*.json"), key=lambda one: one.stat().st_mtime)[:-ENTRIES]:
            unused.unlink()
