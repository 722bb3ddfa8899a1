"""Respell, in tokens, the ways of reading a table that sqlglot misreads or refuses."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property

from sqlglot.tokenizer_core import Token, TokenType

_BEFORE_TABLE = {TokenType.FROM, TokenType.JOIN, TokenType.USING}
_NAMES = {TokenType.VAR, TokenType.IDENTIFIER}
_AFTER_FROM_CLAUSE = {
    *(TokenType.SELECT, TokenType.WHERE, TokenType.GROUP_BY, TokenType.HAVING, TokenType.QUALIFY),
    *(TokenType.ORDER_BY, TokenType.WINDOW, TokenType.SEMICOLON),
}
_UNITS = {"YEAR", "MONTH", "WEEK", "DAY", "HOUR", "MINUTE", "SECOND", "MILLISECOND", "MICROSECOND"}
_JOIN_HINTS = {"BROADCAST", "SHUFFLE", "BUCKET", "COLOCATE", "UNREORDER"}
_OPEN, _CLOSE = (TokenType.L_PAREN, "("), (TokenType.R_PAREN, ")")
_SELECT_ALL = (_OPEN, (TokenType.SELECT, "select"), (TokenType.STAR, "*"))
_FROM = (TokenType.FROM, "from")


class _Tokens(list[Token]):
    """Tokens that can be asked about any position, also past their end."""

    def kind(self, index: int) -> TokenType | None:
        return self[index].token_type if 0 <= index < len(self) else None

    def word(self, index: int) -> str:
        """A token's text in upper case, unless it is quoted."""
        return "" if self.kind(index) in (None, TokenType.STRING, TokenType.IDENTIFIER) else self[index].text.upper()

    def make_name(self, index: int) -> None:
        """Have a keyword read as a name."""
        token = self[index]
        self[index] = Token(TokenType.VAR, token.text, token.line, token.col, token.start, token.end)

    def make_string(self, start: int, end: int) -> None:
        """Have some tokens read as text, in which a change still shows."""
        self[start:end] = _made((TokenType.STRING, " ".join(token.text for token in self[start:end])))

    @cached_property
    def has_cte_called_stream(self) -> bool:
        places = (index for index in range(len(self)) if self.word(index) == "STREAM")
        return any((self.word(index + 1), self.word(index + 2)) == ("AS", "(") for index in places)

    def closer(self, opener: int) -> int:
        depth = 0
        for index in range(opener, len(self)):
            depth += (self.kind(index) is TokenType.L_PAREN) - (self.kind(index) is TokenType.R_PAREN)
            if not depth:
                return index
        return len(self)

    def argument_end(self, index: int) -> int:
        """Find the comma or bracket that ends the argument which starts here."""
        while self.kind(index) not in (TokenType.COMMA, TokenType.R_PAREN, None):
            index = (self.closer(index) if self.kind(index) is TokenType.L_PAREN else index) + 1
        return index

    def after_name(self, start: int) -> int:
        while self.kind(start + 1) is TokenType.DOT:
            start += 2
        return start + 1

    def is_argument(self, index: int) -> bool:
        """Tell whether a token stands directly within the brackets of a call."""
        depth = 0
        for place in range(index - 1, -1, -1):
            depth += (self.kind(place) is TokenType.R_PAREN) - (self.kind(place) is TokenType.L_PAREN)
            if depth < 0 or (not depth and self.kind(place) is TokenType.SELECT):
                return depth < 0 and self.kind(place - 1) in _NAMES
        return False

    def item_start(self, index: int) -> int | None:
        """Find where the FROM item that a token belongs to starts; None outside a FROM clause."""
        depth, start = 0, None
        for place in range(index - 1, -1, -1):
            kind = self.kind(place)
            depth += (kind is TokenType.R_PAREN) - (kind is TokenType.L_PAREN)
            if depth < 0 or (not depth and kind in _AFTER_FROM_CLAUSE):
                break
            if not depth and kind is TokenType.COMMA:
                start = start or place + 1
            elif not depth and kind in _BEFORE_TABLE and self.kind(place - 1) is not TokenType.DISTINCT:
                return start or place + 1
        return None


def _made(*specs: tuple[TokenType, str]) -> list[Token]:
    return [Token(kind, text) for kind, text in specs]


def respelled(tokens: Sequence[Token], dialect: str) -> list[Token]:
    """Give tokens that read the same tables and columns. Works from the end, so that positions to come stay true."""
    result, words = _Tokens(tokens), {token.text.upper() for token in tokens}
    for word, step in STEPS[dialect].items():
        for index in reversed(range(len(result) if word in words else 0)):
            if result[index].text.upper() == word == result.word(index) and result.kind(index - 1) is not TokenType.DOT:
                step(result, index)
    return list(result)


