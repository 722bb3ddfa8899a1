"""Prints the tables in a file of events as a tree, from the last ones back to their origins."""

import json
from pathlib import Path

from rich.console import Console
from rich.text import Text
from rich.tree import Tree


def print_lineage(events: Path) -> None:
    parents: dict[str, list[str]] = {}
    for line in events.read_text(encoding="utf-8").splitlines():
        event = json.loads(line)
        for output in event["outputs"] if event["eventType"] == "COMPLETE" else ():
            parents[output["name"]] = [Path(one["name"]).name for one in event["inputs"]]
    shown: set[str] = set()

    def branch(name: str) -> Tree:
        repeated = name in shown and name in parents
        tree = Tree(Text.assemble(name, (" (see above)" if repeated else "", "dim")))
        shown.add(name)
        tree.children = [] if repeated else [branch(parent) for parent in sorted(parents.get(name, ()))]
        return tree

    read = {parent for names in parents.values() for parent in names}
    for name in sorted(parents.keys() - read):
        Console().print(branch(name))
