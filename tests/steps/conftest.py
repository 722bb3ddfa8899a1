import os

import pytest

from tests.support.receiver import Receiver


@pytest.fixture(autouse=True)
def own_environment(tmp_path, monkeypatch):
    """The OpenLineage client writes to the environment, so all of it is put back."""
    monkeypatch.setattr(os, "environ", {**os.environ, "AIRFLOW_HOME": str(tmp_path / "airflow")})
    os.environ["AIRFLOW__DQL_LINEAGE__DELIVERY_TIMEOUT"] = "3"
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def receiver():
    with Receiver() as receiver:
        yield receiver
