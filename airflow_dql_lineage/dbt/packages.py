"""Decides whether a project's packages need installing, and under which name they are kept."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from airflow_dql_lineage.dbt.cache import cache_key
from airflow_dql_lineage.dbt.profiles import env_vars_read

LOCK_FILE = "package-lock.yml"
DECLARATIONS = ("packages.yml", "dependencies.yml")


def needs_packages(project_dir: Path, install_deps: bool | None) -> bool:
    """Unless told, install only for a project that declares packages and does not bring them along."""
    if install_deps is False or not any(_mapping(project_dir / name).get("packages") for name in DECLARATIONS):
        return False
    installed = project_dir / project_setting(project_dir, "packages-install-path", "dbt_packages")
    return install_deps or not any(installed.glob("*/dbt_project.yml"))


def packages_key(project_dir: Path, env: Mapping[str, str], variables: object) -> str:
    """Everything that decides what `dbt deps` installs. Local packages are links, so the folder counts too."""
    files = [project_dir / name for name in (*DECLARATIONS, LOCK_FILE)]
    text = "\n".join(file.read_text(encoding="utf-8", errors="replace") for file in files if file.exists())
    read_from_env = {name: env.get(name) for name in env_vars_read(text)}
    return cache_key(project_dir, text, read_from_env, variables if re.search(r"\bvar\(", text) else None)


def project_setting(project_dir: Path, name: str, default: str) -> str:
    return str(_mapping(project_dir / "dbt_project.yml").get(name) or default)


def _mapping(file: Path) -> Mapping[str, Any]:
    """Empty for a file that is absent or broken: dbt reports that better than we could."""
    try:
        content = yaml.safe_load(file.read_bytes())
    except (OSError, yaml.YAMLError):
        return {}
    return content if isinstance(content, dict) else {}
