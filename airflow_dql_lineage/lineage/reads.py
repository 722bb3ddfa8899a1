"""What a node reads: the relations that it declares, set right by what its SQL says."""

import re
from dataclasses import dataclass, field, replace

from airflow_dql_lineage.dbt.results import Json
from airflow_dql_lineage.lineage.identity import Dataset
from airflow_dql_lineage.lineage.manifest import config
from airflow_dql_lineage.lineage.naming import dotted
from airflow_dql_lineage.lineage.relations import Relation, Relations, is_external
from airflow_dql_lineage.sql import Query, SqlError, TableName, parse_query

_RUNS_QUERY = re.compile(r"\b(run_query|statement)\(")
_HINT = re.compile(r"[\s*-]*(depends_on|depends on:)", re.IGNORECASE)


@dataclass
class Reads:
    inputs: list[Relation] = field(default_factory=list)
    # What each of the query's tables and files stands for. That may be the node's own table.
    meanings: dict[TableName, Relation] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)


class Reader:
    """Works in two steps, so that the warehouse can be asked about many nodes at once: `names`, then `resolve`."""

    def __init__(self, node: Json, parents: list[Json], code: str | None, relations: Relations) -> None:
        self.node = node
        self.target = relations.name_of(node)
        self.sql = code if node.get("language", "sql") == "sql" else None
        self.query: Query | None = None
        self._relations = relations
        self._problems: list[str] = []
        if self.sql:
            try:
                self.query = parse_query(self.sql, relations.warehouse.dialect)
            except SqlError as error:
                self._problems.append(f"only declared inputs are reported, and no column lineage: {error}")
        tables = self.query.tables if self.query else ()
        self._candidates = {name: relations.warehouse.candidates(name, self.target.database) for name in tables}
        self._in_query = {relations.key(name) for names in self._candidates.values() for name in names}
        self.parents = [self._as_compiled(parent) for parent in parents if not self._only_mentioned(parent)]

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
            found.append(relations.file(relations.seed_file(self.node)))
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

    def _is_in_query(self, node: Json) -> bool:
        return self._relations.key(self._relations.name_of(node)) in self._in_query

    def _as_compiled(self, parent: Json) -> Json:
        """With --defer, ref() may have given the relation of another environment."""
        if not parent.get("defer_relation") or self._is_in_query(parent):
            return parent
        place = {key: parent["defer_relation"].get(key) for key in ("database", "schema", "alias", "relation_name")}
        deferred = {**parent, **place}
        return deferred if place["relation_name"] and self._is_in_query(deferred) else parent

    def _only_mentioned(self, parent: Json) -> bool:
        """dbt also renders a ref() in a SQL comment or string. That is no input, unless it is a `depends_on` hint.

        A parent stays if the model also gives it to a hook or to Jinja, whose queries we do not see.
        """
        text = parent.get("relation_name")
        if not (text and self.sql and self.query) or self._is_in_query(parent):
            return False
        call = _call_of(parent)
        if re.search(call, " ".join(_hooks(self.node))):
            return False
        name, strings = re.compile(rf"(?<!\w){re.escape(text)}(?!\w)"), self.query.inert_strings()
        code = re.sub(r"(?s)\{#.*?#\}", "", self.node.get("raw_code", ""))
        # For each call, the part of the name that is all it takes, as in '{{ ref("orders").identifier }}'.
        calls = re.findall(rf"{call}(\.(?:identifier|name|table|schema|database)\s*-?\}}\}})?", code)
        shown = len(name.findall(self.sql))
        if calls.count("") > shown or (_RUNS_QUERY.search(code) and re.search(rf"{call}(?!\s*-?\}}\}})", code)):
            return False
        if shown:
            remarks = [comment for comment in self.query.comments if not _HINT.match(comment)]
            return shown == sum(len(name.findall(remark)) for remark in (*remarks, *strings))
        place = self._relations.name_of(parent)
        parts = [part.lower() for part in (place.database, place.schema, place.name) if part]
        return bool(calls) and any(part in string.lower() for part in parts for string in strings)


def _call_of(node: Json) -> str:
    """A pattern for the ref() or source() that names the node."""
    return rf"""\b(?:ref|source)\([^()]*['"]{re.escape(node["name"])}['"][^()]*\)"""


def _hooks(node: Json) -> list[str]:
    hooks = (hook for key in ("pre-hook", "post-hook") for hook in config(node).get(key) or ())
    return [hook["sql"] for hook in hooks]
