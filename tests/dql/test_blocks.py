import random

import duckdb
import pytest

from tests.dql.manifests import MODELS, block, manifest, model, snapshot
from tests.support.events import columns_of

B = "dql.block.b"
TOTAL = {"t": {"orders.total"}}


@pytest.mark.parametrize(
    ("sql", "inputs", "lineage"),
    [
        ("select sum(total) as t from main.orders", {"orders"}, TOTAL),
        ('select o.total as t from customers c join "main"."orders" o on o.id = c.id', {"orders", "customers"}, TOTAL),
        ("select extract(year from placed) as y from orders", {"orders"}, {"y": {"orders.placed"}}),
        ("with x as (select * from orders) select total as t from x", {"orders"}, TOTAL),
        ("with customers as (select total as c from orders) select c as t from customers", {"orders"}, TOTAL),
        ("select total as t from orders join customers using (id)", {"orders", "customers"}, TOTAL),
        ("select total as t from orders qualify row_number() over (order by id) = 1", {"orders"}, TOTAL),
        ("select orders.total as t from {{ ref('orders') }}", {"orders"}, TOTAL),
        ("{{ config(a=1) }} select total as t from {{ref('shop', \"orders\")}} o", {"orders"}, TOTAL),
        ("select a from {{ source('till', 'sales') }}", {"raw_sales"}, {"a": {"raw_sales.a"}}),
        ('select total as t from @table("orders")', {"orders"}, TOTAL),
        ("select TOTAL as t from ORDERS where id in (${ids}) and x = @param(x) limit {{ n }}", {"orders"}, TOTAL),
        (
            'select total as t from orders -- it\'s not ref("customers")\nwhere a = \'ref("customers")\'',
            {"orders"},
            TOTAL,
        ),
        ("select total as t from `shop.main.orders`", {"orders"}, TOTAL),
        ("select total as t, total * 2 as u from orders order by u", {"orders"}, {**TOTAL, "u": {"orders.total"}}),
        ("select dateadd(day, 1, placed) as d from orders", {"orders"}, None),
        ("select ${a} as a", set(), {"a": set()}),
        # Either table could have these columns, so nothing is claimed.
        ("select unknown from orders, customers", {"orders", "customers"}, {}),
        ("select (select max(unknown) from orders) as m from customers", {"orders", "customers"}, {}),
        ("select total from (select * from orders union all select * from customers) u", {"orders", "customers"}, {}),
    ],
)
def test_our_own_reading_of_the_sql(sql, inputs, lineage):
    events = snapshot(manifest(block("b", sql, tableDependencies=["main", "x", "placed"])))
    assert events.inputs(B) == {f"dbt.{name}" for name in inputs}
    assert ("dbt.orders", "day", B, "d") not in events.column_edges
    if lineage is not None:
        assert events.lineage(B) == lineage
        assert bool(events.problems) == (not lineage)


def test_a_star_is_not_expanded_from_documentation():
    events = snapshot(manifest(block("b", "select *, total * 2 as t from orders")))
    assert (events.lineage(B), list(columns_of(events.written[B]))) == (TOTAL, ["t"])
    assert events.problems == ["* not traced: it reads a table whose columns are unknown"]


def test_inputs_carry_the_columns_that_lineage_needs_and_the_same_in_every_event():
    events = snapshot(manifest(block("a", "select Tax, TOTAL from orders"), block("b", "select tip, tax from orders")))
    assert {tuple(columns_of(one)) for one in events.datasets if one["name"] == "dbt.orders"} == {
        ("id", "total", "Tax", "tip")
    }
    assert events.lineage(B) == {"tip": {"orders.tip"}, "tax": {"orders.Tax"}}


def test_files_keep_their_place_and_lose_their_credentials():
    sql = "select 1 as a from read_csv_auto('./data/a.csv'), 'https://ann:hunter2@files/b.parquet?sig=hunter2'"
    events = snapshot(manifest(block("b", sql)))
    assert events.inputs(B) == {"shop/data/a.csv", "b.parquet"}
    assert "hunter2" not in str(events)


def test_a_column_of_a_file_is_traced():
    events = snapshot(manifest(block("b", "select sum(amount) as a from read_csv_auto('./data/a.csv') where paid")))
    assert events.column_edges == {("shop/data/a.csv", "amount", B, "a")}
    assert "schema" not in events[-1]["inputs"][0]["facets"]


def test_dbts_references_need_no_import():
    events = snapshot(manifest(block("b", "select 1 from {{ ref('a') }}, {{ source('s', 'c') }}"), models=[]))
    assert (events.inputs(B), events.problems) == ({"dbt.a", "dbt.c"}, [])


@pytest.mark.parametrize(
    "reference", ['ref("Order Totals (EU)")', "@block('Order Totals (EU)')", "{{ ref('Order Totals (EU)') }}"]
)
def test_block_to_block(reference):
    upstream = block("Order Totals (EU)", "select id, total from orders", status="draft")
    events = snapshot(manifest(block("b", f"select * from {reference}"), upstream))
    assert events.inputs(B) == {"dql.block.order_totals_(eu)"}
    assert events.lineage(B) == {name: {f"order_totals_(eu).{name}"} for name in ("id", "total")}
    assert "dql.block.order_totals_(eu)" not in events.written


