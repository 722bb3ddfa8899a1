"""What the graph says of stale tables, deleted models, targets and tags. tests/airflow has the same on real runs."""

import random

import pytest

from airflow_dql_lineage import node_sets
from airflow_dql_lineage.cli.sources import read_graph
from airflow_dql_lineage.explore import runs
from tests.explore.made import checked, cli, dataset, dbt_run, event, exposure, impact, model, task_event, write

CHAIN = {"a": [], "b": ["a"], "c": ["b"]}


@pytest.fixture
def tables(tmp_path):
    return lambda events: {one.name: one for one in read_graph([write(tmp_path / "e.jsonl", events)]).tables.values()}


def reasons(tables):
    return {one.label: one.not_refreshed.reason for one in tables.values() if one.not_refreshed}


def night_of_tasks(night, graph=CHAIN, **more):
    return [dbt_run(name, graph[name], night, name, at=at, **more) for at, name in enumerate(graph)]


def listing(names, night, target="prod", dag="nightly"):
    nodes = node_sets.pack(name if "." in name else f"model.shop.{name}" for name in names)
    return task_event("build", night, at=night * 100 + 50, dag=dag, dbt_project={"target_id": target, "nodes": nodes})


@pytest.mark.parametrize("seed", range(20))
def test_stale_is_exactly_what_airflow_last_held_back(tables, seed):
    """A task for each model, some of which fail each night."""
    chance, graph, events, expected = random.Random(seed), {}, [], {}
    for name in "abcdefghijkl":
        graph[name] = chance.sample(list(graph), min(len(graph), chance.randint(0, 2)))
    for night in range(4):
        for at, (name, parents) in enumerate(graph.items()):
            if any(expected[parent] != "succeeded" for parent in parents):
                expected[name] = "not refreshed"
                continue
            expected[name] = "failed" if night and chance.random() < 0.2 else "succeeded"
            events.append(
                dbt_run(name, parents, night, name, "FAIL" if expected[name] == "failed" else "COMPLETE", at=at)
            )
    chance.shuffle(events)
    assert {one.label: one.state for one in tables(events).values()} == expected


def test_a_table_stays_stale_until_it_is_built_itself(tables):
    events = [*night_of_tasks(0), dbt_run("a", [], 1, "a", "FAIL"), dbt_run("a", [], 1, "a", at=5)]
    assert reasons(tables(events)) == {"b": "a failed", "c": "a failed"}
    assert not reasons(tables([*events, *night_of_tasks(2)]))


def test_a_failure_holds_nothing_back_in_another_dag(tables):
    events = [dbt_run("a", [], 0), dbt_run("b", ["a"], 0, dag="weekly", at=1), dbt_run("a", [], 1, state="FAIL")]
    assert not reasons(tables(events))


def test_a_failed_test_holds_back_only_what_was_to_come_after_it(tables):
    after_each = [*night_of_tasks(0), dbt_run("a", [], 1, "a"), checked("prod.a", 1, "test", False, 9)]
    assert reasons(tables(after_each)) == dict.fromkeys("bc", "a test of a failed")
    after_all = [*night_of_tasks(1), checked("prod.a", 1, "test", False, 9)]
    assert not reasons(tables(after_all))
    # A clear gives the DAG's run a new id.
    assert not reasons(tables([*after_all, checked("prod.a", 2, "test", False, 9)]))


def test_a_task_that_fails_before_dbt_has_a_result_leaves_its_tables_stale(tables):
    events = [dbt_run("a", [], 0), dbt_run("b", ["a"], 0, "later", at=1), task_event("build", 1, "FAIL", at=100)]
    assert reasons(tables(events)) == dict.fromkeys("ab", "the task build failed")
    # An earlier try of the same DAG run has built it.
    assert not reasons(tables([*events, dbt_run("a", [], 1, at=-1)]))


