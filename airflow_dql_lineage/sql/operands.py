"""The role that each operand plays in its operator or function."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import lru_cache

from sqlglot import exp

from airflow_dql_lineage.sql.files import function_name
from airflow_dql_lineage.sql.values import Role

_HASH = re.compile(
    r"(func|half|crypt)?(md[245]|sha(1|2|3|224|256|384|512)?)(digest|hex|binary|number\w*)?|digest|hmac\w*|blake3"
    r"|(standard|ora|fnv|xx|city|sip|farm|murmur|murmur3\d*|spooky)?hash(v?\d+|bytes|agg|text)?|farmfingerprint\d*|murmur3"
)
# Aggregates that sqlglot does not know as such.
_AGGREGATES = re.compile(
    r"\w+_agg|list|histogram|product|mean|fsum|favg|entropy|mad|geomean|arbitrary|every|total|group(uniq)?array|uniq\w*"
    r"|arg_?(min|max)\w*|(min|max|earliest|latest)_?by|collect|count_big|stdevp?|varp?"
)
# Those of them whose second argument only picks the row, with ClickHouse's suffixes such as `If`.
_PICKS_BY_KEY = re.compile(r"arg_?(min|max)\w*|(min|max|earliest|latest)_?by")
# sqlglot counts these as aggregates, but each returns the value of one row.
_NAVIGATION = (exp.Lag, exp.Lead, exp.FirstValue, exp.LastValue, exp.NthValue)
_ORDERED_SET = (exp.PercentileCont, exp.PercentileDisc, exp.Mode, exp.Median, exp.Quantile)
_ROLE_OF_ARGUMENT: dict[type[exp.Expr], dict[str, Role]] = {
    exp.Case: {"this": Role.CONDITIONAL},
    exp.If: {"this": Role.CONDITIONAL},
    exp.Nvl2: {"this": Role.CONDITIONAL},
    exp.Filter: {"expression": Role.CONDITIONAL},
    exp.Comprehension: {"condition": Role.CONDITIONAL},
    exp.Order: {"expressions": Role.SORT},
    # Timescale's `first(value, time)` has a key too.
    **{kind: {"expression": Role.SORT} for kind in (exp.HavingMax, exp.ArgMax, exp.ArgMin, exp.First, exp.Last)},
    exp.Window: {"partition_by": Role.WINDOW, "order": Role.WINDOW, "spec": Role.WINDOW},
}


def is_hash(node: exp.Expr) -> bool:
    return isinstance(node, exp.Func) and _is_hash_name(function_name(node))


@lru_cache(maxsize=1024)
def _is_hash_name(name: str) -> bool:
    return _HASH.fullmatch(name.replace("_", "")) is not None


def own_role(node: exp.Expr) -> Role:
    """Give the role of a node's ordinary operands."""
    if isinstance(node, exp.AggFunc):
        return Role.TRANSFORMATION if isinstance(node, _NAVIGATION) else Role.AGGREGATION
    if isinstance(node, exp.Anonymous) and _AGGREGATES.fullmatch(node.name.lower()):
        return Role.AGGREGATION
    return Role.TRANSFORMATION


def operands(node: exp.Expr) -> Iterator[tuple[exp.Expr, Role]]:
    """Yield the children of a node, each with its role."""
    if isinstance(node, exp.WithinGroup) and _aggregates_its_order(node.this):
        yield from ((child, Role.AGGREGATION) for child in (node.this, *node.expression.expressions))
        return
    role = own_role(node)
    special = _ROLE_OF_ARGUMENT.get(type(node), {})
    if special and node.args.get("over") == "KEEP":  # Oracle's `keep (dense_rank first order by k)`
        special = {"order": Role.SORT}
    listed = _roles_by_position(node)
    for child in node.iter_expressions():
        if child.arg_key == "expressions" and child.index in listed:
            yield child, listed[child.index]
        else:
            yield child, special.get(child.arg_key or "", role)


def _aggregates_its_order(function: exp.Expr) -> bool:
    return isinstance(function, _ORDERED_SET) or "percentile" in function_name(function)


def picks_by_key(function: exp.Expr) -> bool:
    """Tell whether a function that sqlglot has no class for is a kind of `max_by(value, key)`."""
    return _PICKS_BY_KEY.fullmatch(function.name.lower()) is not None


def _roles_by_position(node: exp.Expr) -> dict[int, Role]:
    """Find the conditions and sort keys of a function that takes them in one list with its values."""
    if not isinstance(node, exp.DecodeCase | exp.Anonymous | exp.AnonymousAggFunc):
        return {}
    last = len(node.expressions) - 1
    if isinstance(node, exp.DecodeCase):
        return dict.fromkeys((0, *range(1, last, 2)), Role.CONDITIONAL)
    if node.name.lower() == "multiif":
        return dict.fromkeys(range(0, last, 2), Role.CONDITIONAL)
    is_method = not last and isinstance(node.parent, exp.Dot)  # DuckDB's `value.arg_max(key)`
    roles = {0 if is_method else 1: Role.SORT} if picks_by_key(node) else {}
    if isinstance(node, exp.CombinedAggFunc) and last and re.search(r"If([A-Z]|$)", node.name):
        roles[last] = Role.CONDITIONAL
    return roles
