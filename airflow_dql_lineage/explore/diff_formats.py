"""A diff as text for a terminal, as Markdown for a pull request, and as JSON."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterator

from airflow_dql_lineage.explore.diff import Change, Diff, EdgeChange
from airflow_dql_lineage.explore.graph import Flow
from airflow_dql_lineage.explore.impact import Node, Reached
from airflow_dql_lineage.explore.text import counted, kind_note, node_json, node_name, one_line, reached_json

# GitHub refuses a comment of more than 65,536 characters.
MARKDOWN_LIMIT = 60_000
EFFECTS = {Flow.INDIRECT: "indirectly", Flow.POSSIBLE: "possibly affected"}

# Sets users' text apart from ours.
Quote = Callable[[str], str]
# An indentation level and a text. Level 0 is a heading.
Line = tuple[int, str]


def as_text(diff: Diff) -> str:
    lines = ["  " * level + text if level else f"\n{text}" for level, text in _outline(diff, one_line)]
    return "\n".join([*lines, "", _verdict(diff)]).lstrip()


def as_markdown(diff: Diff) -> str:
    lines = [f"### Lineage: {_verdict(diff)}"]
    size = 0
    for level, text in _outline(diff, _code):
        lines.append("  " * (level - 1) + f"- {text}" if level else f"\n#### {text}\n")
        if (size := size + len(lines[-1]) + 1) > MARKDOWN_LIMIT:
            lines[-1] = "\nThe rest is left out, to fit a comment. `--format text` shows it all."
            break
    return "\n".join(lines)


def as_json(diff: Diff) -> str:
    changes = [
        {"change": change.kind, **node_json(change.node)}
        | {
            "dbt_id": diff.graph.tables[change.node.key].dbt_id,
            "old_type": change.old_type,
            "new_type": change.new_type,
            "cause": change.cause and node_json(change.cause),
            "breaks": [reached_json(diff.graph, one) for one in change.breaks],
        }
        for change in diff.changes
    ]
    edges = [
        {"change": edge.kind, "from": node_json(edge.source), "to": node_json(edge.target), "use": edge.use or None}
        for edge in diff.edges
    ]
    unknown = [node_json(Node(key, None)) for key in diff.not_compared]
    content = {"breaking": diff.is_breaking, "changes": changes, "edges": edges, "not_compared": unknown}
    return json.dumps(content, indent=2)


def _code(text: str) -> str:
    """Wrap text in a Markdown code span. Inside a code span nothing is Markdown, HTML, a link or a mention."""
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {one_line(text)} {fence}" if "`" in text or not text else f"`{one_line(text)}`"


def _verdict(diff: Diff) -> str:
    if breaking := sum(bool(change.breaks) for change in diff.changes):
        return f"{counted(breaking, 'breaking change')}."
    total = len(diff.changes) + len(diff.edges)
    return f"{counted(total, 'change')}, none breaking." if total else "No changes."


def _outline(diff: Diff, quote: Quote) -> Iterator[Line]:
    followers: dict[Node | None, list[Change]] = defaultdict(list)
    for change in diff.changes:
        followers[change.cause].append(change)
    for heading, is_breaking in (("Breaking changes", True), ("Other changes", False)):
        changes = [change for change in followers[None] if bool(change.breaks) == is_breaking]
        yield from [(0, heading)] if changes else ()
        for change in changes:
            yield 1, _change(change, quote)
            yield from ((2, f"also {_change(follower, quote)}") for follower in followers[change.node])
            yield from ((2, _effect(diff, reached, quote)) for reached in change.breaks)
    yield from [(0, "Changed edges")] if diff.edges else ()
    yield from ((1, _edge(edge, quote)) for edge in diff.edges)
    yield from [(0, "Not compared, as only one side knows their columns")] if diff.not_compared else ()
    yield from ((1, quote(key[1])) for key in diff.not_compared)


def _change(change: Change, quote: Quote) -> str:
    types = " → ".join(quote(one) for one in (change.old_type, change.new_type) if one)
    types = "its SQL reads a column that is not there" if change.kind == "unresolved" else types
    subject = "column " if change.node.column is not None else ""
    return f"{change.kind} {subject}{quote(node_name(change.node))}{f' ({types})' if types else ''}"


def _effect(diff: Diff, reached: Reached, quote: Quote) -> str:
    table = diff.graph.tables[reached.node.key]
    owners = f"owner: {', '.join(map(quote, table.owners))}" if table.owners else ""
    notes = "; ".join(filter(None, (kind_note(table), EFFECTS.get(reached.flow), owners)))
    return f"breaks {quote(node_name(reached.node))}{f' ({notes})' if notes else ''}"


def _edge(edge: EdgeChange, quote: Quote) -> str:
    use = f" ({quote(edge.use)})" if edge.use else ""
    return f"{edge.kind} {quote(node_name(edge.source))} → {quote(node_name(edge.target))}{use}"
