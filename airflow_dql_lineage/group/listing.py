"""Gets a project's graph, and what a selection takes of it, from dbt or from files that dbt wrote."""

import json
import subprocess
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path

from airflow_dql_lineage.dbt import faults, packages
from airflow_dql_lineage.dbt.connection_profiles import PROFILE_RULES, stand_in_target, with_target
from airflow_dql_lineage.dbt.env_vars import env_var_calls, env_vars_read
from airflow_dql_lineage.dbt.errors import ConfigError, DbtEnvironmentError, DbtProfileError, DbtProjectError
from airflow_dql_lineage.dbt.invocation import Invocation
from airflow_dql_lineage.dbt.project_files import outlying_folders
from airflow_dql_lineage.dbt.runner import DbtRunner
from airflow_dql_lineage.dbt.work_folder import work_folder
from airflow_dql_lineage.disk import read_json
from airflow_dql_lineage.errors import DqlLineageError
from airflow_dql_lineage.group.dependencies import Dependencies, texts, variables_read
from airflow_dql_lineage.group.graph import Graph
from airflow_dql_lineage.group.tasks import Layout

LIST = ("ls", "--quiet", "--output", "json", "--output-keys", "unique_id")
STATE_FILES = ("manifest.json", "run_results.json", "sources.json")
STOOD_IN = (
    "Only a run can tell {names}, so dbt got a stand-in. If it needs a real value to read the project, give one in "
    "RenderConfig(env_vars=...)."
)
FIND_DBT = """
import importlib.metadata, json
found = [one for one in importlib.metadata.distributions() if (one.name or "").lower().startswith(("dbt-", "dbt_"))]
print(json.dumps({one.name.lower()[4:]: str(one._path) for one in found}))
"""


def read_manifest(file: Path) -> Graph:
    def refuse(problem: str) -> DbtProjectError:
        return DbtProjectError(f"{'Invalid' if file.exists() else 'Missing'} manifest: {problem}")

    content = read_json(file, refuse, "`dbt parse` writes one.")
    try:
        return Graph(content)
    except (ValueError, LookupError, AttributeError, TypeError) as error:
        if isinstance(error, ConfigError):
            raise
        raise DbtProjectError(f"Invalid manifest: {file} is not a whole manifest.json of dbt.") from error


def read_listing(file: Path) -> list[str]:
    """The nodes in a saved output of `dbt ls --output json`, which may have log lines in it."""
    try:
        lines = [line for line in file.read_text(encoding="utf-8-sig").splitlines() if line.startswith("{")]
        selected = [json.loads(line)["unique_id"] for line in lines]
    except OSError as error:
        raise DbtProjectError(f"Missing listing: {file}: {error.strerror}.") from None
    except (ValueError, KeyError):
        selected = []
    if not selected:
        raise DbtProjectError(f"Invalid listing: {file} names no node. Write it with `dbt ls --output json`, as UTF-8.")
    return selected


def ask_dbt(
    invocation: Invocation,
    run_variables: list[str] | None,
    needs: Dependencies,
    lay_out: Callable[[Graph, list[str]], Layout],
) -> Layout:
    """Lay out what dbt lists for the selection flags in `invocation.command`, and note what that depends on.

    `run_variables` are the environment variables that only a run sets. None means that it may set any.
    """
    installed = _installed_dbt(invocation.python)
    for path in _sources(invocation):
        needs.add(path)
    for folder in installed.values():
        # The one file that is written anew for each installation, and so shared with no other.
        needs.add(Path(folder, "RECORD"))
    packages_dir = invocation.packages_dir()
    if packages_dir and (packages_dir / ".ready").exists():
        needs.add(packages_dir)

    def ask(stand_ins: dict[str, str]) -> Layout:
        asking = replace(invocation, env={**invocation.env, **stand_ins})
        if asking.profile.conn_id:
            return _without_connection(asking, list(installed), lay_out)
        return lay_out(*_list(asking))

    watched = [*needs.files, *([str(packages_dir)] if packages_dir else [])]
    layout = _with_stand_ins(ask, lambda: _stand_ins(invocation, run_variables, watched))
    if packages_dir:
        needs.add(packages_dir)
    needs.variables = variables_read(needs.files)
    if needs.variables is not None:
        # Arguments can read the environment too.
        needs.variables += env_vars_read(f"{invocation.vars} {invocation.profile.profile_args}")
    return layout