def _stream(tokens: _Tokens, index: int) -> None:
    """`stream t` and `stream(t)` read what `t` does. A table may also be called `stream`."""
    before = index
    while tokens.kind(before - 1) is TokenType.L_PAREN and tokens.kind(before - 2) in _BEFORE_TABLE:
        before -= 1
    if tokens.item_start(before) != before:
        return
    if tokens.kind(index + 1) is TokenType.L_PAREN:
        if tokens.kind(index + 2) not in (TokenType.SELECT, TokenType.WITH):
            del tokens[tokens.closer(index + 1) : tokens.closer(index + 1) + 1], tokens[index + 1]
        del tokens[index]
    elif tokens.kind(index + 2) is TokenType.DOT:
        del tokens[index]
    elif tokens.has_cte_called_stream:
        tokens.make_name(index)
    elif tokens.kind(index + 1) in _NAMES:
        del tokens[index]


def _watermark(tokens: _Tokens, delay: int) -> None:
    """Drop `watermark ts delay of interval 1 day`. With `f(x) as ts`, it adds a column, as a subquery does."""
    if (tokens.word(delay + 1), tokens.word(delay + 2)) != ("OF", "INTERVAL") or not (
        start := tokens.item_start(delay)
    ):
        return
    mark = next((place for place in range(start + 1, delay - 1) if _is_clause(tokens, start, place)), None)
    if mark is None:
        return
    end = delay + 3
    while tokens.kind(end) in (TokenType.NUMBER, TokenType.STRING) or tokens.word(end).rstrip("S") in {*_UNITS, "TO"}:
        end += 1
    if tokens.kind(delay - 2) is not TokenType.ALIAS:
        del tokens[mark:end]
        return
    item = tokens[start:mark]
    has_alias = tokens.kind(end) in (TokenType.ALIAS, *_NAMES)
    alias = [] if has_alias else [token for token in item if token.token_type in _NAMES][-1:]
    select = [*_made(*_SELECT_ALL, (TokenType.COMMA, ",")), *tokens[mark + 1 : delay], *_made(_FROM)]
    tokens[start:end] = [*select, *item, *_made(_CLOSE), *alias]


def _is_clause(tokens: _Tokens, start: int, place: int) -> bool:
    is_word = tokens.word(place) == "WATERMARK" and tokens.kind(place - 1) is not TokenType.DOT
    return is_word and tokens.item_start(place) == start


def _options(tokens: _Tokens, index: int) -> None:
    """Drop a reader's options, as in `t with ('skipChangeCommits' = 'true')`."""
    if tokens.kind(index + 1) is TokenType.L_PAREN and tokens.item_start(index):
        del tokens[index : tokens.closer(index + 1) + 1]


def _table_argument(tokens: _Tokens, index: int) -> None:
    """Turn the argument `table(t)` or `table t` into a subquery, so that `t` counts as read."""
    if tokens.kind(index - 1) not in (TokenType.L_PAREN, TokenType.COMMA, TokenType.FARROW):
        return
    if not tokens.is_argument(index):  # A column may be called `table`.
        return
    brackets = tokens.kind(index + 1) is TokenType.L_PAREN
    start = index + 1 + brackets
    end = tokens.after_name(start)
    if tokens.kind(start) in _NAMES and tokens.kind(end) in (TokenType.R_PAREN, TokenType.COMMA):
        tokens[index : end + brackets] = [*_made(*_SELECT_ALL, _FROM), *tokens[start:end], *_made(_CLOSE)]


def _time_window(tokens: _Tokens, index: int) -> None:
    """sqlglot takes Spark's function `window(...)` for the start of a WINDOW clause."""
    if tokens.kind(index + 1) in (TokenType.L_PAREN, TokenType.DOT, TokenType.COMMA):
        tokens.make_name(index)


def _lateral_view(tokens: _Tokens, index: int) -> None:
    """Put the optional AS into `lateral view explode(x) t item`."""
    opener = index + 2 + (tokens.kind(index + 1) is TokenType.OUTER)
    if tokens.kind(index - 1) is TokenType.LATERAL and tokens.kind(opener) is TokenType.L_PAREN:
        alias = tokens.closer(opener) + 1
        if tokens.kind(alias) in _NAMES and tokens.kind(alias + 1) in _NAMES:
            tokens[alias + 1 : alias + 1] = _made((TokenType.ALIAS, "as"))


def _join_hint(tokens: _Tokens, index: int) -> None:
    """Drop the hint in `join [broadcast] t`."""
    if tokens.kind(index + 1) is TokenType.L_BRACKET and tokens.word(index + 2) in _JOIN_HINTS:
        del tokens[index + 1 : index + 4]


def _redshift_with(tokens: _Tokens, index: int) -> None:
    """Drop `with no schema binding`, and read `unnest(x) with offset as t (item, n)` as `with ordinality`."""
    words = [tokens.word(place) for place in range(index + 1, index + 4)]
    if words == ["NO", "SCHEMA", "BINDING"]:
        del tokens[index : index + 4]
    elif words[0] == "OFFSET":
        tokens[index + 1 : index + 2] = _made((TokenType.ORDINALITY, "ordinality"))


