import asyncio
import json
import os
import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from itertools import count
from pathlib import Path

import pytest

from airflow_dql_lineage import Dataset, DqlLineageError, create_emitter
from tests.support.events import Events, columns_of
from tests.support.projects import ROOT
from tests.support.receiver import Receiver, failing

ORDERS = Dataset("postgres://db:5432", "shop.public.orders", {"id": "integer", "total": "numeric"})
REPORT = Dataset("s3://reports", "daily.csv", ["day", ("total", "numeric")])
START, END = "2025-03-01T06:00:00Z", datetime(2025, 3, 1, 6, 5, tzinfo=UTC)


def run_step(emitter, **arguments):
    with emitter.wrap("report", **{"inputs": [ORDERS], "outputs": [REPORT], **arguments}) as run:
        return run


def names(datasets):
    return [(one["namespace"], one["name"]) for one in datasets]


def test_a_step_is_one_run_with_its_datasets(receiver):
    run = run_step(create_emitter(receiver.url))
    start, end = events = Events(receiver.events)
    events.assert_well_ordered()
    assert events.types == ["START", "COMPLETE"]
    assert start["run"]["runId"] == end["run"]["runId"] == run.run_id
    assert (end["job"]["namespace"], end["job"]["name"]) == ("dql", "report")
    assert columns_of(end["inputs"][0]) == {"id": "integer", "total": "numeric"}
    assert columns_of(end["outputs"][0]) == {"day": "UNKNOWN", "total": "numeric"}
    assert start["outputs"] == end["outputs"]


def test_a_failure_raises_the_same_exception_and_sends_neither_its_text_nor_an_output(receiver):
    error = KeyError("row of alice@example.com")
    with pytest.raises(KeyError) as raised, create_emitter(receiver.url).wrap("report", [ORDERS], [REPORT]):
        raise error
    assert raised.value is error
    start, end = receiver.events
    assert (end["eventType"], end["outputs"], len(end["inputs"]), len(start["outputs"])) == ("FAIL", [], 1, 1)
    assert "KeyError" in end["run"]["facets"]["errorMessage"]["message"]
    assert b"alice" not in b"".join(receiver.bodies)


@pytest.mark.parametrize(("code", "state"), [(0, "COMPLETE"), (3, "FAIL")])
def test_an_exit_ends_the_run_by_its_status(receiver, code, state):
    with pytest.raises(SystemExit), create_emitter(receiver.url).wrap("report"):
        sys.exit(code)
    assert Events(receiver.events).types == ["START", state]


def test_each_call_of_a_decorated_function_is_a_run(receiver):
    @create_emitter(receiver.url).wrap("double", inputs=ORDERS)
    def double(number):
        """Twice."""
        return number * 2

    assert not receiver.events
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(double, range(4))) == [0, 2, 4, 6]
    assert (double.__name__, double.__doc__) == ("double", "Twice.")
    Events(receiver.events).assert_well_ordered()
    assert len({event["run"]["runId"] for event in receiver.events}) == 4


def test_a_generator_runs_while_it_is_read(receiver):
    @create_emitter(receiver.url).wrap("rows")
    def rows():
        yield 1
        raise OSError

    found = rows()
    assert (next(found), Events(receiver.events).types) == (1, ["START"])
    with pytest.raises(OSError):
        next(found)
    assert Events(receiver.events).types == ["START", "FAIL"]


def test_async_code(receiver):
    emitter = create_emitter(receiver.url)

    @emitter.wrap("fetch")
    async def fetch():
        await asyncio.sleep(0)
        raise OSError

    @emitter.wrap("stream")
    async def stream():
        yield 7

    async def main():
        async with emitter.wrap("block"):
            with pytest.raises(OSError):
                await fetch()
            return [item async for item in stream()]

    assert asyncio.run(main()) == [7]
    assert [f"{event['job']['name']} {event['eventType']}" for event in receiver.events] == [
        *("block START", "fetch START", "fetch FAIL", "stream START", "stream COMPLETE", "block COMPLETE")
    ]


