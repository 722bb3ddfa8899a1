"""What a node reads: the relations that it declares, set right by what its SQL says."""

import re
from dataclasses import dataclass, field, replace

from airflow_dql_lineage.dbt.results import Json
from airflow_dql_lineage.lineage.identity import Dataset
from airflow_dql_lineage.lineage.manifest import RUNS_QUERY, Manifest, hooks
from airflow_dql_lineage.lineage.mentions import mentions_of
from airflow_dql_lineage.lineage.naming import dotted
from airflow_dql_lineage.lineage.relations import Relation, Relations, is_external
from airflow_dql_lineage.sql import Query, SqlError, TableName, parse_query

_HINT = re.compile(r"[\s*-]*(depends_on|depends on:)", re.IGNORECASE)


@dataclass
class Reads:
    inputs: list[Relation] = field(default_factory=list)
    # What each of the query's tables and files stands for. That may be the node's own table.
    meanings: dict[TableName, Relation] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)


class Reader:
    """Finds what a node reads. Call `names`, then `resolve`: between them, one lookup can serve many nodes."""

    def __init__(self, node: Json, manifest: Manifest, code: str | None, relations: Relations) -> None:
        self.node = node
        self.target = relations.name_of(node)
        self.sql = code if node.get("language", "sql") == "sql" else None
        self.query: Query | None = None
        self._manifest, self._relations = manifest, relations
        self._problems: list[str] = []
        if self.sql:
            try:
                self.query = parse_query(self.sql, relations.warehouse.dialect)
            except SqlError as error:
                self._problems.append(f"only declared inputs are reported, and no column lineage: {error}")
        tables = self.query.tables if self.query else ()
        self._candidates = {name: relations.warehouse.candidates(name, self.target.database) for name in tables}
        self._in_query = {relations.key(name) for names in self._candidates.values() for name in names}
        self.parents = [
            self._as_compiled(parent) for parent in manifest.parents(node) if not self._only_mentioned(parent)
        ]

    def names(self) -> list[TableName]:
        declared = [name for parent in self.parents for name in self._relations.names_of(parent)]
        files = self.query.file_tables if self.query else ()
        return [*declared, *(name for names in self._candidates.values() for name in names), *files]

    def resolve(self) -> Reads:
        relations = self._relations
        reads = Reads(problems=list(self._problems))
        found = [relation for parent in self.parents for relation in relations.of(parent)]
        declared = {
            relations.key(relations.name_of(node)): node for node in (*self.parents, self.node) if not is_external(node)
        }
        for written, candidates in self._candidates.items():
            if relation := self._meaning(written, candidates, declared):
                reads.meanings[written] = relation
            else:
                reads.problems.append(
                    f"{dotted(written)} is left out: the warehouse does not list it as a table or view"
                )
        found += reads.meanings.values()
        if self.query:
            found += relations.files(self.query)
            for name, location in self.query.file_tables.items():
                reads.meanings[name] = replace(relations.file(location), table=relations.as_read(name))
        if self.node["resource_type"] == "seed":
            found.append(relations.seed_file(self.node))
        inputs: dict[Dataset, Relation] = {}
        for relation in found:
            first = inputs.setdefault(relation.dataset, relation)
            if relation.is_file and relation.table:  # The query may read a source's file in other ways too.
                inputs[relation.dataset] = replace(first, table=relation.table)
        inputs.pop(relations.table(self.target).dataset, None)
        reads.inputs = list(inputs.values())
        return reads

    def _meaning(self, written: TableName, candidates: list[TableName], declared: dict[str, Json]) -> Relation | None:
        relations = self._relations
        for name in candidates:
            if node := declared.get(relations.key(name)):
                return relations.table(relations.name_of(node), node)
            if relations.catalog.find(name):
                return relations.table(name)
        # With no word from the warehouse, a name with a schema is taken as written. A bare one could be anything.
        if written.schema and not relations.catalog.lacks(candidates[0]):
            return relations.table(candidates[0])
        return None

    def is_in_query(self, node: Json) -> bool:
        return self._relations.key(self._relations.name_of(node)) in self._in_query

    def _as_compiled(self, parent: Json) -> Json:
        """The parent where the SQL reads it. With --defer, that may be in another environment."""
        if not parent.get("defer_relation") or self.is_in_query(parent):
            return parent
        place = {key: parent["defer_relation"].get(key) for key in ("database", "schema", "alias", "relation_name")}
        # It may be a view there, and a table here.
        materialized = (parent["defer_relation"].get("config") or {}).get("materialized")
        settings = {**(parent.get("config") or {}), **({"materialized": materialized} if materialized else {})}
        deferred = {**parent, **place, "config": settings}
        return deferred if place["relation_name"] and self.is_in_query(deferred) else parent

    def _only_mentioned(self, parent: Json) -> bool:
        """Whether the parent stands only in SQL comments or strings, where dbt renders a ref() too.

        A `depends_on` hint is more than a mention. So is any parent that a hook or Jinja may query, unseen by us.
        """
        text = parent.get("relation_name")
        if not (text and self.sql and self.query) or self.is_in_query(parent):
            return False
        if re.search(_call_of(parent), " ".join(hooks(self.node))) or self._manifest.macros_run_query(self.node):
            return False
        name, strings = re.compile(rf"(?<!\w){re.escape(text)}(?!\w)"), self.query.inert_strings()
        code = self.node.get("raw_code", "")
        uses, shown = mentions_of(parent["name"], code), len(name.findall(self.sql))
        if not uses or uses.printed + uses.handed_on > shown or (uses.handed_on and RUNS_QUERY.search(code)):
            return False
        if shown:
            remarks = [comment for comment in self.query.comments if not _HINT.match(comment)]
            return shown == sum(len(name.findall(remark)) for remark in (*remarks, *strings))
        place = self._relations.name_of(parent)
        parts = [part.lower() for part in (place.database, place.schema, place.name) if part]
        return bool(uses.reworded) and any(part in string.lower() for part in parts for string in strings)


def _call_of(node: Json) -> str:
    """A pattern for the ref() or source() that names the node."""
    return rf"""\b(?:ref|source)\([^()]*['"]{re.escape(node["name"])}['"][^()]*\)"""
