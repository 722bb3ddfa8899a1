"""What a change does to single nodes, before anything is passed on to their readers."""

import csv
import hashlib
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from airflow_dql_lineage.dbt.results import Json
from airflow_dql_lineage.lineage.compiled_project import CompiledProject, described
from airflow_dql_lineage.lineage.manifest import config, meta
from airflow_dql_lineage.lineage.node_code import tidied
from airflow_dql_lineage.lineage.relations import Relation
from airflow_dql_lineage.lineage.seeds import column_names
from airflow_dql_lineage.sql import SqlError, parse_query
from airflow_dql_lineage.sql.logic import ROWS, Logic, logic_of

# These only describe a node.
_NO_BEARING = ("tags", "meta", "docs", "description", "group", "access", "freshness")
_HAS_OTHER_BRANCH = re.compile(r"\{ % (?:[-+] )?(?:else|elif|if (?!is_incremental \( \) (?:[-+] )?%)|macro|set)")
_CLOCK_TIME = r"[ T_]?\d\d:?\d\d:?\d\d(?:\.\d+)?"


@dataclass(frozen=True)
class Edit:
    """How a node's own data differs."""

    # In lower case. ROWS among them stands for every column. With none, only their order differs.
    columns: frozenset[str]
    # If it is worth telling: what has changed, and which of the columns were there before and are computed anew.
    reason: str = ""
    recomputed: tuple[str, ...] = ()


def everything(reason: str = "") -> Edit:
    return Edit(frozenset([ROWS]), reason)


class Version:
    """One side's nodes, in forms that are the same in every environment and every compile."""

    def __init__(self, project: CompiledProject, variables: Mapping[object, object]) -> None:
        # A package's vars stand under its name.
        self._variables = [
            pair for one in (variables, *variables.values()) if isinstance(one, Mapping) for pair in one.items()
        ]
        self.project, self.nodes = project, project.manifest.nodes
        self._logic: dict[str, Logic | None] = {}

    def identity(self, relation: Relation) -> str:
        """The dbt id of a relation, also where the SQL names it without ref(), or else its name."""
        if relation.node:
            return str(relation.node["unique_id"])
        return self._ids_by_name.get(relation.dataset.name.lower(), relation.dataset.name)

    def logic(self, unique_id: str) -> Logic | None:
        if unique_id not in self._logic:
            self._logic[unique_id] = self._read_logic(unique_id)
        return self._logic[unique_id]

    def text(self, node: Json) -> str:
        """The node's compiled SQL, or its Python, with ids for the names of tables."""
        if node.get("language") == "python":
            return str(node.get("raw_code")).strip()
        code = self._without_clock(node)
        for one in (node, *self.project.manifest.parents(node)):
            code = code.replace(one["relation_name"], one["unique_id"]) if one.get("relation_name") else code
        return code

    def settings(self, node: Json) -> dict[str, object]:
        """All but its query that decides what the node builds, by what to call it."""
        code, settings = self.project.code, config(node)
        is_enforced = (settings.get("contract") or {}).get("enforced")
        columns = {name: (one.get("data_type"), one.get("constraints")) for name, one in node["columns"].items()}
        return {
            "its hooks": tidied(code.of_hooks(node)),
            "its config": {key: one for key, one in settings.items() if key not in _NO_BEARING and "-hook" not in key},
            "its contract": is_enforced and (columns, node.get("constraints")),
            "its materialization": [*map(tidied, code.of_materialization(node))],
            "its vars": self._vars_in(code.of_hooks(node), code.conditional(node), *code.of_materialization(node)),
            "its code that asks the warehouse": code.asks_warehouse(node) and self._jinja(node),
        }

    def of_project(self) -> object:
        """The code that may bear on every node."""
        code = self.project.code.of_project()
        return [*map(tidied, code)], self._vars_in(*code)

    def place(self, source: Json) -> object:
        """Where a source is. A database that the project also builds in belongs to the environment."""
        relations = self.project.relations
        name = relations.name_of(source)
        name = replace(name, database=None) if source.get("database") in self._databases else name
        files = (meta(source) | config(source)).get("external_location")
        return relations.key(name), files

    def seed(self, node: Json) -> dict[str, bytes] | None:
        """A digest of each column of a seed, and of its number of rows. None if the file cannot be read."""
        try:
            with seed_file(node).open(encoding="utf-8-sig", newline="") as lines:
                rows = csv.reader(lines, delimiter=config(node).get("delimiter") or ",")
                names = [name.strip().lower() for name in column_names(next(rows, []))]
                digests = {name: hashlib.blake2b() for name in (ROWS, *names)}
                for row in rows:
                    for name, value in zip((ROWS, *names), ("", *row), strict=False):
                        digests[name].update(f"{len(value)}:{value}".encode())
        except (OSError, ValueError, csv.Error):
            return None
        return {name: digest.digest() for name, digest in digests.items()}

    @cached_property
    def _ids_by_name(self) -> dict[str, str]:
        relations, nodes = self.project.relations, self.project.manifest.relations(self.nodes)
        return {relations.table(relations.name_of(one)).dataset.name.lower(): one["unique_id"] for one in nodes}

    @cached_property
    def _databases(self) -> set[str | None]:
        return {self.nodes[unique_id].get("database") for unique_id in self.project.traced}

    def _vars_in(self, *texts: str) -> list[tuple[object, object]]:
        """The vars of code that is not compiled, whose values no SQL shows."""
        read = set(re.findall(r"""\bvar\s*\(\s*['"]([^'"]+)""", " ".join(texts)))
        return [(name, value) for name, value in self._variables if name in read]

    def _jinja(self, node: Json) -> list[str]:
        code = node.get("raw_code") or ""
        return [*map(tidied, (*re.findall(r"(?s)\{[{%].*?[%}]\}", code), *self.project.code.macros_called(code)))]

    def _without_clock(self, node: Json) -> str:
        """The SQL without the id and the time of the compile."""
        code, metadata = str(node.get("compiled_code") or ""), self.project.manifest.metadata
        if not self.project.code.reads_clock(node):
            return code
        day = str(metadata.get("generated_at"))[:10].replace("-", "-?")
        return re.sub(day + _CLOCK_TIME, "19700101", code.replace(str(metadata.get("invocation_id")), "run"))

    def _read_logic(self, unique_id: str) -> Logic | None:
        node, meanings = self.nodes[unique_id], self.project.traced[unique_id].reads.meanings
        if node.get("language", "sql") != "sql":
            return None
        inputs = {
            name: (self.identity(one), [column.name for column in one.table.columns] if one.table else [])
            for name, one in meanings.items()
        }
        try:
            return logic_of(parse_query(self._without_clock(node), self.project.relations.warehouse.dialect), inputs)
        except SqlError:
            return None


