"""What the authors of a dbt project and of its packages have written, and which environment variables that reads."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import yaml

from airflow_dql_lineage.dbt.env_vars import env_var_calls, env_vars_read
from airflow_dql_lineage.dbt.packages import project_setting
from airflow_dql_lineage.dbt.profiles import yaml_values

# dbt's settings, and their defaults. Other folders, such as `target`, can hold what dbt has rendered.
SOURCE_FOLDERS = {
    "model-paths": "models",
    "macro-paths": "macros",
    "seed-paths": "seeds",
    "snapshot-paths": "snapshots",
    "test-paths": "tests",
    "function-paths": "functions",
}
SUFFIXES = (".sql", ".py", ".yml", ".yaml", ".md", ".csv")
_JINJA = r"\{\{.*?\}\}|\{%.*?%\}"
# Jinja, a comment or a SQL string. Comments are in no group.
_CODE = re.compile(rf"({_JINJA})|\{{#.*?#\}}|--[^\n]*|/\*.*?\*/|('(?:{_JINJA}|[^'])*+')", re.DOTALL)
_QUOTED_NAME = re.compile(r"""['"]([\w.-]+)(?=['"])""")
_PATH = re.compile(r"/|\.\w+'$")


@dataclass
class ProjectText:
    texts: list[str] = field(default_factory=list, repr=False)
    # The variables that env_var() reads.
    read: set[str] = field(default_factory=set)
    # Those of them that it reads elsewhere than in a description, a comment, or a SQL string that is no path.
    read_for_names: set[str] = field(default_factory=set)
    # The names that stand in quotes in such places, as in var('region').
    quoted_for_names: set[str] = field(default_factory=set)
    # Whether it calls env_var() with a name that is not written out, and so may read any variable.
    works_names_out: bool = False


def read_project_text(project_dir: Path, packages_dir: Path | None) -> ProjectText:
    brought_along = project_dir / project_setting(project_dir, "packages-install-path", "dbt_packages")
    installed = packages_dir / "dbt_packages" if packages_dir else brought_along
    packages = installed.glob("*/dbt_project.yml")
    found = ProjectText()
    for settings in (project_dir / "dbt_project.yml", *packages):
        for file in (settings, *_source_files(settings)):
            with suppress(OSError), file.open(encoding="utf-8", errors="replace") as lines:
                text = lines.readline() if file.suffix == ".csv" else lines.read()
                found.texts += [file.name, text]
                if "{{" in text or "{%" in text:
                    naming = "\n".join(_naming_parts(text, file.suffix))
                    found.read.update(env_vars_read(text))
                    found.read_for_names.update(env_vars_read(naming))
                    found.quoted_for_names.update(_QUOTED_NAME.findall(naming))
                    found.works_names_out |= any(not call.name for call in env_var_calls(text))
    if found.works_names_out:
        # A macro that calls env_var(name) can be given any name that the project quotes.
        found.read.update(name for text in found.texts for name in _QUOTED_NAME.findall(text))
        found.read_for_names |= found.quoted_for_names
    return found


def _source_files(settings: Path) -> Iterator[Path]:
    chosen: list[tuple[str, yaml.ScalarNode]] = []
    with suppress(OSError, yaml.YAMLError):
        chosen = yaml_values(settings.read_text(encoding="utf-8", errors="replace"))
    for setting, default in SOURCE_FOLDERS.items():
        for folder in [node.value for key, node in chosen if key == setting] or [default]:
            yield from (file for file in (settings.parent / folder).rglob("*") if file.suffix in SUFFIXES)


def _naming_parts(text: str, suffix: str) -> list[str]:
    if suffix in (".yml", ".yaml"):
        with suppress(yaml.YAMLError):
            return [node.value for key, node in yaml_values(text) if key != "description"]
    parts = [] if suffix == ".md" else _CODE.findall(text)
    return [jinja or string for jinja, string in parts if jinja or _PATH.search(string)]
