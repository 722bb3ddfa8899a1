"""What would make `dbt build` fail on the tables as they are before the change, for want of a column or table."""

import re
from collections.abc import Collection, Iterable, Iterator

from airflow_dql_lineage.dbt.results import Json
from airflow_dql_lineage.explore.datatypes import Basis, is_retyped
from airflow_dql_lineage.explore.findings import Finding
from airflow_dql_lineage.lineage.catalog import Table
from airflow_dql_lineage.lineage.compiled_project import CompiledProject, Traced
from airflow_dql_lineage.lineage.kept_columns import FormerTable, is_kept, on_schema_change
from airflow_dql_lineage.lineage.manifest import config, hooks, is_relation
from airflow_dql_lineage.lineage.node_code import words
from airflow_dql_lineage.lineage.reads import Reader, Reads
from airflow_dql_lineage.lineage.relations import Relation, is_external
from airflow_dql_lineage.lineage.snapshot_columns import snapshot_columns
from airflow_dql_lineage.sql import UNEVEN_BRANCHES, SqlError, TableName, missing_columns, parse_query

NOT_LISTED = "it reads {}, which the warehouse does not list"

# These hold expressions over the query's columns.
_SNAPSHOT_KEYS = ("unique_key", "updated_at", "check_cols")
# These name columns, each in a form of its own.
_NAMING_COLUMNS = (
    *("indexes", "cluster_by", "partition_by", "partitioned_by", "sorted_by", "sort", "dist", "liquid_clustered_by"),
    *("merge_update_columns", "incremental_predicates", "predicates"),
)
# These drop a seed's table before they load it. The others only empty it.
_REPLACE_SEEDS = ("bigquery", "spark", "databricks", "athena")
_PLAIN_TESTS = {"macro.dbt.test_not_null", "macro.dbt.test_unique"}
_RELATION_IN_JINJA = re.compile(r"\{\{\s*(?:this|(?:ref|source)\(([^()]*)\))\s*\}\}")
_ON_A_TABLE = re.compile(r"(?i)\s*(?:create\s+(?:unique\s+)?index|comment\s+on|alter\s+table|analyze|cluster)\b")


