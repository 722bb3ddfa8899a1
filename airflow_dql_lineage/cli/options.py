"""The options that several commands share."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from airflow_dql_lineage import settings

Command = TypeVar("Command", bound=Callable[..., Any])

FOLDER = click.Path(file_okay=False, path_type=Path)
OUT = click.option(
    "--out", type=click.Path(dir_okay=False, path_type=Path), help="Write the events here, and send none."
)
PROFILES_DIR = click.option(
    "--profiles-dir", type=FOLDER, help="The folder with profiles.yml. Default: as dbt finds it."
)
EXECUTABLE = click.option(
    "--dbt-executable-path", help="Another dbt: that of a Python environment, dbt 2 or a wrapper."
)
DATASET_NAMES = click.option(
    "--dataset-names",
    type=json.loads,
    callback=lambda _context, _option, given: settings.dataset_names() if given is None else given,
    metavar="JSON",
    help="Other identities for namespaces or datasets. Default: the dataset_names setting.",
)


def namespace(of_what: str, fallback: str) -> Callable[[Command], Command]:
    return click.option(
        "--namespace",
        default=lambda: settings.airflow_namespace() or settings.client_namespace() or fallback,
        help=f"The namespace of {of_what}. Default: Airflow's, $OPENLINEAGE_NAMESPACE, or '{fallback}'.",
    )
