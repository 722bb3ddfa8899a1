"""The filter, group and sort keys of one SELECT."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial

from sqlglot import exp

from airflow_dql_lineage.sql.from_clause import key_edges
from airflow_dql_lineage.sql.operands import own_role
from airflow_dql_lineage.sql.scope import Scope
from airflow_dql_lineage.sql.values import Edge, Edges, Field, Role, known_prefix, used_as

_GROUPINGS = (exp.Rollup, exp.Cube, exp.GroupingSets, exp.Tuple, exp.Paren)
_ALIASES_IN_WHERE = {"sqlite"}


def row_keys(query: exp.Expr, fields: Sequence[Field], scope: Scope) -> Edges:
    """Gather the keys in a query's clauses, given its result."""
    rules = scope.rules
    results = {rules.key(field.name): field.value for field in fields if not field.wildcard}
    keys: set[Edge] = set()
    if rules.name in _ALIASES_IN_WHERE:
        scope.aliases = results
    for clause, role in (("prewhere", Role.FILTER), ("where", Role.FILTER), ("connect", Role.JOIN)):
        if node := query.args.get(clause):
            keys |= key_edges(node, role, scope)
    scope.aliases = results
    own_overrides = scope.overrides
    if rules.name == "bigquery":  # From here on an alias hides a column of its name, but not within a group key.
        scope.overrides = {key: partial(results.get, key) for key in results}
    later_overrides = scope.overrides
    for clause in ("having", "qualify"):
        if node := query.args.get(clause):
            keys |= key_edges(node, Role.FILTER, scope)
    for node, role, prefers_result in _listed_keys(query, rules.name):
        scope.overrides = own_overrides if role is Role.GROUP_BY else later_overrides
        is_name = prefers_result and isinstance(node, exp.Column) and not node.table
        if is_name and (value := results.get(rules.key_of(node.this))):
            keys |= used_as(value.edges, role)
        else:
            keys |= _listed_key(node, role, fields, scope)
    return frozenset(keys)


def implicit_group_keys(select: exp.Select, item: exp.Expr, fields: Sequence[Field]) -> Edges:
    """Give the keys that one item of the select list adds under GROUP BY ALL."""
    group = select.args.get("group")
    if not group or not group.args.get("all") or group.expressions:
        return frozenset()
    if any(own_role(node) is Role.AGGREGATION or isinstance(node, exp.Window) for node in item.dfs()):
        return frozenset()
    return used_as(frozenset(edge for field in fields for edge in field.value.edges), Role.GROUP_BY)


def _listed_keys(query: exp.Expr, dialect: str) -> Iterator[tuple[exp.Expr, Role, bool]]:
    """Yield each group or sort key, and whether a bare name in it means a result before an input."""
    if group := query.args.get("group"):
        pending = list(group.iter_expressions())
        while pending:
            node = pending.pop()
            if isinstance(node, _GROUPINGS):
                pending += node.iter_expressions()
            else:
                yield node, Role.GROUP_BY, dialect == "bigquery"
    if (distinct := query.args.get("distinct")) and isinstance(distinct, exp.Distinct) and distinct.args.get("on"):
        yield from ((node, Role.GROUP_BY, True) for node in distinct.args["on"].iter_expressions())
    if limit := query.args.get("limit"):  # ClickHouse's LIMIT BY
        yield from ((node, Role.GROUP_BY, True) for node in limit.expressions)
    for clause in filter(None, map(query.args.get, ("order", "sort", "cluster"))):
        for node in clause.expressions:
            yield node.this if isinstance(node, exp.Ordered) else node, Role.SORT, True


def _listed_key(node: exp.Expr, role: Role, fields: Sequence[Field], scope: Scope) -> Edges:
    if isinstance(node, exp.Literal) and node.is_int:
        position = int(node.name)
        is_known = 0 < position <= len(fields) and position <= known_prefix(fields[:position])
        return used_as(fields[position - 1].value.edges if is_known else frozenset(), role)
    if isinstance(node, exp.Var) and node.name.upper() == "ALL":
        return used_as(frozenset(edge for field in fields for edge in field.value.edges), role)
    return key_edges(node, role, scope)
