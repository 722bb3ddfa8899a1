"""Finds or builds the dbt to run: a Python interpreter that holds it, or a plain program."""

import logging
import re
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import uv
from packaging.utils import canonicalize_name

from airflow_dql_lineage.caches import MEGABYTE, build_once, cache_key
from airflow_dql_lineage.dbt.errors import DbtEnvironmentError
from airflow_dql_lineage.urls import with_users_masked

log = logging.getLogger(__name__)

TESTED_DBT = "dbt-core<1.12"
# The first and the last release of dbt-core that the driver is known to fit.
DRIVER_FITS = ((1, 8), (1, 12))
MOST_BYTES = 5120 * MEGABYTE


class Dbt(NamedTuple):
    """The fields of an `Invocation` that say which dbt it runs."""

    python: Path
    program: Path | None = None


def local_dbt(dbt_executable_path: str | Path | None) -> Dbt:
    """Our own interpreter, or the one that runs the given `dbt` script. Any other executable is a plain program."""
    if not dbt_executable_path:
        return Dbt(Path(sys.executable))
    found = shutil.which(Path(dbt_executable_path).expanduser())
    if not found:
        raise DbtEnvironmentError(
            f"Missing executable: there is no program at {dbt_executable_path}. "
            "Point dbt_executable_path at a dbt on this worker."
        )
    script = Path(found).resolve()
    with script.open(encoding="utf-8", errors="replace") as file:
        text = file.read(4096)
    # An installer's script imports nothing else. One that does is a wrapper, which must itself be run.
    if set(re.findall(r"^\s*(?:from|import) (\w+)", text, re.MULTILINE)) - {"re", "sys"} == {"dbt"}:
        # Installers put a shell line first when the interpreter's path is long or has a space.
        named = re.findall(r"\A#!\s*(/\S*/python[\d.]*)\s", text)
        for python in (*map(Path, named), script.with_name("python"), script.with_name("python3")):
            if python.exists():
                return Dbt(python)
    # Not resolved, since a shim may be a link to a program that goes by the name under which it is called.
    return Dbt(Path(sys.executable), Path(found).absolute())


def dbt_beside(python: Path) -> Path | None:
    """The `dbt` command of the interpreter's environment."""
    program = python.with_name("dbt")
    return program if program.is_file() else None


def unfitting_version(python: Path) -> str | None:
    """The version of dbt in the interpreter's environment, if it is none that the driver is known to fit."""
    for folder in python.parent.parent.glob("lib/python*/site-packages/dbt*.dist-info"):
        # dbt 2 also comes as dbt and dbt-oss. Before that, the first was the name of another program.
        found = re.match(r"(?:dbt_core-|dbt(?:_oss)?-(?![01]\.))(\d+)\.(\d+)", folder.name)
        if found and not DRIVER_FITS[0] <= (int(found[1]), int(found[2])) <= DRIVER_FITS[1]:
            return f"{found[1]}.{found[2]}"
    return None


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
