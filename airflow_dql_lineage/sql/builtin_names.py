"""Names that look like columns and are the warehouse's own: pseudo-columns, keywords and date parts."""

from __future__ import annotations

import re

from sqlglot import exp

from airflow_dql_lineage.sql.files import function_name

_KEYWORDS = re.compile(
    r"current_(user|role|schema|catalog|database|date|time|timestamp)|(session|system)_user|localtime(stamp)?"
    r"|sysdate|systimestamp|default"
)
_RESERVED = {
    "athena": r"\$\w+",
    "bigquery": r"_partition(time|date)|_table_suffix|_file_name|_dbt_max_partition",
    "clickhouse": r"_part|_partition_id|_table",
    "databricks": r"_metadata|_object_metadata",
    "hive": r"input__file__name|block__offset__inside__file",
    "presto": r"\$\w+",
    "redshift": r"\$\w+",
    "snowflake": r"metadata\$\w+",
    "spark": r"_metadata",
    "trino": r"\$\w+|0x",  # sqlglot takes Dune's empty binary literal for a name.
}
# A table may also have a real column of such a name.
_PSEUDO_COLUMNS = {
    "duckdb": r"rowid|user",
    "oracle": r"row(num|id)|level|connect_by_is(leaf|cycle)|ora_rowscn|user",
    "postgres": r"ctid|tableoid|[xc]m(in|ax)|user",
    "redshift": r"user|level|current_aws_account|current_namespace|oid|(insert|delete)xid",
    "snowflake": r"level",
    "sqlite": r"rowid|_rowid_|oid",
}
DATE_PART = re.compile(
    r"(iso)?(year|quarter|month|week|day|hour|minute|(milli|micro|nano)?second|decade|century|millennium|dow|doy)s?"
    r"|epoch\w*|dayof\w+|weekday|date|yy(yy)?|qq?|mm?|wk|ww|dd?|dw|dy|hh?|mi|n|ss?|ms|us|ns|y|w"
    r"|(yr|qtr|mon|hr|min|sec)s?"
)
# Which argument is a date part, in the functions that sqlglot does not know to take one.
_UNIT_PLACES = {("databricks", "timediff"): 0, ("snowflake", "trunc"): 1}


def is_reserved(name: str, dialect: str) -> bool:
    """Tell whether a name is a pseudo-column's, and so unusual that no unknown column is taken to have it."""
    return dialect in _RESERVED and re.fullmatch(_RESERVED[dialect], name.lower()) is not None


def is_option(node: exp.Column, dialect: str) -> bool:
    """Tell whether a name is a keyword because of its place in a call, even if a column has that name too."""
    if not isinstance(call := node.parent, exp.Anonymous):
        return node.arg_key == "form" and dialect == "bigquery"  # Of `normalize`.
    is_in_place = _UNIT_PLACES.get((dialect, call.name.lower())) == node.index
    return is_in_place and not node.table and DATE_PART.fullmatch(node.name.lower()) is not None


def is_keyword(node: exp.Column, dialect: str) -> bool:
    """Tell whether a name that is no known column is a pseudo-column, a sequence or a date part."""
    name = node.name.lower()
    if _KEYWORDS.fullmatch(name) or is_reserved(name, dialect) or re.fullmatch(_PSEUDO_COLUMNS.get(dialect, ""), name):
        return True
    if is_option(node, dialect):
        return True
    if node.table:
        return name in ("nextval", "currval")
    call = node.parent
    in_date_function = call is not None and re.search("date|time|trunc", function_name(call)) is not None
    is_unit = node.arg_key == "unit" or (in_date_function and isinstance(call, exp.Anonymous))
    return is_unit and DATE_PART.fullmatch(name) is not None
