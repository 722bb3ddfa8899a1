from contextlib import closing

import pytest

from tests.gate.judge import Dbt


@pytest.fixture(scope="package")
def dbt():
    with closing(Dbt()) as process:
        yield process
