"""The child process that holds dbt, and the line to the driver inside it."""

import json
import socket
import subprocess
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from airflow_dql_lineage.dbt.child_process import ChildProcess
from airflow_dql_lineage.dbt.results import Json

DRIVER = Path(__file__).with_name("driver") / "__main__.py"
EXIT_SECONDS = 30


class DriverGoneError(ConnectionError):
    """The child process ended before it answered."""


class DriverProcess(ChildProcess):
    def __init__(self, python: Path, folder: Path, env: Mapping[str, str], log_line: Callable[[str], None]) -> None:
        self._socket, theirs = socket.socketpair()
        with theirs:
            super().__init__([python, DRIVER, str(theirs.fileno())], folder, env, log_line, [theirs.fileno()])
        self._socket.settimeout(None)  # Airflow may have set a default.
        self._answers = self._socket.makefile("rb")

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
        self._reading.join(EXIT_SECONDS)
        return self._process.wait()
