"""Why dbt did not build a node. dbt's own results say only that it was skipped."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from graphlib import TopologicalSorter
from typing import NamedTuple

from airflow_dql_lineage.dbt.results import RELATION_TYPES, Json, NodeResult
from airflow_dql_lineage.lineage.manifest import TEST_TYPES, Manifest


class Cause(NamedTuple):
    # "build" or "test" if that of a node failed, "hook" for on-run-start, and "stopped" if dbt ended early.
    kind: str
    unique_id: str | None = None


def skipped_by_cause(
    manifest: Manifest, results: Mapping[str, NodeResult], among: Collection[str]
) -> dict[Cause, list[str]]:
    """The relations among these nodes that dbt skipped or never got to. `results` are in the order of their ends."""
    left = {
        node["unique_id"]: node
        for node in manifest.relations(one for one in among if one not in results or results[one].skipped)
        if node["resource_type"] in RELATION_TYPES
    }
    if not left:
        return {}
    failures = [result for result in results.values() if result.failed and not result.was_cancelled]
    causes, failed_unit_tests = _blockers(manifest, failures)
    is_hook = any(result.resource_type == "operation" for result in failures)
    # Under --fail-fast, a failure also stops what does not depend on it.
    first = next(iter((causes | failed_unit_tests).values()), Cause("stopped"))
    otherwise = Cause("hook") if is_hook and first.kind == "stopped" else Cause("stopped", first.unique_id)
    found: dict[Cause, list[str]] = defaultdict(list)
    for unique_id in (one for one in dict.fromkeys([*results, *left]) if one in left):
        above = [causes[one["unique_id"]] for one in manifest.parents(left[unique_id]) if one["unique_id"] in causes]
        cause = failed_unit_tests.get(unique_id) or min(above, default=None)
        if cause:
            causes[unique_id] = cause
        found[cause or otherwise].append(unique_id)
    return found


def nearest_first(manifest: Manifest, skipped: Collection[str]) -> Iterator[Json]:
    """These nodes, each after its parents among them, and otherwise by id."""
    sorter = TopologicalSorter[str]()
    for unique_id in skipped:
        parents = (parent["unique_id"] for parent in manifest.parents(manifest.nodes[unique_id]))
        sorter.add(unique_id, *(one for one in parents if one in skipped))
    sorter.prepare()
    while ready := sorted(sorter.get_ready()):
        yield from (manifest.nodes[unique_id] for unique_id in ready)
        sorter.done(*ready)


def _blockers(manifest: Manifest, failures: list[NodeResult]) -> tuple[dict[str, Cause], dict[str, Cause]]:
    """By node: the failure that holds its readers back, and the one that holds the node itself back."""
    of_readers, of_itself = {}, {}
    for result in failures:
        if result.resource_type in RELATION_TYPES:
            of_readers[result.unique_id] = Cause("build", result.unique_id)
        elif result.resource_type in TEST_TYPES and (test := manifest.nodes.get(result.unique_id)):
            subject = manifest.tested_by(test)[0]["unique_id"]
            if result.resource_type == "unit_test":
                of_itself[subject] = Cause("test", subject)
                continue
            for parent in manifest.parents(test):
                of_readers.setdefault(parent["unique_id"], Cause("test", subject))
    return of_readers, of_itself
