"""How a warehouse is asked for the columns of relations. The answers are entries of dbt's catalog.json."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, ClassVar

from .names import Name

Json = dict[str, Any]

CONNECTION_NAME = "dql_lineage"
RELATIONS_PER_QUERY = 100
SELECT_ONE = "select 1"


class Lookup:
    """Asks through dbt's adapter, on the calling thread's connection. As it stands, it suits any adapter."""

    # Whether a sign-in costs enough to keep one connection for the whole run.
    keeps_connection: ClassVar[bool] = False
    # Whether it may be asked while dbt builds.
    runs_beside_dbt: ClassVar[bool] = True
    # SQL that gives the schemas in which a bare table name is looked for, joined by commas.
    search_path_query: ClassVar[str | None] = None
    # SQL that shows whether the connection works. None where that is a job, or the warehouse may not take `select 1`.
    check_query: ClassVar[str | None] = None
    # Words in the error about a relation that does not exist.
    missing_marks: ClassVar[tuple[str, ...]] = ()
    # Characters that keep us from asking about a name. dbt's macros paste names into SQL unescaped.
    unsafe_marks: ClassVar[str] = "'\"`\\*"
    # The attribute of the adapter's column that holds its whole type.
    type_attribute: ClassVar[str] = "dtype"

    def __init__(self, adapter: Any, built: Container[tuple[Any, ...]]) -> None:
        """`built` holds the names of the relations that this run has built."""
        self.adapter = adapter
        self.built = built

    @classmethod
    def can_name(cls, name: Name) -> bool:
        return bool(name.schema) and not any(mark in name.dotted() for mark in cls.unsafe_marks)

    @classmethod
    def query(cls, names: Sequence[Name]) -> str | None:
        """SQL that lists the columns of all these relations, if the warehouse has such. `tables_in` reads its rows."""
        return None

    @classmethod
    def queries(cls, names: Sequence[Name]) -> list[str]:
        """Such SQL for each place that may list them, for a caller that runs the next while a relation is not found."""
        return list(filter(None, [cls.query(names)]))

    def can_connect(self) -> bool:
        return True

    def groups(self, names: Sequence[Name]) -> Iterable[Sequence[Name]]:
        """The names that are asked about together."""
        return by_database(names) if self._has_catalog_query(names) else ([name] for name in names)

    def tables(self, names: Sequence[Name]) -> Iterable[Json]:
        """Those of a group that exist. If this raises for several names, it is called again for each."""
        if self._has_catalog_query(names):
            try:
                return self._from_catalog(names)
            except Exception:
                # It may need grants that the adapter's question about one relation does not.
                if len(names) > 1:
                    raise
                self.end_transaction()
        return self.from_adapter(names[0])

    def from_adapter(self, name: Name) -> list[Json]:
        columns = self.adapter.get_columns_in_relation(self.adapter.Relation.create(*name))
        return [entry(name, map(_as_described, columns))] if columns else []

    def is_missing(self, error: Exception) -> bool:
        return any(mark in str(error) for mark in self.missing_marks)

    def check_connection(self) -> None:
        """Raise if the connection is broken."""
        if self.check_query:
            self.rows(self.check_query)

    def end_transaction(self) -> None:
        """Many clients begin one unasked. Left open, it shows us an old catalog, and refuses all after an error."""
        with suppress(Exception):  # Others object that there is none.
            self.adapter.connections.get_thread_connection().handle.rollback()

    def may_keep_connection(self) -> bool:
        """Asked once, on the open connection."""
        return self.keeps_connection

    def rows(self, sql: str) -> list[Any]:
        return list(self.adapter.add_query(sql, auto_begin=False)[1].fetchall())

    def _has_catalog_query(self, names: Sequence[Name]) -> bool:
        """Whether the adapter can list these relations at once. That also tells how their names are spelled.

        dbt drops all of that query's rows for a name without a database, such as Oracle's.
        """
        return all(name.database for name in names) and bool(self.adapter.supports("SchemaMetadataByRelations"))

    def _from_catalog(self, names: Sequence[Name]) -> list[Json]:
        """Run the query behind `dbt docs generate`. The adapter's public way to it opens connections of its own."""
        relations = [self.adapter.Relation.create(*name) for name in names]
        schemas = frozenset((name.database, name.schema) for name in names)
        catalog = self.adapter._get_one_catalog_by_relations(relations[0].information_schema_only(), relations, schemas)
        listed = sorted((dict(zip(catalog.column_names, row)) for row in catalog), key=lambda row: row["column_index"])
        return tables_in([[row.get(field) for field in _CATALOG_FIELDS] for row in listed])


