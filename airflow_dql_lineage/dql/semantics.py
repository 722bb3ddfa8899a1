"""Metrics and dimensions, as the SQL that they stand for."""

import re
from collections.abc import Iterator

from airflow_dql_lineage.dql.manifest import DqlManifest, Semantic
from airflow_dql_lineage.dql.templates import Reference

_AGGREGATES = {"sum": "sum", "count": "count", "count_distinct": "count", "avg": "avg", "min": "min", "max": "max"}
_MADE_OF_METRICS = ("derived", "ratio")


class Semantics:
    def __init__(self, manifest: DqlManifest) -> None:
        self._metrics, self._dimensions = manifest.metrics, manifest.dimensions
        self._qualified = {one.qualified_name: one for one in manifest.dimensions.values() if one.qualified_name}

    def find(self, reference: Reference) -> Semantic | None:
        """Names may be given as `cube.name`."""
        name = reference.name
        if reference.kind == "@metric":
            return self._metrics.get(name) or self._metrics.get(name.rpartition(".")[2])
        return self._qualified.get(name) or self._dimensions.get(name) or self._dimensions.get(name.rpartition(".")[2])

    def parts(self, semantic: Semantic) -> Iterator[tuple[str, str]]:
        """The (expression, table) pairs that it is computed from. Only a metric of metrics has several."""
        queue, seen = [semantic], {semantic.name}
        for one in queue:
            if one.table and one.metric_type not in _MADE_OF_METRICS:
                yield expression(one), one.table
                continue
            words = [word for word in dict.fromkeys(re.findall(r"\w+", one.sql)) if word not in seen]
            seen.update(words)
            queue += [self._metrics[word] for word in words if word in self._metrics]


def expression(semantic: Semantic) -> str:
    sql = semantic.sql.strip() or semantic.name
    function = _AGGREGATES.get(semantic.type)
    return f"{function}({sql})" if function and "(" not in sql else sql
