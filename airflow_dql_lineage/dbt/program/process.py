"""One start of the program, under its supervisor."""

import os
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from airflow_dql_lineage.dbt.process import EXIT_SECONDS
from airflow_dql_lineage.dbt.program import INSIDE_PROGRAM, supervisor


class ProgramProcess:
    def __init__(
        self,
        command: Sequence[str | Path],
        folder: Path,
        env: Mapping[str, str],
        database: Path | None,
        on_line: Callable[[str], None],
    ) -> None:
        """`database` is a DuckDB file. The program starts once no other process has it open."""
        self._process = subprocess.Popen(
            [sys.executable, "-I", "-S", supervisor.__file__, tempfile.gettempdir(), database or "", *command],
            cwd=folder,
            env={**env, INSIDE_PROGRAM: "1", "PYTHONUNBUFFERED": "1", "PYTHONIOENCODING": "utf-8"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        self._reading = threading.Thread(target=self._read, args=(on_line,), name="dbt-log", daemon=True)
        self._reading.start()

    def wait(self, seconds: float | None = None) -> int | None:
        """The exit status, negative for a signal, once all output is read. None if it had to be stopped for time."""
        self._reading.join(seconds)
        if is_late := self._reading.is_alive():
            self.interrupt()
            self._reading.join(EXIT_SECONDS)
        else:
            self._process.wait()
        self.kill()
        self.interrupt()
        status = self._process.wait()
        if is_late:
            return None
        return supervisor.SIGNALLED - status if 0 < status - supervisor.SIGNALLED < signal.NSIG else status

    def interrupt(self) -> None:
        """Have dbt cancel its queries and stop. Safe in a signal handler."""
        if self._process.stdin:
            self._process.stdin.close()

    def kill(self) -> None:
        """End the program and all that it started."""
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)

    def _read(self, on_line: Callable[[str], None]) -> None:
        assert self._process.stdout
        with self._process.stdout as output:
            for line in output:
                on_line(line.decode("utf-8", "replace").rstrip())
