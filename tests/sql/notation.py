"""A short way to write schemas and expected lineage.

An origin is `table.column`, followed for an indirect one by `:` and its subtype.
"""

from airflow_dql_lineage.sql import Column, columns_in_use, parse_query, trace_columns
from airflow_dql_lineage.sql.dialects import rules_for

TABLES = {
    "t": ["a", "b", "c"],
    "u": ["a", "d", "e"],
    "v": ["a", "f"],
    "docs": ["id", "doc", "tags", "home", "lines"],
}
_ANGLED = {
    "tags": "ARRAY<STRING>",
    "home": "STRUCT<city STRING, zip INT>",
    "lines": "ARRAY<STRUCT<sku STRING, qty INT>>",
}
TYPES = {
    "duckdb": {"tags": "TEXT[]", "home": "STRUCT(city TEXT, zip INT)", "lines": "STRUCT(sku TEXT, qty INT)[]"},
    "trino": {"tags": "array(varchar)", "doc": "map(varchar, int)", "lines": "array(row(sku varchar, qty int))"},
    "bigquery": _ANGLED,
    "spark": {"doc": "map<string,int>", "tags": "array<string>", "lines": "array<struct<sku:string,qty:int>>"},
    "databricks": {"home": "struct<city:string,zip:int>"},
}


def schemas_of(query, dialect, tables=TABLES):
    fold, types = rules_for(dialect).fold, TYPES.get(dialect, {})
    return {
        table: [Column(fold(name), types.get(name)) for name in tables[table.name.lower()]]
        for table in query.tables
        if table.name.lower() in tables
    }


def trace(sql, dialect="duckdb", output=None, tables=TABLES, **options):
    query = parse_query(sql, dialect)
    columns = output and [Column(name) for name in output]
    return trace_columns(query, schemas_of(query, dialect, tables), columns, **options)


def trace_as_run(sql, dialect="duckdb", output=None, tables=TABLES):
    """Trace with what the query tells of the tables that have no schema."""
    query = parse_query(sql, dialect)
    schemas = schemas_of(query, dialect, tables)
    partial = columns_in_use(
        query, schemas, {one: () for one in (*query.tables, *query.file_tables) if one not in schemas}
    )
    return trace_columns(query, schemas, output and [Column(name) for name in output], partial=partial)


def written(origins):
    return " ".join(
        sorted(
            {
                f"{origin.table.name}.{origin.column}{'' if way.type == 'DIRECT' else ':' + way.subtype}".lower()
                for origin in origins
                for way in origin.transformations
            }
        )
    )


def summary(result):
    """Write a trace as `x=t.a t.b; y=; z=?`, with the untraced columns last."""
    traced = [f"{name.lower()}={written(origins)}" for name, origins in result.columns.items()]
    return "; ".join(traced + [f"{name.lower()}=?" for name in result.untraced])


def cases(text):
    """Read pairs of lines: SQL, then what is expected."""
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    return list(zip(lines[::2], lines[1::2], strict=True))
