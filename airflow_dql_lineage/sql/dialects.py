"""How each warehouse treats names. Its grammar is left to sqlglot."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

from sqlglot import Dialect, exp

from airflow_dql_lineage.sql.model import SqlError


@dataclass(frozen=True)
class Rules:
    """The name rules of one dialect."""

    name: str
    grammar: Dialect
    fold: Callable[[str], str]
    """What the warehouse does to an unquoted name before storing it."""
    folds_quoted: bool
    ignores_case: bool

    def stored(self, identifier: exp.Expr) -> str:
        """Spell an identifier as the warehouse stores it."""
        text = identifier.name
        text = text if identifier.args.get("quoted") and not self.folds_quoted else self.fold(text)
        return text.encode()[:_POSTGRES_NAME_BYTES].decode(errors="ignore") if self.name == "postgres" else text

    def key(self, stored_name: str) -> str:
        """Give the same text for any two stored names that the warehouse takes to be one."""
        return stored_name.lower() if self.ignores_case else stored_name

    def key_of(self, identifier: exp.Expr) -> str:
        """Give the key of an identifier in the SQL."""
        return identifier.name.lower() if self.ignores_case else self.stored(identifier)


_POSTGRES_NAME_BYTES = 63
_UPPER = {"snowflake", "oracle", "exasol"}
_LOWER = {"postgres", "materialize", "risingwave"}
_LOWER_EVEN_QUOTED = {"redshift", "trino", "presto", "athena", "spark", "databricks", "hive"}
_CASE_SENSITIVE = _UPPER | _LOWER | {"clickhouse", "fabric"}


@cache
def rules_for(dialect: str | None) -> Rules:
    """Look up a sqlglot dialect name; None is generic SQL."""
    name = (dialect or "").lower()
    try:
        grammar = Dialect.get_or_raise(name)
    except ValueError:
        raise SqlError(f"{dialect!r} is not a known SQL dialect") from None
    fold: Callable[[str], str] = str
    if name in _UPPER:
        fold = str.upper
    elif name in _LOWER | _LOWER_EVEN_QUOTED:
        fold = str.lower
    return Rules(name, grammar, fold, name in _LOWER_EVEN_QUOTED, name not in _CASE_SENSITIVE)
