"""Environments with other releases of dbt-core, built once and kept with uv's cache."""

import os
import subprocess
import sys
from pathlib import Path

import uv

from airflow_dql_lineage.caches import build_once

# dbt-core 1.12 asks for a parser whose installation downloads a binary from outside the package index. It runs without.
WITHOUT_DOWNLOAD = "dbt-core-experimental-parser; sys_platform == 'never'\n"


def python_with_dbt(minor):
    """The interpreter of an environment with this release of dbt-core, such as "1.12", and dbt-duckdb."""
    folder = Path(os.environ["UV_CACHE_DIR"]).with_name("airflow-dql-lineage-tests") / f"dbt-{minor}"
    python = folder / "bin" / "python"

    def build(_lock):
        subprocess.run([uv.find_uv_bin(), "venv", "--quiet", "--python", sys.executable, folder], check=True)
        (folder / "overrides.txt").write_text(WITHOUT_DOWNLOAD)
        install = ["pip", "install", "--quiet", "--compile-bytecode", "--python", python]
        wanted = ["--overrides", folder / "overrides.txt", f"dbt-core=={minor}.*", "dbt-duckdb"]
        subprocess.run([uv.find_uv_bin(), *install, *wanted], check=True)

    build_once(folder, build)
    return python