def seed_file(node: Json) -> Path:
    return Path(node.get("root_path") or "", node["original_file_path"])


def is_same_seed(old: Json, new: Json) -> bool:
    try:
        return seed_file(old).read_bytes() == seed_file(new).read_bytes()
    except OSError:
        return False


def edits(old: Version, new: Version) -> Iterator[tuple[str, Edit]]:
    """The nodes that differ of themselves, or because their inputs have other columns."""
    for unique_id, node in new.nodes.items():
        before, kind = old.nodes.get(unique_id), node["resource_type"]
        edit = None
        if unique_id in new.project.traced:
            edit = _of_relation(old, new, node) if unique_id in old.project.traced else everything()
        elif kind == "source" and before and old.place(before) != new.place(node):
            edit = everything("where it is")
        elif kind in ("test", "unit_test", "function") and _may_differ(old, new, unique_id):
            edit = everything() if not before or _essence(old, before) != _essence(new, node) else None
        if edit:
            yield unique_id, edit


def _may_differ(old: Version, new: Version, unique_id: str) -> bool:
    """A function may not be compiled, and then its macros count."""
    is_function = unique_id.startswith("function.")
    return is_function or described(old.project.manifest, unique_id) != described(new.project.manifest, unique_id)


def _essence(version: Version, node: Json) -> list[object]:
    """What a test or a function comes to."""
    settings = {key: value for key, value in config(node).items() if key not in _NO_BEARING}
    code = version.text(node) or version.project.code.whole(node)
    return [tidied(code), settings, *map(node.get, ("given", "expect", "overrides", "arguments", "returns"))]


def _of_relation(old: Version, new: Version, node: Json) -> Edit | None:
    unique_id = node["unique_id"]
    before = old.nodes[unique_id]
    settings = old.settings(before)
    if reasons := [name for name, value in new.settings(node).items() if value != settings[name]]:
        return everything(" and ".join(reasons))
    if node["resource_type"] == "seed":
        return None if is_same_seed(before, node) else _of_seed(old.seed(before), new.seed(node))
    traces = old.project.traced[unique_id], new.project.traced[unique_id]
    if traces[0] is traces[1] and not new.project.code.conditional(node):
        return None
    blocks = [tidied(side.project.code.conditional(one)) for side, one in ((old, before), (new, node))]
    is_compiled_in = all(one.reads_itself for one in traces) and not any(map(_HAS_OTHER_BRANCH.search, blocks))
    if blocks[0] != blocks[1] and not is_compiled_in:
        return everything("its code for some runs only")
    code = new.project.code.whole(node)
    if (
        traces[0].reads_itself != traces[1].reads_itself
        and code == old.project.code.whole(before)
        and "var(" not in code
    ):
        # The two were compiled for different kinds of run, which says nothing about the change.
        was, now = ([column.name.lower() for column in one.made.columns] if one.made else [] for one in traces)
        return Edit(frozenset({*was} ^ {*now})) if was != now else None
    return _of_code(old, new, node)


def _of_code(old: Version, new: Version, node: Json) -> Edit | None:
    unique_id = node["unique_id"]
    before = old.nodes[unique_id]
    texts = old.text(before), new.text(node)
    was, now = old.logic(unique_id), new.logic(unique_id)
    if was and now:
        return _of_query(was, now, is_rewritten=texts[0] != texts[1])
    is_same = texts[0] == texts[1] if node.get("language") == "python" else tidied(texts[0]) == tidied(texts[1])
    return None if is_same else everything("its code")


def _of_query(was: Logic, now: Logic, is_rewritten: bool) -> Edit | None:
    if was.rows.digest != now.rows.digest:
        return everything("its joins, filters or grouping" if is_rewritten else "")
    if (was.others and was.others.digest) != (now.others and now.others.digest):
        return everything("its SQL" if is_rewritten else "")
    before, after = ([name for name, _ in logic.columns] for logic in (was, now))
    kept = [name for name in dict.fromkeys(after) if name in before]
    recomputed = tuple(name for name in kept if was.column(name) != now.column(name))
    if before == after and not recomputed:
        return None
    columns = frozenset(name.lower() for name in {*before} ^ {*after} | {*recomputed})
    return Edit(columns, "its SQL", recomputed) if is_rewritten and recomputed else Edit(columns)


def _of_seed(was: dict[str, bytes] | None, now: dict[str, bytes] | None) -> Edit | None:
    if not was or not now or was[ROWS] != now[ROWS]:
        return everything("its rows")
    if list(was.items()) == list(now.items()):
        return None
    recomputed = tuple(name for name in now if was.get(name, now[name]) != now[name])
    return Edit(frozenset({*was} ^ {*now} | {*recomputed}), "its values" if recomputed else "", recomputed)
