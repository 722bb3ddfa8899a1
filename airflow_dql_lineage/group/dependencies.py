"""What dbt's answer about a project depends on: files and environment variables. Checking them takes no dbt."""

import hashlib
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from airflow_dql_lineage.dbt.env_vars import env_var_calls
from airflow_dql_lineage.dbt.project_files import source_files
from airflow_dql_lineage.disk import cache_key

# Airflow sets these anew for each task.
PER_TASK = ("AIRFLOW_CTX_", "_AIRFLOW_")


@dataclass
class Dependencies:
    """The files and variables that a layout was made from."""

    files: dict[str, str] = field(default_factory=dict)
    # None if any variable may count.
    variables: list[str] | None = field(default_factory=list)

    def add(self, path: Path) -> None:
        """Note a file or folder. Do so before it is read, so that an edit made meanwhile renews the layout."""
        if str(path) not in self.files:
            self.files[str(path)] = files_digest([str(path)])


def files_digest(paths: Iterable[str]) -> str:
    """A digest that changes with any of these files, or any source file in these folders.

    It holds each file's ctime, which no tool can set back, so no content has to be read.
    """
    digest = hashlib.sha256()
    for file in source_files(paths):
        with suppress(OSError):
            status = os.stat(file)  # noqa: PTH116 - pathlib would take longer than the check.
            digest.update(os.fsencode(f"{file}\0{status.st_size}\0{status.st_mtime_ns}\0{status.st_ctime_ns}\0"))
    return digest.hexdigest()


def texts(paths: Iterable[str]) -> Iterator[str]:
    """The text of each of these files, and of each source file in these folders, that can hold Jinja."""
    for file in source_files(paths):
        if not file.endswith((".csv", ".json", "RECORD")):
            with suppress(OSError):
                yield Path(file).read_text(encoding="utf-8", errors="replace")


def variables_read(paths: Iterable[str]) -> list[str] | None:
    """The environment variables that these files name, or None if one works a name out."""
    calls = [call for text in texts(paths) for call in env_var_calls(text)]
    return sorted({call.name for call in calls if call.name}) if all(call.name for call in calls) else None


def env_digest(names: list[str] | None, env: Mapping[str, str]) -> str:
    """A digest of these variables' values, or of all if `names` is None. dbt's own settings always count."""
    if names is None:
        return cache_key({name: value for name, value in env.items() if not name.startswith(PER_TASK)})
    return cache_key({name: env.get(name) for name in (*names, *(name for name in env if name.startswith("DBT_")))})
