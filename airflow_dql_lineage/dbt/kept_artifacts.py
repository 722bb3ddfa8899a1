"""Copies a run's artifacts to `artifacts_dir`, and keeps an earlier run's from passing for them."""

import logging
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

import fsspec

from airflow_dql_lineage.dbt.command_flags import flag_values
from airflow_dql_lineage.dbt.errors import ConfigError

log = logging.getLogger(__name__)


class KeptArtifacts:
    """The artifacts of one dbt command in a folder or at an fsspec URL. A fault of the store is logged, not raised."""

    def __init__(self, place: str | Path, command: Sequence[str], state: Iterable[Path] = ()) -> None:
        """`state` are the folders that dbt compares this run with."""
        # pathlib makes s3:/bucket of s3://bucket.
        url = re.sub(r"^(\w{2,}:/)(?!/)", r"\1/", str(place))
        try:
            if "://" in url:
                self._files, self._root = fsspec.core.url_to_fs(url)
            else:
                self._files, self._root = fsspec.filesystem("file"), str(Path(url).expanduser().absolute())
        except (ImportError, ValueError) as error:
            raise ConfigError(
                f"Invalid artifacts_dir: fsspec cannot open {urlsplit(url).scheme}:// here ({type(error).__name__}). "
                "Check the scheme, and install its package, such as s3fs, gcsfs or adlfs."
            ) from None
        # A freshness task and a build may share a folder, and each has results of its own.
        results = "sources.json" if command[0] == "source" else "run_results.json"
        # Without its state, the next run would fail, save a new manifest, and pass on a retry with nothing built.
        is_state = Path(self._root).resolve() in {folder.resolve() for folder in state}
        self._describing_the_run = () if is_state else ("manifest.json", "semantic_manifest.json", results)

    def forget_earlier_run(self) -> None:
        """Remove the earlier manifest and results, unless they are dbt's state."""
        with _logged("remove an earlier run's results from"):
            for name in self._describing_the_run:
                with suppress(FileNotFoundError):
                    self._files.rm_file(f"{self._root}/{name}")

    def keep(self, target: Path) -> None:
        """Copy dbt's target folder, in place of the earlier results."""
        files = [file for file in target.rglob("*") if file.is_file() and file.suffix != ".msgpack"]
        copies = [f"{self._root}/{file.relative_to(target)}" for file in files]
        self.forget_earlier_run()
        with _logged("keep dbt's artifacts in"):
            # Object stores, whose clients are asynchronous, have no folders.
            for folder in () if self._files.async_impl else {copy.rpartition("/")[0] for copy in copies}:
                self._files.makedirs(folder, exist_ok=True)
            if files:
                self._files.put(list(map(str, files)), copies)


def state_folders(project_dir: Path, flags: Sequence[str], env: Mapping[str, str]) -> list[Path]:
    """The folders that `--state` and `--defer-state` name, as flags or as variables."""
    named = flag_values(flags, "--state", "--defer-state")
    named += [value for name, value in env.items() if re.fullmatch(r"DBT_(ENGINE_)?(DEFER_)?STATE", name)]
    return [project_dir / Path(folder).expanduser() for folder in named]


@contextmanager
def _logged(action: str) -> Iterator[None]:
    """Log a fault without the store's own text, which can quote a signed URL."""
    try:
        yield
    except Exception as error:  # noqa: BLE001 - each store has errors of its own
        reason = isinstance(error, OSError) and error.strerror
        log.error("Could not %s artifacts_dir: %s", action, reason or type(error).__name__)
