"""CPU time of column lineage per model, and how much of it is right, beside the parser that Cosmos and dbt-ol use.

    python -m benchmarks.columns [--models 200 2000]

The generated models need no dbt to compile: their only Jinja is `config` and `ref`.
"""

import argparse
import json
import re
import time
from collections.abc import Callable, Iterator

import openlineage_sql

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


def peer(sql: str, _model: str, _schemas: Schemas) -> Edges:
    for lineage in openlineage_sql.parse([sql]).column_lineage:
        for source in lineage.lineage:
            if source.origin:
                yield source.origin.name, source.name, lineage.descendant.name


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
        for name, engine in (("ours", ours), ("openlineage-sql", peer)):
            print(f"| {models} | {name} | {measure(models, engine)} |", flush=True)


if __name__ == "__main__":
    main()
