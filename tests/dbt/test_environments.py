import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from airflow_dql_lineage.caches import build_once
from airflow_dql_lineage.dbt.environments import local_python, virtualenv_python
from airflow_dql_lineage.dbt.errors import DbtEnvironmentError

BIN = Path(sys.executable).parent
ENTRY_POINT = "import sys\nfrom dbt.cli.main import cli\nsys.exit(cli())\n"


def program(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    path.chmod(0o755)
    return path


def test_a_link_leads_to_the_environment_of_the_real_script(tmp_path):
    (tmp_path / "dbt").symlink_to(BIN / "dbt")
    assert local_python(tmp_path / "dbt").parent == BIN


def test_a_script_that_starts_with_a_shell_line(tmp_path):
    python = program(tmp_path / "my env" / "bin" / "python", "")
    script = program(python.with_name("dbt"), f"#!/bin/sh\n'''exec' '{python}' \"$0\" \"$@\"\n' '''\n{ENTRY_POINT}")
    assert local_python(script) == python


@pytest.mark.parametrize("content", [b"\x7fELF\x02\x01\xff\x00", '#!/bin/sh\nexec docker run dbt "$@"\n'])
def test_a_dbt_that_is_not_python_is_refused_by_name(tmp_path, content):
    program(tmp_path / "python", "")
    with pytest.raises(DbtEnvironmentError, match=f"{tmp_path}/dbt is not the script of a Python dbt-core"):
        local_python(program(tmp_path / "dbt", content))


def test_a_missing_executable(tmp_path):
    with pytest.raises(DbtEnvironmentError, match=f"no program at {tmp_path}/dbt"):
        local_python(tmp_path / "dbt")


def test_a_folder_is_built_once_however_many_ask(tmp_path):
    builds = []

    def build(_lock):
        builds.append(time.sleep(0.2))
        (tmp_path / "shared" / "last file").touch()

    with ThreadPoolExecutor(4) as pool:
        whole = pool.map(lambda _: (build_once(tmp_path / "shared", build) / "last file").exists(), range(4))
    assert (list(whole), len(builds)) == ([True] * 4, 1)


def test_a_half_built_folder_is_started_afresh(tmp_path):
    def fail(_lock):
        (tmp_path / "shared" / "half").touch()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        build_once(tmp_path / "shared", fail)
    assert not (build_once(tmp_path / "shared", lambda _: None) / "half").exists()


@pytest.mark.slow
def test_an_environment_keeps_to_the_tested_dbt_and_is_reused(tmp_path, monkeypatch):
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(virtualenv_python, (["dbt-duckdb", "six"], ["six", "dbt-duckdb"]), [tmp_path] * 2)
    version = subprocess.check_output([first, "-c", "from importlib.metadata import *; print(version('dbt-core'))"])
    assert first == second
    assert version.startswith(b"1.11.")
    monkeypatch.delattr(subprocess, "run")
    assert virtualenv_python(["dbt-duckdb", "six"], tmp_path) == first


@pytest.mark.slow
def test_requirements_that_do_not_resolve(tmp_path):
    with pytest.raises(DbtEnvironmentError, match="uv could not install dbt-core"):
        virtualenv_python(["dbt-core>=1.11,<1.10"], tmp_path)
