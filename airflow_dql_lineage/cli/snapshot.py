"""`dql-lineage snapshot`: the lineage of a DQL project, from its compiled manifest."""

import os
from pathlib import Path
from typing import Any

import click

from airflow_dql_lineage import settings
from airflow_dql_lineage.cli import options


@click.command()
@click.argument("manifest", type=click.Path(path_type=Path))
@click.option(
    "--dbt-project",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="The dbt project. With it, models go by their physical names.",
)
@click.option(
    "--datalex", type=click.Path(path_type=Path), help="DataLex's manifest. Default: the one beside MANIFEST, if any."
)
@click.option(
    "--block-status",
    "block_statuses",
    multiple=True,
    metavar="STATUS",
    help="Report the blocks with this status, or 'all'. May be repeated. Default: certified.",
)
@options.namespace("the jobs and of DQL's datasets", settings.DQL_NAMESPACE)
@options.OUT
@options.PROFILES_DIR
@click.option("--target", help="The profile's target. Default: the profile's own.")
@click.option("--vars", "variables", metavar="YAML", help="dbt's --vars.")
@options.EXECUTABLE
@click.option(
    "--dataset-namespace",
    help="Read the project's target folder and run no dbt. Names the warehouse, as in postgres://db.internal:5432.",
)
@options.DATASET_NAMES
def snapshot(
    manifest: Path,
    dbt_project: Path | None,
    datalex: Path | None,
    block_statuses: tuple[str, ...],
    namespace: str,
    out: Path | None,
    variables: str | None,
    dataset_names: Any,
    **project_options: Any,
) -> None:
    """Send the lineage of a DQL project, from the dql-manifest.json that `dql compile` wrote."""
    from airflow_dql_lineage.cli import destination
    from airflow_dql_lineage.dbt.profiles import LogFilter
    from airflow_dql_lineage.dbt.secrets import ProjectSecrets
    from airflow_dql_lineage.dql.snapshot import DqlProject, Snapshot
    from airflow_dql_lineage.lineage.identity import Renames
    from airflow_dql_lineage.lineage.masking import Masker
    from airflow_dql_lineage.lineage.project_source import ProjectSource
    from airflow_dql_lineage.steps.surroundings import parent_in_environment

    if not dbt_project and (variables or any(project_options.values())):
        raise click.UsageError("The options about dbt and its warehouse need --dbt-project.")
    project = DqlProject.read(manifest, datalex)
    if out and out.exists() and any(map(out.samefile, project.files)):
        raise click.BadParameter("it would overwrite a manifest", param_hint="--out")
    if not (sink := destination.open_sink(out)):
        return
    if dbt_project:
        source = ProjectSource(dbt_project.absolute(), renames=Renames(dataset_names), **project_options)
        with source.open_current(variables) as (dbt, masker):
            taken = Snapshot(project, namespace, block_statuses or None, dbt, masker)
    else:
        masker = Masker.of(ProjectSecrets(LogFilter("", os.environ)))
        taken = Snapshot(project, namespace, block_statuses or None, None, masker)
    taken.log_problems()
    with sink as emit_event:
        for event in taken.events(parent_in_environment()):
            emit_event(event)
