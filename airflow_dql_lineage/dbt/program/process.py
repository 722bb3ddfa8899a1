"""One start of the program, under its supervisor."""

import signal
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from airflow_dql_lineage.dbt.child_process import ChildProcess
from airflow_dql_lineage.dbt.process import EXIT_SECONDS
from airflow_dql_lineage.dbt.program import INSIDE_PROGRAM, supervisor


class ProgramProcess(ChildProcess):
    def __init__(
        self,
        command: Sequence[str | Path],
        folder: Path,
        env: Mapping[str, str],
        database: Path | None,
        on_line: Callable[[str], None],
    ) -> None:
        """`database` is a DuckDB file. The program starts once no other process has it open."""
        supervised = [sys.executable, "-I", "-S", supervisor.__file__, tempfile.gettempdir(), database or "", *command]
        super().__init__(supervised, folder, {**env, INSIDE_PROGRAM: "1"}, on_line)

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
