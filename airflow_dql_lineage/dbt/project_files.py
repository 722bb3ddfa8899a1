"""Finds the files that dbt reads for a project, without starting dbt."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml

SOURCE_ENDINGS = (".sql", ".yml", ".yaml", ".py", ".csv", ".md", ".j2", ".jinja", ".jinja2", ".dbtignore")
# In a project's top folder. Further down they may hold models.
NOT_SOURCES = ("target", "logs", "node_modules")
# What makes such a file dbt's: a docs block, or the function of a Python model or of a warehouse function.
_MARKS = {".md": rb"\{%[-+]?\s*docs\b", ".py": rb"\bdef (?:model|main)\b"}


def source_files(paths: Iterable[str | Path]) -> Iterator[str]:
    """Each of these files, and the source files in each of these folders, in a fixed order."""
    followed: set[str] = set()
    for path in map(str, paths):
        if Path(path).is_dir():
            followed.add(os.path.realpath(path))
            yield from _files_in(path, followed)
        else:
            yield path


def is_read_by_dbt(file: str) -> bool:
    """False for a Markdown or Python file that only lies in the project, such as a README or a DAG."""
    mark = _MARKS.get(file[-3:].lower())
    return not mark or bool(re.search(mark, Path(file).read_bytes()))


def outlying_folders(project: Path, env: Mapping[str, str]) -> Iterator[Path]:
    """The folders that dbt_project.yml names and that a walk of the project misses, such as `../macros`."""
    for name, value in read_mapping(project / "dbt_project.yml").items():
        if str(name).endswith(("-paths", "packages-install-path")):
            for path in (rendered(str(one), env) for one in (value if isinstance(value, list) else [value])):
                top = Path(os.path.normpath(path)).parts[:1]
                if top and (top[0] == "/" or _is_passed_over(project / top[0])):
                    yield project / path


def read_mapping(file: Path) -> Mapping[str, Any]:
    """A YAML file's content. Empty for a file that is absent or broken: dbt reports that better than we could."""
    try:
        content = yaml.safe_load(file.read_bytes())
    except (OSError, yaml.YAMLError):
        return {}
    return content if isinstance(content, dict) else {}


def rendered(path: str, env: Mapping[str, str], variables: Mapping[object, object] | None = None) -> str:
    """A path from a project's YAML, with its `env_var()` and `var()` calls filled in."""
    if "{" not in path:
        return path
    from jinja2 import TemplateError
    from jinja2.sandbox import SandboxedEnvironment

    jinja = SandboxedEnvironment()
    jinja.filters.update(as_text=str, as_native=str)
    try:
        return jinja.from_string(path).render(
            env_var=lambda var, default=None: env.get(var, default),
            var=lambda var_name, default=None: (variables or {}).get(var_name, default),
        )
    except (TemplateError, TypeError):
        return path


def _files_in(folder: str, followed: set[str]) -> Iterator[str]:
    try:
        entries = {entry.name: entry for entry in os.scandir(folder)}
    except OSError:
        return
    if "pyvenv.cfg" in entries:
        return
    is_project = "dbt_project.yml" in entries
    for name in sorted(entries):
        entry = entries[name]
        if not entry.is_dir():
            if name.lower().endswith(SOURCE_ENDINGS) and name != ".user.yml":
                yield entry.path
        elif not (is_project and _is_passed_over(Path(entry.path))) and _first_visit(entry, followed):
            yield from _files_in(entry.path, followed)


def _is_passed_over(folder: Path) -> bool:
    """Whether a folder at a project's top is not among its sources, as a package's own test project is not."""
    return folder.name in NOT_SOURCES or folder.name.startswith(".") or (folder / "dbt_project.yml").exists()


def _first_visit(entry: os.DirEntry[str], followed: set[str]) -> bool:
    """Whether a linked folder is new to this walk. Local packages are links, and one may lead back to its project."""
    if not entry.is_symlink():
        return True
    target = os.path.realpath(entry.path)
    is_new = target not in followed
    followed.add(target)
    return is_new
