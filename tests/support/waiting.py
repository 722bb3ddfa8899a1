import time
from contextlib import suppress
from pathlib import Path

import psutil


def wait_until(condition, seconds=240):
    """The limit only ends a test that would hang."""
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.1)
    return found


def processes_in(folder):
    """The live processes that work in this folder, as dbt does in its project."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if Path(process.cwd()) == Path(folder).resolve():
                found.append(process)
    return found
