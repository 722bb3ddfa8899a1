"""The lineage graph: tables and whatever else holds or reads data, with what each takes from its parents."""

import unicodedata
from collections import defaultdict
from dataclasses import dataclass, field
from datetime import datetime
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

from msgspec import Struct

# A namespace and a name.
Key = tuple[str, str]

DQL_PREFIXES = {
    "datalex.": "contract",
    "dql.block.": "block",
    "dql.dashboard.": "dashboard",
    "dql.notebook.": "notebook",
    "dql.app.": "app",
}


class Flow(IntEnum):
    """How much of a value gets through. A path is as weak as its weakest step."""

    VALUE = 0
    HASHED = 1
    # A join, a filter or a condition uses it.
    INDIRECT = 2
    # The table is read, and nothing says which columns.
    POSSIBLE = 3


class Edge(Struct, frozen=True, gc=False):
    """A large graph has a hundred thousand, and a named tuple takes several times as long to make."""

    source: str
    # None for a key that decides the rows, and so bears on every column.
    target: str | None
    flow: Flow
    # The kinds of indirect use, as in "join, filter".
    use: str = ""
    # If a dbt hook makes this edge, whose it is: a node's id, on-run-start or on-run-end.
    hook: str = ""


@dataclass
class Link:
    """What a table takes from one parent."""

    edges: list[Edge] = field(default_factory=list)
    # Whether it may read columns that the edges do not show.
    opaque: bool = False
    # Whose hooks read the parent for it, and whether nothing else does.
    hooks: frozenset[str] = frozenset()
    is_only_hooks: bool = False


class Column(Struct, gc=False):
    type: str | None = None
    description: str | None = None
    tags: tuple[str, ...] = ()


class TaskRun(NamedTuple):
    """One try of an Airflow task, as the `airflow` facet of its events names it."""

    dag_id: str
    run_id: str
    task_id: str
    map_index: int = -1
    try_number: int | None = None


class Check(NamedTuple):
    name: str
    column: str | None
    # "passed", "warned" or "failed".
    outcome: str
    time: datetime | None = None
    task: TaskRun | None = None
    # Whether the table has been built, has failed or was skipped since.
    is_earlier: bool = False


@dataclass
class LastRun:
    job: str
    state: str
    time: datetime
    task: TaskRun | None = None
    # What the FAIL event says.
    message: str | None = None


class NotRefreshed(NamedTuple):
    """Why a table was not built when it was due."""

    # As in "stg_orders failed".
    reason: str
    time: datetime
    # The table and the task that failed, as far as they are known.
    table: Key | None
    task: TaskRun | None


@dataclass
class Table:
    key: Key
    kind: str = "table"
    dbt_id: str | None = None
    materialized: str | None = None
    description: str | None = None
    url: str | None = None
    owners: list[str] = field(default_factory=list)
    tags: list[str] = field(default_factory=list)
    # As the schema lists them. Empty if there is none.
    columns: dict[str, Column] = field(default_factory=dict)
    parents: dict[Key, Link] = field(default_factory=dict)
    # Columns that the column lineage leaves out, where it has others.
    untraced: list[str] = field(default_factory=list)
    checks: dict[str, Check] = field(default_factory=dict)
    # The latest run, the last that succeeded, and the rows that this one wrote.
    last_run: LastRun | None = None
    last_build: LastRun | None = None
    row_count: int | None = None
    not_refreshed: NotRefreshed | None = None
    # The names of the dbt target and the dbt project that build it.
    target: str | None = None
    project: str | None = None
    # Its database and schema as dbt has them, whatever the dataset is called.
    dbt_place: tuple[str | None, str] | None = None
    # That of the build which its columns and links are from, unless another job writes it too.
    query_digest: str | None = None
    # The Airflow tasks that build, test or read it, as (DAG id, task id), and whether each builds or tests it.
    tasks: dict[tuple[str, str], bool] = field(default_factory=dict)
    # Whether its dbt node has been deleted. It stays in the graph while another table's last build has read it.
    is_deleted: bool = False
    # Whether any job sets out to write it, and whether one has finished.
    has_writer: bool = False
    is_written: bool = False
    # Whether all those jobs are dbt's hooks.
    is_hook_made: bool = False

    @property
    def name(self) -> str:
        return self.key[1]

    @property
    def label(self) -> str:
        """The last part of the name."""
        if self.kind in ("block", "notebook", "app"):
            return self.name.split(".", 2)[2]
        if self.kind == "job":
            return self.name
        return self.name.rstrip("/").rpartition("/" if self.kind == "file" else ".")[2] or self.name

    @property
    def state(self) -> str | None:
        """The state of its last run, unless it has been held back since."""
        if self.not_refreshed:
            return "not refreshed"
        return self.last_run.state if self.last_run else None

    def tags_of(self, column: str | None) -> list[str]:
        """A column's own tags, or for None the table's."""
        return self.tags if column is None else list(self.columns.get(column, Column()).tags)

    def spelling(self, column: str) -> str:
        """The schema's own spelling of a column, since producers differ in letter case."""
        return column if column in self.columns else self._spellings.get(fold(column), column)

    @cached_property
    def _spellings(self) -> dict[str, str]:
        return {fold(name): name for name in self.columns}