class OneByOne(Lookup):
    """For a warehouse whose cheapest source of columns tells of one relation, and whose sign-in is dear."""

    keeps_connection = True
    check_query: ClassVar[str | None] = SELECT_ONE

    def groups(self, names: Sequence[Name]) -> Iterable[Sequence[Name]]:
        return ([name] for name in names)

    def tables(self, names: Sequence[Name]) -> Iterable[Json]:
        return self.table(names[0])

    def end_transaction(self) -> None:
        """These clients begin none, and a rollback would be one more statement."""

    def table(self, name: Name) -> list[Json]:
        """The relation, if it exists."""
        raise NotImplementedError


_CATALOG_FIELDS = (
    *("table_database", "table_schema", "table_name", "table_comment"),
    *("column_name", "column_type", "column_comment"),
)


def by_database(names: Iterable[Name]) -> Iterator[Sequence[Name]]:
    """Groups of a size that one query takes, each in one database."""
    members = defaultdict(list)
    for name in names:
        members[name.database].append(name)
    for same in members.values():
        yield from (same[start : start + RELATIONS_PER_QUERY] for start in range(0, len(same), RELATIONS_PER_QUERY))


def is_among(names: Sequence[Name], schema: str, table: str) -> str:
    """A condition that these two columns hold one of the names, in any letter case."""
    by_schema = defaultdict(list)
    for name in names:
        by_schema[str(name.schema)].append(f"lower({literal(name.table)})")
    conditions = [
        f"(lower({schema}) = lower({literal(place)}) and lower({table}) in ({', '.join(tables)}))"
        for place, tables in by_schema.items()
    ]
    return f"({' or '.join(conditions)})"


def literal(text: str) -> str:
    """A string in SQL. Warehouses differ on what a backslash means there, so `unsafe_marks` must hold that."""
    return "'" + text.replace("'", "''") + "'"


def described(name: str, kind: str | None, comment: str | None = None) -> Json:
    return {"name": name, "type": kind, "comment": comment}


def entry(name: Name, columns: Iterable[Json], comment: str | None = None) -> Json:
    return {
        "metadata": {"database": name.database, "schema": name.schema, "name": name.table, "comment": comment},
        "columns": {column["name"]: {**column, "index": index} for index, column in enumerate(columns)},
    }


def name_of(table: Json) -> Name:
    return Name(table["metadata"]["database"], table["metadata"]["schema"], table["metadata"]["name"])


def tables_in(rows: Iterable[Sequence[Any]]) -> list[Json]:
    """Read rows that come in the order of the columns.

    Each has a database, schema, table, table's comment, column, type and column's comment. After those may come the
    type's length, precision and scale.
    """
    columns = defaultdict(list)
    for database, schema, table, comment, column, kind, column_comment, *sizes in rows:
        columns[Name(database, schema, table), comment].append(described(column, sized(kind, *sizes), column_comment))
    return [entry(name, listed, comment) for (name, comment), listed in columns.items()]


def sized(kind: str | None, length: Any = None, precision: Any = None, scale: Any = None) -> str | None:
    """A type with its size, where the warehouse gives the two apart. An integer's precision is no part of its name."""
    if not kind or "(" in kind:
        return kind
    if precision and kind.lower() in ("numeric", "decimal", "number"):
        return f"{kind}({int(precision)},{int(scale or 0)})"
    return f"{kind}({int(length)})" if length and int(length) > 0 and "char" in kind.lower() else kind


def _as_described(column: Any) -> Json:
    sizes = column.char_size, column.numeric_precision, column.numeric_scale
    return described(column.name, sized(column.dtype, *sizes), getattr(column, "comment", None))
