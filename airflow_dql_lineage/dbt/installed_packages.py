"""Installs a project's packages outside the project, once for all the commits that declare the same ones."""

import logging
import shutil
from collections.abc import Callable, Mapping
from pathlib import Path

from airflow_dql_lineage.caches import MEGABYTE, build_once, is_full
from airflow_dql_lineage.dbt.errors import DbtProjectError
from airflow_dql_lineage.dbt.invocation import Invocation
from airflow_dql_lineage.dbt.packages import LOCK_FILE, project_setting
from airflow_dql_lineage.disk import private_folder

log = logging.getLogger(__name__)

MOST_BYTES = 1024 * MEGABYTE
MOST_LINK_BYTES = MEGABYTE


def installed_packages(invocation: Invocation, work: Path, run_deps: Callable[[Path], None]) -> Path | None:
    """The folder that holds the project's `dbt_packages`, unless it needs none from us.

    `run_deps` runs `dbt deps` into the folder that it gets. `work` stands in for a cache that cannot be written.
    """
    fetched, linked = invocation.fetched_packages_dir(), invocation.packages_dir()
    if not (fetched and linked):
        return None
    # Found now, as the folder's name was: a link may be swapped while `dbt deps` runs.
    local = {name: folder for folder in invocation.local_packages() if (name := project_setting(folder, "name", ""))}
    try:
        build_once(fetched, lambda _lock: _fetch(invocation, fetched, local, run_deps), MOST_BYTES)
        if linked == fetched or not (fetched / "dbt_packages").exists():
            return fetched
        return build_once(linked, lambda _lock: _link(fetched, local, linked), MOST_LINK_BYTES)
    except (OSError, DbtProjectError) as error:
        if isinstance(error, DbtProjectError) and not is_full(fetched):
            raise
    log.warning("The packages are installed for this task alone, since %s cannot be written", fetched.parent)
    _install(invocation, private_folder(work / "packages"), run_deps)
    return work / "packages"


def _install(invocation: Invocation, folder: Path, run_deps: Callable[[Path], None]) -> None:
    log.info("Installing the project's packages in %s", folder)
    if (lock_file := invocation.project_dir / LOCK_FILE).exists():
        shutil.copyfile(lock_file, folder / LOCK_FILE)
    run_deps(folder)


def _fetch(invocation: Invocation, folder: Path, local: Mapping[str, Path], run_deps: Callable[[Path], None]) -> bool:
    """Install all but the local packages, whose links would lead into this commit. False if dbt put them elsewhere."""
    _install(invocation, folder, run_deps)
    for package in folder.glob("dbt_packages/*"):
        if package.is_symlink() and package.name in local:
            package.unlink()
    return (folder / "dbt_packages").exists()


def _link(fetched: Path, local: Mapping[str, Path], linked: Path) -> None:
    places = {package.name: package for package in fetched.glob("dbt_packages/*")}
    for name, place in {**places, **local}.items():
        (private_folder(linked / "dbt_packages") / name).symlink_to(place)
