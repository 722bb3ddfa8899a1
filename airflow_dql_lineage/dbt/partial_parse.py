"""Keeps dbt's partial-parse files between tasks. `parse_key` decides which one a task may use."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from airflow_dql_lineage.dbt.invocation import Invocation
from airflow_dql_lineage.dbt.parse_key import parse_key
from airflow_dql_lineage.dbt.project_files import outlying_folders
from airflow_dql_lineage.disk import cache_key, prune, read_cached, write_atomically

log = logging.getLogger(__name__)

FILE_NAME = "partial_parse.msgpack"
# Each set of vars has its own file, and some tasks have new vars every day.
FILES_PER_PROJECT = 8


@contextmanager
def partial_parse_cache(
    invocation: Invocation, profiles_text: str, packages_dir: Path | None, target: Path
) -> Iterator[None]:
    """Lend the kept file to a run's own target folder, and keep the new one if dbt wrote one."""
    if not (kept := _kept_file(invocation, profiles_text, packages_dir)):
        yield
        return
    lent, lent_at = target / FILE_NAME, None
    with suppress(OSError):
        lent.write_bytes(read_cached(kept))
        lent_at = lent.stat().st_mtime_ns
    yield
    try:
        if lent.exists() and lent.stat().st_mtime_ns != lent_at:
            write_atomically(kept, lent.read_bytes())
            prune(kept.parent, FILES_PER_PROJECT)
    except OSError as error:
        log.warning("The next task will parse the whole project, since its cache could not be written: %s", error)


def _kept_file(invocation: Invocation, profiles_text: str, packages_dir: Path | None) -> Path | None:
    profile, project, env = invocation.profile, invocation.project_dir, invocation.whole_env()
    folders = [project, *outlying_folders(project, env), *filter(None, [packages_dir])]
    if not (shape := parse_key(folders, profiles_text, env)):
        return None
    # Seeds remember where the project really is, so a file serves one folder only.
    places = invocation.python, project.resolve(), packages_dir
    key = cache_key(shape, places, profile.profile_name, profile.target_name, str(invocation.vars))
    return invocation.cache_dir / "parses" / cache_key(project) / f"{key}.msgpack"
