"""What is kept of events, how much room it takes, and what is made of it when some is gone or damaged."""

import base64
import json
import random
import uuid
import zlib
from datetime import timedelta

import pytest

from airflow_dql_lineage.airflow.kept import records, restoring, selection
from airflow_dql_lineage.airflow.kept.records import PARTS_KEY, RUNS_KEY
from tests.kept.made import Table, day, model, restore

NAMES = [f"model_{number}" for number in range(30)]


def build(table, time, names=NAMES, **options):
    return table.run(time, *(model(name, time, rows=time.day * 1000) for name in names), **options)


def ends(events):
    """The type and day of each table's last events."""
    return sorted(
        (event["job"]["name"].rpartition(".")[2], event["eventType"], int(event["eventTime"][8:10]) - day(0).day)
        for event in events
        if event["eventType"] != "START"
    )


def any_json(chance, depth=0):
    texts = [
        "",
        "0",
        "007",
        "12 s",
        "1.5",
        "9" * 30,
        "2026-13-45T00:00:00Z",
        "\x01\x02\x04\x05\x1e\n",
        '"</script>\\',
        "é😀",
    ]
    scalars = [*texts, True, False, 0, -3, 2**62, 0.25, day(chance.randrange(-9, 9)).isoformat(), "x" * 200]
    if depth > 2 or chance.random() < 0.4:
        return chance.choice(scalars)
    items = [any_json(chance, depth + 1) for _ in range(chance.randrange(4))]
    return items if chance.random() < 0.5 else {chance.choice(texts) + str(at): item for at, item in enumerate(items)}


@pytest.mark.parametrize("seed", range(10))
def test_any_facet_comes_back_as_it_was(seed):
    chance, table = random.Random(seed), Table()
    runs = [model(f"m{number}", day(0)) for number in range(20)]
    for run in runs:
        for facets in run.run_facets, run.job_facets, run.inputs[0].facets, run.targets[0].outputFacets:
            facets["new"] = {"value": any_json(chance)}
    table.run(day(0), *runs)
    events, notices = table.read()
    assert not notices
    for run, event in zip(runs, events, strict=True):
        assert event["eventTime"] == run.ended_at.isoformat()
        assert event["run"]["facets"]["new"] == run.run_facets["new"]
        assert event["job"]["facets"]["new"] == run.job_facets["new"]
        assert event["inputs"][0]["facets"] == run.inputs[0].facets
        assert event["outputs"][0]["outputFacets"] == run.targets[0].outputFacets


@pytest.mark.parametrize("facet", [{"rows": 3, "more": "4 rows"}, {"rows": 3, "at": day(-1).isoformat()}])
def test_a_facet_that_several_runs_share_comes_back_in_each(facet):
    table, runs = Table(), [model(f"m{hours}", day(0) + timedelta(hours=hours)) for hours in range(3)]
    for run in runs:
        run.run_facets["shared"] = facet
    table.run(day(0), *runs)
    assert [event["run"]["facets"]["shared"] for event in table.read()[0]] == [facet] * 3


def test_ids_that_were_equal_still_are_and_the_task_run_is_named():
    table = Table()
    table.run(day(0), model("a", day(0)), model("b", day(0), succeeded=False), run_id="night", try_number=2)
    table.run(day(0), model("c", day(0)), run_id="night", map_index=3)
    table.run(day(1), model("d", day(1)))
    d, c, a, b_start, b = (event["run"] for event in table.read()[0])
    assert b_start["runId"] == b["runId"]
    assert len({uuid.UUID(run["runId"]) for run in (a, b, c, d)}) == 4
    tasks, roots = zip(
        *((one["run"], one["root"]["run"]) for one in (run["facets"]["parent"] for run in (a, b, c, d))), strict=True
    )
    assert tasks[0] == tasks[1] != tasks[2]
    assert roots[0] == roots[1] == roots[2] != roots[3]
    assert a["facets"]["airflow"] == {
        "dagRun": {"dag_id": "dag", "run_id": "night"},
        "task": {"task_id": "task"},
        "taskInstance": {"map_index": -1, "try_number": 2},
    }
    assert c["facets"]["airflow"]["taskInstance"]["map_index"] == 3


