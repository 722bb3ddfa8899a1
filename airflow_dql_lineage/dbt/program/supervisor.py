"""A script that starts the program, and stops it when the task asks for that or is killed.

Its arguments are the folder of temporary files, a DuckDB file to wait for or "", and then the command line. It runs
on the standard library alone, as the leader of a process group that holds all that the program starts.
"""

import fcntl
import os
import runpy
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import IO

# How long dbt may take to cancel its queries.
GRACE_SECONDS = 20
# How long we listen after the program's end. A tunnel that a wrapper left running keeps the output open for ever.
DRAIN_SECONDS = 2
POLL_SECONDS = 0.25
# A shell's statuses: for a program that cannot be started, and the base for one that a signal ended.
CANNOT_START, SIGNALLED = 126, 128

stopping = threading.Event()
writing = threading.Event()


def supervise(database: str, command: list[str]) -> int:
    if database and _is_locked(database):
        _say(b"Another process has the DuckDB file open. Waiting for it to finish.\n")
        while _is_locked(database) and not stopping.wait(POLL_SECONDS):
            pass
    if stopping.is_set():
        return SIGNALLED + signal.SIGINT
    try:
        program = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    except OSError as error:
        _say(f"Could not start {command[0]}: {error.strerror}\n".encode())
        return CANNOT_START
    relaying = threading.Thread(target=_relay, args=(program.stdout,), daemon=True)
    relaying.start()
    while program.poll() is None and not stopping.wait(0.02):
        pass
    if program.returncode is None:
        # To the whole group, as Ctrl-C does, since a shell passes no signal on. It may also end before its dbt.
        os.killpg(0, signal.SIGINT)
        relaying.join(GRACE_SECONDS)
        return SIGNALLED + signal.SIGINT
    _drain(relaying)
    return program.returncode if program.returncode >= 0 else SIGNALLED - program.returncode


def _drain(relaying: threading.Thread) -> None:
    """Wait for the end of the output. Time in which the task's log keeps the relay waiting does not count."""
    left = float(DRAIN_SECONDS)
    while relaying.is_alive() and left > 0 and not stopping.is_set():
        relaying.join(POLL_SECONDS)
        left -= 0 if writing.is_set() else POLL_SECONDS


def _is_locked(database: str) -> bool:
    try:
        with Path(database).open("r+b") as file:
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def _relay(output: IO[bytes]) -> None:
    """Go on reading when the task is gone. A dbt that cannot write its log would die before it cancels anything."""
    while chunk := os.read(output.fileno(), 65536):
        writing.set()
        _say(chunk)
        writing.clear()


def _say(text: bytes) -> None:
    with suppress(OSError):
        while text:
            text = text[os.write(sys.stdout.fileno(), text) :]


def _stop_when_input_closes() -> None:
    """The task closes our input to interrupt dbt. So does the system, when the task is killed."""
    os.read(sys.stdin.fileno(), 1)
    stopping.set()


if __name__ == "__main__":
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: threading.Thread(target=stopping.set).start())
    threading.Thread(target=_stop_when_input_closes, daemon=True).start()
    status = supervise(sys.argv[2], sys.argv[3:])
    if stopping.is_set():
        leftovers = runpy.run_path(str(Path(__file__).parents[1] / "driver" / "leftovers.py"))
        leftovers["remove_abandoned"](Path(sys.argv[1]))
        os.killpg(0, signal.SIGKILL)
    sys.exit(status)
