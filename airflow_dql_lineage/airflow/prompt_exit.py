"""Has Airflow 3 give a task's worker slot back as soon as the task's process has ended.

A worker looks whether that process is gone when its output closes. On a busy machine it often looks a moment too early,
and then sleeps for `[workers] min_heartbeat_interval`, 5 seconds, with the slot taken. That is ten times what a
watching task needs. So a small process keeps the output open until just after the task's own has ended.
"""

import atexit
import os
import subprocess
import time
from contextlib import suppress

import psutil

# It reads from a pipe that closes with the task's process.
_OUTLIVE = ("/bin/sh", "-c", "read _; sleep 0.02")
# Some inits look for ended processes only now and then.
_REAPED_WITHIN_SECONDS = 30


def free_slot_at_exit() -> None:
    """Call it in the task's own process. Airflow drops what was registered before it forked that."""
    atexit.unregister(_keep_output_open)
    atexit.register(_keep_output_open)


def _keep_output_open() -> None:
    with suppress(OSError, psutil.Error):
        if _orphans_are_reaped():
            # Airflow keeps other tasks from reading this process's environment. They could read the shell's.
            subprocess.Popen(_OUTLIVE, stdin=os.pipe()[0], cwd="/", env={"PATH": os.defpath})


def _orphans_are_reaped() -> bool:
    """In a container without an init they are not, and each task would leave one more entry in the process table."""
    ended = (child for child in psutil.Process(1).children() if child.status() == psutil.STATUS_ZOMBIE)
    return all(time.time() - child.create_time() < _REAPED_WITHIN_SECONDS for child in ended)