def test_the_event_loop_runs_on_during_delivery_and_a_cancelled_run_ends(receiver):
    receiver.latency = 0.3

    async def main():
        task = asyncio.create_task(create_emitter(receiver.url).wrap("slow")(asyncio.sleep)(60))
        while not receiver.requests:
            await asyncio.sleep(0.005)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    asyncio.run(main())
    assert Events(receiver.events).types == ["START", "FAIL"]


def test_datasets_can_be_added_on_the_way(receiver):
    with create_emitter(receiver.url).wrap("export", inputs=[ORDERS]) as run:
        run.add(inputs=ORDERS, outputs=Path("out.csv"))
    end = receiver.events[-1]
    assert (len(end["inputs"]), names(end["outputs"])) == (1, [("file", str(Path.cwd() / "out.csv"))])


def test_delivery_errors_go_to_on_error_and_the_events_wait(receiver):
    errors = []
    receiver.fault = failing(503)
    os.environ["AIRFLOW__DQL_LINEAGE__DELIVERY_TIMEOUT"] = "1"
    first = run_step(create_emitter(receiver.url, on_error=lambda error: errors.append(error) or 1 / 0))
    assert "503" in str(errors[0])
    assert not receiver.events

    receiver.fault = None
    os.environ["AIRFLOW__DQL_LINEAGE__DELIVERY_TIMEOUT"] = "20"
    second = run_step(create_emitter(receiver.url))
    assert [event["run"]["runId"] for event in receiver.events] == [first.run_id] * 2 + [second.run_id] * 2


def test_an_event_that_cannot_be_built_does_not_fail_the_step(receiver):
    errors = []
    looped = {}
    looped["self"] = looped
    run_step(create_emitter(receiver.url, on_error=errors.append), inputs=Dataset("a", "b", facets=looped))
    assert ["RecursionError" in str(error) for error in errors] == [True, True]


def test_record_repeats_its_run_id_and_keeps_its_times(receiver):
    emitter = create_emitter(receiver.url)
    ids = [emitter.record("load", "2025-03-01", START, END, "completed", [ORDERS], [REPORT]) for _ in range(2)]
    assert receiver.events[:2] == receiver.events[2:]
    assert [event["eventTime"] for event in receiver.events[:2]] == ["2025-03-01T06:00:00+00:00", END.isoformat()]
    assert Events(receiver.events).table_edges == {(ORDERS.name, REPORT.name)}
    ids += [emitter.record(job, key, START, END, "success") for job, key in (("load", 2), ("other", "2025-03-01"))]
    assert (ids[0], len(set(ids))) == (ids[1], 3)


@pytest.mark.parametrize("status", ["failed", "BLOCKED"])
def test_a_recorded_failure_has_no_outputs(receiver, status):
    create_emitter(receiver.url).record("load", 1, START, END, status, inputs=[ORDERS], outputs=[REPORT])
    assert [(event["eventType"], event["outputs"]) for event in receiver.events] == [("START", []), ("FAIL", [])]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((1, START, END, "sucess"), "status must be one of"),
        ((1, END, START, "success"), "before its started_at"),
        ((1, "01/03/2025", END, "success"), "times must be"),
        ((None, START, END, "success"), "needs a run_key"),
    ],
)
def test_a_wrong_record_is_refused(receiver, arguments, message):
    with pytest.raises(DqlLineageError, match=message):
        create_emitter(receiver.url).record("load", *arguments)
    assert not receiver.events


def test_a_given_run_id(receiver):
    emitter, given = create_emitter(receiver.url), uuid.uuid4()
    assert run_step(emitter, run_id=given).run_id == str(given)
    assert run_step(emitter, run_id="night 7").run_id == emitter.record("report", "night 7", START, END, "success")


