import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from airflow_dql_lineage.caches import build_once
from airflow_dql_lineage.dbt.environments import Dbt, local_dbt, unfitting_version, virtualenv_python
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
    assert local_dbt(tmp_path / "dbt").python.parent == BIN


def test_a_script_that_starts_with_a_shell_line(tmp_path):
    python = program(tmp_path / "my env" / "bin" / "python", "")
    script = program(python.with_name("dbt"), f"#!/bin/sh\n'''exec' '{python}' \"$0\" \"$@\"\n' '''\n{ENTRY_POINT}")
    assert local_dbt(script) == Dbt(python)


@pytest.mark.parametrize("content", [b"\x7fELF\x02\x01\xff\x00", '#!/bin/sh\nexec docker run dbt "$@"\n'])
def test_a_dbt_that_is_not_python_is_a_plain_program_under_the_name_that_was_given(tmp_path, content):
    program(tmp_path / "python", "")
    (tmp_path / "dbt").symlink_to(program(tmp_path / "shim", content))
    assert local_dbt(tmp_path / "dbt").program == tmp_path / "dbt"


@pytest.mark.parametrize(
    ("installed", "unfitting"),
    [
        (["dbt_core-1.8.0", "dbt_duckdb-3.0.0"], None),
        (["dbt_core-1.12.5", "dbt-1.0.0.40"], None),
        (["dbt_core-1.7.19"], "1.7"),
        (["dbt_core-1.13.0b1"], "1.13"),
        (["dbt_oss-2.0.8"], "2.0"),
    ],
)
def test_releases_that_the_driver_is_not_known_to_fit(tmp_path, installed, unfitting):
    for name in installed:
        (tmp_path / "lib" / "python3.11" / "site-packages" / f"{name}.dist-info").mkdir(parents=True)
    assert unfitting_version(tmp_path / "bin" / "python") == unfitting


def test_a_missing_executable(tmp_path):
    with pytest.raises(DbtEnvironmentError, match=f"no program at {tmp_path}/dbt"):
        local_dbt(tmp_path / "dbt")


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