def _with_stand_ins(ask: Callable[[dict[str, str]], Layout], find: Callable[[], dict[str, str]]) -> Layout:
    stand_ins = find()
    try:
        return ask(stand_ins)
    except DqlLineageError as error:
        # Packages that were installed just now may insist on more variables.
        if find() != stand_ins:
            return _with_stand_ins(ask, find)
        if stand_ins:
            raise type(error)(f"{error}\n{STOOD_IN.format(names=', '.join(stand_ins))}") from None
        raise


def _stand_ins(invocation: Invocation, run_variables: list[str] | None, paths: Iterable[str]) -> dict[str, str]:
    """A value for each variable of a run that the project reads with no default, since dbt cannot parse without one."""
    if run_variables == []:
        return {}
    stand_ins: dict[str, str] = {}
    env = invocation.whole_env()
    for text in chain(texts(paths), [f"{invocation.vars} {invocation.profile.profile_args}"]):
        for name, is_required, _, is_switch in env_var_calls(text):
            if name and is_required and (run_variables is None or name in run_variables) and name not in env:
                # Digits pass for text, a number and a port.
                stand_ins[name] = "False" if is_switch else stand_ins.get(name, "54321")
    return stand_ins


def _without_connection(
    invocation: Invocation, installed: list[str], lay_out: Callable[[Graph, list[str]], Layout]
) -> Layout:
    """Lay the project out once with each installed adapter, and refuse it if the answers differ.

    Only the connection knows its type, and a DAG file fetches none.
    """
    arguments = invocation.profile.profile_args
    adapters = [arguments["type"]] if "type" in arguments else [a for a in PROFILE_RULES if a in installed]
    layouts, errors = {}, []
    for adapter in adapters:
        try:
            with with_target(invocation, stand_in_target(adapter, arguments)) as standing_in:
                layouts[adapter] = lay_out(*_list(standing_in))
        except DqlLineageError as error:
            errors.append(error)
    if not layouts:
        wanted = ", ".join(f"dbt-{adapter}" for adapter in PROFILE_RULES)
        raise (
            errors[0] if errors else DbtEnvironmentError(f"Missing adapter: {invocation.python} has none of {wanted}.")
        )
    layout, *others = layouts.values()
    if any(other != layout for other in others):
        raise DbtProfileError(
            f"Unknown adapter: the project has different tasks on {' and on '.join(layouts)}, and a DAG file does not "
            f'fetch connections. Say which it is, as in profile_args={{"type": "{next(iter(layouts))}"}}.'
        )
    return layout


def _list(invocation: Invocation) -> tuple[Graph, list[str]]:
    lines: list[str] = []
    with work_folder() as folder:
        listing = replace(invocation, command=LIST, flags=invocation.command, artifacts_dir=folder)
        try:
            outcome = DbtRunner(listing, lines.append).run()
        except DqlLineageError as error:
            # A DAG file has no task log, and its import error goes to no catalog.
            said = [line for line in lines if not line.startswith(("Running dbt ", '{"unique_id"'))]
            raise type(error)("\n".join([str(error).replace(faults.SEE_LOG, "").strip(), *said])) from None
        selected = [json.loads(line)["unique_id"] for line in outcome.listed]
        return read_manifest(folder / "manifest.json"), selected


def _installed_dbt(python: Path) -> dict[str, str]:
    """The metadata folder of dbt-core and of each adapter, by its name without `dbt-`."""
    found: dict[str, str] = json.loads(subprocess.run([python, "-c", FIND_DBT], capture_output=True).stdout or "{}")
    return found


def _sources(invocation: Invocation) -> Iterator[Path]:
    project, env = invocation.project_dir, invocation.whole_env()
    yield project
    if (project / "dbt_project.yml").exists() and not invocation.profile.conn_id:
        yield invocation.profiles_file()
    if state := env.get("DBT_ENGINE_STATE") or env.get("DBT_STATE"):
        yield from (project / state / name for name in STATE_FILES)
    # Installed packages link to where a local one was. After a swap of links, as by git-sync, this file is another.
    yield from (folder / "dbt_project.yml" for folder in packages.local_packages(project, env))
    yield from outlying_folders(project, env)
