"""What dbt's answer about a project depends on: files and environment variables. Checking them takes no dbt."""

import hashlib
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from airflow_dql_lineage.caches import cache_key, read_cached, write_cached
from airflow_dql_lineage.dbt.env_vars import env_var_calls
from airflow_dql_lineage.dbt.project_files import is_read_by_dbt, source_files

# Airflow sets these anew for each task.
PER_TASK = ("AIRFLOW_CTX_", "_AIRFLOW_")
# Each digest has 16 bytes.
MOST_REMEMBERED_BYTES = 16 * 2000

# A file as (anchor, path, digest). The path is relative to the anchor with that index, or absolute if that is None.
PortableFile = tuple[int | None, str, str]


@dataclass
class Dependencies:
    """The files and variables that a layout was made from, in a form that holds for any copy of the project."""

    # The project's folder, and each file that the group's arguments name. They move with each commit.
    anchors: Sequence[Path]
    # Where digests are remembered.
    memory: Path
    # Each path that was read, and the digest of its content.
    files: dict[str, str] = field(default_factory=dict)
    # None if any variable may count.
    variables: list[str] | None = field(default_factory=list)
    _anchor_digests: dict[Path, str] = field(default_factory=dict)

    def add(self, path: Path) -> None:
        """Note a file or folder. Do so before it is read, so that an edit made meanwhile renews the layout."""
        if str(path) not in self.files:
            self.files[str(path)] = self.digest(path)

    def portable_files(self) -> list[PortableFile]:
        found: list[PortableFile] = []
        for path, digest in self.files.items():
            anchor = next((place for place, one in enumerate(self.anchors) if Path(path).is_relative_to(one)), None)
            found.append(
                (anchor, path if anchor is None else str(Path(path).relative_to(self.anchors[anchor])), digest)
            )
        return found

    def still_hold(self, files: Iterable[PortableFile]) -> bool:
        """Whether these files, noted here or in another copy of the project, have the same content here and now."""
        return all(
            self.digest(Path(path) if anchor is None else self.anchors[anchor] / path) == digest
            for anchor, path, digest in files
        )

    def has_changed(self) -> bool:
        """Whether a file was edited or swapped since its digest was taken."""
        noted = {**{Path(path): digest for path, digest in self.files.items()}, **self._anchor_digests}
        return any(self._remembered_digest(path) != digest for path, digest in noted.items())

    def digest(self, path: Path) -> str:
        """A digest of what dbt reads in this file or folder. It is remembered until a file there is touched."""
        if path not in self.anchors:
            return self._remembered_digest(path)
        if path not in self._anchor_digests:
            self._anchor_digests[path] = self._remembered_digest(path)
        return self._anchor_digests[path]

    def _remembered_digest(self, path: Path) -> str:
        remembered = self.memory / _status_digest(path)
        with suppress(OSError):
            return read_cached(remembered).decode()
        digest = _content_digest(path)
        with suppress(OSError):
            if _status_digest(path) == remembered.name:
                write_cached(remembered, digest.encode(), MOST_REMEMBERED_BYTES)
        return digest


def _status_digest(path: Path) -> str:
    """A digest that changes when any source file is touched. It holds each ctime, which no tool can set back."""
    digest = hashlib.sha256()
    for file in source_files([path]):
        with suppress(OSError):
            status = os.stat(file)  # noqa: PTH116 - pathlib would take longer than the check.
            digest.update(os.fsencode(f"{file}\0{status.st_size}\0{status.st_mtime_ns}\0{status.st_ctime_ns}\0"))
    return digest.hexdigest()[:16]


def _content_digest(path: Path) -> str:
    digest = hashlib.sha256()
    for file in source_files([path]):
        with suppress(OSError), Path(file).open("rb") as stream:
            if is_read_by_dbt(file):
                name = os.fsencode(file.removeprefix(str(path)))
                digest.update(name + hashlib.file_digest(stream, "sha256").digest())
    return digest.hexdigest()[:16]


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
