"""Keep SQL text inside this package: sqlglot quotes it in both its log and its errors."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from sqlglot.errors import ParseError, TokenError

from airflow_dql_lineage.sql.model import SqlError

_silenced: ContextVar[bool] = ContextVar("sqlglot_silenced", default=False)
# A filter, not a level, so that other users of sqlglot in this process keep their log.
logging.getLogger("sqlglot").addFilter(lambda _record: not _silenced.get())


@contextmanager
def guarded() -> Iterator[None]:
    """Silence sqlglot's logger, and turn any failure into a SqlError that quotes nothing."""
    token = _silenced.set(True)
    try:
        yield
    except SqlError:
        raise
    except Exception as error:  # noqa: BLE001 - sqlglot also fails with built-in errors on odd input
        raise SqlError(describe(error)) from None
    finally:
        _silenced.reset(token)


def describe(error: Exception) -> str:
    """Name a failure by its kind and position."""
    if isinstance(error, ParseError):
        where = error.errors[0] if error.errors else {}
        if str(where.get("description")).startswith("Maximum number of AST nodes"):
            return "the SQL is nested in a way that takes too long to parse"
        position = f" at line {where['line']}, column {where['col']}" if where.get("line") else ""
        return f"the SQL could not be parsed{position}"
    if isinstance(error, TokenError):
        return "the SQL could not be parsed: a quote or comment is not closed, or a literal is malformed"
    if isinstance(error, RecursionError):
        return "the SQL is nested too deeply"
    return f"the SQL could not be analysed ({type(error).__name__})"
