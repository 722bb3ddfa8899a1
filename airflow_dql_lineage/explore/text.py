"""Words and shapes that the text outputs share."""

from collections.abc import Sequence
from typing import Any

from airflow_dql_lineage.explore.graph import Flow, Graph, Table
from airflow_dql_lineage.explore.impact import Node, Reached
from airflow_dql_lineage.explore.tag_flow import InheritedTag

PLAIN_KINDS = ("table", "model", "seed", "snapshot", "source", "file")
# No-break and wide spaces, and the joiners of Persian words and of emoji.
_PART_OF_NAMES = "\u00a0\u202f\u3000\u200c\u200d"


def one_line(text: str) -> str:
    """Replace each unprintable character. A name from an event must not steer a terminal, or pose as a line of ours."""
    if text.isprintable():
        return text
    return "".join(one if one.isprintable() or one in _PART_OF_NAMES else "\ufffd" for one in text)


def node_name(node: Node) -> str:
    return one_line(node.key[1] if node.column is None else f"{node.key[1]}.{node.column}")


def kind_note(table: Table) -> str:
    return "" if table.kind in PLAIN_KINDS else table.kind


def owner_note(table: Table) -> str:
    return one_line(f"owner: {', '.join(table.owners)}") if table.owners else ""


def state_note(table: Table) -> str:
    """What is wrong with a table's last run, if anything."""
    if table.not_refreshed:
        return one_line(f"not refreshed: {table.not_refreshed.reason}")
    if table.is_deleted:
        return "deleted in dbt"
    return f"run {table.state}" if table.state in ("failed", "aborted") else ""


def tag_note(inherited: InheritedTag, graph: Graph) -> str:
    origin = f"{graph.tables[inherited.origin.key].label}.{inherited.origin.column}"
    return one_line(f"{inherited.tag} from {origin}{', hashed' if inherited.is_hashed else ''}")


def flow_note(reached: Reached) -> str:
    step = reached.last_step
    if reached.flow is Flow.HASHED:
        return "hashed here" if step.flow is Flow.HASHED else "hashed"
    if reached.flow is Flow.INDIRECT:
        return one_line(f"indirect: {step.use}") if step.use else "indirect"
    if reached.flow is Flow.POSSIBLE:
        return "possibly: no column lineage" if step.flow is Flow.POSSIBLE else "possibly"
    return ""


def node_json(node: Node) -> dict[str, Any]:
    return {"namespace": node.key[0], "name": node.key[1], "column": node.column}


def reached_json(graph: Graph, reached: Reached) -> dict[str, Any]:
    table = graph.tables[reached.node.key]
    return node_json(reached.node) | {
        "depth": reached.depth,
        "direct": reached.is_direct,
        "hashed": reached.flow is Flow.HASHED,
        "possible": reached.flow is Flow.POSSIBLE,
        "kind": table.kind,
        "owners": table.owners,
    }


def state_json(graph: Graph, node: Node, inherited: Sequence[InheritedTag]) -> dict[str, Any]:
    """A table's target and state, and the tags of the table or column, with those that flow into it."""
    table = graph.tables[node.key]
    tags = [{"tag": tag, "from": None, "hashed": False} for tag in table.tags_of(node.column)]
    return {
        "target": table.target,
        "state": table.state,
        "cause": table.not_refreshed.reason if table.not_refreshed else None,
        "tags": [
            *tags,
            *({"tag": one.tag, "from": node_json(one.origin), "hashed": one.is_hashed} for one in inherited),
        ],
    }


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
