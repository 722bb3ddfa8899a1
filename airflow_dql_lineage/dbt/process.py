"""The child process that holds dbt, and the line to the driver inside it."""

import json
import os
import signal
import socket
import subprocess
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from airflow_dql_lineage.dbt.results import Json

DRIVER = Path(__file__).with_name("driver") / "__main__.py"
EXIT_SECONDS = 30


class DriverGoneError(ConnectionError):
    """The child process ended before it answered."""


class DriverProcess:
    def __init__(self, python: Path, folder: Path, env: Mapping[str, str], log_line: Callable[[str], None]) -> None:
        self._socket, theirs = socket.socketpair()
        with theirs:
            # In a session of its own, so that dbt gets to cancel its queries, and all that it started can be ended.
            self._process = subprocess.Popen(
                [python, DRIVER, str(theirs.fileno())],
                cwd=folder,
                env={**env, "PYTHONUNBUFFERED": "1", "PYTHONIOENCODING": "utf-8"},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        self._socket.settimeout(None)  # Airflow may have set a default.
        self._answers = self._socket.makefile("rb")
        self._logging = threading.Thread(target=self._copy_output, args=(log_line,), name="dbt-log", daemon=True)
        self._logging.start()

    def send(self, message: Json) -> None:
        with suppress(ConnectionError):
            self._socket.sendall(json.dumps(message).encode() + b"\n")

    def ask(self, question: Json) -> Json:
        self.send(question)
        line = b""
        with suppress(ConnectionError):
            line = self._answers.readline()
        if not line.endswith(b"\n"):
            raise DriverGoneError("dbt's process has ended")
        answer: Json = json.loads(line)
        return answer

    def interrupt(self) -> None:
        """Have dbt cancel its queries and stop. Safe in a signal handler."""
        if self._process.stdin:
            self._process.stdin.close()

    def kill(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)

    def close(self) -> int:
        """Let the driver exit, end whatever it leaves behind, and return its exit status."""
        try:
            self.interrupt()
            with suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(EXIT_SECONDS)
        finally:
            self.kill()
            self._answers.close()
            self._socket.close()
        self._logging.join(EXIT_SECONDS)
        return self._process.wait()

    def _copy_output(self, log_line: Callable[[str], None]) -> None:
        assert self._process.stdout
        with self._process.stdout as output:
            for line in output:
                log_line(line.decode("utf-8", "replace").rstrip())
