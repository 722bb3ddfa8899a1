import os
import tempfile
from pathlib import Path
from unittest import mock

import pytest

pytest.register_assert_rewrite("tests.support")

from tests.support.airflow import Airflow  # noqa: E402

# Before anything imports Airflow: no test reads or writes the developer's own settings, or talks to the outside.
for name in [name for name in os.environ if name.startswith(("AIRFLOW", "OPENLINEAGE", "DQL_", "DBT_"))]:
    del os.environ[name]
HOME = tempfile.TemporaryDirectory(prefix="airflow-home-")
os.environ.update(
    AIRFLOW_HOME=HOME.name,
    XDG_CACHE_HOME=os.environ.get("XDG_CACHE_HOME", f"{HOME.name}/cache"),
    UV_CACHE_DIR=os.environ.get("UV_CACHE_DIR", os.path.expanduser("~/.cache/uv")),  # noqa: PTH111
    PYTHONPATH=str(Path(__file__).parent / "support" / "startup"),
    DBT_SEND_ANONYMOUS_USAGE_STATS="false",
    DO_NOT_TRACK="1",
    SCARF_NO_ANALYTICS="true",
    AWS_EC2_METADATA_DISABLED="true",
)


def pytest_addoption(parser):
    parser.addoption("--dbt", help="A release of dbt-core, such as 1.8, for the end-to-end test to install and run")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """CI starts every server, so there a test that skips has not been run, and fails."""
    report = yield
    if report.skipped and os.environ.get("CI") == "true":
        report.outcome, report.longrepr = "failed", f"Skipped in CI: {report.longrepr}"
    return report


@pytest.fixture(autouse=True)
def _unchanged_environment():
    """The OpenLineage client writes settings to the environment."""
    with mock.patch.dict(os.environ):
        yield


def server_url(variable):
    return os.environ.get(variable) or pytest.skip(f"{variable} is not set; scripts/servers starts the server")


@pytest.fixture(scope="session")
def postgres_url():
    return server_url("POSTGRES_URL")


@pytest.fixture(scope="session")
def marquez_url():
    return server_url("MARQUEZ_URL")


@pytest.fixture(scope="session")
def new_airflow(tmp_path_factory):
    """Makes an Airflow with an empty, migrated database."""
    template = Airflow(tmp_path_factory.mktemp("airflow-template"))
    migration = template.command("db", "migrate")
    assert migration.returncode == 0, migration.stdout
    template.query("pragma wal_checkpoint")
    return lambda: Airflow(tmp_path_factory.mktemp("airflow"), template.home / "airflow.db")


@pytest.fixture
def airflow(new_airflow):
    return new_airflow()


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("AIRFLOW__DQL_LINEAGE__CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("CASE_DB", str(tmp_path / "warehouse.duckdb"))


@pytest.fixture
def s3_bucket(monkeypatch):
    import fsspec
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    settings = {"endpoint_url": f"http://127.0.0.1:{server.get_host_and_port()[1]}", "key": "a", "secret": "b"}
    monkeypatch.setenv("AWS_DEFAULT_REGION", "us-east-1")
    monkeypatch.setitem(fsspec.config.conf, "s3", settings)
    fsspec.filesystem("s3").mkdir("artifacts")
    yield "s3://artifacts"
    # moto's objects outlive its server.
    fsspec.filesystem("s3").rm("artifacts", recursive=True)
    server.stop()
