"""What each warehouse's `profile.py` works with, to make a dbt profile from an Airflow connection."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from airflow_dql_lineage.errors import DqlLineageError

Fields = dict[str, Any]

# dbt refuses two spellings of one field.
SYNONYMS = (("database", "dbname", "project", "catalog"), ("schema", "dataset"), ("password", "pass"))
UNUSED_HOST = "unused.invalid"
TOKEN_EXPIRES = "dbt cannot renew such a token, and signs in again and again while it runs."


class UnusableConnectionError(DqlLineageError):
    """dbt cannot do what a connection asks for. The message goes on from the connection's name, and quotes no value."""


class Secret(str):
    """A credential in a field whose name does not say so."""

    __slots__ = ()


@dataclass(frozen=True, repr=False)
class Connection:
    """An Airflow connection, in which an empty field counts as a missing one."""

    conn_type: str
    host: str | None
    port: int | None
    login: str | None
    password: str | None
    schema: str | None
    extra: Mapping[str, Any]
    # Fetches a connection that this one relies on, or gives None if Airflow has none of that name.
    find_other: Callable[[str], "Connection | None"]
    # Whether Airflow's `[core] security` is kerberos.
    airflow_uses_kerberos: bool

    def extras(self, *names: str) -> Fields:
        return {name: self.extra.get(name) for name in names}

    def typed(self, name: str) -> Any:
        """An extra that may be a number or a switch. A connection that is written as a URI has only text."""
        value = self.extra.get(name)
        if not isinstance(value, str):
            return value
        if re.fullmatch(r"[0-9]+", value):
            return int(value)
        return {"true": True, "false": False}.get(value.lower(), value)

    def switch(self, name: str) -> bool | None:
        """Whether an extra is on, or None if it is missing."""
        value = self.typed(name)
        if isinstance(value, str):
            return value.lower() not in ("no", "n", "off", "f")
        return None if value is None else bool(value)

    def token_in_file(self, name: str) -> str | None:
        """The text of the file that an extra names."""
        try:
            return Path(self.extra[name]).read_text().strip() if name in self.extra else None
        except (OSError, ValueError):
            raise UnusableConnectionError(f"has a {name} that this worker cannot read.") from None


class Profile:
    """One entry of a profile's `outputs` in the making. It starts with `profile_args`, so these always win."""

    def __init__(self, profile_args: Mapping[str, Any]) -> None:
        self.fields = dict(profile_args)
        # For what a client reads from its environment and dbt has no field for. Never a secret.
        self.env: dict[str, str] = {}
        # What names the warehouse in lineage in place of the profile's fields, where the hook's name is not in those.
        self.named_as: Fields = {}

    def add(self, **fields: Any) -> None:
        """Set those of the fields that have a value, and are not there yet in any spelling."""
        for name, value in fields.items():
            if value is not None and not self.fields.keys() & _spellings(name):
                self.fields[name] = value

    def get(self, name: str) -> Any:
        return next((self.fields[spelling] for spelling in _spellings(name) if spelling in self.fields), None)

    def has(self, *names: str) -> bool:
        """Whether any of these fields has a value."""
        return any(self.get(name) is not None for name in names)

    def target(self) -> Fields:
        """The fields for dbt. None in `profile_args` takes a field out."""
        return {name: value for name, value in self.fields.items() if value is not None}


@dataclass(frozen=True)
class ProfileRule:
    conn_types: tuple[str, ...]
    # Adds what the connection says, as the provider's hook reads it. Raises `UnusableConnectionError`.
    fill: Callable[[Profile, Connection], None]
    # The fields that dbt insists on, with a stand-in for when it only parses.
    required: Mapping[str, Any]
    # What else dbt needs in order to parse.
    stand_ins: Mapping[str, Any] = field(default_factory=dict)


def _spellings(name: str) -> tuple[str, ...]:
    return next((names for names in SYNONYMS if name in names), (name,))
