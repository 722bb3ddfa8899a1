"""How we change dbt's internals without ever breaking dbt.

Any release of dbt may move an internal. So a patch first checks that it still fits, passes on whatever arguments it
gets, and costs only its own feature if it fails.
"""

from __future__ import annotations

import inspect
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any


class MisfitError(Exception):
    """An internal of dbt is not what a patch expects."""


@contextmanager
def best_effort(purpose: str) -> Iterator[None]:
    """Log a fault in the block and go on, since dbt must run whatever happens to what we add."""
    try:
        yield
    except Exception:  # noqa: BLE001
        print(f"Could not {purpose}; dbt is not affected.\n{traceback.format_exc()}")


def replace(owner: Any, name: str, replacement: Callable[..., Any], leading: tuple[str, ...] = ()) -> None:
    """Have `owner.name(...)` call `replacement(original, ...)`.

    `leading` names the first parameters, which the replacement reads. If dbt now calls them otherwise, they may
    mean something else, and nothing is changed.
    """
    original = getattr(owner, name)
    if not callable(original) or tuple(inspect.signature(original).parameters)[: len(leading)] != leading:
        raise MisfitError(f"{name} is not a function that starts with the parameters {leading}")

    def patched(*args: Any, **kwargs: Any) -> Any:
        return replacement(original, *args, **kwargs)

    setattr(owner, name, patched)
