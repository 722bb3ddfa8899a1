"""SQL and schemas to tables and column edges. Pure: no I/O, and no SQL text in any result's message."""

from airflow_dql_lineage.sql.datatypes import is_nested
from airflow_dql_lineage.sql.model import Column, ColumnTrace, Origin, SqlError, TableName, Transformation
from airflow_dql_lineage.sql.parse import Query, parse_query, parse_table_name
from airflow_dql_lineage.sql.scope import MISSING_COLUMN, UNEVEN_BRANCHES
from airflow_dql_lineage.sql.trace import infer_columns, missing_columns, trace_columns
from airflow_dql_lineage.sql.used_columns import columns_in_use

__all__ = [
    "MISSING_COLUMN",
    "UNEVEN_BRANCHES",
    "Column",
    "ColumnTrace",
    "Origin",
    "Query",
    "SqlError",
    "TableName",
    "Transformation",
    "columns_in_use",
    "infer_columns",
    "is_nested",
    "missing_columns",
    "parse_query",
    "parse_table_name",
    "trace_columns",
]