class Failures:
    def __init__(self, project: CompiledProject) -> None:
        self._project, self._manifest, self._relations = project, project.manifest, project.relations

    def of(self, node: Json) -> Iterator[Finding]:
        kind = node["resource_type"]
        if traced := self._project.traced.get(node["unique_id"]):
            yield from self._of_relation(node, traced)
        elif kind == "unit_test":
            yield from self._of_unit_test(node)
        elif kind in ("test", "operation") and node.get("compiled_code") and not self._is_plain_test(node):
            reads, missing = self._missing_in(node, node["compiled_code"])
            if kind == "operation":  # Its tables may be made or altered by hooks.
                missing = [name for name in missing if self._lost_by(name, reads.meanings.values())]
            yield from self._unresolved(node, missing, reads)
        elif kind == "source" and self._is_absent(node):
            yield Finding("fails", node["unique_id"], "the warehouse has no table {}", (node["relation_name"],))

    def _is_plain_test(self, test: Json) -> bool:
        """Whether it is one of dbt's tests of one column which is there. Most are, and need not be parsed."""
        macros = {one for one in test["depends_on"]["macros"] if ".test_" in one}
        traced = self._project.traced.get(test.get("attached_node") or "")
        if not (traced and traced.table and macros and macros <= _PLAIN_TESTS) or config(test).get("where"):
            return False
        return test.get("column_name") in [one.name for one in traced.table.columns]

    def _of_relation(self, node: Json, traced: Traced) -> Iterator[Finding]:
        former = self._project.former.get(node["unique_id"])
        yield from self._unresolved(node, traced.missing, traced.reads, traced.unresolved)
        yield from self._in_conditional_code(node, traced)
        yield from self._in_hooks(node)
        yield from self._in_unknown_tables(node, traced)
        # Only the warehouse knows the name of a column without an alias.
        if not traced.made or traced.made.unnamed:
            return
        if node["resource_type"] == "seed":
            yield from self._of_seed(node, traced.made, former)
        else:
            yield from self._in_kept_table(node, traced.made, former)
            yield from self._in_contract(node, traced.made)
        yield from self._in_config(node, traced, traced.made, former)

    def _unresolved(
        self, node: Json, missing: Iterable[str], reads: Reads, columns: Iterable[str] = ()
    ) -> Iterator[Finding]:
        """A name that an input has lost is told with that loss. The others are findings of their own."""
        unique_id, inputs, others = node["unique_id"], reads.meanings.values(), []
        for name in missing:
            if name == UNEVEN_BRANCHES:
                yield Finding("fails", unique_id, "the branches of a union differ in their number of columns")
            elif holder := self._lost_by(name, inputs):
                yield Finding("unresolved", unique_id, "it reads {}, which is gone", (name,), lost_from=holder)
            else:
                others.append(name)
        if others:
            waiting = [one.node for one in inputs if one.node and _names_in(others, self._made_by(one.node))]
            reason = "it reads {}, which " + ("dbt does not add to an existing table" if waiting else "no input has")
            refresh = waiting[0]["name"] if waiting else None
            yield Finding("unresolved", unique_id, reason, tuple(others), tuple(columns), refresh)

    def _made_by(self, node: Json) -> Table | None:
        return traced.made if (traced := self._project.traced.get(node["unique_id"])) else None

    def _lost_by(self, name: str, inputs: Iterable[Relation]) -> str | None:
        """The dbt id, or else the name, of an input that had this column and has it no longer."""
        for one in inputs:
            if one.table and _names_in([name], self._project.former_of(one)) and not _names_in([name], one.table):
                return str(one.node["unique_id"]) if one.node else one.dataset.name
        return None

    def _missing_in(self, node: Json, sql: str) -> tuple[Reads, list[str]]:
        reader = Reader(node, self._manifest, sql, self._relations)
        self._relations.catalog.look_up(reader.names())
        reads = reader.resolve()
        schemas = {name: one.table.columns for name, one in reads.meanings.items() if one.table}
        return reads, missing_columns(reader.query, schemas) if reader.query else []

    def _in_conditional_code(self, node: Json, traced: Traced) -> Iterator[Finding]:
        """Where the table does not exist, as in a pull request's schema, `is_incremental()` hides part of the SQL."""
        if config(node).get("materialized") != "incremental":
            return
        hidden = words(self._project.code.conditional(node))
        is_compiled_in = hidden <= words(node.get("compiled_code") or "") or traced.reads_itself
        if is_compiled_in or not on_schema_change(node, self._project.former.get(node["unique_id"])):
            return
        inputs = traced.reads.inputs
        # A name that some input still has, or that the query defines, may mean that one.
        present = {column.name.lower() for one in inputs if one.table for column in one.table.columns}
        defined = set(re.findall(r"(?i)\bas\s+\W?(\w+)", (node.get("compiled_code") or "").lower()))
        own = {column.name.lower() for column in traced.table.columns} if traced.table else set()
        code = self._project.code.conditional(node).lower()
        for name in sorted(hidden - present):
            # A name that the model's own table has is read from it once, at most, as in `(select max(name) ...)`.
            uses = len(re.findall(rf"\b{re.escape(name)}\b", code))
            if uses > (name in own | defined) and (holder := self._lost_by(name, inputs)):
                reason = "it reads {}, which is gone, in incremental runs"
                yield Finding("unresolved", node["unique_id"], reason, (name,), lost_from=holder)

    def _in_hooks(self, node: Json) -> Iterator[Finding]:
        """Hooks are not compiled, so only those whose Jinja does no more than name tables can be read."""
        own = self._relations.table(self._relations.name_of(node), node)
        for hook in hooks(node):
            sql = _RELATION_IN_JINJA.sub(lambda found: self._relation_name(node, found), hook)
            if "{{" in sql or "{%" in sql:
                continue
            for statement in filter(str.strip, sql.split(";")):
                if _ON_A_TABLE.match(statement) and node["relation_name"] in statement:
                    is_safe = {"add", "exists", "rename"} & words(statement) and "index" not in words(statement)
                    inputs, names = [own], [] if is_safe else sorted(words(statement.split(node["relation_name"])[-1]))
                else:
                    reads, names = self._missing_in(node, statement)
                    inputs = list(reads.meanings.values())
                for name in names:
                    if holder := self._lost_by(name, inputs):
                        reason = "its hook reads {}, which is gone"
                        yield Finding("fails", node["unique_id"], reason, (name,), lost_from=holder)

    def _relation_name(self, node: Json, found: re.Match[str]) -> str:
        named = node if found[1] is None else self._named(node, found[1])
        return str((named and named.get("relation_name")) or found[0])

    def _named(self, node: Json, arguments: str) -> Json | None:
        """The parent that a ref() or source() with these arguments means."""
        names = re.findall(r"""['"]([^'"]+)['"]""", arguments)
        parents = (self._manifest.nodes.get(one) for one in node.get("depends_on", {}).get("nodes", ()))
        return next((one for one in parents if one and names and one["name"] == names[-1]), None)

    def _in_unknown_tables(self, node: Json, traced: Traced) -> Iterator[Finding]:
        """A table that is named without ref(), and that neither the warehouse nor the project has."""
        for name in traced.absent:
            if not self._may_exist(name):
                yield Finding("fails", node["unique_id"], NOT_LISTED, (name.name,))

    def _is_absent(self, source: Json) -> bool:
        if is_external(source) or not self._relations.catalog.lacks(name := self._relations.name_of(source)):
            return False
        return not self._may_exist(name) and bool(self._manifest.children(source))

    def _may_exist(self, name: TableName) -> bool:
        """Whether production may have a table that this warehouse lacks."""
        return name.name.lower() in self._project.table_words or not self._project.sees_sources

    def _of_seed(self, node: Json, made: Table, former: FormerTable | None) -> Iterator[Finding]:
        adapter = self._relations.warehouse.adapter
        if not former or not is_kept(node, former) or adapter in _REPLACE_SEEDS:
            return
        names = _lacking(made, former)
        if adapter == "duckdb" and config(node).get("fast", True):  # It copies the file by position.
            names += _lacking(former, made)
            pairs = zip(made.columns, former.columns, strict=False)
            names = names or [new.name for new, old in pairs if new.name.lower() != old.name.lower()]
        if names:
            reason = "its file and its table differ in {}"
            yield Finding("fails", node["unique_id"], reason, tuple(names), refresh=node["name"])

    def _in_kept_table(self, node: Json, made: Table, former: FormerTable | None) -> Iterator[Finding]:
        if not former or not (rule := on_schema_change(node, former)):
            return
        unique_id, gone, new = node["unique_id"], _lacking(former, made), _lacking(made, former)
        # dbt-duckdb merges only the columns that both have.
        is_by_name = (self._relations.warehouse.adapter, config(node).get("incremental_strategy")) == (
            "duckdb",
            "merge",
        )
        if rule == "fail" and (names := gone + new + self._retyped(made, former)):
            reason = "its on_schema_change is fail, and its query and its table differ in {}"
            yield Finding("fails", unique_id, reason, tuple(names), refresh=node["name"])
        elif rule == "ignore" and gone and not is_by_name:
            reason = "its table has {}, and its query does not"
            yield Finding("fails", unique_id, reason, tuple(gone), refresh=node["name"])
        elif rule != "sync_all_columns":
            if unfilled := [name for name in gone if name.lower() not in former.untraced]:
                yield Finding("unfilled", unique_id, "its table keeps it, and new rows have no value", (), (*unfilled,))
            if rule == "ignore" and new:
                reason = "dbt does not add it to the existing table"
                yield Finding("ignored", unique_id, reason, (), tuple(new), node["name"])
        own = snapshot_columns(node).values() if node["resource_type"] == "snapshot" else ()
        if names := [name for name in own if not _names_in([name], former)]:
            yield Finding("fails", unique_id, "its table lacks dbt's own {}", tuple(names))

    def _retyped(self, made: Table, former: FormerTable) -> list[str]:
        before, namespace = {one.name.lower(): one for one in former.columns}, self._relations.warehouse.adapter
        pairs = [(before[one.name.lower()], one) for one in made.columns if one.name.lower() in before]
        return [
            new.name
            for old, new in pairs
            if not (old.is_guess or new.is_guess)
            and is_retyped((old.type, Basis.OBSERVED), (new.type, Basis.STATED), namespace)
        ]

    def _in_contract(self, node: Json, made: Table) -> Iterator[Finding]:
        if not (config(node).get("contract") or {}).get("enforced"):
            return
        by_hooks = words(self._project.code.of_hooks(node))
        given = {column.name.lower(): column.name for column in made.columns}
        listed = {name.strip('"`').lower(): name for name in node.get("columns") or {}}
        # BigQuery's contracts list the fields of a struct as `column.field`.
        promised = {key if key in given else key.partition(".")[0]: name for key, name in listed.items()}
        if names := [name for key, name in promised.items() if key not in given]:
            yield Finding("fails", node["unique_id"], "its contract has {}, and its query does not", tuple(names))
        if names := [name for key, name in given.items() if key not in promised and key not in by_hooks]:
            yield Finding("fails", node["unique_id"], "its query has {}, and its contract does not", tuple(names))

    def _in_config(self, node: Json, traced: Traced, made: Table, former: FormerTable | None) -> Iterator[Finding]:
        settings, unique_id = config(node), node["unique_id"]
        is_incremental = settings.get("materialized") == "incremental"
        uses_key = is_incremental and settings.get("incremental_strategy") not in ("append", "insert_overwrite")
        for setting in _SNAPSHOT_KEYS if node["resource_type"] == "snapshot" else ["unique_key"] * uses_key:
            value = settings.get(setting) or []
            if setting == "check_cols" and (value == "all" or settings.get("strategy") != "check"):
                continue
            expressions = [value] if isinstance(value, str) else value
            if names := self._missing_among(expressions, made):
                yield Finding("fails", unique_id, f"its {setting} has {{}}, and its query does not", tuple(names))
            elif setting == "unique_key" and former and (rule := on_schema_change(node, former)):
                # A snapshot reads the key from its table before it adds columns.
                is_added = is_incremental and rule != "ignore"
                if not is_added and (names := self._missing_among(expressions, former)):
                    reason, refresh = "its unique_key has {}, and its table does not", is_incremental and node["name"]
                    yield Finding("fails", unique_id, reason, tuple(names), refresh=refresh or None)
        gone = _lacking(former, traced.table) if traced.table else []
        for setting in _NAMING_COLUMNS if gone else ():
            named = set(re.findall(r"\w+", " ".join(_texts(settings.get(setting))).lower()))
            if names := [name for name in gone if name.lower() in named]:
                yield Finding("fails", unique_id, f"its {setting} has {{}}, which is gone", tuple(names))

    def _missing_among(self, expressions: Iterable[str], table: Table | FormerTable) -> list[str]:
        unplaced = [str(one) for one in expressions if not _names_in([str(one).strip('"`')], table)]
        try:
            query = parse_query(f"select {', '.join(unplaced) or 1}\nfrom t", self._relations.warehouse.dialect)
        except SqlError:
            return []
        return missing_columns(query, dict.fromkeys(query.tables[-1:], table.columns))

    def _of_unit_test(self, test: Json) -> Iterator[Finding]:
        """dbt refuses a made-up row with a column that the table lacks."""
        tested = next(iter(self._manifest.tested_by(test)))
        fixtures: list[tuple[Json | None, Json]] = [(tested, test.get("expect") or {})]
        for given in test.get("given") or ():
            is_own = given["input"].strip() == "this"
            fixtures.append((tested if is_own else self._named(tested, given["input"]), given))
        for node, fixture in fixtures:
            rows = fixture.get("rows")
            if not node or not is_relation(node) or not isinstance(rows, list):
                continue
            relation = self._relations.table(self._relations.name_of(node), node)
            for name in dict.fromkeys(str(name) for row in rows for name in row):
                if relation.table and not relation.table.unnamed and not _names_in([name], relation.table):
                    holder, reason = self._lost_by(name, [relation]), "its rows have {}, and the table does not"
                    yield Finding("fails", test["unique_id"], reason, (name,), lost_from=holder)


def _names_in(names: Collection[str], table: Table | FormerTable | None) -> bool:
    """Whether the table has one of these columns."""
    wanted = {name.lower() for name in names}
    return any(column.name.lower() in wanted for column in (table.columns if table else ()))


def _lacking(having: Table | FormerTable | None, other: Table | FormerTable | None) -> list[str]:
    names = {column.name.lower() for column in (other.columns if other else ())}
    return [column.name for column in (having.columns if having else ()) if column.name.lower() not in names]


def _texts(setting: object) -> Iterator[str]:
    """The texts in a config that can be names of columns."""
    if isinstance(setting, dict):
        yield from _texts([setting.get("columns"), setting.get("field")])
    elif isinstance(setting, list):
        yield from (text for one in setting for text in _texts(one))
    elif isinstance(setting, str):
        yield setting
