"""A digest of all that a model's columns and column lineage follow from. If it is the same, `diff` need not trace."""

import hashlib
import json
import re

from airflow_dql_lineage.dbt.results import Json
from airflow_dql_lineage.lineage.catalog import Table
from airflow_dql_lineage.lineage.manifest import RUNS_QUERY, config, hooks
from airflow_dql_lineage.lineage.node_code import NodeCode
from airflow_dql_lineage.lineage.reads import Reads

DIGEST_BYTES = 10
_PARTS_OF_NAME = ("database", "schema", "identifier", "alias")
_READS_VARIABLE = re.compile(r"\b(?:env_)?var\s*[(.]")
_WORD = re.compile(r"\w+")


def query_digest(node: Json, sql: str, reads: Reads, own: Table, code: NodeCode | None = None) -> str | None:
    """Of the SQL and the names of the columns that it finds and makes. It is the same in every environment.

    None unless the query alone makes the relation, from nodes whose columns are known. With `code`, also None if the
    model's code reads a variable or runs a query, or if the SQL has a word that is not in that code: a digest would
    confirm a guess at a var, a secret or a row.
    """
    settings = config(node)
    if settings.get("materialized") not in ("table", "view") or hooks(node) or settings.get("sql_header"):
        return None
    parents = {one.node["unique_id"]: (one.node, one.table) for one in reads.inputs if one.node and one.table}
    if len(parents) != len(reads.inputs) or any(one.is_file for one in reads.inputs):
        return None
    columns = {one: [column.name for column in table.columns] for one, (_, table) in sorted(parents.items())}
    # A mark that is no word stands for each parent's name. The longest comes first, as it may begin with another.
    marks = {str(parents[one][0].get("relation_name")): f"\0{'.' * place}\0" for place, one in enumerate(columns)}
    for name in sorted(marks, key=len, reverse=True):
        sql = sql.replace(name, marks[name])
    words = _words(sql)
    if code:
        if _READS_VARIABLE.search(whole := code.whole(node)) or RUNS_QUERY.search(whole):
            return None
        others = words - _words(node.get("raw_code") or "")
        if others and others - _words(" ".join([whole, *(name for names in columns.values() for name in names)])):
            return None
    # The SQL may name a parent again, as in `orders.id`, and then fails if that has another name.
    parts = (one.get(part) or "" for one, _ in parents.values() for part in _PARTS_OF_NAME)
    named = sorted(words & _words(" ".join(parts)))
    facts = json.dumps([sql, columns, named, [column.name for column in own.columns]])
    return hashlib.blake2b(facts.encode(), digest_size=DIGEST_BYTES).hexdigest()


def _words(text: str) -> set[str]:
    return set(_WORD.findall(text.lower()))
