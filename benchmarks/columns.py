"""CPU time of column lineage per model, and how much of it is right, beside two peers.

    python -m benchmarks.columns [--models 200 2000]

sqlglot's own `lineage` gets the same schemas as we do. openlineage-sql, which Cosmos and dbt-ol use, takes none.
The generated models need no dbt to compile: their only Jinja is `config` and `ref`.
"""

import argparse
import json
import re
import time
from collections.abc import Callable, Iterator

import openlineage_sql
import sqlglot
from sqlglot import exp
from sqlglot.lineage import lineage

from airflow_dql_lineage.sql import Column, parse_query, trace_columns
from benchmarks.make_project import generate

Schemas = dict[str, list[Column]]
Edges = Iterator[tuple[str, str, str]]


def ours(sql: str, model: str, schemas: Schemas) -> Edges:
    query = parse_query(sql, "duckdb")
    traced = trace_columns(query, {table: schemas[table.name] for table in query.tables}, schemas[model])
    for column, origins in traced.columns.items():
        for origin in origins:
            if any(how.type == "DIRECT" for how in origin.transformations):
                yield origin.table.name, origin.column, column


def sqlglot_lineage(sql: str, _model: str, schemas: Schemas) -> Edges:
    """All columns in one pass, with the options that make it fastest."""
    tree = sqlglot.parse_one(sql, "duckdb")
    schema: dict = {}
    for table in (table for table in tree.find_all(exp.Table) if table.db):
        columns = {column.name: "int" for column in schemas[table.name]}
        schema.setdefault(table.catalog, {}).setdefault(table.db, {})[table.name] = columns
    for column, root in lineage(None, tree, schema=schema, dialect="duckdb", trim_selects=False, copy=False).items():
        for node in root.walk():
            if isinstance(node.expression, exp.Table):
                yield node.expression.name, node.name.rpartition(".")[2].strip('"'), column


def openlineage_parser(sql: str, _model: str, _schemas: Schemas) -> Edges:
    for found in openlineage_sql.parse([sql]).column_lineage:
        for source in found.lineage:
            if source.origin:
                yield source.origin.name, source.name, found.descendant.name


ENGINES = {"ours": ours, "sqlglot.lineage": sqlglot_lineage, "openlineage-sql": openlineage_parser}


def measure(models: int, engine: Callable[[str, str, Schemas], Edges]) -> str:
    files = generate(models, seed=0)
    truth = json.loads(files["truth.json"])
    full_names = {name.rpartition(".")[2]: name for name in truth["schemas"]}
    schemas = {name: [Column(column) for column in truth["schemas"][full]] for name, full in full_names.items()}
    compiled = {
        path.rpartition("/")[2].removesuffix(".sql"): re.sub(
            r"{{ (?:ref\('(\w+)'\)|config.*) }}", lambda call: full_names.get(call[1], ""), text
        )
        for path, text in files.items()
        if path.startswith("models/") and path.endswith(".sql")
    }
    began = time.process_time()
    found = {(*edge, model) for model, sql in compiled.items() for edge in engine(sql, model, schemas)}
    milliseconds = (time.process_time() - began) * 1000 / models
    true = {
        (table.rpartition(".")[2], source, column, model)
        for model in compiled
        for column, sources in truth["columns"][full_names[model]].items()
        for table, source in sources
    }
    return f"{milliseconds:.1f} | {len(found & true)} of {len(true)} | {len(found - true)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--models", type=int, nargs="+", default=[200, 2000])
    print("| Models | | CPU ms per model | True edges found | False edges |\n|---|---|---|---|---|")
    for models in parser.parse_args().models:
        for name, engine in ENGINES.items():
            print(f"| {models} | {name} | {measure(models, engine)} |", flush=True)


if __name__ == "__main__":
    main()
