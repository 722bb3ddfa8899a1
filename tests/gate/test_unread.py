"""`diff` does not pass on events that it could not read."""

import json

import pytest

from tests.explore.made import cli, model, write

TABLE, READER = model("a", {"x": "", "y": ""}), model("b", {"y": "a.y"}, at=1)
A, B, OTHER = map(json.dumps, (TABLE, READER, model("c", {"z": ""}, at=2)))


@pytest.fixture
def check(tmp_path):
    """Compares this text with events in which `a` has lost the column that `b` reads."""

    def run(text, *options):
        (tmp_path / "old.json").write_text(text)
        return cli("diff", tmp_path / "old.json", write(tmp_path / "new.json", [model("a", {"x": ""})]), *options)

    return run


@pytest.mark.parametrize(
    "text",
    [
        f"{A}\n{B[:200]}\n{OTHER}\n",
        f"{A}\n{B[:200]}{OTHER}\n",
        f"{A}\n{B.replace('2026-01', 'Jan')}\n",
        f"{A}\n{B[200:]}",
        f"{A}\n\0\0\0\0\n{OTHER}",
        f"[{A},\n{B[:200]}",
    ],
    ids=["cut", "run into the next", "bad time", "without its start", "zeros", "list that ends early"],
)
def test_a_reader_may_be_in_what_is_damaged(check, text):
    result = check(text)
    assert (result.exit_code, result.stdout) == (2, "")
    assert "old.json:2. The rest shows no break" in result.stderr
    assert check(text, "--skip-damaged").exit_code == 0


def test_a_damaged_facet_counts_if_the_verdict_can_rest_on_it(check):
    assert check(json.dumps(model("a", {"x": "", "y": ""}, dbt_exposures={"exposures": 3}))).exit_code == 2
    assert check(json.dumps(model("a", {"x": "", "y": ""}, ownership={"owners": 3}))).exit_code == 0


@pytest.mark.parametrize(
    "text",
    [f"{A}\n{B[:200]}", f"{OTHER[:200]}\n{A}\n{OTHER}\n", f'{A}\n{{"name": "package"}}\n'],
    ids=["still being written", "sent again", "no event"],
)
def test_what_loses_nothing_is_only_reported(check, text):
    result = check(text)
    assert result.exit_code == 0
    assert "skipped" in result.stderr


def test_a_break_in_the_rest_is_still_one(check):
    assert check(f"{A}\n{OTHER[:200]}\n{B}\n").exit_code == 1


def test_damage_in_new_counts_too(tmp_path):
    (tmp_path / "new.json").write_text(f"{A[:-9]}\n{B}\n")
    assert cli("diff", write(tmp_path / "old.json", [READER]), tmp_path / "new.json").exit_code == 2