@dataclass
class Graph:
    tables: dict[Key, Table]
    # Of a compiled project: the words in the code of hooks, in lower case, by whose they are.
    hook_words: dict[str, frozenset[str]] = field(default_factory=dict)

    @cached_property
    def children(self) -> dict[Key, list[Table]]:
        children: dict[Key, list[Table]] = {key: [] for key in self.tables}
        for key in sorted(self.tables):
            for parent in self.tables[key].parents:
                children[parent].append(self.tables[key])
        return children

    @cached_property
    def qualifiers(self) -> dict[Key, str]:
        """What tells apart the tables that are one dbt node, or have one name: the target, or else the namespace."""
        alike: dict[object, list[Table]] = defaultdict(list)
        for table in self.tables.values():
            alike["name", table.name].append(table)
            if table.dbt_id and table.kind != "file":
                alike["node", table.dbt_id].append(table)
        found: dict[Key, str] = {}
        for group in (group for group in alike.values() if len(group) > 1):
            if len({table.target for table in group}) == len(group):
                found |= {table.key: f"target {table.target}" for table in group if table.target}
            elif len({table.name for table in group}) < len(group):
                for table in group:
                    found.setdefault(table.key, table.key[0])
        return found

    def column_names(self, table: Table) -> list[str]:
        """The schema's columns, and then any that only edges name."""
        written = [edge.target for link in table.parents.values() for edge in link.edges if edge.target is not None]
        read = [edge.source for child in self.children[table.key] for edge in child.parents[table.key].edges]
        return list(dict.fromkeys([*table.columns, *written, *read]))

    def is_seed_file(self, table: Table) -> bool:
        """Whether this is a file that only seeds read. Such a file says no more than its seed does."""
        readers = self.children[table.key]
        is_input = table.kind == "file" and not table.has_writer
        return is_input and bool(readers) and all(reader.kind == "seed" for reader in readers)


def fold(name: str) -> str:
    """The same text for names that differ only in letter case, or in how an accent is encoded."""
    return unicodedata.normalize("NFC", name.lower())


def kind_of(key: Key, dbt_id: str | None) -> str:
    namespace, name = key
    if dbt_id and (resource := dbt_id.partition(".")[0]) in ("model", "seed", "snapshot"):
        return resource
    if ("/" in name and not name.startswith("dql.")) or namespace.partition(":")[0] in ("file", "s3", "gs"):
        return "file"
    # A warehouse's namespace is a URL, and there `datalex` could be a database.
    is_logical = "://" not in namespace or namespace.startswith("logical:")
    kinds = (kind for prefix, kind in DQL_PREFIXES.items() if is_logical and name.startswith(prefix))
    return next(kinds, "source" if dbt_id else "table")
