"""A release of dbt may move any internal that we patch. That must cost the patch's own feature, and nothing else.

The tests play such a release by rewriting dbt's source as it is imported.
"""

import json

import pytest

from airflow_dql_lineage.airflow.assets import updates_of
from airflow_dql_lineage.dbt.results import Detail
from airflow_dql_lineage.dbt.runner import DbtRunner
from tests.support.dbt import DbtResult, invocation, run_dbt
from tests.support.dbt_versions import python_with_dbt
from tests.support.projects import PROJECT, fingerprint, query, write_project

pytestmark = pytest.mark.slow

REWRITE = """
import json, os, re
from importlib.machinery import SourceFileLoader

edits, get_code = json.loads(os.environ["EDITS"]), SourceFileLoader.get_code

def get_edited_code(loader, name):
    if re.match(r"dbt(_common)?\\.", name):
        text = source = loader.get_source(name)
        for pattern, replacement in edits:
            text, count = re.subn(pattern, replacement, text)
            if count:
                print("EDITED", pattern)
        if text != source:
            return compile(text, loader.path, "exec")
    return get_code(loader, name)

SourceFileLoader.get_code = get_edited_code
"""
FILES = {
    "packages.yml": "packages: [{local: ../kit}]",
    "../kit/dbt_project.yml": "name: kit",
    "../kit/macros/one.sql": "{% macro one() %}1{% endmacro %}",
    # Only the warehouse knows the type of the second column.
    "models/a.sql": "select {{ kit.one() }} as id, uuidv7() as key",
    "models/b.sql": "select id from {{ ref('a') }}",
    "models/tests.yml": """
        unit_tests:
          - {name: copies, model: b, given: [{input: ref('a'), rows: [{id: 7}]}], expect: {rows: [{id: 7}]}}
    """,
}
WITH_PACKAGES_INSTALLED = {name.replace("../", "dbt_packages/"): text for name, text in FILES.items()}
NODES = ["model.shop.a", "unit_test.shop.b.copies", "model.shop.b"]


def renamed(*names):
    return [(rf"\b{name}\b", f"{name}_moved") for name in names]


def build(tmp_path, edits=(), files=FILES, **arguments):
    project = write_project(tmp_path, files)
    (tmp_path / "sitecustomize.py").write_text(REWRITE)
    before, result = fingerprint(project), DbtResult(project, {})
    env = {"PYTHONPATH": str(tmp_path), "EDITS": json.dumps(edits)}
    runner = DbtRunner(invocation(project, env=env, **arguments), result.lines.append)
    result.outcome = runner.run(result, detail=Detail.LINEAGE)
    assert all(f"EDITED {pattern}" in result.lines for pattern, _ in edits), "this dbt has nothing to move"
    result.lost = {line.partition(";")[0].removeprefix("Could not ") for line in result.lines if "Could not " in line}
    result.wrote_to_project = fingerprint(project) != before
    return result


def assert_all_is_reported(result, true_columns=True):
    assert [node.unique_id for node in result.outcome.results] == NODES
    assert (result.outcome.plan.project_name, result.outcome.plan.target) == ("shop", "dev")
    assert result.events.column_edges == {("warehouse.main.a", "id", "warehouse.main.b", "id")}
    assert ('"UUID"' in json.dumps(result.events)) == true_columns


def test_dbt_1_12_with_a_unit_test(tmp_path):
    result = build(tmp_path, python=python_with_dbt("1.12"))
    assert "Running with dbt=1.12" in result.log
    assert_all_is_reported(result)
    assert (result.lost, result.wrote_to_project) == (set(), False)


