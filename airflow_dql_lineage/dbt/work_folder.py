"""A temporary folder that does not outlive its task, even if the task is killed."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from airflow_dql_lineage.dbt.driver.leftovers import PREFIX, remove_abandoned


@contextmanager
def work_folder() -> Iterator[Path]:
    """Yield a new private folder, and remove it afterwards.

    If only the task is killed, dbt's process removes the folder as it stops. If both are, the next task does.
    """
    remove_abandoned(Path(tempfile.gettempdir()))
    folder, lock = _new_locked_folder()
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        os.close(lock)


def _new_locked_folder() -> tuple[Path, int]:
    """Make a folder and lock it. Until it is locked, another task may take it for abandoned, so this tries again."""
    while True:
        folder = Path(tempfile.mkdtemp(prefix=PREFIX))
        with suppress(FileNotFoundError):
            lock = os.open(folder, os.O_RDONLY)
            fcntl.flock(lock, fcntl.LOCK_EX)
            if folder.exists():
                return folder, lock
            os.close(lock)
