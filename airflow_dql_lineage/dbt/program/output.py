"""Passes a program's output to the log, and keeps what only its output tells."""

import re
from collections import deque
from collections.abc import Callable, Sequence
from itertools import pairwise

from airflow_dql_lineage.dbt.profiles import MASK
from airflow_dql_lineage.dbt.results import Abort

LINES_KEPT = 200
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
# How dbt-core and dbt 2 begin to tell of an error.
_ERROR = re.compile(r"Encountered an error|^Usage: |^\s*\[?error\b", re.MULTILINE)


class Output:
    def __init__(self, log_line: Callable[[str], None], arguments: Sequence[str] = ()) -> None:
        # The lines of `dbt ls`.
        self.listed: list[str] = []
        self.target_name: str | None = None
        self._log_line = log_line
        self._arguments = arguments
        self._last: deque[str] = deque(maxlen=LINES_KEPT)

    def take(self, line: str) -> None:
        line = without_vars(_COLOUR.sub("", line), self._arguments)
        if re.match(r'\{\s*"unique_id"', line):
            self.listed.append(line)
        elif not self.target_name and (target := re.search(r"Concurrency: \d+ threads \(target='(.+?)'\)", line)):
            self.target_name = target[1]
        self._last.append(line)
        self._log_line(line)

    def tells_of_error(self) -> bool:
        return any(map(_ERROR.search, self._last))

    def abort(self, status: int) -> Abort:
        """The error that ended the program. Warnings before it are left out, since they name other files."""
        text = "\n".join(self._last)
        first = _ERROR.search(text)
        return Abort([f"exit status {status}"], text[first.start() :] if first else text)


def without_vars(line: str, arguments: Sequence[str]) -> str:
    """Mask the vars among these arguments, which a wrapper may echo in any quoting.

    We give them as one line, so the rest of a line after the flag goes.
    """
    for flag, value in pairwise(arguments):
        line = line.replace(value, MASK) if flag == "--vars" else line
    return re.sub(r"""--vars['"]?[\s=,].*""", f"--vars {MASK}", line)
