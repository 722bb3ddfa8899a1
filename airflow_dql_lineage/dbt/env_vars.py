"""Finds the calls of dbt's `env_var()` in a project's text, without rendering it."""

import re
from typing import NamedTuple

# Quotes may be doubled or escaped, since the call can stand inside a YAML or Jinja string.
_CALL = re.compile(
    r"""\benv_var\s*\(\s*"""
    r"""(?P<default_first>default\s*=\s*(?:['"](?P<early_default>.*?)['"]|[^,()]*)\s*,\s*)?"""
    r"""(?:(?:var\s*=\s*)?[\\'"]+(?P<name>[\w.-]+)[\\'"]+\s*"""
    r"""(?:(?P<closed>\))(?P<as_bool>\s*\|\s*as_bool)?|,\s*(?:default\s*=\s*)?(?:['"](?P<default>.*?)['"])?))?"""
)


class EnvVarCall(NamedTuple):
    # None if the text works the name out.
    name: str | None
    is_required: bool
    # The default, if it is a plain string.
    default: str | None
    is_switch: bool


def env_var_calls(text: str) -> list[EnvVarCall]:
    return [
        EnvVarCall(
            call["name"],
            bool(call["closed"]) and not call["default_first"],
            call["early_default"] if call["default_first"] else call["default"],
            bool(call["as_bool"]),
        )
        for call in _CALL.finditer(text)
    ]


def env_vars_read(text: str) -> list[str]:
    """The variables that the text names."""
    return [call.name for call in env_var_calls(text) if call.name]
