"""`dql-lineage emit`: the lineage of a dbt run that was made elsewhere."""

from pathlib import Path
from typing import Any

import click

from airflow_dql_lineage import settings
from airflow_dql_lineage.cli import options


@click.command()
@click.argument("project_dir", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option(
    "--target-path", type=options.FOLDER, help="The folder with dbt's artifacts. Default: target, in the project."
)
@options.PROFILES_DIR
@click.option("--target", help="The profile's target. Default: that of the run.")
@options.OUT
@click.option("--dataset-namespace", help="Stands in for the profile, as in postgres://db.internal:5432.")
@options.EXECUTABLE
@options.namespace("the jobs", "default")
@click.option("--job-name", help="The job of the dbt command. Default: dbt.PROJECT.")
@click.option(
    "--parent",
    default=lambda: settings.client_setting("PARENT_ID"),
    metavar="NAMESPACE/JOB/RUN_ID",
    help="A run, such as an Airflow task's, whose children the nodes are. Default: $OPENLINEAGE_PARENT_ID.",
)
@options.DATASET_NAMES
@click.option("--include-sql", is_flag=True, help="Add the compiled SQL to the events.")
def emit(
    project_dir: Path,
    out: Path | None,
    namespace: str,
    job_name: str | None,
    parent: str,
    dataset_names: Any,
    include_sql: bool,
    **project_options: Any,
) -> None:
    """Send the lineage of a finished dbt run, from its artifacts.

    Columns come from the warehouse if the profile reaches it, else from catalog.json, else from the models' SQL.
    """
    from airflow_dql_lineage.cli import destination
    from airflow_dql_lineage.lineage.artifacts import read_run
    from airflow_dql_lineage.lineage.dbt_run import DbtRunLineage
    from airflow_dql_lineage.lineage.events import Parent
    from airflow_dql_lineage.lineage.finished_run import check_warehouse, finished_run_events
    from airflow_dql_lineage.lineage.identity import Renames
    from airflow_dql_lineage.lineage.project_source import ProjectSource

    try:
        parent_run = Parent.parse(parent) if parent else None
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="'--parent'") from None
    if not (sink := destination.open_sink(out)):
        return
    source = ProjectSource(project_dir, renames=Renames(dataset_names), **project_options)
    artifacts = read_run(source.artifacts_dir)
    with source.open(artifacts) as (project, masker):
        lineage = DbtRunLineage(project, [result.unique_id for result in artifacts.results], masker, include_sql)
        if not (source.target or artifacts.arguments.get("target")):
            check_warehouse(lineage, artifacts)
        with sink as emit_event:
            for event in finished_run_events(lineage, artifacts, namespace, job_name, parent_run):
                emit_event(event)
            lineage.log_report()
