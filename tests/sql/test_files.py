"""Files are bound as tables, with the columns that DuckDB finds in them."""

import duckdb
import pytest

from airflow_dql_lineage.sql import Column, infer_columns, parse_query, trace_columns
from tests.sql.notation import cases

READS = """
select a, one.b from 'one.csv'
    a=one.csv:a; b=one.csv:b
select read_csv.a from read_csv('one.csv' /* note */, header = true, delim := ',')
    a=one.csv:a
select * from read_csv('one.csv', columns = {'p': 'int', 'q': 'text'}, skip = 1)
    p=one.csv:p; q=one.csv:q
select * from 'one.csv' join 'other.csv' using (a)
    a=one.csv:a; b=one.csv:b; c=other.csv:c
select z from 'one.csv' as f (y, z)
    z=one.csv:b
select b from read_csv(['one.csv', 'two.csv'])
    b=one.csv:b two.csv:b
select * from read_csv(['one.csv', 'other.csv'], union_by_name = true, filename = true)
    a=one.csv:a other.csv:a; b=one.csv:b; c=other.csv:c; filename=
select c from read_csv('o*.csv', union_by_name = true)
    c=o*.csv:c
select * from read_csv('one.csv', filename = 'origin')
    a=one.csv:a; b=one.csv:b; origin=
select filename from 'one.csv'
    filename=
select filename from read_csv('named.csv', filename = false)
    filename=named.csv:filename
select * from read_parquet('one.parquet', file_row_number = true)
    a=one.parquet:a; file_row_number=
select * from 'it''s.csv'
    a=it's.csv:a
select a from read_csv('one.csv', header = (1 < 2))
    a=?
select a from read_csv(['one.csv', 'two' || '.csv'])
    a=?
"""


@pytest.fixture
def database(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, header in {"one": "a,b", "two": "a,b", "other": "c,a", "named": "a,filename"}.items():
        (tmp_path / f"{name}.csv").write_text(f"{header}\n1,2\n")
    (tmp_path / "it's.csv").write_text("a\n1\n")
    with duckdb.connect() as connection:
        connection.execute("copy (select 1 as a) to 'one.parquet'")
        yield connection


@pytest.mark.parametrize(("sql", "expected"), cases(READS))
def test_a_column_comes_from_the_files_that_hold_it(database, sql, expected):
    def describe(text):
        return [Column(*row[:2]) for row in database.execute(f"describe {text}").fetchall()]

    query = parse_query(sql, "duckdb")
    schemas = {name: describe(f"from {name.name}") for name in query.file_tables}
    result = trace_columns(query, schemas)
    found = [
        f"{name}={' '.join(f'{query.file_tables[one.table]}:{one.column}' for one in origins)}"
        for name, origins in result.columns.items()
    ]
    assert "; ".join(found + [f"{name}=?" for name in result.untraced]) == expected
    assert [one.name for one in infer_columns(query, schemas)] == [one.name for one in describe(sql)]


def test_a_list_with_an_unknown_file_is_not_traced():
    query = parse_query("select a from read_csv(['a.csv', 's3://ann:secret@b/k'], union_by_name = true)", "duckdb")
    result = trace_columns(query, {next(iter(query.file_tables)): [Column("a")]})
    assert result.untraced == {"a": "it comes from a file whose columns are unknown"}
    assert "secret" not in repr(query)
