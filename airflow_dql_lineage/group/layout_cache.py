"""Keeps a task group's layout until something that it depends on changes. Airflow parses a DAG file for every task."""

import json
import logging
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path

from airflow_dql_lineage.disk import cache_key, locked, prune, read_cached, write_atomically
from airflow_dql_lineage.group.dependencies import Dependencies, env_digest, files_digest
from airflow_dql_lineage.group.tasks import Layout
from airflow_dql_lineage.version import __version__

log = logging.getLogger(__name__)

# A group needs two files: an index, and the layout. A DAG file that computes a var, such as today's date, adds two
# more for each new value.
FILES_KEPT = 1000


def cached_layout(
    cache_dir: Path, key: object, env: Mapping[str, str], make: Callable[[Dependencies], Layout]
) -> Layout:
    """The kept layout, or a new one. `key` holds the group's arguments, and `make` notes whatever else it depends on.

    A cache that cannot be written, as on a full disk, is skipped.
    """
    index = cache_dir / "layouts" / f"{cache_key(__version__, key)}.json"
    if (layout := _read(index, env)) is not None:
        return layout
    needs = Dependencies()
    with ExitStack() as stack:
        with suppress(OSError):
            # A worker's tasks start together, and one of them is enough to ask dbt.
            stack.enter_context(locked(index.with_name(f"{index.stem[:2]}.lock")))
        if (layout := _read(index, env)) is not None:
            return layout
        layout = make(needs)
        try:
            entry = {"files": needs.files, "layout": layout}
            write_atomically(_entry_file(index, needs.variables, env), json.dumps(entry).encode())
            write_atomically(index, json.dumps(needs.variables).encode())
        except OSError as error:
            log.warning("Each parse reads the dbt project anew while [dql_lineage] cache_dir takes no file: %s", error)
        prune(index.parent, FILES_KEPT)
    return layout


def _entry_file(index: Path, variables: list[str] | None, env: Mapping[str, str]) -> Path:
    """The layout's file for these values of the variables that the index names. Processes may differ in them."""
    return index.with_stem(f"{index.stem}-{env_digest(variables, env)}")


def _read(index: Path, env: Mapping[str, str]) -> Layout | None:
    try:
        entry = json.loads(read_cached(_entry_file(index, json.loads(read_cached(index)), env)))
    except (OSError, ValueError):
        return None
    if any(files_digest([path]) != digest for path, digest in entry["files"].items()):
        return None
    layout: Layout = entry["layout"]
    return layout
