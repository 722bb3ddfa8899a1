"""What dbt's answer about a project depends on: files and environment variables. Checking them takes no dbt."""

import hashlib
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from airflow_dql_lineage.dbt.cache import cache_key
from airflow_dql_lineage.dbt.project_files import source_files

# Airflow sets these anew for each task.
PER_TASK = ("AIRFLOW_CTX_", "_AIRFLOW_")


def files_digest(paths: Iterable[str]) -> str:
    """Changes with any of these files, or any source file in these folders. No tool can set a ctime back."""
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
    names = set()
    for text in texts(paths):
        found = re.findall(r"""\benv_var\s*\((?:\s*[\\'"]+([\w.-]+)[\\'"]+\s*[,)])?""", text)
        if not all(found):
            return None
        names.update(found)
    return sorted(names)


def env_digest(names: list[str] | None, env: Mapping[str, str]) -> str:
    """Of these variables, or of all. dbt's own settings always count."""
    if names is None:
        return cache_key({name: value for name, value in env.items() if not name.startswith(PER_TASK)})
    return cache_key({name: env.get(name) for name in (*names, *(name for name in env if name.startswith("DBT_")))})
