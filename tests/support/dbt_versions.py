"""Environments with other releases of dbt-core, built once and kept with uv's cache."""

import os
import re
import subprocess
import sys
from pathlib import Path

import uv
import yaml

from airflow_dql_lineage.caches import build_once

# dbt-core 1.12 asks for a parser whose installation downloads a binary from outside the package index. It runs without.
WITHOUT_DOWNLOAD = "dbt-core-experimental-parser; sys_platform == 'never'\n"


def requirements(minor):
    return [f"dbt-core=={minor}.*", f"dbt-duckdb=={minor}.*"]


def python_with_dbt(minor):
    """The interpreter of an environment with this release of dbt-core, such as "1.12", and dbt-duckdb."""
    folder = Path(os.environ["UV_CACHE_DIR"]).with_name("airflow-dql-lineage-tests") / f"dbt-{minor}"
    python = folder / "bin" / "python"

    def build(_lock):
        subprocess.run([uv.find_uv_bin(), "venv", "--quiet", "--python", sys.executable, folder], check=True)
        (folder / "overrides.txt").write_text(WITHOUT_DOWNLOAD)
        install = ["pip", "install", "--quiet", "--compile-bytecode", "--python", python]
        wanted = ["--overrides", folder / "overrides.txt", *requirements(minor)]
        subprocess.run([uv.find_uv_bin(), *install, *wanted], check=True)

    build_once(folder, build)
    return python


def rewrite_for_dbt_1_8(project):
    """Say the same in dbt 1.8's syntax, in a copy of cycle_hire. Its truth stays as it is."""
    (project / "package-lock.yml").unlink()
    for file in project.glob("models/**/*.yml"):
        file.write_text(yaml.safe_dump(_without_arguments_key(yaml.safe_load(file.read_text()))))
    for file in project.glob("snapshots/*.yml"):
        for snapshot in yaml.safe_load(file.read_text())["snapshots"]:
            if "relation" in snapshot:
                file.unlink()
                config = ", ".join(f"{name}={value!r}" for name, value in snapshot["config"].items())
                file.with_suffix(".sql").write_text(
                    f"{{% snapshot {snapshot['name']} %}}{{{{ config({config}) }}}}\n"
                    f"select * from {{{{ {snapshot['relation']} }}}}\n{{% endsnapshot %}}"
                )
    for file in project.glob("snapshots/*.sql"):
        file.write_text(re.sub(r"\bschema='", "target_schema='analytics_", file.read_text()))


def _without_arguments_key(item):
    if isinstance(item, dict):
        flat = {name: _without_arguments_key(value) for name, value in item.items() if name != "arguments"}
        return flat | item.get("arguments", {})
    return list(map(_without_arguments_key, item)) if isinstance(item, list) else item
