"""Respell valid SQL that sqlglot cannot parse, in tokens, so that positions stay true."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from sqlglot.tokenizer_core import Token, TokenType

_BEFORE_STATEMENT = {None, TokenType.L_PAREN, TokenType.R_PAREN, TokenType.SEMICOLON, TokenType.ALIAS}
_DREMIO_VERSIONS = {"BRANCH", "TAG", "COMMIT", "REF", "REFERENCE", "SNAPSHOT"}


def repaired(tokens: list[Token], dialect: str) -> list[Token]:
    """Give tokens with the same lineage."""
    if dialect == "duckdb" and any(token.token_type in (TokenType.PIVOT, TokenType.UNPIVOT) for token in tokens):
        return _bracket_sorted_pivots(tokens)
    return list(_without_versions(tokens)) if dialect == "dremio" else tokens


@dataclass
class _Level:
    """What has been seen within one pair of brackets."""

    in_query: bool = False
    pivot_start: int | None = None


def _bracket_sorted_pivots(tokens: Sequence[Token]) -> list[Token]:
    """Turn `pivot ... order by x` into `from (pivot ...) order by x`."""
    result: list[Token] = []
    levels = [_Level()]
    for token in tokens:
        kind, level = token.token_type, levels[-1]
        if kind is TokenType.L_PAREN:
            levels.append(_Level())
        elif kind in (TokenType.R_PAREN, TokenType.SEMICOLON):
            levels = levels[:-1] or [_Level()]
        elif kind in (TokenType.SELECT, TokenType.FROM):
            level.in_query = True
        elif kind in (TokenType.PIVOT, TokenType.UNPIVOT) and not level.in_query:
            if (result[-1].token_type if result else None) in _BEFORE_STATEMENT:
                level.pivot_start = len(result)
        elif kind in (TokenType.ORDER_BY, TokenType.LIMIT) and (start := level.pivot_start) is not None:
            result[start:start] = [Token(TokenType.FROM, "from"), Token(TokenType.L_PAREN, "(")]
            result.append(Token(TokenType.R_PAREN, ")"))
            level.pivot_start = None
        result.append(token)
    return result


def _without_versions(tokens: Sequence[Token]) -> Iterator[Token]:
    """Drop `at branch main`, which dbt writes after a table in a versioned catalog."""
    index = 0
    while index < len(tokens):
        words = [token.text.upper() for token in tokens[index : index + 2] if token.token_type is not TokenType.STRING]
        if len(words) == 2 and words[0] == "AT" and words[1] in _DREMIO_VERSIONS:
            index += 3
        else:
            yield tokens[index]
            index += 1
