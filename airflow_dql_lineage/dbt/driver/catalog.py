"""Asks for the columns of relations, so that one which cannot be read costs no other its columns."""

from __future__ import annotations

from collections.abc import Sequence

from ...warehouses.lookup import Json, Lookup, name_of
from ...warehouses.names import Name
from .connection import OwnConnection


class Catalog:
    def __init__(self, lookup: Lookup, connection: OwnConnection) -> None:
        # Rises with each question that has had its answer, good or bad.
        self.progress = 0
        self._lookup = lookup
        self._connection = connection
        # Each with whether this run had built it by then.
        self._unreadable: set[tuple[Name, bool]] = set()

    def describe(self, names: Sequence[Name]) -> Json:
        """`tables` are those that exist. `unknown` are the names that we could not ask about."""
        wanted = [name for name in names if self._lookup.can_name(name) and not self._is_unreadable(name)]
        tables: list[Json] = []
        answered: set[Name] = set()
        if wanted and self._lookup.can_connect() and not self._connection.is_backing_off:
            try:
                with self._connection.in_use():
                    for group in self._lookup.groups(wanted):
                        answered.update(self._ask(group, tables))
            except Exception as error:  # noqa: BLE001
                print(f"Could not connect to look up columns: {error}")
        return {"tables": tables, "unknown": [name for name in names if name not in answered]}

    def search_path(self) -> str | None:
        if not self._lookup.search_path_query or self._connection.is_backing_off:
            return None
        try:
            with self._connection.in_use():
                return str(self._lookup.rows(self._lookup.search_path_query)[0][0])
        except Exception:  # noqa: BLE001
            return None  # The lookups that follow report an unreachable warehouse.

    def _is_unreadable(self, name: Name) -> bool:
        return (name, name in self._lookup.built) in self._unreadable

    def _ask(self, group: Sequence[Name], tables: list[Json], is_second_try: bool = False) -> list[Name]:
        """Add what the group holds to `tables`, and give the names that are settled."""
        before = len(tables)
        try:
            # One by one, so that what was found is kept if the rest fails.
            for table in self._lookup.tables(group):
                tables.append(table)
            return list(group)
        except Exception as error:  # noqa: BLE001
            failure = error
        finally:
            self.progress += 1
        if len(group) == 1 and self._lookup.is_missing(failure):
            return list(group)
        found = {name_of(table).in_lower_case() for table in tables[before:]}
        settled = [name for name in group if name.in_lower_case() in found]
        rest = [name for name in group if name.in_lower_case() not in found]
        if self._connection.recover() and not is_second_try and rest:
            return settled + self._ask(rest, tables, is_second_try=True)
        if len(group) > 1:
            return settled + [name for alone in rest for name in self._ask([alone], tables, is_second_try=True)]
        self._unreadable.update((name, name in self._lookup.built) for name in rest)
        # The error about a file quotes its URL.
        subject = f"{group[0].dotted()}: {failure}" if group[0].schema else f"a file ({type(failure).__name__})"
        print(f"Could not read columns from {subject}")
        return settled