def test_logical_ids(receiver):
    emitter = create_emitter(receiver.url, "my team", datasets={"orders": ORDERS, "own": REPORT})
    given = ["orders", Dataset("s3://elsewhere", "own"), Dataset.logical("unmapped", ["a"])]
    run_step(emitter, inputs=given)
    inputs = receiver.events[-1]["inputs"]
    assert names(inputs) == [
        (ORDERS.namespace, ORDERS.name),
        ("s3://elsewhere", "own"),
        ("logical://my=20team", "unmapped"),
    ]
    assert (list(columns_of(inputs[0])), list(columns_of(inputs[2]))) == (["id", "total"], ["a"])


def test_fields_are_no_part_of_a_datasets_identity():
    assert {ORDERS} == {Dataset(ORDERS.namespace, ORDERS.name)}


@pytest.mark.parametrize(
    "dataset",
    [
        Dataset("postgres://ann:hunter2@db:5432", "orders"),
        Dataset("postgres://ann:hunter2/x@db", "orders"),
        Dataset("https://hunter2@files", "a.csv"),
        Dataset("s3://bucket", "a.csv?X-Amz-Signature=hunter2"),
        Dataset("mssql://db;UID=ann;PWD=hunter2", "orders"),
        {"namespace": "abfss://box:hunter2@account", "name": "a"},
        "https://files/a.csv?sig=hunter2",
    ],
)
def test_identities_with_credentials_are_refused(receiver, dataset):
    for use in (
        lambda: create_emitter(datasets={"a": dataset}),
        lambda: run_step(create_emitter(receiver.url), inputs=[dataset]),
    ):
        with pytest.raises(DqlLineageError, match="credentials") as raised:
            use()
        assert "hunter2" not in str(raised.value)
    assert not receiver.events


def test_identities_that_only_look_like_credentials_pass(receiver):
    fine = [Dataset("abfss://box@account.dfs.core.windows.net", "a"), Dataset("duckdb:///home/a@b/x.db", "paid?")]
    run_step(create_emitter(receiver.url), inputs=[*fine, Dataset("s3://lake", "events/token=abc/day=1")])
    assert len(receiver.events[-1]["inputs"]) == 3


@pytest.mark.parametrize("ending", ["", "/", "/api/v1/lineage", "/api/v1/lineage/"])
@pytest.mark.parametrize("base", ["", "/catalog"])
def test_the_url_is_a_base_or_the_endpoint(receiver, base, ending):
    os.environ["OPENLINEAGE_URL"] = receiver.url + base + ending
    run_step(create_emitter())
    assert {path for path, _ in receiver.requests} == {f"{base}/api/v1/lineage"}


@pytest.mark.parametrize(
    ("url", "advice"),
    [
        ("http://ann:hunter2@127.0.0.1", "auth="),
        ("http://127.0.0.1?key=hunter2", "auth="),
        ("127.0.0.1:5000", "as in http://"),
        ("http://127.0.0.1:hunter2", "as in http://"),
    ],
)
def test_a_bad_url_is_refused_with_advice(url, advice):
    with pytest.raises(DqlLineageError, match=advice) as raised:
        create_emitter(url)
    assert "hunter2" not in str(raised.value)


def test_arguments_beat_the_environment_and_get_none_of_its_credentials(receiver):
    with Receiver() as other:
        os.environ |= {"OPENLINEAGE_URL": other.url, "OPENLINEAGE_NAMESPACE": "env", "OPENLINEAGE_API_KEY": "key"}
        run_step(create_emitter())
        run_step(create_emitter(receiver.url, "given"))
    assert (other.events[0]["job"]["namespace"], other.requests[0][1]["Authorization"]) == ("env", "Bearer key")
    assert (receiver.events[0]["job"]["namespace"], len(other.events)) == ("given", 2)
    assert "Authorization" not in receiver.requests[0][1]


def test_the_clients_own_configuration_and_filters_apply(receiver):
    settings = {"transport": receiver.transport, "filters": [{"type": "exact", "match": "hidden"}]}
    Path("openlineage.yml").write_text(json.dumps(settings))
    emitter = create_emitter()
    with emitter.wrap("hidden"):
        run_step(emitter)
    assert [event["job"]["name"] for event in receiver.events] == ["report", "report"]


