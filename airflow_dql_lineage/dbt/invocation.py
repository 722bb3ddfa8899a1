"""A dbt command and all that it needs."""

import json
import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from airflow_dql_lineage.caches import cache_key
from airflow_dql_lineage.dbt import packages
from airflow_dql_lineage.dbt.command_flags import flag_values
from airflow_dql_lineage.dbt.config import ProfileConfig
from airflow_dql_lineage.dbt.profiles import as_mapping, find_profiles_file
from airflow_dql_lineage.dbt.stores import Opener


@dataclass(frozen=True)
class Invocation:
    """What to run, in which project, and with which dbt. Paths are absolute."""

    command: Sequence[str]
    project_dir: Path
    # The interpreter that holds dbt, for the driver.
    python: Path
    cache_dir: Path
    profile: ProfileConfig = field(default_factory=ProfileConfig)
    flags: Sequence[str] = ()
    vars: Mapping[str, Any] | str | None = None
    # Added to this process's environment.
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    install_deps: bool | None = None
    # A folder or an fsspec URL.
    artifacts_dir: str | Path | None = None
    # A dbt to run as a plain program. With it, `python` is not used.
    program: Path | None = None
    # The unique ids of the nodes to run, in place of a selection in the command.
    only: Sequence[str] | None = None
    # Where the driver starts, and so the profile's relative paths do, if not in the project.
    working_dir: Path | None = None
    # The arguments of the macro that `dbt run-operation` calls.
    macro_args: Mapping[str, Any] | str | None = field(default=None, repr=False)
    # A folder that also gets the artifacts.
    artifacts_copy: Path | None = None
    # Opens the URLs of `artifacts_dir` and `--state`. By default with the environment's credentials.
    opener: Opener | None = None
    # The Airflow connection that the profile was made from. Messages name it in place of the temporary profiles.yml.
    made_from: str | None = None
    # What that connection says of the warehouse's name and its profile cannot, as fields of a profile.
    named_as: dict[str, Any] = field(default_factory=dict)

    def flag(self, *names: str) -> str | None:
        """The value that `flags` give last under one of these names."""
        return next(reversed(flag_values(self.flags, *names)), None)

    def setting(self, flag: str) -> str | None:
        """The flag's value, or else that of the variable which dbt reads in its place."""
        env, name = self.whole_env(), flag.removeprefix("--").replace("-", "_").upper()
        return self.flag(flag) or env.get(f"DBT_ENGINE_{name}") or env.get(f"DBT_{name}")

    def whole_env(self) -> dict[str, str]:
        return {**os.environ, **self.env}

    def profiles_file(self) -> Path:
        """The profiles.yml that dbt would read. Raises if there is none."""
        named = self.profile.profiles_yml_filepath
        if folder := self.flag("--profiles-dir"):
            named = self.project_dir / folder / "profiles.yml"
        return find_profiles_file(named, self.project_dir, self.whole_env())

    def fetched_packages_dir(self) -> Path | None:
        """Where we keep what `dbt deps` fetched for the project, unless it needs no packages from us."""
        if not packages.needs_packages(self.project_dir, self.install_deps):
            return None
        return self.cache_dir / "packages" / packages.packages_key(self.project_dir, self.whole_env(), self.vars)

    def packages_dir(self) -> Path | None:
        """The folder whose `dbt_packages` dbt reads: the fetched packages, and links to this commit's local ones."""
        fetched, local = self.fetched_packages_dir(), self.local_packages()
        return self.cache_dir / "package_links" / cache_key(fetched, local) if fetched and local else fetched

    def local_packages(self) -> list[Path]:
        """Where the project's local packages really are. git-sync changes that by swapping a link above them."""
        folders = packages.local_packages(self.project_dir, self.whole_env(), self.vars)
        return [folder.resolve() for folder in folders]

    def macro_flags(self) -> list[str]:
        return ["--args", _as_yaml(self.macro_args)] if self.macro_args else []

    def common_flags(self, work: Path, project_dir: Path) -> list[str]:
        """The flags that every dbt command takes. `work` is the task's own folder, and holds profiles.yml."""
        options = {
            "--project-dir": project_dir,
            "--profiles-dir": work,
            "--profile": self.profile.profile_name,
            "--target": self.profile.target_name,
            "--vars": self.vars and _as_yaml(self.vars),
            "--log-path": work / "logs",
        }
        return ["--no-use-colors", *(part for flag, value in options.items() if value for part in (flag, str(value)))]


class _OneLineDumper(yaml.SafeDumper):
    """Only in double quotes does YAML escape a line break."""


_OneLineDumper.add_representer(str, lambda dumper, text: dumper.represent_scalar("tag:yaml.org,2002:str", text, '"'))


def _as_yaml(variables: Mapping[str, Any] | str) -> str:
    """Write vars as one line of YAML. dbt would take JSON's 1e-05 for text, and refuse its emoji."""
    if not isinstance(variables, str):
        values = json.loads(json.dumps(dict(variables), default=str))
    elif "\n" not in variables or not (values := as_mapping(variables)):
        return variables
    return yaml.dump(values, Dumper=_OneLineDumper, default_flow_style=True, width=sys.maxsize).strip()
