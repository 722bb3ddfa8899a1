"""dbt's selection arguments. What they select is for dbt to say."""

import re
from collections.abc import Sequence
from typing import Any

from airflow_dql_lineage.dbt.rendered import as_words

Selection = str | Sequence[str] | None


def as_list(value: Selection) -> list[str]:
    return [value] if isinstance(value, str) else [str(item) for item in value or ()]


def selection_flags(select: Selection, exclude: Selection, selector: str | None) -> list[str]:
    """A selection that is empty, or that a template made None, is no selection."""
    flags = []
    for flag, value in (("--select", select), ("--exclude", exclude), ("--selector", selector)):
        if text := " ".join(as_words(value)):
            flags += [flag, text]
    return flags


def single_name(select: object) -> str | None:
    """The one plain name or file that a selection consists of: no template, graph operator, wildcard or tag."""
    terms = select if isinstance(select, list | tuple) else [select]
    found = (
        len(terms) == 1
        and isinstance(terms[0], str)
        and re.fullmatch(r"(?:fqn:|path:|file:)?([\w./-]+)", terms[0].strip())
    )
    return found[1] if found else None


def names_node(name: str, node: dict[str, Any]) -> bool:
    """Whether the name is the node's own, and not that of a folder or package which happens to hold only this node."""
    if name == node.get("unique_id"):
        return True
    names = [node["name"]]
    if node.get("version") is not None:
        names += [f"{node['name']}{separator}v{node['version']}" for separator in "._"]
    is_file = f"/{node['original_file_path']}".endswith(f"/{name.removeprefix('./')}")
    return is_file or any(f".{name}".endswith(f".{own}") for own in names)
