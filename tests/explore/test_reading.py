import json
import random
import tracemalloc

import pytest

from airflow_dql_lineage.cli.sources import read_graph
from airflow_dql_lineage.explore import files
from tests.explore.made import NAMESPACE, cli, dataset, event, exposure, impact, model, write

CHAIN = [event("one", ["a"], ["b"]), event("two", ["b"], ["é\u2028c"])]
LINES = "".join(json.dumps(one, ensure_ascii=False) + "\n" for one in CHAIN)


def table(tmp_path, events, name):
    return read_graph([write(tmp_path / "e.jsonl", events)]).tables[NAMESPACE, name]


def parents(tmp_path, events, name):
    return {key[1] for key in table(tmp_path, events, name).parents}


@pytest.mark.parametrize(
    "text",
    [
        LINES,
        "\ufeff" + LINES.replace("\n", "\r\n"),
        "\n\n" + LINES.replace("\n", "\n \n").rstrip(),
        LINES.replace("\n", "\r"),
        json.dumps(CHAIN),
        "\ufeff" + json.dumps(CHAIN, indent=2),
        "[\n" + ",\n".join(map(json.dumps, CHAIN)) + "\n]\n",
        "\n".join(json.dumps(one, indent=2) for one in CHAIN),
    ],
    ids=["lines", "windows", "blanks", "returns", "list", "indented list", "list of lines", "jq"],
)
def test_every_shape_of_file_reads_the_same(tmp_path, text):
    (tmp_path / "e.json").write_bytes(text.encode())
    assert set(impact(tmp_path / "e.json", "--of", "a")) == {"b", "é\u2028c"}
    assert not cli("impact", tmp_path / "e.json", "--of", "a").stderr


def test_a_folder_with_one_event_a_file(tmp_path):
    (tmp_path / "day").mkdir()
    (tmp_path / "one.json").write_text(json.dumps(CHAIN[0], indent=2))
    (tmp_path / "day" / "two.json").write_text(json.dumps(CHAIN[1]))
    (tmp_path / "notes.txt").write_text("no event")
    assert set(impact(tmp_path, "--of", "a")) == {"b", "é\u2028c"}


def test_damage_is_reported_by_file_and_line_and_the_rest_is_read(tmp_path):
    odd_facet = event("three", ["b"], [dataset("d", schema={"fields": 3})])
    first, second, third = (json.dumps(one).encode() for one in (*CHAIN, odd_facet))
    lines = [first[:50], first, b'{"a": 1}', first.replace(b"one", b"\xff"), b'{"a":' + b"[" * 100_000, second, third]
    (tmp_path / "e.jsonl").write_bytes(b"\n".join(lines))
    result = cli("impact", tmp_path / "e.jsonl", "--of", "a")
    assert [line.split(": ")[0] for line in result.stderr.splitlines()] == [
        f"{tmp_path / 'e.jsonl'}:{number}" for number in (1, 3, 4, 5, 7)
    ]
    assert "3 datasets downstream" in result.stdout


def test_damage_in_an_indented_list_costs_one_event(tmp_path):
    (tmp_path / "e.json").write_text(json.dumps(CHAIN, indent=2).replace('"one"', "one"))
    result = cli("impact", tmp_path / "e.json", "--of", "b")
    assert result.stderr.count("\n") == 1
    assert "e.json:2: skipped" in result.stderr
    assert "1 dataset downstream" in result.stdout


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"", "holds no OpenLineage events"), (b"a,b\n" * 999, "holds no"), (LINES.encode("utf-16"), "not text in UTF-8")],
)
def test_a_file_without_events_is_refused(tmp_path, content, message):
    (tmp_path / "e.jsonl").write_bytes(content)
    result = cli("report", tmp_path / "e.jsonl", "--out", tmp_path / "r.html")
    assert (result.exit_code, message in result.stderr, (tmp_path / "r.html").exists()) == (2, True, False)


def test_a_line_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MAX_BYTES", 100)
    assert "in one piece" in cli("impact", write(tmp_path / "e.jsonl", CHAIN), "--of", "a").stderr


