"""A seed's columns, from its file, under the names that dbt gives them."""

import csv
from itertools import chain, count
from string import ascii_lowercase

from airflow_dql_lineage.dbt.results import Json
from airflow_dql_lineage.lineage.manifest import config
from airflow_dql_lineage.lineage.relations import Relations
from airflow_dql_lineage.sql import Column


def seed_columns(node: Json, relations: Relations) -> tuple[Column, ...] | None:
    # The run may have been made on another machine, with the project in another place.
    file = relations.project_dir / (node.get("root_path") or "") / node["original_file_path"]
    if not file.exists():
        file = relations.project_dir / node["original_file_path"]
    try:
        with file.open(encoding="utf-8-sig") as lines:
            rows = csv.reader(lines, delimiter=config(node).get("delimiter") or ",")
            # An empty first line is a header that names nothing.
            header = next(rows, []) or [""] * len(next(rows, []))
    except (OSError, ValueError, csv.Error):
        return None
    types, is_quoted = config(node).get("column_types") or {}, config(node).get("quote_columns")

    def stored(name: str) -> str:
        return name if is_quoted else relations.warehouse.fold(name.strip() if is_quoted is False else name)

    return tuple(Column(stored(name), types.get(name)) for name in column_names(header))


def column_names(header: list[str]) -> list[str]:
    """The names that dbt gives a seed's columns.

    As agate, dbt's reader, has them: a blank one goes by its place's letter, and a repeated one is numbered.
    """
    names: dict[str, None] = {}
    for place, written in enumerate(header):
        name = written or ascii_lowercase[place % 26] * (place // 26 + 1)
        candidates = chain([name], (f"{name}_{number}" for number in count(2)))
        names[next(one for one in candidates if one not in names)] = None
    return list(names)
