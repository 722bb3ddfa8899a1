"""Runs one dbt command in a child process, and tells a listener what dbt does meanwhile."""

import json
import logging
import os
import shlex
import shutil
import tempfile
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

import yaml

from airflow_dql_lineage.dbt import faults, packages
from airflow_dql_lineage.dbt.cache import build_once, cache_key, is_full, private_folder
from airflow_dql_lineage.dbt.config import ProfileConfig
from airflow_dql_lineage.dbt.errors import DbtProjectError, DbtRunError
from airflow_dql_lineage.dbt.kept_artifacts import KeptArtifacts
from airflow_dql_lineage.dbt.parse_key import parse_key
from airflow_dql_lineage.dbt.partial_parse import partial_parse_cache
from airflow_dql_lineage.dbt.process import EXIT_SECONDS, DriverGoneError, DriverProcess, Json
from airflow_dql_lineage.dbt.profiles import LogFilter, find_profiles_file
from airflow_dql_lineage.dbt.project_files import outlying_folders
from airflow_dql_lineage.dbt.work_folder import work_folder

log = logging.getLogger(__name__)

Describe = Callable[[Sequence[Sequence[str | None]]], Json]
OFFLINE_COMMANDS = ("deps", "parse", "ls")


class Listener(Protocol):
    """Called on one thread while dbt goes on. It must not raise."""

    def started(self) -> None:
        """dbt is loading, which takes seconds."""

    def planned(self, plan: Json, describe: Describe) -> None:
        """dbt has selected its nodes. `describe` looks relations up in the warehouse, until `ended` returns."""

    def finished(self, results: list[Json]) -> None:
        """These nodes have finished since the last call."""

    def ended(self) -> None:
        """No more nodes will finish."""


@dataclass(frozen=True)
class Invocation:
    """A dbt command and all that it needs. Paths are absolute."""

    command: Sequence[str]
    project_dir: Path
    python: Path
    cache_dir: Path
    profile: ProfileConfig = field(default_factory=ProfileConfig)
    flags: Sequence[str] = ()
    vars: Mapping[str, Any] | str | None = None
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    install_deps: bool | None = None
    # A folder or an fsspec URL.
    artifacts_dir: str | Path | None = None

    def packages_dir(self) -> Path | None:
        """Where we keep the project's packages, unless it needs none from us."""
        if not packages.needs_packages(self.project_dir, self.install_deps):
            return None
        key = packages.packages_key(self.project_dir, {**os.environ, **self.env}, self.vars)
        return self.cache_dir / "packages" / key


@dataclass
class Outcome:
    """What dbt did. It fills up during the run, so it also tells of a run that was cut short."""

    plan: Json | None = None
    results: list[Json] = field(default_factory=list)
    ending: Json | None = None


