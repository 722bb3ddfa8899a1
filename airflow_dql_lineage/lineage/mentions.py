"""What a node's Jinja does with the ref() or source() of one parent, read without rendering it."""

import re
from dataclasses import dataclass

from jinja2 import Environment, TemplateSyntaxError, nodes

_JINJA = Environment(extensions=["jinja2.ext.do", "jinja2.ext.loopcontrols"], autoescape=True)
# What these blocks print goes to other Jinja, and not straight into the SQL.
_CAPTURING = (nodes.AssignBlock, nodes.CallBlock, nodes.Macro)


@dataclass
class Mentions:
    """How often the code uses the parent in each way."""

    # Printed into the SQL, as in {{ ref("orders") }}.
    printed: int = 0
    # Changed, and printed into a SQL string, as in '{{ ref("orders").identifier | upper }}'.
    reworded: int = 0
    # Given to a macro or to any other Jinja, which may query it.
    handed_on: int = 0


def mentions_of(name: str, code: str) -> Mentions | None:
    """Count the uses of the parent with this name, also through `{% set %}`. None if the code does not parse."""
    try:
        template = _JINJA.parse(code)
    except TemplateSyntaxError:
        return None
    counter = _Counter(name)
    counter.visit(template, is_captured=False)
    return counter.found


class _Counter:
    def __init__(self, name: str) -> None:
        self.found = Mentions()
        self._name = name
        self._variables: set[str] = set()
        self._reworded_variables: set[str] = set()

    def visit(self, node: nodes.Node, is_captured: bool) -> None:
        if isinstance(node, nodes.Assign) and isinstance(node.target, nodes.Name) and self._comes_from_it(node.node):
            self._variables.add(node.target.name)
            if not self._is_whole(node.node):
                self._reworded_variables.add(node.target.name)
        elif isinstance(node, nodes.Output) and not is_captured:
            self._visit_output(node)
        elif self._is_parent(node):
            self.found.handed_on += 1
        else:
            for child in node.iter_child_nodes():
                self.visit(child, is_captured or isinstance(node, _CAPTURING))

    def _visit_output(self, output: nodes.Output) -> None:
        line = ""
        for part in output.nodes:
            if isinstance(part, nodes.TemplateData):
                line = (line + part.data).rpartition("\n")[2]
            elif not self._comes_from_it(part):
                self.visit(part, is_captured=False)
            elif not self._is_whole(part) and len(re.findall(r"'|\$\$", line)) % 2:
                self.found.reworded += 1
            else:
                self.found.printed += 1

    def _is_parent(self, node: nodes.Node) -> bool:
        if isinstance(node, nodes.Name):
            return node.ctx == "load" and node.name in self._variables
        return (
            isinstance(node, nodes.Call)
            and isinstance(node.node, nodes.Name)
            and node.node.name in ("ref", "source")
            and any(isinstance(argument, nodes.Const) and argument.value == self._name for argument in node.args)
        )

    def _is_whole(self, node: nodes.Node) -> bool:
        return self._is_parent(node) and not (isinstance(node, nodes.Name) and node.name in self._reworded_variables)

    def _comes_from_it(self, node: nodes.Node | None) -> bool:
        """Whether it is the parent, or what attributes, methods, filters and `~` make of that."""
        if node is None or self._is_parent(node):
            return node is not None
        if isinstance(node, nodes.Concat):
            rest = [part for part in node.nodes if not isinstance(part, nodes.Const)]
            return bool(rest) and all(map(self._comes_from_it, rest))
        is_step = isinstance(node, nodes.Getattr | nodes.Getitem | nodes.Filter | nodes.Call)
        return is_step and self._comes_from_it(getattr(node, "node", None))
