"""Decides whether a project's packages need installing, and under which name they are kept."""

import re
from collections.abc import Mapping
from pathlib import Path

from airflow_dql_lineage.caches import cache_key
from airflow_dql_lineage.dbt.env_vars import env_vars_read
from airflow_dql_lineage.dbt.profiles import as_mapping
from airflow_dql_lineage.dbt.project_files import read_mapping, rendered

LOCK_FILE = "package-lock.yml"
DECLARATIONS = ("packages.yml", "dependencies.yml")


def needs_packages(project_dir: Path, install_deps: bool | None) -> bool:
    """Unless told, install only for a project that declares packages and does not bring them along."""
    if install_deps is False or not any(read_mapping(project_dir / name).get("packages") for name in DECLARATIONS):
        return False
    installed = project_dir / project_setting(project_dir, "packages-install-path", "dbt_packages")
    return install_deps or not any(installed.glob("*/dbt_project.yml"))


def packages_key(project_dir: Path, env: Mapping[str, str], variables: object) -> str:
    """A digest of everything that decides what `dbt deps` fetches. Where the project is does not."""
    folders = [project_dir, *local_packages(project_dir, env, variables)]
    files = [project_dir / LOCK_FILE, *(folder / name for folder in folders for name in DECLARATIONS)]
    text = "\n".join(file.read_text(encoding="utf-8", errors="replace") for file in files if file.exists())
    read_from_env = {name: env.get(name) for name in env_vars_read(text)}
    # A local package that we cannot find keeps dbt's own link, which leads into this commit.
    names = [project_setting(folder, "name", "") or project_dir.resolve() for folder in folders]
    return cache_key(names, text, read_from_env, variables if re.search(r"\bvar\(", text) else None)


def project_setting(project_dir: Path, name: str, default: str) -> str:
    return str(read_mapping(project_dir / "dbt_project.yml").get(name) or default)


def local_packages(project_dir: Path, env: Mapping[str, str], variables: object = None) -> list[Path]:
    """The folders of the project's local packages, and of theirs. dbt reads all these paths from the root project."""
    folders = [project_dir]
    for folder in folders:  # The list grows meanwhile.
        for declared in (read_mapping(folder / name).get("packages") for name in DECLARATIONS):
            for package in declared if isinstance(declared, list) else ():
                if isinstance(package, dict) and "local" in package:
                    found = project_dir / Path(rendered(str(package["local"]), env, as_mapping(variables))).expanduser()
                    folders += [] if found in folders else [found]
    return folders[1:]
