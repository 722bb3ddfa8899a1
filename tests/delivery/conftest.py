import pytest

from tests.support.receiver import Receiver


@pytest.fixture
def receiver():
    with Receiver() as running:
        yield running


@pytest.fixture
def outbox(tmp_path):
    return tmp_path / "outbox"