def test_a_block_and_a_model_of_one_name():
    blocks = [block("orders", "select total from {{ ref('orders') }}"), block("b", 'select total from ref("orders")')]
    events = snapshot(manifest(*blocks))
    assert (events.inputs("dql.block.orders"), events.inputs(B)) == ({"dbt.orders"}, {"dql.block.orders"})


def test_a_block_that_refers_to_the_model_of_its_own_name():
    assert snapshot(manifest(block("orders", 'select total from ref("orders")'))).inputs("dql.block.orders") == {
        "dbt.orders"
    }


def test_a_cycle_and_a_chain_longer_than_the_stack():
    blocks = [block(f"b{number}", f'select a from ref("b{(number + 1) % 1100}")') for number in range(1100)]
    events = snapshot(manifest(*blocks, models=[]))
    assert len(events.table_edges) == len(events.column_edges) == 1100


SEMANTICS = {
    "metrics": {
        "revenue": {"name": "revenue", "type": "sum", "table": "orders", "sql": "total"},
        "heads": {"name": "heads", "type": "count", "table": "main.customers", "sql": "COUNT(DISTINCT id)"},
        "per_head": {"name": "per_head", "metricType": "derived", "table": "orders", "sql": "revenue / heads"},
    },
    "dimensions": {"district": {"name": "district", "table": "customers", "sql": "upper(district)"}},
}


def test_a_semantic_block_reaches_tables_through_its_metrics():
    semantic = block("b", metricsRef=["revenue", "per_head", "gone"], dimensionsRef=["people.district"])
    events = snapshot(manifest(semantic, **SEMANTICS))
    assert events.inputs(B) == {"dbt.orders", "dbt.customers"}
    assert events.lineage(B) == {
        "district": {"customers.district"},
        "revenue": {"orders.total"},
        "per_head": {"orders.total", "customers.id"},
    }
    assert events.problems == ["@metric(gone) is not in the manifest"]


def test_metrics_and_dimensions_inside_sql():
    sql = 'select @dim(district), @metric("heads"), @metric(heads) + 1 as more from customers group by @dim(district)'
    assert snapshot(manifest(block("b", sql), **SEMANTICS)).lineage(B) == {
        "district": {"customers.district"},
        "heads": {"customers.id"},
        "more": {"customers.id"},
    }


def test_an_unresolved_table_is_reported_and_cannot_pass_for_a_model(caplog):
    events = snapshot(manifest(block("b", "select o.total, e.a from orders o, other.orders e, ref('gone')")))
    assert {(one["namespace"], one["name"]) for one in events[-1]["inputs"]} == {
        ("dql", "dbt.orders"),
        ("logical://dql/shop", "other.orders"),
    }
    assert "dql.block.b: the table other.orders is unresolved" in caplog.text
    assert "the reference to gone is unresolved" in events.problems


def test_of_sql_that_cannot_be_read_only_known_tables_are_believed():
    broken = block("b", "select 'hunter2' from from ref('a') (", tableDependencies=["orders", "ordered_at"])
    events = snapshot(manifest(broken, block("a", "select 1 as x")))
    assert events.inputs(B) == {"dbt.orders", "dql.block.a"}
    assert "could not be parsed" in events.problems[0]
    assert "hunter2" not in str(events)


def test_a_source_with_a_models_name_stays_distinct():
    models = [model("orders", schema="raw", unique_id="source.shop.till.orders"), *MODELS]
    events = snapshot(
        manifest(block("a", "select 1 from orders"), block("b", "select 1 from raw.orders"), models=models)
    )
    (source,) = events.inputs(B)
    assert (events.inputs("dql.block.a"), source[:-6]) == ({"dbt.orders"}, "dbt.orders_")


@pytest.mark.parametrize("seed", range(3))
def test_with_a_part_of_the_columns_no_edge_is_wrong(seed):
    """Each column's name tells its table, and DuckDB confirms that the query is valid."""
    dice, tables = random.Random(seed), {name: [f"{name}{number}" for number in range(3)] for name in "pqr"}
    warehouse = duckdb.connect()
    for name, columns in tables.items():
        warehouse.execute(f"create table {name} ({', '.join(f'{column} int' for column in columns)})")
    blocks, truth = [], set()
    for number in range(40):
        used = dice.sample(sorted(tables), dice.randint(1, 3))
        items = [dice.choice([name, f"(select * from {name}) as {name}"]) for name in used]
        picked = [dice.choice(tables[dice.choice(used)]) for _ in range(3)]
        selects = [f"{dice.choice(['', column[0] + '.'])}{column} + 1 as c{at}" for at, column in enumerate(picked)]
        sql = f"select {', '.join(selects)} from {' cross join '.join(items)}"
        warehouse.execute(sql)
        blocks.append(block(f"b{number}", sql))
        truth |= {(f"dbt.{one[0]}", one, f"dql.block.b{number}", f"c{at}") for at, one in enumerate(picked)}
    models = [model(name, dice.sample(columns, 1)) for name, columns in tables.items()]
    found = snapshot(manifest(*blocks, models=models)).column_edges
    assert found <= truth
    assert len(found) > len(truth) * 0.7
