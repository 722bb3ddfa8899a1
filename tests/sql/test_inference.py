import duckdb
import pytest
from sqlglot import exp

from airflow_dql_lineage.sql import Column, infer_columns, parse_query, trace_columns

COLUMNS = [
    Column("n", "INTEGER"),
    Column("Label", "VARCHAR"),
    Column("price", "DECIMAL(10,2)"),
    Column("ratio", "DOUBLE"),
    Column("home", "STRUCT(city VARCHAR)"),
    Column("days", "DATE[]"),
]


def infer(sql, dialect="duckdb"):
    query = parse_query(sql, dialect)
    return infer_columns(query, {table: COLUMNS for table in query.tables if table.name.lower() == "t"})


def test_columns_that_pass_through_keep_their_spelling():
    assert infer("with c as (from t) select * from c") == tuple(COLUMNS)


@pytest.mark.parametrize(
    "sql",
    [
        "select n::bigint a, n + 1 b, n / 2 c, upper(label) d, n > 0 e, 'x' f from t",
        "select count(*) a, max(price) b, sum(ratio) c, row_number() over () d from t",
        "select coalesce(price, price) a, case when n > 0 then label end b, lag(price) over () c from t",
        "select home.city, days[1] a, unnest(days) b, (select min(n) from t) c from t",
        "select null a, n from t union all select label, n from t",
    ],
)
def test_types_agree_with_duckdb(sql):
    with duckdb.connect() as connection:
        connection.execute(f"create table t ({', '.join(f'{column.name} {column.type}' for column in COLUMNS)})")
        true = [(name, kind) for name, kind, *_ in connection.execute(f"describe {sql}").fetchall()]

    def parsed(pairs):
        return [(name, exp.DataType.build(kind, dialect="duckdb")) for name, kind in pairs]

    assert parsed((column.name, column.type) for column in infer(sql)) == parsed(true)


@pytest.mark.parametrize(
    "expression", ["sum(n)", "price * 2", "n * 0.1", "round(price, 1)", "my_macro(n)", "gone", "null"]
)
def test_an_uncertain_type_is_left_out(expression):
    assert infer(f"select {expression} as x from t") == (Column("x"),)


def test_names_are_folded_numbered_and_made_up():
    columns = infer('select 1 as a, 2 as "b", 3 as a, 4', "snowflake")
    assert [column.name for column in columns] == ["A", "b", "A_1", "_col_3"]


@pytest.mark.parametrize("sql", ["select * from mystery", "pivot t on label using sum(n)", "delete from t"])
def test_unknown_names_give_none(sql):
    assert infer(sql) is None


def test_inferred_columns_can_be_traced():
    query = parse_query("select n, n, n + 1 from t", "duckdb")
    schemas = {query.tables[0]: COLUMNS}
    result = trace_columns(query, schemas, infer_columns(query, schemas), by_name=True)
    assert (list(result.columns), result.untraced) == (["n", "n_1", "_col_2"], {})