@pytest.mark.parametrize("names", [NAMES, NAMES[:1]])
def test_a_run_that_changes_nothing_adds_at_most_200_bytes_a_node(names):
    table = Table()
    build(table, day(0), names)
    assert build(table, day(1), names) <= 200 * len(names)
    assert len(table.keys(PARTS_KEY)) == 1
    assert [event["outputs"][0]["outputFacets"] for event in table.read()[0]] == [
        {"outputStatistics": {"rowCount": day(1).day * 1000}}
    ] * len(names)


def test_a_change_is_stored_once():
    table, sizes = Table(), []
    for number, columns in enumerate([["id"], ["id"], ["id", "new"], ["id", "new"]]):
        runs = [model("changed", day(number), columns=columns), *(model(name, day(number)) for name in NAMES)]
        sizes.append(table.run(day(number), *runs))
    assert sizes[0] > 2 * sizes[2]
    assert sizes[2] > sizes[3] == pytest.approx(sizes[1], rel=0.05)
    assert len(table.read()[0][0]["outputs"][0]["facets"]["schema"]["fields"]) == 2


def test_each_job_keeps_its_last_success_and_its_last_failure():
    table = Table()
    build(table, day(0), "abc")
    for number in 8, 9:
        table.run(day(number), model("a", day(number)), model("b", day(number), succeeded=False))
    build(table, day(20), "a")
    assert ends(table.read()[0]) == [
        ("a", "COMPLETE", 20),
        ("b", "COMPLETE", 0),
        ("b", "FAIL", 9),
        ("c", "COMPLETE", 0),
    ]


def test_a_job_that_writes_another_table_does_not_replace_its_earlier_run():
    table = Table()
    for number, schema in enumerate(["prod", "ci"]):
        table.run(day(number), model("a", day(number), schema=schema))
    assert {event["outputs"][0]["name"] for event in table.read()[0]} == {"prod.a", "ci.a"}


@pytest.mark.parametrize("hours", [7, 24, 72, 24 * 6, 24 * 7, 24 * 13])
def test_deleting_what_is_14_days_old_never_blanks_a_dag_that_still_runs(hours):
    table, period = Table(), timedelta(hours=hours)
    for time in (day(0) + period * number for number in range(60)):
        build(table, time, "ab")
        oldest = (time + period - timedelta(days=14)).isoformat()
        table.values = {place: value for place, value in table.values.items() if place[0] >= oldest}
        events, notices = table.read()
        assert (len(events), notices) == (2, [])


def test_two_dag_runs_at_once_each_stand_alone():
    table = Table()
    tries = [table.begin(day(0), run_id) for run_id in ("one", "two")]
    for attempt in tries:
        attempt.store.write(is_final=False)
    for attempt, name in zip(tries, "ab", strict=True):
        attempt.add(model(name, day(0)), model("both", day(0)))
        attempt.store.write(is_final=True)
    assert [name for name, *_ in ends(table.read()[0])] == ["a", "b", "both"]
    for run_id in "one", "two":
        events, notices = restore([row for row in table.rows() if row.run_id == run_id])
        assert (len(events), notices) == (2, [])


def test_a_try_that_was_killed_leaves_what_it_had_written_and_the_next_adds_to_it():
    table = Table()
    killed = table.begin(day(0), "night")
    killed.add(model("a", day(0)))
    killed.store.write(is_final=False)
    resumed = table.begin(day(0) + timedelta(hours=1), "night", try_number=2)
    resumed.add(model("b", day(0)))
    resumed.store.write(is_final=False)
    resumed.store.write(is_final=True)
    assert len(table.keys(RUNS_KEY)) == 2
    assert (ends(table.read()[0]), table.read()[1]) == ([("a", "COMPLETE", 0), ("b", "COMPLETE", 0)], [])


