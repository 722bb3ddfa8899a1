"""Passes a program's output to the log, and keeps what only its output tells."""

import re
from collections import deque
from collections.abc import Callable

from airflow_dql_lineage.dbt.profiles import MASK
from airflow_dql_lineage.dbt.results import Abort

LINES_KEPT = 200
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
# How dbt-core and dbt 2 begin to tell of an error.
_ERROR = re.compile(r"Encountered an error|^Usage: |^\s*\[?error\b", re.MULTILINE)


class Output:
    def __init__(self, log_line: Callable[[str], None]) -> None:
        # The lines of `dbt ls`.
        self.listed: list[str] = []
        self.target_name: str | None = None
        self._log_line = log_line
        self._last: deque[str] = deque(maxlen=LINES_KEPT)

    def take(self, line: str) -> None:
        line = without_vars(_COLOUR.sub("", line))
        if re.match(r'\{\s*"unique_id"', line):
            self.listed.append(line)
        elif not self.target_name and (target := re.search(r"Concurrency: \d+ threads \(target='(.+?)'\)", line)):
            self.target_name = target[1]
        self._last.append(line)
        self._log_line(line)

    def abort(self, status: int) -> Abort:
        """The error that ended the program. Warnings before it are left out, since they name other files."""
        text = "\n".join(self._last)
        first = _ERROR.search(text)
        return Abort([f"exit status {status}"], text[first.start() :] if first else text)


def without_vars(line: str) -> str:
    """A wrapper may echo its arguments, in any quoting. We give vars as one line, so the rest of that line goes."""
    return re.sub(r"--vars[\s=].*", f"--vars {MASK}", line)
