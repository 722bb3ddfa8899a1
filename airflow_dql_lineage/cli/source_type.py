"""A SOURCE on the command line: a path, or Airflow's URL."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from airflow_dql_lineage.explore.files import Found

# A text is a URL.
Source = Path | str


class SourceType(click.Path):
    def __init__(self) -> None:
        super().__init__(exists=True, path_type=Path)

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        is_url = isinstance(value, str) and value.lower().startswith(("http://", "https://"))
        return value.strip() if is_url else super().convert(value, param, ctx)


def events_in(source: Source, on_gap: Callable[[str], object] = str) -> "Iterator[Found]":
    """`on_gap` is given Airflow's URL if that says that it has left something out."""
    if isinstance(source, str):
        from airflow_dql_lineage.cli.airflow_source import events_at

        return events_at(source, on_gap)
    from airflow_dql_lineage.explore import files

    return files.events_in(source)
