"""Keeps dbt's partial-parse files between tasks. `parse_key` decides which one a task may use."""

import logging
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from airflow_dql_lineage.dbt.cache import private_folder

log = logging.getLogger(__name__)

FILE_NAME = "partial_parse.msgpack"
# Each set of vars has its own file, and some tasks have new vars every day.
FILES_PER_PROJECT = 8


@contextmanager
def partial_parse_cache(folder: Path, key: str | None, target: Path) -> Iterator[None]:
    """Lend the kept file to a run's own target folder, and keep the new one if dbt wrote one."""
    if key is None:
        yield
        return
    kept, lent = folder / f"{key}.msgpack", target / FILE_NAME
    lent_at = None
    try:
        shutil.copy2(kept, lent)
        lent_at = lent.stat().st_mtime_ns
        kept.touch()
    except OSError:
        log.debug("There is no partial-parse file at %s", kept)
    yield
    draft = folder / f"{uuid.uuid4()}.tmp"
    try:
        if lent.exists() and lent.stat().st_mtime_ns != lent_at:
            private_folder(folder)
            shutil.copyfile(lent, draft).replace(kept)
            for unused in sorted(folder.iterdir(), key=lambda file: file.stat().st_mtime)[:-FILES_PER_PROJECT]:
                unused.unlink(missing_ok=True)
    except OSError as error:
        with suppress(OSError):
            draft.unlink()
        log.warning("The next task will parse the whole project, since its cache could not be written: %s", error)
