"""DQL's names for datasets and jobs, kept apart where DQL lets two things share one."""

import hashlib
import re

# Marquez allows 255 characters, and stores a job under its parent's name too.
LONGEST = 160


def slug(title: str) -> str:
    """A name as it stands in a dataset's id. DQL's rule, and no more: other producers must arrive at the same name."""
    return re.sub(r"\s+", "_", title).lower()


class Names:
    """The first to ask for a name gets it. Others get a suffix that depends on their own identity alone."""

    def __init__(self) -> None:
        self._taken: set[str] = set()

    def claim(self, wanted: str, identity: str) -> str:
        name = wanted
        while name in self._taken or len(name) > LONGEST:
            suffix = hashlib.sha256(f"{name}\n{identity}".encode(errors="replace")).hexdigest()[:6]
            name = f"{wanted[: LONGEST - 7]}_{suffix}"
        self._taken.add(name)
        return name
