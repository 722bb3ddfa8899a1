"""`dql-lineage emit`: the lineage of a dbt run that was made elsewhere."""

import json
import uuid
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from airflow_dql_lineage.lineage.dbt_run import DbtRunLineage

FOLDER = click.Path(file_okay=False, path_type=Path)
DATASET_NAMES = click.option(
    "--dataset-names",
    type=json.loads,
    envvar="AIRFLOW__DQL_LINEAGE__DATASET_NAMES",
    metavar="JSON",
    help="Other identities for namespaces or datasets, as in the dataset_names setting.",
)


def _run_reference(_context: click.Context, _parameter: click.Parameter, text: str | None) -> list[str] | None:
    parts = text.rsplit("/", 2) if text else None
    try:
        return parts and [parts[0], parts[1], str(uuid.UUID(parts[2]))]
    except (IndexError, ValueError):
        raise click.BadParameter("write it as NAMESPACE/JOB/RUN_ID, where the run id is a UUID") from None


@click.command()
@click.argument("project_dir", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--target-path", type=FOLDER, help="The folder with dbt's artifacts. Default: target, in the project.")
@click.option("--profiles-dir", type=FOLDER, help="The folder with profiles.yml. Default: as dbt finds it.")
@click.option("--target", help="The profile's target. Default: that of the run.")
@click.option("--out", type=click.Path(dir_okay=False, path_type=Path), help="Write the events here, and send none.")
@click.option("--dataset-namespace", help="Stands in for the profile, as in postgres://db.internal:5432.")
@click.option("--dbt-executable-path", help="The dbt of another Python environment.")
@click.option(
    "--namespace",
    default="default",
    envvar=["AIRFLOW__OPENLINEAGE__NAMESPACE", "OPENLINEAGE_NAMESPACE"],
    help="The jobs' namespace. Default: $OPENLINEAGE_NAMESPACE, or 'default'.",
)
@click.option("--job-name", help="The job of the dbt command. Default: dbt.PROJECT.")
@click.option(
    "--parent",
    envvar="OPENLINEAGE_PARENT_ID",
    callback=_run_reference,
    metavar="NAMESPACE/JOB/RUN_ID",
    help="A run, such as an Airflow task's, whose children the nodes are. Default: $OPENLINEAGE_PARENT_ID.",
)
@DATASET_NAMES
@click.option("--include-sql", is_flag=True, help="Add the compiled SQL to the events.")
def emit(
    project_dir: Path,
    out: Path | None,
    namespace: str,
    job_name: str | None,
    parent: list[str] | None,
    dataset_names: Any,
    **project_options: Any,
) -> None:
    """Send the lineage of a finished dbt run, from its artifacts.

    Columns come from the warehouse if the profile reaches it, else from catalog.json, else from the models' SQL.
    """
    from airflow_dql_lineage.cli import destination
    from airflow_dql_lineage.cli.dbt_project import DbtProject
    from airflow_dql_lineage.lineage.artifacts import read_run
    from airflow_dql_lineage.lineage.events import Parent, RunRef
    from airflow_dql_lineage.lineage.finished_run import check_warehouse, finished_run_events
    from airflow_dql_lineage.lineage.identity import Renames

    if not (sink := destination.open_sink(out)):
        return
    project = DbtProject(project_dir, renames=Renames(dataset_names), **project_options)
    artifacts = read_run(project.artifacts_dir)
    given_parent = Parent(RunRef(*parent), RunRef(*parent)) if parent else None

    def send(lineage: "DbtRunLineage") -> None:
        if not (project.target or artifacts.arguments.get("target")):
            check_warehouse(lineage, artifacts)
        with sink as emit_event:
            for event in finished_run_events(lineage, artifacts, namespace, job_name, given_parent):
                emit_event(event)
            lineage.log_report()

    project.with_lineage(artifacts, send)