def test_a_model_that_was_only_ever_skipped_is_stale_until_it_is_built_or_deleted(tables):
    relations = [
        {"unique_id": f"model.shop.{name}", "parents": [f"model.shop.{parent}", "model.shop.deferred"]}
        | dataset(f"prod.{name}")
        for name, parent in ("cb", "ba")
    ]
    group = {"cause": "build", "unique_id": "model.shop.a", "nodes": node_sets.pack(["model.shop.b", "model.shop.c"])}
    skipped = {"target_id": "prod", "groups": [group], "relations": relations}
    events = [dbt_run("a", [], 0, state="FAIL"), task_event("build", 0, "FAIL", at=1, dbt_skipped=skipped)]
    found = tables(events)
    assert reasons(found) == dict.fromkeys("bc", "a failed")
    assert {one.label: [name for _, name in one.parents] for one in found.values()} == {
        "a": [],
        "b": ["prod.a"],
        "c": ["prod.b"],
    }
    assert set(tables([*events, listing("ab", 1)])) == {"prod.a", "prod.b"}
    assert not reasons(tables([*events, *night_of_tasks(1)]))
    renamed = dbt_run("b", ["a"], 1)
    renamed["outputs"][0]["name"] = "prod.alias"
    assert set(tables([*events, renamed])) == {"prod.a", "prod.alias", "prod.c"}


def test_a_model_that_was_only_ever_skipped_reads_the_source_of_its_own_target(tables):
    source, events = {"unique_id": "source.shop.raw.users"}, []
    for at, target in enumerate(["prod", "ci"]):
        events.append(dbt_run("a", [], 0, state="FAIL", target=target, at=at))
        events[-1]["inputs"] = [dataset(f"raw_{target}.users", dbt_resource=source)]
    relation = {"unique_id": "model.shop.b", "parents": [source["unique_id"]]} | dataset("prod.b")
    group = {"cause": "stopped", "nodes": node_sets.pack(["model.shop.b"])}
    skipped = {"target_id": "prod", "groups": [group], "relations": [relation]}
    found = tables([*events, task_event("build", 0, "FAIL", at=2, dbt_skipped=skipped)])
    assert [name for _, name in found["prod.b"].parents] == ["raw_prod.users"]


def test_tests_from_before_the_last_build_are_marked(tables):
    events = [dbt_run("a", [], 0), checked("prod.a", 0, "test", True, 1)]
    assert not tables(events)["prod.a"].checks["unique_id"].is_earlier
    assert tables([*events, dbt_run("a", [], 1)])["prod.a"].checks["unique_id"].is_earlier


def test_impact_says_what_is_stale(tmp_path):
    file = write(tmp_path / "e.jsonl", [*night_of_tasks(0), dbt_run("b", ["a"], 1, "b", "FAIL")])
    found = {name: (one["state"], one["cause"]) for name, one in impact(file, "--of", "a").items()}
    assert found == {"prod.b": ("failed", None), "prod.c": ("not refreshed", "b failed")}
    assert "prod.b  [run failed]\n    └── prod.c  [not refreshed: b failed]" in cli("impact", file, "--of", "a").stdout


def test_a_deleted_model_leaves_only_its_own_target_and_may_come_back(tables):
    events = [*night_of_tasks(0), *night_of_tasks(0, target="ci", dag="ci"), listing("ab", 1, "ci", "ci")]
    assert set(tables(events)) == {"prod.a", "prod.b", "prod.c", "ci.a", "ci.b"}
    assert "ci.c" in tables([*events, dbt_run("c", ["b"], 2, target="ci", dag="ci")])


def test_a_deleted_model_is_marked_while_another_table_was_last_built_from_it(tables):
    events = [*night_of_tasks(0), listing("ac", 1)]
    events[2]["inputs"][0]["facets"]["dbt_resource"] = {"unique_id": "model.shop.b"}
    assert (tables(events)["prod.b"].is_deleted, tables(events)["prod.b"].parents) == (True, {})
    assert "prod.b" not in tables([*events, dbt_run("c", ["a"], 2, "c")])


