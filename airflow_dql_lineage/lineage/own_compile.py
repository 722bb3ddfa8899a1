"""Proves that the compile in a project's target folder is of the files as they are now.

manifest.json has no checksum of a macro or of a YAML file. dbt's saved parse has one of every file, and the time at
which each node was parsed shows whether the two belong together.
"""

import hashlib
import os
from collections.abc import Iterator, Mapping
from pathlib import Path

import msgspec
from pathspec import GitIgnoreSpec

from airflow_dql_lineage.dbt.artifacts import ArtifactError, read_artifact
from airflow_dql_lineage.dbt.partial_parse import FILE_NAME
from airflow_dql_lineage.dbt.project_files import read_mapping, rendered
from airflow_dql_lineage.dbt.results import Json
from airflow_dql_lineage.lineage.artifacts import Artifacts
from airflow_dql_lineage.lineage.manifest import is_relation

_CODE = (".sql", ".yml", ".yaml", ".sql.j2", ".sql.jinja", ".sql.jinja2")
# For each setting that names folders: its default, and the endings of the files there that bear on the SQL.
_PATHS = {
    "model-paths": ("models", (*_CODE, ".py")),
    "macro-paths": ("macros", _CODE),
    "seed-paths": ("seeds", (".csv", ".yml", ".yaml")),
    "snapshot-paths": ("snapshots", _CODE),
    "test-paths": ("tests", _CODE),
    "function-paths": ("functions", (*_CODE, ".py")),
}
# What dbt saves for a variable that was not set.
_NOT_SET = "DBT_DEFAULT_PLACEHOLDER"


class StaleCompileError(ArtifactError):
    """The target folder is not known to match the project."""


class _Hash(msgspec.Struct):
    checksum: str


class _Path(msgspec.Struct):
    project_root: str


class _File(msgspec.Struct):
    checksum: _Hash
    path: _Path
    parse_file_type: str | None = None


class _Node(msgspec.Struct):
    created_at: float = 0


class _State(msgspec.Struct):
    project_hashes: dict[str, _Hash]


class _SavedParse(msgspec.Struct):
    files: dict[str, _File]
    state_check: _State
    env_vars: dict[str, str | None]
    nodes: dict[str, _Node]
    sources: dict[str, _Node]
    macros: dict[str, _Node]
    exposures: dict[str, _Node]
    unit_tests: dict[str, _Node] = {}


def last_arguments(target: Path) -> Json:
    """The command line of the last dbt command that left results."""
    try:
        return read_artifact(target / "run_results.json").get("args") or {}
    except ArtifactError:
        return {}


def read_own_compile(project: Path, target: Path) -> Artifacts:
    """The project's artifacts, with seeds where they are now. Raises StaleCompileError unless they match its files."""
    if not (target / "manifest.json").exists():
        raise StaleCompileError(f"{target} has no manifest.json")
    try:
        manifest, results = read_artifact(target / "manifest.json"), read_artifact(target / "run_results.json")
        saved = msgspec.msgpack.decode((target / FILE_NAME).read_bytes(), type=_SavedParse)
    except (ArtifactError, OSError, ValueError, msgspec.MsgspecError):
        raise StaleCompileError(f"{target} lacks a readable manifest.json, run_results.json or {FILE_NAME}") from None
    packages, arguments = _packages(project), results.get("args") or {}
    if results["metadata"].get("invocation_id") != manifest["metadata"].get("invocation_id") or arguments.get("empty"):
        raise StaleCompileError("the last dbt command did not compile it")
    try:
        if reason := next(_mismatches(manifest, saved, packages), None):
            raise StaleCompileError(reason)
    except (AttributeError, LookupError, TypeError):
        raise StaleCompileError(f"{target / 'manifest.json'} is damaged") from None
    for node in manifest["nodes"].values():
        if node["resource_type"] == "seed":
            node["root_path"] = str(packages[node["package_name"]].absolute())
    return Artifacts(manifest, [], arguments)


