"""Finds or builds the Python interpreter that holds dbt."""

import logging
import re
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import uv
from packaging.utils import canonicalize_name

from airflow_dql_lineage.caches import MEGABYTE, build_once, cache_key
from airflow_dql_lineage.dbt.errors import DbtEnvironmentError
from airflow_dql_lineage.urls import with_users_masked

log = logging.getLogger(__name__)

TESTED_DBT = "dbt-core<1.12"
MOST_BYTES = 5120 * MEGABYTE


def local_python(dbt_executable_path: str | Path | None) -> Path:
    """Our own interpreter, or the one that runs the given `dbt` script."""
    if not dbt_executable_path:
        return Path(sys.executable)
    found = shutil.which(Path(dbt_executable_path).expanduser())
    if not found:
        raise DbtEnvironmentError(
            f"Missing executable: there is no program at {dbt_executable_path}. "
            "Point dbt_executable_path at the dbt of an environment on this worker."
        )
    script = Path(found).resolve()
    with script.open(encoding="utf-8", errors="replace") as file:
        text = file.read(4096)
    if re.search(r"^\s*(from|import) dbt\b", text, re.MULTILINE):
        # Installers put a shell line first when the interpreter's path is long or has a space.
        named = re.findall(r"\A#!\s*(/\S*/python[\d.]*)\s", text)
        for python in (*map(Path, named), script.with_name("python"), script.with_name("python3")):
            if python.exists():
                return python
    raise DbtEnvironmentError(
        f"Unsupported executable: {dbt_executable_path} is not the script of a Python dbt-core. dbt Fusion, the dbt "
        "Cloud CLI and shell wrappers cannot be used. Point dbt_executable_path at bin/dbt of a Python environment, "
        'or use execution_mode="virtualenv".'
    )


def virtualenv_python(py_requirements: Sequence[str], parent: Path) -> Path:
    """The interpreter of the environment for these requirements, which is built on first use."""
    requirements = sorted({requirement.strip() for requirement in py_requirements})
    if "dbt-core" not in map(_project_name, requirements):
        requirements.append(TESTED_DBT)
    folder = parent / cache_key(requirements, sys.version, sys.base_prefix)
    python = folder / "bin" / "python"

    def build(lock: int) -> None:
        log.info("Building a virtual environment in %s", folder)
        # Requirements go by standard input, since a URL among them can hold a token.
        install = ["pip", "install", "--python", str(python), "--compile-bytecode", "--requirements", "-"]
        if not (
            _uv(["venv", "--no-project", "--python", sys.executable, str(folder)], "", lock)
            and _uv(install, "\n".join(requirements), lock)
        ):
            names = ", ".join(filter(None, map(_project_name, requirements)))
            raise DbtEnvironmentError(
                f"Unresolved requirements: uv could not install {names}. Check the names and versions in "
                "py_requirements, and that this worker reaches a package index. uv's reason is in the task log."
            )

    build_once(folder, build, MOST_BYTES)
    return python


def _project_name(requirement: str) -> str:
    """Empty for a line that is an option, a path or a bare URL."""
    name = re.match(r"[A-Za-z0-9][\w.-]*(?=$|[\s\[<>=!~;@(])", requirement)
    return canonicalize_name(name[0]) if name else ""


def _uv(arguments: list[str], standard_input: str, lock: int) -> bool:
    finished = subprocess.run(
        [uv.find_uv_bin(), *arguments],
        input=standard_input,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
        pass_fds=[lock],
        check=False,
    )
    for line in finished.stdout.splitlines():
        log.info("%s", with_users_masked(line))
    return finished.returncode == 0
