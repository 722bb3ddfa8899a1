"""`dql-lineage snapshot`: the lineage of a DQL project, from its compiled manifest."""

import logging
import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from airflow_dql_lineage.cli.emit import DATASET_NAMES, FOLDER
from airflow_dql_lineage.errors import DqlLineageError

if TYPE_CHECKING:
    from airflow_dql_lineage.cli.dbt_project import DbtProject as ProjectOnDisk
    from airflow_dql_lineage.dql.dbt_project import DbtProject
    from airflow_dql_lineage.dql.snapshot import Snapshot
    from airflow_dql_lineage.lineage.masking import Masker

log = logging.getLogger(__name__)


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
@click.option(
    "--namespace",
    default="dql",
    envvar=["AIRFLOW__OPENLINEAGE__NAMESPACE", "OPENLINEAGE_NAMESPACE"],
    help="Of the jobs and of DQL's datasets. Default: $OPENLINEAGE_NAMESPACE, or 'dql'.",
)
@click.option("--out", type=click.Path(dir_okay=False, path_type=Path), help="Write the events here, and send none.")
@click.option("--profiles-dir", type=FOLDER, help="The folder with profiles.yml. Default: as dbt finds it.")
@click.option("--target", help="The profile's target. Default: the profile's own.")
@click.option("--vars", "variables", metavar="YAML", help="dbt's --vars.")
@click.option("--dbt-executable-path", help="The dbt of another Python environment.")
@click.option(
    "--dataset-namespace",
    help="Read the project's target folder and run no dbt. Names the warehouse, as in postgres://db.internal:5432.",
)
@DATASET_NAMES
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
    from airflow_dql_lineage.cli.dbt_project import DbtProject as ProjectOnDisk
    from airflow_dql_lineage.cli.dbt_project import masker_of
    from airflow_dql_lineage.dbt.profiles import LogFilter
    from airflow_dql_lineage.dbt.secrets import ProjectSecrets
    from airflow_dql_lineage.dql.snapshot import DqlProject, Snapshot
    from airflow_dql_lineage.lineage.identity import Renames
    from airflow_dql_lineage.steps.surroundings import parent_in_environment

    if not dbt_project and (variables or any(project_options.values())):
        raise click.UsageError("The options about dbt and its warehouse need --dbt-project.")
    project = DqlProject.read(manifest, datalex)
    if out and out.exists() and any(map(out.samefile, project.files)):
        raise click.BadParameter("it would overwrite a manifest", param_hint="--out")
    if not (sink := destination.open_sink(out)):
        return

    def take(dbt: "DbtProject | None", masker: "Masker") -> Snapshot:
        return Snapshot(project, namespace, block_statuses or None, dbt, masker)

    on_disk = dbt_project and ProjectOnDisk(dbt_project.absolute(), renames=Renames(dataset_names), **project_options)
    if on_disk:
        taken = _with_dbt_project(on_disk, variables, take)
    else:
        taken = take(None, masker_of(ProjectSecrets(LogFilter("", os.environ))))
    taken.log_problems()
    with sink as emit_event:
        for event in taken.events(parent_in_environment()):
            emit_event(event)


def _with_dbt_project(
    project: "ProjectOnDisk", variables: str | None, take: Callable[["DbtProject", "Masker"], "Snapshot"]
) -> "Snapshot":
    from airflow_dql_lineage.dbt.runner import DbtRunner
    from airflow_dql_lineage.dql.dbt_project import DbtParse, DbtProject
    from airflow_dql_lineage.lineage.identity import check_identity

    if project.dataset_namespace:
        check_identity(project.dataset_namespace, "")
        dbt = DbtProject.from_artifacts(
            project.folder, project.artifacts_dir, project.dataset_namespace, project.renames
        )
        return take(dbt, project.masker(None))
    try:
        invocation = project.parse_command({"vars": variables})
        parse = DbtParse(project.folder, invocation.cache_dir, project.renames, lambda dbt: take(dbt, masker))
        runner = DbtRunner(replace(invocation, flags=parse.flags), log.debug)
        masker = project.masker(runner)
        return parse.run(runner.run)
    except DqlLineageError as error:
        raise type(error)(
            f"{error}\n`dql-lineage -v` shows dbt's log. With a target folder, --dataset-namespace needs no dbt."
        ) from None
