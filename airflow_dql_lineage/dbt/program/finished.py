"""What a program that has ended did, read from its artifacts."""

import logging
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from airflow_dql_lineage.dbt.artifacts import ArtifactError, read_artifact, read_results
from airflow_dql_lineage.dbt.results import RELATION_TYPES, Json, NodeResult
from airflow_dql_lineage.warehouses import kind_of
from airflow_dql_lineage.warehouses.names import LetterCase, Name

log = logging.getLogger(__name__)

SECTIONS = ("nodes", "sources", "unit_tests", "functions")


@dataclass
class Finished:
    manifest: Json = field(default_factory=dict)
    results: list[NodeResult] = field(default_factory=list)
    # The nodes that dbt had begun when it was stopped.
    cut_short: list[str] = field(default_factory=list)

    def note_originals(self, state: Path) -> None:
        """Give each node the relation that `dbt clone` copies, which dbt leaves out of the manifest that it writes."""
        with suppress(ArtifactError):
            earlier = read_artifact(state / "manifest.json")["nodes"]
            for unique_id, node in self.manifest.get("nodes", {}).items():
                node["defer_relation"] = node.get("defer_relation") or earlier.get(unique_id)

    def relations_concerned(self) -> Iterator[Name]:
        """The relations of the nodes that ran, and those that they declare to read."""
        nodes, kind = _nodes(self.manifest), kind_of(self.manifest["metadata"]["adapter_type"])
        ran = {result.unique_id for result in self.results if result.ran}
        wanted, seen = sorted(ran), set(ran)
        for unique_id in wanted:  # The list grows meanwhile.
            node = nodes.get(unique_id, {})
            if unique_id in ran or _is_ephemeral(node):
                parents = [one for one in (node.get("depends_on") or {}).get("nodes") or () if one not in seen]
                seen.update(parents)
                wanted += parents
            if _is_relation(node):
                name = _stored_name(node, kind.letter_case)
                yield name if kind.has_databases or not name.database else kind.without_database(name)


def read_finished(target: Path, command: str, succeeded: bool) -> Finished:
    """As much as is there. A dbt that failed or was stopped may have written no results, or nothing at all."""
    finished = Finished()
    file = target / ("sources.json" if command == "source" else "run_results.json")
    try:
        finished.manifest = read_artifact(target / "manifest.json")
        nodes = _nodes(finished.manifest)
        if file.exists() or (succeeded and command != "parse"):
            run = read_artifact(file)
            for entry, result in zip(run["results"], read_results(run, finished.manifest, file), strict=True):
                node = nodes.get(result.unique_id, {})
                kind = re.search(r"\b(Compilation|Database|Runtime) Error", str(entry.get("message")))
                if not _is_ephemeral(node):
                    path, error_kind = node.get("original_file_path"), kind[1].lower() if kind else None
                    finished.results.append(replace(result, path=path, error_kind=error_kind))
    except ArtifactError as error:
        if succeeded or file.exists():
            log.error("There is no lineage and no Asset is updated, since dbt's artifacts cannot be read. %s", error)
    if not succeeded:
        reported = {result.unique_id for result in finished.results}
        finished.cut_short = [
            unique_id
            for unique_id, node in finished.manifest.get("nodes", {}).items()
            if unique_id not in reported
            and _is_relation(node)
            and (target / "compiled" / node["package_name"] / node["original_file_path"]).exists()
        ]
    return finished


def _nodes(manifest: Json) -> Json:
    return {unique_id: node for section in SECTIONS for unique_id, node in (manifest.get(section) or {}).items()}


def _stored_name(node: Json, letter_case: LetterCase) -> Name:
    """A node's relation as the warehouse spells it. Only `relation_name` tells which parts dbt writes in quotes."""
    name = Name(node.get("database"), node["schema"], node.get("identifier") or node["alias"])
    if letter_case is LetterCase.UPPER and (written := re.findall(r'"[^"]*"|[^".]+', node.get("relation_name") or "")):
        *path, table = (part.strip('"') if part.startswith('"') else part.upper() for part in written)
        database, schema = [None, None, *path][-2:]
        return Name(database, schema, table)
    return name.in_lower_case() if letter_case is LetterCase.ALWAYS_LOWER else name


def _is_relation(node: Json) -> bool:
    is_kind = node.get("resource_type") in (*RELATION_TYPES, "source")
    return is_kind and bool(node.get("schema")) and not _is_ephemeral(node)


def _is_ephemeral(node: Json) -> bool:
    return bool((node.get("config") or {}).get("materialized") == "ephemeral")