@pytest.mark.parametrize("seed", range(10))
def test_the_latest_run_counts_and_a_failure_erases_nothing_in_any_order(tmp_path, seed):
    events = [
        event("job", ["old"], ["t"], at=1),
        event("job", ["in_start"], ["t"], "START", at=2, run="good"),
        event("job", ["in_end"], [], at=3, run="good"),
        event("job", ["abandoned"], ["t"], "FAIL", at=4),
        event("job", ["tried"], ["t"], "START", at=5, run="bad"),
        event("job", [], [], "FAIL", at=6, run="bad"),
    ]
    random.Random(seed).shuffle(events)
    assert parents(tmp_path, events, "t") == {"in_start", "in_end", "tried"}
    assert table(tmp_path, events, "t").last_run.state == "failed"


def test_a_failure_keeps_the_column_lineage(tmp_path):
    events = [model("t", {"y": "a.x"}), event("t", ["a"], [dataset("t", ["other"])], "FAIL", at=1)]
    assert impact(write(tmp_path / "e.jsonl", events), "--of", "a", "--column", "x")["t.y"]["direct"]


def test_times_compare_across_zones(tmp_path):
    early = event("job", ["early"], ["t"]) | {"eventTime": "2026-01-01T12:00:00+09:00"}
    late = event("job", ["late"], ["t"], at=1) | {"eventTime": "2026-01-01T04:00:00.123456789"}
    assert parents(tmp_path, [late, early], "t") == {"late"}


def test_two_jobs_add_up_unless_they_build_one_dbt_node(tmp_path):
    def jobs(**facets):
        return [event("nightly", ["a"], ["t"], at=1, **facets), event("hourly", ["b"], ["t"], at=2, **facets)]

    assert parents(tmp_path, jobs(), "t") == {"a", "b"}
    assert parents(tmp_path, jobs(dbt_node={"unique_id": "model.shop.t"}), "t") == {"b"}


def test_a_task_that_sums_up_its_children_adds_no_false_edges(tmp_path):
    children = [event("task.x", ["a"], ["x"]), event("task.y", ["b"], ["y"])]
    for child in children:
        child["run"]["facets"] = {"parent": {"job": {"namespace": "jobs", "name": "task"}}}
    assert parents(tmp_path, [*children, event("task", ["a", "b"], ["x", "y"], at=1)], "x") == {"a"}


def test_the_writer_knows_the_schema_and_a_removed_exposure_goes(tmp_path):
    node = {"dbt_resource": {"unique_id": "model.shop.t"}}
    events = [
        event("early", [dataset("t", **node, **exposure("gone", "Sales"))], ["u"]),
        event("writer", [], [dataset("t", ["x", "y"], **node)], at=1),
        event("late", [dataset("t", ["x"])], ["v"], at=2),
    ]
    assert list(table(tmp_path, events, "t").columns) == ["x", "y"]
    assert set(impact(tmp_path / "e.jsonl", "--of", "t")) == {"u", "v"}


def test_job_and_dataset_events_count(tmp_path):
    declared = {key: value for key, value in CHAIN[0].items() if key not in ("run", "eventType")}
    described = {"eventTime": declared["eventTime"], "dataset": dataset("b", ownership={"owners": [{"name": "Ops"}]})}
    found = table(tmp_path, [declared, described], "b")
    assert (list(found.parents), found.owners, found.last_run) == ([(NAMESPACE, "a")], ["Ops"], None)


def test_memory_does_not_follow_the_number_of_runs(tmp_path):
    def peak(runs):
        states = ("COMPLETE", "FAIL", "START")
        events = [event(f"j{job}", ["a"], [f"t{job}"], states[at % 3], at) for at in range(runs) for job in range(5)]
        events += [event("stream", ["a"], ["s"], "RUNNING", at, run=0) for at in range(runs)]
        file = write(tmp_path / "e.jsonl", events)
        tracemalloc.start()
        read_graph([file])
        try:
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(1000) < 1.1 * peak(20)
