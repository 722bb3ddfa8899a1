"""Folders that are built once and then shared by all tasks of a worker."""

import fcntl
import hashlib
import json
import logging
import shutil
from collections.abc import Callable
from pathlib import Path

log = logging.getLogger(__name__)

LITTLE_ROOM_BYTES = 64 * 2**20


def cache_key(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:16]


def private_folder(path: Path) -> Path:
    """dbt's caches hold the values of the environment variables that a project reads."""
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    return path


def is_full(folder: Path) -> bool:
    """Whether the folder's disk has so little room that a failed write may be due to that."""
    return shutil.disk_usage(folder).free < LITTLE_ROOM_BYTES


def build_once(folder: Path, build: Callable[[int], bool | None]) -> Path:
    """Fill the folder unless that has been done. Others wait meanwhile, and a half-built one is started afresh.

    `build` gets the lock's descriptor. A child that inherits it keeps others out even if this process is killed.
    If it returns False, the folder is of no use to others, and the next caller builds it again.
    """
    ready = folder / ".ready"
    if ready.exists():
        return folder
    with (private_folder(folder.parent) / f"{folder.name}.lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            log.info("Waiting for another task to finish %s", folder)
            fcntl.flock(lock, fcntl.LOCK_EX)
        if not ready.exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            if build(lock.fileno()) is not False:
                ready.touch()
    return folder
