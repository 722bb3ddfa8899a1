"""Generated queries, judged by DuckDB's planner and by sqlglot's own lineage."""

import json
import random

import duckdb
import pytest
from sqlglot import exp
from sqlglot.lineage import lineage

from tests.sql.generate import TABLES, Generator
from tests.sql.notation import trace, trace_as_run

SEEDS = range(100)
# These passes drop scans that the data, not the query, makes needless.
DATA_DEPENDENT_PASSES = (
    "statistics_propagation,filter_pushdown,empty_result_pullup,join_order,common_subplan,"
    "late_materialization,expression_rewriter,join_elimination,join_filter_pushdown"
)


@pytest.fixture(scope="module")
def warehouse():
    with duckdb.connect(config={"threads": 1}) as connection:
        for table, names in TABLES.items():
            connection.execute(f"create table {table} ({', '.join(f'{name} int' for name in names)})")
        connection.execute(f"set disabled_optimizers = '{DATA_DEPENDENT_PASSES}'")
        yield connection


def scanned(steps):
    for step in steps:
        details = step.get("extra_info", {})
        names = details.get("Projections", []) if "Table" in details else []
        for name in [names] if isinstance(names, str) else names:
            yield details["Table"].split(".")[-1].strip('"'), name
        yield from scanned(step.get("children", []))


def reads(warehouse, sql, expression):
    [(_, plan)] = warehouse.execute(f"explain (format json) select {expression} from ({sql}) q").fetchall()
    return {column for column in scanned(json.loads(plan)) if column[1]}


def pairs(origins):
    return {(origin.table.name, origin.column) for origin in origins}


@pytest.mark.parametrize("seed", SEEDS)
def test_edges_are_the_columns_that_duckdb_reads(seed, warehouse):
    sql, _ = Generator(seed).statement()
    result = trace(sql, tables=TABLES)
    assert list(result.columns) == warehouse.sql(sql).columns
    always = reads(warehouse, sql, "1")
    assert pairs(result.dataset) <= always
    for name, origins in result.columns.items():
        needed = reads(warehouse, sql, name)
        assert pairs(origins) <= needed
        if "by name" not in sql:  # There the plan keeps columns that even a literal does not need.
            assert needed - always <= pairs(origins)


@pytest.mark.parametrize("seed", SEEDS)
def test_edges_agree_with_sqlglot_on_plain_shapes(seed):
    sql, _ = Generator(seed, plain=True).statement()
    schema = {table: dict.fromkeys(names, "int") for table, names in TABLES.items()}
    expected = {
        name: {
            (leaf.source.name, leaf.name.split(".")[-1]) for leaf in root.walk() if isinstance(leaf.source, exp.Table)
        }
        for name, root in lineage(None, sql, schema, dialect="duckdb", trim_selects=False).items()
    }
    assert {name: pairs(origins) for name, origins in trace(sql, tables=TABLES).columns.items()} == expected


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(("tracer", "hidden"), [(trace, 1), (trace_as_run, 1), (trace_as_run, len(TABLES))])
def test_an_unknown_table_never_changes_a_traced_column(seed, tracer, hidden):
    sql, names = Generator(seed).statement()
    unknown = random.Random(seed).sample(list(TABLES), hidden)
    full = trace(sql, output=names, tables=TABLES)
    partial = tracer(sql, output=names, tables={name: TABLES[name] for name in TABLES if name not in unknown})

    def direct(origins):
        return pairs(o for o in origins if any(way.type == "DIRECT" for way in o.transformations))

    assert {*partial.columns, *partial.untraced} == set(names)
    assert pairs(partial.dataset) <= pairs(full.dataset)
    for name, origins in partial.columns.items():
        assert direct(origins) == direct(full.columns[name])