def test_a_model_from_events_that_name_no_target_leaves_too(tables):
    old = [dbt_run("gone", [], 0), dbt_run("gone", [], 0, target="ci", dag="ci")]
    for one in old:
        one["run"]["facets"] = {"dbt_run": {"project_name": "shop"}}
    assert set(tables([*old, dbt_run("a", [], 1), listing("a", 1)])) == {"prod.a", "ci.gone"}


def test_a_deleted_exposure_leaves_though_its_model_did_not_run(tables):
    built = dbt_run("a", [], 0, **exposure("board", "Sales"))
    assert "exposure.shop.board" in tables([built, listing(["a", "exposure.shop.board"], 1)])
    assert "exposure.shop.board" not in tables([built, listing("a", 1)])


def test_one_job_that_builds_two_targets_keeps_both_and_of_tells_them_apart(tmp_path):
    file = write(tmp_path / "e.jsonl", [*night_of_tasks(0), *night_of_tasks(1, target="ci")])
    assert "ci.b, or b@ci\n  prod.b, or b@prod" in cli("impact", file, "--of", "b").stderr
    assert {name: one["target"] for name, one in impact(file, "--of", "b@prod").items()} == {"prod.c": "prod"}
    assert "ci.c  (target ci)" in cli("impact", file, "--of", "model.shop.b@ci").stdout
    assert "No dataset in the target ci is called 'x'" in cli("impact", file, "--of", "x@ci").stderr


def described(node, text, column_tag):
    tags = [{"key": text}, {"key": column_tag, "field": "id"}]
    return {"dbt_resource": {"unique_id": node}, "documentation": {"description": text}, "tags": {"tags": tags}}


def test_a_reader_adds_to_what_the_writer_says_and_replaces_none_of_it(tables):
    written = event("write", [], [dataset("t", ["id"], **described("model.core.t", "mine", "pii"))])
    as_source = dataset("t", ["id"], **described("source.sales.core.t", "theirs", "key"), **exposure("board", "Sales"))
    deferred = dbt_run("x", [], 1, target="ci")
    deferred["inputs"] = [dataset("t", **described("model.core.t", "of a branch", "draft"))]
    found = tables([written, event("read", [as_source], ["u"], at=1), deferred])
    table = found["t"]
    assert (table.dbt_id, table.kind, table.description, table.tags) == ("model.core.t", "model", "mine", ["mine"])
    assert table.columns["id"].tags == ("pii", "key")
    assert "exposure.shop.board" in found


def test_a_tag_goes_where_the_value_goes(tmp_path):
    events = [
        model("users", {"email": "raw.email"}, tags={"tags": [{"key": "pii", "field": "email"}]}),
        model("safe", {"key": "hash:users.email", "flag": "case:users.email"}),
        model("out", {"key": "safe.key", "both": "safe.key users.email"}),
    ]
    file = write(tmp_path / "e.jsonl", events)
    found = impact(file, "--of", "raw", "--column", "email")
    tags = {
        name: [(tag["from"] and tag["from"]["name"], tag["hashed"]) for tag in one["tags"]]
        for name, one in found.items()
    }
    assert tags == {
        "users.email": [(None, False)],
        "safe.key": [("users", True)],
        "safe.flag": [],
        "out.key": [("users", True)],
        "out.both": [("users", False)],
    }
    assert (
        "out.key  [hashed]  tags: pii from users.email, hashed"
        in cli("impact", file, "--of", "raw", "--column", "email").stdout
    )


def test_a_table_keeps_the_task_run_that_built_it_however_often_the_task_runs_on(tables, monkeypatch):
    monkeypatch.setattr(runs, "TASK_RUNS_HELD", 2)
    events = [dbt_run("a", [], 0), *(task_event("build", night, at=night * 100 + 1) for night in range(30))]
    assert tables(events)["prod.a"].last_run.task[:3] == ("nightly", "night 0", "build")
