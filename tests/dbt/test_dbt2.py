"""dbt 2 is not run here. These hold our readers to the statuses, shapes and messages in its source."""

from pathlib import Path

import pytest

from airflow_dql_lineage.dbt import faults
from airflow_dql_lineage.dbt.command_flags import overruled
from airflow_dql_lineage.dbt.program.output import Output
from airflow_dql_lineage.dbt.results import NodeResult, Outcome

NANOSECONDS = "2026-07-30T12:11:47.266642100Z"


@pytest.mark.parametrize(
    ("unique_id", "status", "true"),
    [
        ("model.shop.a", "warn", {"ran", "built"}),
        ("model.shop.a", "reused", set()),
        ("test.shop.t", "warn", {"ran", "warned"}),
        ("source.shop.raw.a", "Pass", {"ran"}),
        ("source.shop.raw.a", "Warn", {"ran", "warned"}),
        ("source.shop.raw.a", "Error", {"ran", "failed"}),
    ],
)
def test_statuses(unique_id, status, true):
    timing = [{"name": "execute", "started_at": NANOSECONDS, "completed_at": NANOSECONDS}]
    result = NodeResult.from_entry({"unique_id": unique_id, "status": status, "timing": timing, "batch_results": None})
    assert {name for name in ("ran", "built", "warned", "failed") if getattr(result, name)} == true
    assert result.phases[0].times[0].microsecond == 266642


@pytest.mark.parametrize(
    ("said", "ours"),
    [
        ("Profile 'shop' not found in profiles.yml", "no profile named 'shop'"),
        ("target 'prod' not found in profile 'shop'", "no target named 'prod'"),
        ("'env_var': environment variable 'SHOP_USER' not found", "reads SHOP_USER"),
        ("Unknown selector `nightly` (see selectors.yml)", "none named 'nightly'"),
        ("unexpected argument '--x' found\n\nUsage: dbt build", "dbt_cmd_flags"),
        ("something new about MARKER", "dbt stopped with exit status 1"),
    ],
)
def test_errors(tmp_path, said, ours):
    output = Output(lambda _: None)
    for line in f"\x1b[31m[error]\x1b[0m: {said}".splitlines():
        output.take(line)
    outcome = Outcome(is_concluded=True, abort=output.abort(1))
    message = str(faults.error_of(outcome, tmp_path, Path("profiles.yml"), Path("dbt")))
    assert ours in message
    assert "MARKER" not in message


def test_no_flag_is_given_twice():
    earlier = ["--target", "dev", "--no-write-json", "--exclude", "a", "b", "--target-path=x"]
    later = ["-t", "prod", "--target-path", "y", "--write-json"]
    assert overruled(earlier, later) == ["--exclude", "a", "b", *later]
