"""Walks the graph from tables or columns, downstream or upstream."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from airflow_dql_lineage.explore.graph import Flow, Graph, Key, Link, Table


class Node(NamedTuple):
    key: Key
    # None for the table as a whole.
    column: str | None


class Step(NamedTuple):
    node: Node
    flow: Flow
    use: str = ""


class Reached(NamedTuple):
    """The end of the shortest of the strongest paths to a node."""

    node: Node
    depth: int
    flow: Flow
    previous: Node
    last_step: Step

    @property
    def is_direct(self) -> bool:
        return self.flow <= Flow.HASHED


class Walker:
    def __init__(self, graph: Graph, *, upstream: bool = False) -> None:
        self._graph = graph
        self._upstream = upstream
        self._steps: dict[Key, dict[str | None, list[Step]]] = {}
        # The steps that any column of a table takes.
        self._shared: dict[Key, list[Step]] = {}

    def walk(self, starts: Sequence[Node], max_depth: int | None = None) -> list[Reached]:
        """Everything within reach. A start is among it only if another start leads to it."""
        reached: dict[Node, Reached] = {}
        for weakest in Flow:
            for one in self._breadth_first(starts, weakest, max_depth):
                reached.setdefault(one.node, one)
        return list(reached.values())

    def _breadth_first(self, starts: Sequence[Node], weakest: Flow, max_depth: int | None) -> Iterator[Reached]:
        origins, frontier, depth = {start: start for start in starts}, list(starts), 0
        while frontier and depth != max_depth:
            depth, current, frontier = depth + 1, frontier, []
            for node in current:
                for step in self.steps(node):
                    if step.flow > weakest:
                        continue
                    origin = origins.get(step.node)
                    if origin is None:
                        origins[step.node] = origins[node]
                        frontier.append(step.node)
                    if origin is None or origin == step.node != origins[node]:
                        yield Reached(step.node, depth, weakest, node, step)

    def steps(self, node: Node) -> list[Step]:
        if node.key not in self._steps:
            self._steps[node.key], self._shared[node.key] = defaultdict(list), []
            (self._index_parents if self._upstream else self._index_children)(self._graph.tables[node.key])
        own = self._steps[node.key].get(node.column, [])
        return own if node.column is None else own + self._shared[node.key]

    def _index_children(self, table: Table) -> None:
        steps, shared = self._steps[table.key], self._shared[table.key]
        for child in self._graph.children[table.key]:
            link = child.parents[table.key]
            steps[None].append(_table_step(child.key, link, child))
            for edge in link.edges:
                steps[edge.source].append(Step(Node(child.key, edge.target), edge.flow, edge.use))
            unknown: Sequence[str | None] = [None] if link.opaque else child.untraced
            shared += [Step(Node(child.key, column), Flow.POSSIBLE) for column in unknown]

    def _index_parents(self, table: Table) -> None:
        steps, shared = self._steps[table.key], self._shared[table.key]
        for key, link in sorted(table.parents.items()):
            steps[None].append(_table_step(key, link, table))
            for edge in link.edges:
                step = Step(Node(key, edge.source), edge.flow, edge.use)
                (shared if edge.target is None else steps[edge.target]).append(step)
            for found in [shared] if link.opaque else [steps[column] for column in table.untraced]:
                found.append(Step(Node(key, None), Flow.POSSIBLE))


def _table_step(key: Key, link: Link, reader: Table) -> Step:
    """Data passes between two tables, unless it is known that only keys are read."""
    if link.edges and not link.opaque and not reader.untraced and all(e.flow is Flow.INDIRECT for e in link.edges):
        uses = dict.fromkeys(use for edge in link.edges for use in edge.use.split(", "))
        return Step(Node(key, None), Flow.INDIRECT, ", ".join(uses))
    return Step(Node(key, None), Flow.VALUE)
