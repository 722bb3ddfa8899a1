"""What both engines do with the process that they start: read its output, interrupt it and kill it."""

import os
import signal
import subprocess
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path


class ChildProcess:
    """A process that stops when its input closes. Each line of its output goes to `on_line`, on another thread."""

    def __init__(
        self,
        command: Sequence[str | Path],
        folder: Path,
        env: Mapping[str, str],
        on_line: Callable[[str], None],
        pass_fds: Sequence[int] = (),
    ) -> None:
        # In a session of its own, so that dbt gets to cancel its queries, and all that it started can be ended.
        self._process = subprocess.Popen(
            command,
            cwd=folder,
            env={**env, "PYTHONUNBUFFERED": "1", "PYTHONIOENCODING": "utf-8"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            pass_fds=pass_fds,
            start_new_session=True,
        )
        self._reading = threading.Thread(target=self._read, args=(on_line,), name="dbt-log", daemon=True)
        self._reading.start()

    def interrupt(self) -> None:
        """Have dbt cancel its queries and stop. Safe in a signal handler."""
        if self._process.stdin:
            self._process.stdin.close()

    def kill(self) -> None:
        """End the process and all that it started."""
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)

    def _read(self, on_line: Callable[[str], None]) -> None:
        assert self._process.stdout
        with self._process.stdout as output:
            for line in output:
                on_line(line.decode("utf-8", "replace").rstrip())