def test_off_means_nothing_is_sent_stored_or_printed(receiver, capsys, caplog):
    caplog.set_level("WARNING", "openlineage.client.client")  # Airflow, once imported, has it log at INFO.
    emitters = [create_emitter(), create_emitter(receiver.url, enabled=False)]
    for emitter in emitters:
        run_step(emitter)
    made_before = create_emitter(receiver.url)
    os.environ["DQL_OPENLINEAGE_DISABLED"] = "1"
    for emitter in (made_before, create_emitter(receiver.url, enabled=True)):
        run_step(emitter)
        emitter.record("load", 1, START, END, "success")
        assert not emitter.enabled
    assert (receiver.requests, capsys.readouterr().out, caplog.text) == ([], "", "")
    assert not list(Path.cwd().rglob("outbox"))


def test_auth_is_asked_at_each_delivery_and_is_never_stored(receiver):
    tokens = count(1)
    stored = []

    def first_fails(event):
        stored.extend(file.read_bytes() for file in Path("box").rglob("*") if file.is_file())
        return 503 if len(receiver.requests) == 1 else None

    receiver.fault = first_fails
    os.environ["AIRFLOW__DQL_LINEAGE__DELIVERY_TIMEOUT"] = "20"
    run_step(create_emitter(receiver.url, auth=lambda: {"X-Key": f"hunter{next(tokens)}"}, outbox="box"))
    assert [headers["X-Key"] for _, headers in receiver.requests] == ["hunter1", "hunter2", "hunter3"]
    assert stored
    assert b"hunter" not in b"".join(stored)


def test_auth_does_not_follow_a_redirect(receiver):
    with Receiver() as other:
        receiver.fault = failing((307, {"Location": f"{other.url}/api/v1/lineage"}))
        run_step(create_emitter(receiver.url, auth=lambda: {"X-Key": "hunter2"}))
    assert ["X-Key" in headers for _, headers in (receiver.requests[0], other.requests[0])] == [True, False]


@pytest.mark.parametrize("auth", [lambda: {"host": "hunter2"}, lambda: {"X": "a\nhunter2"}, lambda: {}["hunter2"]])
def test_faulty_auth_sends_nothing_and_is_not_quoted(receiver, auth, caplog):
    errors = []
    os.environ["AIRFLOW__DQL_LINEAGE__DELIVERY_TIMEOUT"] = "1"
    with create_emitter(receiver.url, auth=auth, on_error=errors.append) as emitter:
        run_step(emitter)
    assert not receiver.requests
    assert "auth" in str(errors[0])
    assert "hunter2" not in f"{errors}{caplog.text}"


def test_a_parent_from_the_environment(receiver):
    parent = str(uuid.uuid4())
    os.environ["OPENLINEAGE_PARENT_ID"] = f"team/dag.task/{parent}"
    run_step(create_emitter(receiver.url))
    event = receiver.events[0]
    assert (event["job"]["namespace"], event["run"]["facets"]["parent"]["run"]["runId"]) == ("team", parent)


def test_the_example_needs_neither_a_server_nor_airflow(tmp_path):
    script = (
        "import runpy, sys; runpy.run_path(sys.argv.pop(1), run_name='__main__');"
        "from airflow_dql_lineage import emit_project_snapshot; assert 'airflow' not in sys.modules"
    )
    subprocess.run(
        [sys.executable, "-c", script, ROOT / "examples/sqlite_report.py", "out"], env=os.environ, check=True
    )
    events = Events.read("out/events.jsonl")
    events.assert_well_ordered()
    shop, report = (f"sqlite:///{tmp_path}/out/{name}.db" for name in ("shop", "report"))
    assert names(events[-1]["inputs"]) == [(shop, "orders"), (shop, "customers")]
    assert names(events[-1]["outputs"]) == [(report, "district_revenue")]
