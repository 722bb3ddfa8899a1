import json

import click
import pytest

from airflow_dql_lineage.cli.sources import read_graph
from airflow_dql_lineage.cli.tree import origins_tree
from tests.explore.made import cli, dataset, event, exposure, impact, model, write
from tests.support.projects import CYCLE_HIRE

PII = {"tags": {"tags": [{"key": "pii", "value": "true", "field": "EMAIL"}]}}


@pytest.fixture
def shop(tmp_path):
    events = [
        event("load", [], [dataset("db.raw.users", ["id", "email", "active", "unused"], **PII)]),
        model("db.stg.users", {"id": "db.raw.users.id", "email": "db.raw.users.email"}, "filter:db.raw.users.active"),
        model("db.mart.people", {"key": "hash:db.stg.users.email", "flag": "case:db.stg.users.id"}),
        model("db.mart.copy", {"key": "db.mart.people.key"}, **exposure("board", "Finance")),
        model("db.mart.leak", {"both": "db.mart.people.key db.stg.users.email"}),
        event("python", ["db.mart.leak"], ["db.ml.scores"], ownership={"owners": [{"name": "Science"}]}),
        event("export", ["db.ml.scores"]),
        event("check", ["db.ml.scores"], jobType={"jobType": "TEST"}),
    ]
    return write(tmp_path / "e.jsonl", events)


def test_a_tag_shows_where_data_ends_up_and_where_it_is_hashed(shop):
    assert cli("impact", shop, "--tag", "PII").stdout == (
        "db.raw.users.email\n"
        "└── db.stg.users.email\n"
        "    ├── db.mart.leak.both\n"
        "    │   └── db.ml.scores  [possibly: no column lineage]  owner: Science\n"
        "    │       └── export  job  [possibly]\n"
        "    └── db.mart.people.key  [hashed here]\n"
        "        └── db.mart.copy.key  [hashed]\n"
        "            └── exposure.shop.board  exposure  [possibly: no column lineage]  owner: Finance\n"
        "\n7 datasets downstream, with 4 columns.\n"
    )


def test_a_filter_counts_and_is_not_direct(shop):
    found = impact(shop, "--of", "raw.users", "--column", "active")
    assert (found["db.stg.users"]["depth"], found["exposure.shop.board"]["depth"]) == (1, 4)
    assert not any(one["direct"] for one in found.values())
    assert "db.stg.users  [indirect: filter]" in cli("impact", shop, "--of", "raw.users", "--column", "active").stdout


def test_upstream_and_depth(shop):
    found = impact(shop, "--of", "copy", "--column", "KEY", "--upstream")
    assert {name: (one["depth"], one["direct"]) for name, one in found.items()} == {
        "db.mart.people.key": (1, True),
        "db.stg.users.email": (2, True),
        "db.raw.users.email": (3, True),
        "db.raw.users.active": (3, False),
    }
    assert set(impact(shop, "--of", "board", "--upstream", "--depth", 2)) == {"db.mart.copy", "db.mart.people"}


def test_an_unused_column_affects_nothing(shop):
    assert impact(shop, "--of", "raw.users", "--column", "unused") == {}


def test_a_column_left_out_of_the_lineage_is_possibly_affected(tmp_path):
    events = [model("t", {"y": "a.x", "constant": ""}, types={"untraced": "text"})]
    found = impact(write(tmp_path / "e.jsonl", events), "--of", "a", "--column", "x")
    assert {name: one["possible"] for name, one in found.items()} == {"t.y": False, "t.untraced": True}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--of", "users"], "fits 2 datasets. Name one of them:\n  db.raw.users\n  db.stg.users"),
        (["--of", "poeple"], "Did you mean people?"),
        (["--of", "people", "--column", "flga"], "Did you mean flag?"),
        (["--of", "scores", "--column", "x"], "columns of db.ml.scores are not known"),
        (["--tag", "secret"], "The tags are pii."),
        (["--tag", "pii", "--of", "people"], "Give either"),
        ([], "Give either"),
    ],
)
def test_a_name_that_does_not_fit_gets_help(shop, arguments, message):
    result = cli("impact", shop, *arguments)
    assert result.exit_code == 2
    assert message in result.stderr


def test_one_name_in_two_namespaces(tmp_path):
    events = [event(place, [dataset("t", namespace=f"sqlite:///{place}")], [place]) for place in "ab"]
    file = write(tmp_path / "e.jsonl", events)
    assert "sqlite:///a/t\n  sqlite:///b/t" in cli("impact", file, "--of", "t").stderr
    assert set(impact(file, "--of", "sqlite:///b/t")) == {"b"}