class DbtRunner:
    def __init__(self, invocation: Invocation, log_line: Callable[[str], None]) -> None:
        project_dir = invocation.project_dir
        if not (project_dir / "dbt_project.yml").is_file():
            raise DbtProjectError(
                f"Missing project: there is no dbt_project.yml in {project_dir}. "
                "Point project_dir at the folder that holds it."
            )
        self.invocation = invocation
        self._log_line = log_line
        self._env = {**os.environ, **invocation.env}
        self._profiles = find_profiles_file(self._named_profiles_file(), project_dir, self._env)
        self._profiles_text = self._profiles.read_text(encoding="utf-8", errors="replace")
        self.log_filter = LogFilter(self._profiles_text, self._env, invocation.env)
        self._process: DriverProcess | None = None
        self._interrupted = False

    def run(self, listener: Listener | None = None) -> Outcome:
        """Run the command, and raise one of our errors unless it succeeds."""
        invocation = self.invocation
        artifacts = KeptArtifacts(invocation.artifacts_dir, invocation.command) if invocation.artifacts_dir else None
        # A folder of its own lets tasks run side by side, and keeps dbt from writing to the project.
        with work_folder() as work:
            target = work / "target"
            target.mkdir()
            # dbt reads only this file name, and writes its .user.yml beside it.
            (work / "profiles.yml").symlink_to(self._profiles)
            arguments = [*invocation.command, *self._common_flags(work), "--target-path", str(target)]
            arguments += ["--write-json" if artifacts else "--no-write-json", *invocation.flags]
            try:
                packages_dir = self._installed_packages(work)
                self._log_line(f"Running dbt {shlex.join(invocation.command)} in {invocation.project_dir}")
                with partial_parse_cache(*self._partial_parse_slot(packages_dir), target):
                    outcome, status = self._drive(arguments, packages_dir, listener)
            finally:
                if artifacts:
                    artifacts.keep(target)
        self._raise_unless_successful(outcome, status)
        return outcome

    def interrupt(self) -> None:
        """Stop dbt. `run` goes on to report the nodes that finished. Safe in a signal handler."""
        self._interrupted = True
        if self._process:
            self._process.interrupt()

    def _named_profiles_file(self) -> str | Path | None:
        flags = [part for flag in self.invocation.flags for part in flag.split("=", 1)]
        if "--profiles-dir" in flags[:-1]:
            return self.invocation.project_dir / flags[flags.index("--profiles-dir") + 1] / "profiles.yml"
        return self.invocation.profile.profiles_yml_filepath

    def _common_flags(self, work: Path) -> list[str]:
        """These reach the driver over its socket, so vars show in no process list."""
        invocation = self.invocation
        variables = invocation.vars
        options = {
            "--project-dir": invocation.project_dir,
            "--profiles-dir": work,
            "--profile": invocation.profile.profile_name,
            "--target": invocation.profile.target_name,
            "--vars": variables and (variables if isinstance(variables, str) else _as_yaml(variables)),
            "--log-path": work / "logs",
            "--log-level-file": "none",
        }
        return ["--no-use-colors", *(part for flag, value in options.items() if value for part in (flag, str(value)))]

    def _partial_parse_slot(self, packages_dir: Path | None) -> tuple[Path, str | None]:
        invocation, profile, project = self.invocation, self.invocation.profile, self.invocation.project_dir
        folders = [project, *outlying_folders(project, self._env), *filter(None, [packages_dir])]
        shape = parse_key(folders, self._profiles_text, self._env)
        # Seeds remember where the project really is, so a file serves one folder only.
        places = invocation.python, project.resolve(), packages_dir
        key = shape and cache_key(shape, places, profile.profile_name, profile.target_name, str(invocation.vars))
        return invocation.cache_dir / "parses" / cache_key(project), key

    def _installed_packages(self, work: Path) -> Path | None:
        """The folder with the project's packages, unless it needs none from us. They are installed on first use."""
        if not (folder := self.invocation.packages_dir()):
            return None
        try:
            return build_once(folder, lambda _lock: self._install_packages(folder, work))
        except (OSError, DbtProjectError) as error:
            if isinstance(error, DbtProjectError) and not is_full(folder):
                raise
        log.warning("The packages are installed for this task alone, since %s cannot be written", folder.parent)
        self._install_packages(private_folder(work / "packages"), work)
        return work / "packages"

    def _install_packages(self, folder: Path, work: Path) -> bool:
        """Run `dbt deps`, and return whether the packages are now in the folder, and not in the project."""
        project_dir = self.invocation.project_dir
        log.info("Installing the project's packages in %s", folder)
        if (project_dir / packages.LOCK_FILE).exists():
            shutil.copyfile(project_dir / packages.LOCK_FILE, folder / packages.LOCK_FILE)
        outcome, status = self._drive(["deps", *self._common_flags(work)], folder, None)
        try:
            self._raise_unless_successful(outcome, status)
        except DbtRunError:
            if self._interrupted:
                raise
            raise DbtProjectError(faults.PACKAGES_FAILED.format(project=project_dir)) from None
        return (folder / "dbt_packages").exists()

    def _drive(self, arguments: list[str], packages_dir: Path | None, listener: Listener | None) -> tuple[Outcome, int]:
        outcome = Outcome()
        process = DriverProcess(self.invocation.python, self.invocation.project_dir, self._env, self._log_clean)
        self._process = process
        # Airflow's timeout is raised on the main thread at any point. On another thread, reporting is safe from it.
        following = ThreadPoolExecutor(1, thread_name_prefix="dbt-results")
        followed: Future[None] | None = None
        try:
            if self._interrupted:
                process.interrupt()
            process.send(
                {
                    "arguments": arguments,
                    "packages_dir": packages_dir and str(packages_dir),
                    "schemas_dir": str(self.invocation.cache_dir / "schemas"),
                    "temporary_dir": tempfile.gettempdir(),
                    "uses_warehouse": arguments[0] not in OFFLINE_COMMANDS,
                    "lineage": listener is not None,
                }
            )
            followed = following.submit(_follow, process, outcome, listener)
            followed.result()
        finally:
            process.interrupt()
            if followed and wait([followed], EXIT_SECONDS).not_done:
                process.kill()
            following.shutdown()
            status = process.close()
            self._process = None
        return outcome, status

    def _log_clean(self, line: str) -> None:
        if cleaned := self.log_filter.clean(line):
            self._log_line(cleaned)

    def _raise_unless_successful(self, outcome: Outcome, status: int) -> None:
        ending = outcome.ending or {}
        if ending.get("success"):
            return
        if self._interrupted or ending.get("interrupted"):
            raise DbtRunError(f"dbt was interrupted after {len(outcome.results)} nodes had finished.")
        if not ending:
            raise DbtRunError(
                f"dbt's process ended abruptly, with status {status}. -9 often means that the worker ran out of memory."
            )
        if error := ending.get("error"):
            if "DbtUsageException" in error["classes"]:
                self._log_clean(error["text"])  # The one error that dbtRunner does not print.
            raise faults.error_before_nodes(error, self.invocation.project_dir, self._profiles, self.invocation.python)
        raise faults.error_in_nodes(outcome.results)


def _as_yaml(variables: Mapping[str, Any]) -> str:
    """dbt reads vars as YAML, which takes JSON's 1e-05 for text and refuses its escaped emoji."""
    return yaml.safe_dump(json.loads(json.dumps(dict(variables), default=str)))


def _follow(process: DriverProcess, outcome: Outcome, listener: Listener | None) -> None:
    if listener:
        listener.started()
    try:
        while outcome.ending is None:
            progress = process.ask({"ask": "progress"})
            outcome.results += progress["results"]
            outcome.ending = progress.get("outcome")
            if "plan" in progress:
                outcome.plan = progress["plan"]
                if listener and "connection" in progress["plan"]:
                    listener.planned(
                        progress["plan"], lambda names: process.ask({"ask": "columns", "relations": names})
                    )
            if listener and progress["results"]:
                listener.finished(progress["results"])
    except DriverGoneError:
        log.debug("dbt's process ended without an outcome")
    if listener:
        listener.ended()
