"""SQL and schemas to tables and column edges. Pure: no I/O, and no SQL text in any result's message."""

from airflow_dql_lineage.sql.model import Column, ColumnTrace, Origin, SqlError, TableName, Transformation
from airflow_dql_lineage.sql.parse import Query, parse_query, parse_table_name

__all__ = [
    "Column",
    "ColumnTrace",
    "Origin",
    "Query",
    "SqlError",
    "TableName",
    "Transformation",
    "parse_query",
    "parse_table_name",
]