def test_a_column_is_one_column_in_any_letter_case_or_encoding(tmp_path):
    events = [model("a", {"caf\u00e9": "raw.x"}), model("b", {"y": "a.CAFE\u0301"})]
    assert impact(write(tmp_path / "e.jsonl", events), "--of", "raw", "--column", "x")["b.y"]["direct"]


def test_cycles_and_long_chains_end(tmp_path):
    file = write(tmp_path / "e.jsonl", [model(f"t{n}", {"x": f"t{(n - 1) % 1500}.x"}) for n in range(1500)])
    assert "1,499 datasets downstream" in cli("impact", file, "--of", "t0", "--column", "x").stdout


def test_names_cannot_steer_the_terminal(tmp_path):
    owner = {"owners": [{"name": "\x1b]0;title\x07"}]}
    file = write(tmp_path / "e.jsonl", [event("job", ["a"], [dataset("b\x1b[2J\n[red]x\u202e", ownership=owner)])])
    lines = cli("impact", file, "--of", "a").stdout.splitlines()
    assert lines[1] == "└── b\ufffd[2J\ufffd[red]x\ufffd  owner: \ufffd]0;title\ufffd"


def closure(edges, start):
    found, queue = set(), [start]
    for node in queue:
        queue += (fresh := {target for source, target in edges if source == node} - found)
        found |= fresh
    return found


@pytest.mark.slow
@pytest.mark.parametrize("upstream", [False, True])
def test_direct_results_are_the_closure_of_the_truth(cycle_hire, upstream):
    truth = json.loads((CYCLE_HIRE / "truth.json").read_text())

    def edges(key):
        pairs = {
            (".".join(source).lower(), f"{table}.{column}".lower())
            for table, columns in truth[key].items()
            for column, sources in columns.items()
            for source in sources
        }
        return {pair[::-1] for pair in pairs} if upstream else pairs

    required, allowed = edges("columns"), edges("columns") | edges("optional_columns")
    checked = 0
    for table, columns in truth["schemas"].items():
        for column in columns:
            found = impact(cycle_hire.events, "--of", table, "--column", column, *["--upstream"] * upstream)
            direct, start = {name.lower() for name, one in found.items() if one["direct"]}, f"{table}.{column}".lower()
            assert closure(required, start) <= direct <= closure(allowed, start), start
            checked += len(direct)
    assert checked > len(required)


@pytest.mark.slow
def test_a_model_goes_by_its_dbt_name_too(cycle_hire):
    for name in ("rider_lifetime_value", "rider_value", "model.cycle_hire.rider_lifetime_value"):
        assert impact(cycle_hire.events, "--of", name)["exposure.cycle_hire.revenue_dashboard"]["owners"] == ["Finance"]


def test_the_demo_tree_shows_each_table_in_full_once(tmp_path):
    events = [event("b", ["a"], ["b"]), event("c", ["b"], ["c"]), event("d", ["b", "c"], ["d"])]
    lines = map(click.unstyle, origins_tree(read_graph([write(tmp_path / "e.jsonl", events)])))
    assert list(lines) == ["d", "├── b", "│   └── a", "└── c", "    └── b (see above)"]


def test_a_model_does_not_take_the_owners_of_the_dag_that_runs_it(tmp_path):
    of_dag = {"ownership": {"owners": [{"name": "ana"}, {"name": "ben"}]}, "jobType": {"integration": "AIRFLOW"}}
    owned = dataset("owned", ownership={"owners": [{"name": "Sales"}]})
    events = [
        event(name, ["source"], [output], dbt_node={"unique_id": f"model.shop.{name}"}, **of_dag)
        for name, output in (("owned", owned), ("unowned", "unowned"))
    ]
    found = impact(write(tmp_path / "e.jsonl", events), "--of", "source")
    assert {name: one["owners"] for name, one in found.items()} == {"owned": ["Sales"], "unowned": []}


def test_an_owners_name_keeps_its_spaces_and_joiners(tmp_path):
    owner = "Zo\u00a0Li\u200cna"
    events = [model("b", {"x": "a.x"}, ownership={"owners": [{"name": owner}]})]
    assert f"owner: {owner}" in cli("impact", write(tmp_path / "e.jsonl", events), "--of", "a").stdout
