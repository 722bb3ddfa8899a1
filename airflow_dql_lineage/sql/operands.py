"""The role that each operand plays in its operator or function."""

from __future__ import annotations

import re
from collections.abc import Iterator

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
    r"|arg_?(min|max)\w*|collect|count_big|stdevp?|varp?"
)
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
    exp.HavingMax: {"expression": Role.SORT},
    exp.Window: {"partition_by": Role.WINDOW, "order": Role.WINDOW, "spec": Role.WINDOW},
}


def is_hash(node: exp.Expr) -> bool:
    return isinstance(node, exp.Func) and _HASH.fullmatch(function_name(node).replace("_", "")) is not None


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
    conditions = _conditions(node)
    for child in node.iter_expressions():
        if child.arg_key == "expressions" and child.index in conditions:
            yield child, Role.CONDITIONAL
        else:
            yield child, special.get(child.arg_key or "", role)


def _aggregates_its_order(function: exp.Expr) -> bool:
    return isinstance(function, _ORDERED_SET) or "percentile" in function_name(function)


def _conditions(node: exp.Expr) -> set[int]:
    """Give the positions of the conditions in a function that takes conditions and results in one list."""
    if not isinstance(node, exp.DecodeCase | exp.Anonymous | exp.CombinedAggFunc):
        return set()
    last = len(node.expressions) - 1
    if isinstance(node, exp.DecodeCase):
        return {0, *range(1, last, 2)}
    if isinstance(node, exp.CombinedAggFunc):
        return {last} if node.name.endswith("If") and last else set()
    return set(range(0, last, 2)) if node.name.lower() == "multiif" else set()
