"""Keeps dbt's partial-parse files between tasks. `parse_key` decides which one a task may use.

A kept file is one line of JSON with the folders that it was made in, and then dbt's own file.
"""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path

from airflow_dql_lineage.caches import MEGABYTE, cache_key, prune, read_cached, write_cached
from airflow_dql_lineage.dbt.invocation import Invocation
from airflow_dql_lineage.dbt.parse_key import parse_key
from airflow_dql_lineage.dbt.project_files import outlying_folders

log = logging.getLogger(__name__)

FILE_NAME = "partial_parse.msgpack"
# Each set of vars has its own file, and some tasks have new vars every day.
MOST_BYTES = 512 * MEGABYTE
MOST_SCHEMA_BYTES = 16 * MEGABYTE


@contextmanager
def partial_parse_cache(
    invocation: Invocation, profiles_text: str, packages_dir: Path | None, target: Path
) -> Iterator[None]:
    """Lend the kept file to a run's own target folder, and keep it again if dbt or a new folder has changed it."""
    if not (kept := _kept_file(invocation, profiles_text, packages_dir)):
        yield
        return
    folders = [str(packages_dir or ""), str(invocation.project_dir.resolve())]
    lent, lent_at = target / FILE_NAME, None
    # Without the file, or with a damaged one, dbt parses the whole project.
    with suppress(OSError, ValueError, LookupError):
        header, _, content = read_cached(kept).partition(b"\n")
        if (earlier := json.loads(header)) == folders:
            lent.write_bytes(content)
            lent_at = lent.stat().st_mtime_ns
        else:
            lent.write_bytes(_moved(content, earlier, folders))
    yield
    try:
        if lent.exists() and lent.stat().st_mtime_ns != lent_at:
            write_cached(kept, json.dumps(folders).encode() + b"\n" + lent.read_bytes(), MOST_BYTES)
            prune(invocation.cache_dir / "schemas", MOST_SCHEMA_BYTES)
    except OSError as error:
        log.warning("The next task will parse the whole project, since its cache could not be written: %s", error)


def _kept_file(invocation: Invocation, profiles_text: str, packages_dir: Path | None) -> Path | None:
    profile, project, env = invocation.profile, invocation.project_dir, invocation.whole_env()
    folders = [project, *outlying_folders(project, env), *filter(None, [packages_dir])]
    if not (shape := parse_key(folders, profiles_text, env)):
        return None
    key = cache_key(shape, invocation.python, profile.profile_name, profile.target_name, str(invocation.vars or None))
    return invocation.cache_dir / "parses" / f"{key}.parse"


def _moved(content: bytes, earlier: list[str], folders: list[str]) -> bytes:
    """dbt's file with today's folders. Each seed holds the folder of its project or package, which may be gone."""
    import msgspec

    def moved(path: str) -> str:
        for old, new in zip(earlier, folders, strict=True):
            if old and Path(path).is_relative_to(old):
                return str(new / Path(path).relative_to(old))
        return path

    manifest = msgspec.msgpack.decode(content)
    for node in chain(manifest["nodes"].values(), *manifest["disabled"].values()):
        if node.get("root_path"):
            node["root_path"] = moved(node["root_path"])
    return msgspec.msgpack.encode(manifest)
