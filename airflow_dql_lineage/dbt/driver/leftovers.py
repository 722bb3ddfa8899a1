"""Removes the temporary folders of tasks that were killed. They hold compiled SQL.

A task locks its folder for as long as it lives, so a folder that can be locked has no owner any more.
"""

from __future__ import annotations

import fcntl
import os
import shutil
from contextlib import suppress
from pathlib import Path

PREFIX = "dql-lineage-work-"


def remove_abandoned(parent: Path) -> None:
    """Remove each of this user's work folders in `parent` that no live process has locked."""
    for folder in parent.glob(f"{PREFIX}*"):
        with suppress(OSError):
            descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            try:
                if os.fstat(descriptor).st_uid == os.geteuid():
                    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    shutil.rmtree(folder, ignore_errors=True)
            finally:
                os.close(descriptor)
