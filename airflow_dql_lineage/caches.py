"""Caches on a worker's disk: files that are read whole, and folders that are built once and then shared.

An entry is named after what it was made from, and never after where the project is, since a git bundle puts each commit
in a new folder. Adding an entry prunes its cache.
"""

import fcntl
import hashlib
import json
import os
import re
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO

from airflow_dql_lineage.disk import locked, write_atomically

# Long enough for a DAG that runs once a month.
UNUSED_SECONDS = 45 * 86400
MEGABYTE = 2**20
LITTLE_ROOM_BYTES = 64 * MEGABYTE
# In a folder that is whole. It holds the folder's size, and each process that uses the folder holds a lock on it.
READY = ".ready"

_in_use: dict[Path, IO[bytes]] = {}


def cache_key(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:16]


def read_cached(file: Path) -> bytes:
    """Read a cache's file, and mark it as used."""
    content = file.read_bytes()
    with suppress(OSError):
        os.utime(file)
    return content


def write_cached(file: Path, content: bytes, most_bytes: int) -> None:
    """Write a cache's file. If it is a new one, the cache is pruned to `most_bytes`."""
    is_new = not file.exists()
    write_atomically(file, content)
    if is_new:
        prune(file.parent, most_bytes)


def build_once(folder: Path, build: Callable[[int], bool | None], most_bytes: int | None = None) -> Path:
    """Fill the folder unless that has been done, and keep it from being pruned for as long as this process lives.

    Others wait meanwhile, and a half-built folder is started afresh. `build` gets the lock's descriptor: a child that
    inherits it keeps others out even if this process is killed. If `build` returns False, the folder is of no use to
    others, and the next caller builds it again. With `most_bytes`, a build prunes the cache to that size.
    """
    if _start_using(folder):
        return folder
    with locked(_build_lock(folder)) as lock:
        if not _start_using(folder):
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            if build(lock) is not False:
                write_atomically(folder / READY, str(_size_of(folder)).encode())
                # An environment may be built by one user, as in an image, for another.
                (folder / READY).chmod(0o644)
                _start_using(folder)
            if most_bytes is not None:
                prune(folder.parent, most_bytes, only_built=True)
    return folder


def prune(cache: Path, most_bytes: int, *, only_built: bool = False) -> None:
    """Remove the entries that have long been unused, and then the least recently used until the cache fits.

    The newest entry always stays, and so does a folder that is in use or being built. `only_built` spares all that
    `build_once` has not made, since a user may keep environments in a folder that holds other things.
    """
    entries = []
    with suppress(OSError):
        for entry in (one for one in cache.iterdir() if re.match(r"[0-9a-f]{16}(?!\w|\.lock)", one.name)):
            with suppress(OSError, ValueError):
                if not only_built or _build_lock(entry).exists():
                    entries.append((*_last_use_and_size(entry), entry))
    total = 0
    for place, (used_at, size, entry) in enumerate(sorted(entries, reverse=True)):
        total += size
        if place and (total > most_bytes or used_at < time.time() - UNUSED_SECONDS):
            with suppress(OSError):
                _remove(entry)
                total -= size


def is_full(folder: Path) -> bool:
    """Whether the folder's disk has so little room that a failed write may be due to that."""
    return shutil.disk_usage(folder).free < LITTLE_ROOM_BYTES


def _start_using(folder: Path) -> bool:
    """Take a shared lock on a whole folder, and mark it as used. False if there is no such folder."""
    ready = folder / READY
    try:
        mark = ready.open("rb")
    except FileNotFoundError:
        return False
    fcntl.flock(mark, fcntl.LOCK_SH)
    if not os.fstat(mark.fileno()).st_nlink:  # It was pruned while we waited.
        mark.close()
        return False
    with suppress(OSError):
        os.utime(ready)
    if earlier := _in_use.get(folder):
        earlier.close()
    _in_use[folder] = mark
    return True


def _last_use_and_size(entry: Path) -> tuple[float, int]:
    if not entry.is_dir():
        status = entry.stat()
        return status.st_mtime, status.st_size
    if (ready := entry / READY).exists():
        return ready.stat().st_mtime, int(ready.read_bytes() or _size_of(entry))
    return entry.stat().st_mtime, _size_of(entry)


def _remove(entry: Path) -> None:
    """Remove an entry. Raises OSError for a folder that is in use or being built."""
    if not entry.is_dir():
        entry.unlink()
        return
    with _build_lock(entry).open("a") as building:
        fcntl.flock(building, fcntl.LOCK_EX | fcntl.LOCK_NB)
        with suppress(FileNotFoundError), (entry / READY).open("r+b") as mark:
            fcntl.flock(mark, fcntl.LOCK_EX | fcntl.LOCK_NB)
            (entry / READY).unlink()
        shutil.rmtree(entry)
        _build_lock(entry).unlink()


def _build_lock(folder: Path) -> Path:
    return folder.with_name(f"{folder.name}.lock")


def _size_of(folder: Path) -> int:
    walk = os.walk(folder)
    return sum(Path(parent, name).lstat().st_size for parent, folders, files in walk for name in (*folders, *files))