def _mismatches(manifest: Json, saved: _SavedParse, packages: Mapping[str, Path]) -> Iterator[str]:
    for section in ("nodes", "sources", "macros", "exposures", "unit_tests"):
        times = {unique_id: node.get("created_at", 0) for unique_id, node in (manifest.get(section) or {}).items()}
        if times != {unique_id: node.created_at for unique_id, node in getattr(saved, section).items()}:
            yield "dbt has parsed it again since it was compiled"
    for unique_id, node in manifest["nodes"].items():
        has_sql = node["resource_type"] == "test" or (is_relation(node) and node["resource_type"] != "seed")
        if has_sql and node.get("language", "sql") == "sql" and not node.get("compiled_code"):
            yield f"{unique_id} is not compiled"
    # A variable that is not set here tells nothing, since the step that compiled may have been the only one to get it.
    for name, value in saved.env_vars.items():
        if name in os.environ and os.environ[name] != value:
            yield f"it was compiled {'without' if value == _NOT_SET else 'with another'} ${name}"
    built_in = {name.partition("://")[0] for name, file in saved.files.items() if _is_dbts_own(file)}
    for name in saved.state_check.project_hashes.keys() - built_in - packages.keys():
        yield f"the package {name} is gone"
    for name, folder in packages.items():
        yield from _changed_files(name, folder, saved)


def _is_dbts_own(file: _File) -> bool:
    return "/dbt/include/" in file.path.project_root


def _packages(project: Path) -> dict[str, Path]:
    """The folders of the project and of its installed packages, by name."""
    installed = rendered(str(read_mapping(project / "dbt_project.yml").get("packages-install-path") or ""), os.environ)
    files = [*(project / (installed or "dbt_packages")).glob("*/dbt_project.yml"), project / "dbt_project.yml"]
    return {str(read_mapping(file).get("name")): file.parent for file in files}


def _changed_files(package: str, folder: Path, saved: _SavedParse) -> Iterator[str]:
    settings = saved.state_check.project_hashes.get(package)
    if not settings or not _has_checksum(folder / "dbt_project.yml", settings.checksum):
        yield f"{folder / 'dbt_project.yml'} has changed"
    prefix = f"{package}://"
    known = {
        os.path.normpath(key.removeprefix(prefix)): one for key, one in saved.files.items() if key.startswith(prefix)
    }
    ignore_file = folder / ".dbtignore"
    lines = ignore_file.read_text(encoding="utf-8", errors="replace").splitlines() if ignore_file.is_file() else []
    ignored = GitIgnoreSpec.from_lines(lines)
    for name, file in known.items():
        path = folder / name
        if not path.is_file() or (lines and ignored.match_file(name)):
            yield f"{path} is gone"
        # A seed is read from its file anyway.
        elif file.parse_file_type != "seed" and not _has_checksum(path, file.checksum.checksum):
            yield f"{path} has changed"
    for name in _files_for_dbt(folder):
        if name not in known and not ignored.match_file(name):
            yield f"{folder / name} is new"


def _has_checksum(file: Path, checksum: str) -> bool:
    """dbt hashes most files without the space at their ends, and dbt_project.yml with plain line ends."""
    text = file.read_bytes().decode(errors="replace")
    forms = text.strip(), text.replace("\r\n", "\n").replace("\r", "\n")
    return any(hashlib.sha256(form.encode()).hexdigest() == checksum for form in forms)


def _files_for_dbt(folder: Path) -> Iterator[str]:
    settings = read_mapping(folder / "dbt_project.yml")
    for setting, (default, endings) in _PATHS.items():
        for path in settings.get(setting) or [default]:
            for parent, _, names in os.walk(folder / rendered(str(path), os.environ)):
                inside = os.path.relpath(parent, folder)
                # dbt passes over hidden files, and those that editors leave.
                yield from (
                    os.path.normpath(f"{inside}/{one}")
                    for one in names
                    if one.lower().endswith(endings) and one[0] not in ".#~"
                )
    if (folder / "vars.yml").is_file():
        yield "vars.yml"