def _file_format(tokens: _Tokens, index: int) -> None:
    """Make a string of the name in `@stage (file_format => csv)`, which sqlglot takes for a table's."""
    if tokens.kind(index + 1) is TokenType.FARROW:
        tokens.make_string(index + 2, tokens.argument_end(index + 2))


def _model_argument(tokens: _Tokens, index: int) -> None:
    """Make a string of the model in `ml.predict(model m, ...)`, and have the call read like any unknown function's.

    sqlglot takes the model for a table in the few functions that it knows, and refuses the others.
    """
    is_call = tokens.kind(index - 1) is TokenType.L_PAREN and tokens.kind(index - 3) is TokenType.DOT
    if is_call and tokens.word(index - 4) in ("ML", "AI") and _is_table_path(tokens, index + 1):
        tokens.make_string(index, tokens.argument_end(index))
        tokens[index - 2 : index - 1] = _made((TokenType.VAR, f"model_{tokens[index - 2].text}"))
        if tokens.kind(table := index + 2) is TokenType.TABLE:  # Older releases refuse it in an unknown function.
            end = tokens.argument_end(table)
            tokens[table:end] = [*_made(*_SELECT_ALL, _FROM), *tokens[table + 1 : end], *_made(_CLOSE)]


def _is_table_path(tokens: _Tokens, start: int) -> bool:
    """Tell whether an argument goes on with a name such as `my-project.d.m`, and not with an operator or a field."""
    is_word = tokens.kind(start) is TokenType.IDENTIFIER or tokens.word(start).isidentifier()
    after = tokens.kind(start + 1)
    return is_word and after in (TokenType.DOT, TokenType.DASH, TokenType.COMMA, TokenType.R_PAREN)


def _spread(tokens: _Tokens, index: int) -> None:
    """Make `~`, which Snowflake lacks, of the operator in `in (** [1, 2])`. sqlglot takes that for all columns."""
    is_item = tokens.kind(index - 1) in (TokenType.L_PAREN, TokenType.L_BRACKET, TokenType.COMMA)
    if is_item and tokens.kind(index + 1) is TokenType.STAR:
        tokens[index : index + 2] = _made((TokenType.TILDE, "~"))


def _path_with_offset(tokens: _Tokens, index: int) -> None:
    """Put the optional UNNEST into `orders.lines line with offset`."""
    start = tokens.item_start(index - 1) if tokens.kind(index - 1) is TokenType.WITH else None
    if start and tokens.kind(start + 1) is TokenType.DOT:
        end = tokens.after_name(start)
        tokens[start:end] = [*_made((TokenType.UNNEST, "unnest"), _OPEN), *tokens[start:end], *_made(_CLOSE)]


def _safe_prefix(tokens: _Tokens, index: int) -> None:
    """Drop the prefix in `safe.net.host(url)`."""
    if [tokens.word(place) for place in (index + 1, index + 2, index + 3, index + 5)] == [".", "NET", ".", "("]:
        del tokens[index : index + 2]


def _index_in_path(tokens: _Tokens, index: int) -> None:
    """Drop the index in `from docs d, d.orders[0].lines line`. All parts of a stored column have one origin."""
    if tokens.kind(index + 1) is not TokenType.NUMBER or tokens.kind(index + 2) is not TokenType.R_BRACKET:
        return
    start = index - 1
    while tokens.kind(start - 1) is TokenType.DOT:
        start -= 2
    if (
        start < index - 1
        and tokens.kind(start - 1) in (TokenType.COMMA, TokenType.JOIN)
        and tokens.item_start(start) == start
    ):
        del tokens[index : index + 3]


_SPARK: dict[str, Callable[[_Tokens, int], None]] = {
    "STREAM": _stream,
    "DELAY": _watermark,
    "WITH": _options,
    "TABLE": _table_argument,
    "WINDOW": _time_window,
    "VIEW": _lateral_view,
}
STEPS: dict[str, dict[str, Callable[[_Tokens, int], None]]] = {
    "athena": {"TABLE": _table_argument},
    "bigquery": {"OFFSET": _path_with_offset, "MODEL": _model_argument, "SAFE": _safe_prefix},
    "databricks": _SPARK,
    "doris": {"JOIN": _join_hint},
    "redshift": {"WITH": _redshift_with, "[": _index_in_path},
    "snowflake": {"TABLE": _table_argument, "FILE_FORMAT": _file_format, "*": _spread},
    "spark": _SPARK,
    "starrocks": {"JOIN": _join_hint},
    "trino": {"TABLE": _table_argument},
}
"""For each dialect, what to do at which word, in this order."""
