"""The models that are proven to be as production last built them. They keep their events' lineage, unparsed."""

from airflow_dql_lineage.dbt.results import Json
from airflow_dql_lineage.explore import graph
from airflow_dql_lineage.explore.datatypes import Basis, is_retyped
from airflow_dql_lineage.lineage.catalog import Table
from airflow_dql_lineage.lineage.query_digest import query_digest
from airflow_dql_lineage.lineage.reads import Reads
from airflow_dql_lineage.lineage.relations import Relation
from airflow_dql_lineage.sql import is_nested


class Unchanged:
    def __init__(self, old: graph.Graph, latest: dict[str, graph.Table]) -> None:
        """`latest` has the table that counts for each dbt id."""
        self._old, self._latest = old, latest
        # For each proven model, its links by the dbt id of the parent.
        self._links: dict[str | None, dict[str | None, graph.Link]] = {}

    def proves(self, node: Json, reads: Reads, former: Table) -> bool:
        """Whether the model's SQL, on the parents that it declares, makes the former table again."""
        table = self._latest.get(node["unique_id"])
        if not table or not table.query_digest or table.untraced:
            return False
        if any(link.opaque or link.hooks for link in table.parents.values()):
            return False
        if table.query_digest != query_digest(node, node.get("compiled_code") or "", reads, former):
            return False
        links = {self._old.tables[key].dbt_id: link for key, link in table.parents.items()}
        if links.keys() != {one.node and one.node["unique_id"] for one in reads.inputs}:
            return False
        if any(map(self._has_other_types, reads.inputs)):
            return False
        self._links[node["unique_id"]] = links
        return True

    def add_links(self, new: graph.Graph) -> None:
        """Give the proven models of the project's graph their column lineage."""
        for table in new.tables.values():
            if links := self._links.get(table.dbt_id):
                table.parents = {key: links.get(new.tables[key].dbt_id, link) for key, link in table.parents.items()}

    def _has_other_types(self, parent: Relation) -> bool:
        """Any difference in a nested type counts, since `struct.*` makes columns of its fields."""
        assert parent.node and parent.table
        before = self._latest[parent.node["unique_id"]].columns
        return any(
            is_nested(was.type)
            or is_nested(one.type)
            or is_retyped((was.type, Basis.OBSERVED), (one.type, Basis.STATED), parent.dataset.namespace)
            for one in parent.table.columns
            if (was := before.get(one.name)) and was.type != one.type
        )
