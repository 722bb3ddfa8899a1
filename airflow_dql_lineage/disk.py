"""The plain things that we do with files: read JSON, write atomically, and lock."""

import fcntl
import json
import logging
import os
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

log = logging.getLogger(__name__)

LARGEST_JSON = 2**30


def read_json(file: Path, refuse: Callable[[str], Exception], advice: str, **options: Any) -> Any:
    """The file's content. A fault raises `refuse(message)`, and `advice` says how to get a missing or empty file."""
    try:
        size = file.stat().st_size
        if 0 < size <= LARGEST_JSON:
            return json.loads(file.read_bytes(), **options)
        problem = "is larger than the limit of 1 GiB." if size else f"is empty. {advice}"
    except FileNotFoundError:
        problem = f"does not exist. {advice}"
    except OSError as error:
        problem = f"cannot be read: {error.strerror}."
    except json.JSONDecodeError as error:
        problem = f"is truncated or is not JSON: {error}."
    except UnicodeDecodeError:
        problem = "is not JSON in UTF-8."
    except (RecursionError, ValueError):
        problem = "holds JSON that is nested too deeply, or a vast number."
    raise refuse(f"{file} {problem}")


def private_folder(path: Path) -> Path:
    """Make the folder, and any above it, for this user alone. Events and dbt's caches tell much about a project."""
    if not path.is_dir():
        private_folder(path.parent)
        path.mkdir(mode=0o700, exist_ok=True)
    return path


def write_atomically(file: Path, content: bytes) -> None:
    """Write a private file, so that a reader sees all of it or what was there before. Its folder is made if need be."""
    draft = private_folder(file.parent) / f"{secrets.token_hex(8)}.tmp"
    try:
        with open(draft, "xb", opener=lambda path, flags: os.open(path, flags, 0o600)) as stream:
            stream.write(content)
        draft.replace(file)
    except OSError:
        with suppress(OSError):
            draft.unlink()
        raise


@contextmanager
def locked(file: Path) -> Iterator[int]:
    """Hold a lock that other processes wait for, and yield its descriptor. It ends with its last holder's life."""
    while True:
        with (private_folder(file.parent) / file.name).open("a") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                log.info("Waiting for another process to finish %s", file.with_suffix(""))
                fcntl.flock(lock, fcntl.LOCK_EX)
            if os.fstat(lock.fileno()).st_nlink:  # Else it was pruned while we waited.
                yield lock.fileno()
                return