def test_every_patch_passes_new_arguments_on(tmp_path):
    edits = [
        (r"def call_runner\(self, runner: BaseRunner\)", "def call_runner(self, runner, new=None)"),
        (r"self\.call_runner\((\w*runner)\)", r"self.call_runner(\1, 1)"),
        (r"def execute_nodes\(self\)", "def execute_nodes(self, *, new)"),
        (r"self\.execute_nodes\(\)", "self.execute_nodes(new=1)"),
        (r"def cleanup_connections\(self\)", "def cleanup_connections(self, new=None)"),
        (r"adapter\.cleanup_connections\(\)", "adapter.cleanup_connections(1)"),
        (r"def open\(cls, connection: Connection\)", "def open(cls, connection, new=None)"),
        (r"LazyHandle\(self\.open\)", "LazyHandle(lambda connection: self.open(connection, new=1))"),
        (r"def json_schema\(cls\)", "def json_schema(cls, new=None)"),
        (r"cls\.json_schema\(\)", "cls.json_schema(1)"),
        (r"def _default_source\(\)", "def _default_source(new)"),
        (r"self\._default_source\(\)", "self._default_source(1)"),
        (r"(Macro\]\], ctx: Dict\[str, Any\])(\s+\) -> MacroNamespace)", r"\1, new=None\2"),
        (r"get_macros_by_package\(\), self\._ctx\)", "get_macros_by_package(), self._ctx, 1)"),
        (r"def empty_table\(\)", "def empty_table(new=None)"),
        (r"table = empty_table\(\)", "table = empty_table(1)"),
        (r"pkgutil\.iter_modules\(\)", "pkgutil.iter_modules(None, prefix='')"),
    ]
    result = build(tmp_path, edits)
    assert_all_is_reported(result)
    assert (result.lost, result.wrote_to_project) == (set(), False)


MOVES = {
    "execute_nodes": (renamed("execute_nodes"), {"follow dbt's progress"}),
    "the log's lines": (renamed("create_line"), {"tell dbt's warnings and errors from its other lines"}),
    "call_runner": (renamed("call_runner"), {"follow dbt's progress"}),
    "the selection": (renamed("_flattened_nodes"), {"read dbt's selection"}),
    "cleanup": (renamed("cleanup_connections"), {"look columns up while dbt runs, so lineage comes at its end"}),
    "open": (
        [(r"def open\(cls, connection: Connection\)(.*)\n( +)", r"def open(cls, it)\1\n\2connection = it\n\2")],
        {"look columns up while dbt runs, so lineage comes at its end"},
    ),
    "the factory": (
        renamed("FACTORY"),
        {"check that the database file is free", "have Postgres watch dbt's connections"},
    ),
    "the events after parsing": ([(r'"name": type\(event\).__name__', '"name": "Other"')], set()),
    "what only saves time": (
        [
            (r"(?<=def )json_schema\b|(?<=cls\.)json_schema\b", "schema_moved"),
            (r"self\.stack = stack", "self.stack, self.new = stack, 1"),
            *renamed("_default_source", "pb_msg", "empty_table"),
        ],
        {
            *("keep dbt's JSON Schemas", "speed up dbt's behaviour flags", "skip dbt's debug events"),
            *("speed up dbt's Jinja contexts", "speed up dbt's empty results"),
        },
    ),
    "the search for plugins": (
        [(r"import pkgutil\n", "from pkgutil import iter_modules\n"), (r"pkgutil\.iter_modules", "iter_modules")],
        {"keep dbt from importing DAG files"},
    ),
}


@pytest.mark.parametrize("move", MOVES)
def test_a_moved_internal_costs_only_its_feature(tmp_path, move):
    edits, lost = MOVES[move]
    result = build(tmp_path, edits, WITH_PACKAGES_INSTALLED)
    assert_all_is_reported(result)
    assert result.lost == lost


HOOKED = {
    "dbt_project.yml": f"{PROJECT}on-run-end: ['create table main.last as select id from main.a']",
    "models/a.sql": "{{ config(post_hook='create table main.copy as select id from {{ this }}') }} select 1 as id",
}


@pytest.mark.parametrize(
    ("moved", "seen"),
    [("safe_run_hooks", {"a", "copy", "last"}), ("MacroGenerator", {"a", "last"}), ("add_query", {"a", "last"})],
)
def test_without_a_patch_for_hooks_the_others_are_seen_and_results_show_on_run_end(tmp_path, moved, seen):
    edits = [(r"def add_query\((\s+self,\s+)sql: str([^`]*?Any\]:\n)", r"def add_query(\1text\2        sql = text\n")]
    result = build(tmp_path, edits if moved == "add_query" else renamed(moved), HOOKED)
    assert {name.rpartition(".")[2] for name in result.events.written} == seen
    assert len(result.events) == 2 * len(seen)
    assert result.lost == {"see the SQL of hooks, so what they write is not reported"}