def test_what_a_late_retry_puts_back_does_not_hide_a_later_run():
    table, written = Table(), {}
    for number in 0, 1:
        attempt = table.begin(day(number), f"night {number}")
        attempt.add(model("a", day(number)), model("b", day(number), succeeded=False))
        written[number] = attempt.store.to_put_back(attempt.store.write(is_final=True))
    table.values = {place: value for place, value in table.values.items() if place[0] != "night 0"}
    retry = table.begin(day(2), "night 0", try_number=2)
    for key, value in written[0].items():
        retry.write(key, value)
    retry.add(model("b", day(2)))
    retry.store.write(is_final=True)
    events, notices = table.read()
    assert (ends(events), notices) == ([("a", "COMPLETE", 1), ("b", "COMPLETE", 2), ("b", "FAIL", 1)], [])


@pytest.mark.parametrize("fate", ["deleted", "damaged"])
def test_lost_parts_give_a_notice_until_the_next_run(fate):
    table = Table()
    for number in 0, 1:
        build(table, day(number))
    [place] = table.keys(PARTS_KEY)
    value = table.values.pop(place)
    if fate == "damaged":
        table.values[place] = value[:-40] + "A" * 40
    events, [notice] = table.read()
    assert not events
    assert "Some lineage of dag is skipped, for 30 of its nodes" in notice and fate in notice
    build(table, day(2))
    events, notices = table.read()
    assert (len(events), notices) == (30, [])


def packed(text):
    return f"1:{base64.b64encode(zlib.compress(text)).decode()}"


@pytest.mark.parametrize(
    ("value", "reason"),
    [
        *((value, "is damaged") for value in (None, 7, {"a": 1}, "", "1:", "1:é", "1:AAAA", packed(b"[]")[:-4])),
        *((packed(text), "is damaged") for text in (b"{}", b"\xff", b"[" * 100_000, b'["\\u0000",1,1,{}]')),
        ("2:anything", "needs a newer airflow-dql-lineage"),
        (packed(b" " * 2**20), "unpacks to more than"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_record_is_skipped_with_a_notice(value, reason, monkeypatch):
    monkeypatch.setattr(records, "MOST_UNPACKED_BYTES", 2**19)
    table = Table()
    build(table, day(0), "a")
    table.values["bad", -1, f"{RUNS_KEY}writer.shape"] = value
    events, [notice] = table.read()
    assert len(events) == 1
    assert "dag.task in the run bad" in notice and reason in notice


def test_small_records_that_unpack_to_much_count_as_much(monkeypatch):
    monkeypatch.setattr(selection, "MOST_RUNS_BYTES", 2**20)
    table = Table()
    for number, name in enumerate(NAMES):
        build(table, day(number), [name])
    for place in table.keys(RUNS_KEY):
        table.values[place] = packed(zlib.decompress(base64.b64decode(table.values[place][2:])) + b" " * 2**18)
    events, [notice] = table.read()
    assert len(events) == 3 and "More than 1 MiB" in notice


@pytest.mark.parametrize("values", [[], [0] * 99, ["x"] * 6, [10**18] * 6, {}])
def test_values_that_do_not_fit_cost_only_their_run(values):
    table = Table()
    build(table, day(0), "ab")
    [place] = table.keys(RUNS_KEY)
    record = json.loads(zlib.decompress(base64.b64decode(table.values[place][2:])))
    assert len(record[3][""][0][4]) == 6
    record[3][""][0][4] = values
    table.values[place] = packed(json.dumps(record).encode())
    events, [notice] = table.read()
    assert len(events) == 1 and "damaged" in notice


@pytest.mark.parametrize(
    ("module", "limit", "size"),
    [(selection, "MOST_RUNS_BYTES", 400), (selection, "MOST_PARTS_BYTES", 2000), (restoring, "MOST_BYTES", 9000)],
)
def test_beyond_a_limit_the_oldest_is_skipped(module, limit, size, monkeypatch):
    monkeypatch.setattr(module, limit, size)
    table = Table()
    for week in range(9):
        build(table, day(7 * week), [NAMES[week]])
    events, notices = table.read()
    assert 0 < len(events) < 9 and events[0]["outputs"][0]["name"] == "main.model_8"
    assert "MiB" in notices[0]