def test_without_lineage_hooks_are_not_watched(tmp_path):
    outcome = DbtRunner(invocation(write_project(tmp_path, HOOKED)), print).run(detail=Detail.NAMES)
    assert [(result.succeeded, result.hook_statements) for result in outcome.results] == [(True, ())] * 2


def test_the_hooks_of_a_microbatch_model_have_one_run(tmp_path):
    model = """
        {{ config(materialized='incremental', incremental_strategy='microbatch', event_time='day', batch_size='day',
                  begin='2024-01-01', pre_hook='insert into log select * from raw',
                  post_hook='insert into log select id from {{ this }}') }}
        select 1 as id, date '2024-01-01' as day
    """
    project = write_project(tmp_path, {"models/daily.sql": model}, "create table log (n int); create table raw (r int)")
    flags = ["--event-time-start", "2024-01-01", "--event-time-end", "2024-01-04"]
    events = run_dbt(project, "run", flags=flags).events.of_job("daily.hook.warehouse.main.log")
    assert events.types == ["START", "COMPLETE"]
    assert {edge[:2] for edge in events.column_edges} == {("warehouse.main.raw", "r"), ("warehouse.main.daily", "id")}


def test_without_the_adapter_columns_are_inferred(tmp_path):
    result = build(tmp_path, renamed("get_adapter"), WITH_PACKAGES_INSTALLED)
    assert_all_is_reported(result, true_columns=False)
    assert result.lost == {"use dbt's adapter, so columns are inferred"}


@pytest.mark.parametrize(
    ("name", "lost"),
    [
        ("load_project", "keep packages outside the project"),
        ("PACKAGE_LOCK_FILE_NAME", "keep the packages' lock file outside the project"),
    ],
)
def test_without_a_patch_for_packages_dbt_installs_them_as_it_does_alone(tmp_path, name, lost):
    result = build(tmp_path, renamed(name))
    assert_all_is_reported(result)
    assert (result.lost, result.wrote_to_project) == ({lost}, True)


def test_a_manifest_that_cannot_be_read_still_leaves_what_assets_need(tmp_path):
    project = write_project(tmp_path, {"models/a.sql": "select 1 as id"})
    (tmp_path / "sitecustomize.py").write_text(REWRITE)
    env = {"PYTHONPATH": str(tmp_path), "EDITS": json.dumps(renamed("get_invocation_id"))}
    lines = []
    outcome = DbtRunner(invocation(project, env=env), lines.append).run(detail=Detail.LINEAGE)
    assert any("Could not read dbt's manifest" in line for line in lines)
    assert not outcome.plan.has_names
    assert list(updates_of(outcome, with_tables=False, nodes={})) == ["dbt://shop/dev/model.shop.a"]


def test_a_microbatch_model_is_not_reported_by_its_first_batch_if_batches_cannot_be_told(tmp_path):
    model = """
        {{ config(materialized='incremental', incremental_strategy='microbatch', event_time='day', batch_size='day',
                  begin='2024-01-01', concurrent_batches=false) }}
        select {{ "error('no')" if model.batch and model.batch.id == '20240102' else 1 }} id, date '2024-01-01' as day
    """
    project = write_project(tmp_path, {"models/daily.sql": model})
    (tmp_path / "sitecustomize.py").write_text(REWRITE)
    env = {"PYTHONPATH": str(tmp_path), "EDITS": json.dumps(renamed("batch_idx"))}
    flags = ["--event-time-start", "2024-01-01", "--event-time-end", "2024-01-04"]
    assert run_dbt(project, "run", flags=flags, env=env, may_fail=True).events.types == ["START", "FAIL"]


def test_dbt_imports_its_plugins_and_no_dag_file(tmp_path):
    mark = "import pathlib; pathlib.Path(__file__).with_suffix('.imported').touch()\n"
    (tmp_path / "dbt_team").mkdir()
    for name, text in {
        "dbt_nightly.py": "from plugins.factory import make_airflow_dag",
        "dbt_team/__init__.py": "from airflow.sdk import DAG",
        "dbt_plugin.py": "# Used under Airflow.\nplugins = []",
    }.items():
        (tmp_path / name).write_text(mark + text)
    build(tmp_path, files={"models/a.sql": "select 1 as id"})
    assert [file.name for file in tmp_path.rglob("*.imported")] == ["dbt_plugin.imported"]
    assert query(tmp_path, "from a") == [(1,)]
