"""Decides when dbt's saved parse of a project may be used again.

dbt checks that itself, but misses changes: a test stays disabled after its macro or its model was enabled, an edited
YAML file with its old time stamp is not read, and an alias made from the date keeps the first day's. It is reliable
for a node's plain SQL, so everything else goes into the key under which we keep the parse.
"""

import hashlib
import logging
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from airflow_dql_lineage.dbt.env_vars import env_vars_read
from airflow_dql_lineage.dbt.project_files import read_mapping, source_files

log = logging.getLogger(__name__)

# These have another value in each run.
PER_RUN = re.compile(
    r"\b(?:run_started_at|invocation_id|invocation_args_dict|should_full_refresh|flags\.(?:FULL_REFRESH|WHICH)"
    r"|modules\.datetime\.\w+\.(?:now|utcnow|today))\b"
)
# dbt renders what is under these YAML keys when it runs, and not when it parses.
RENDERED_LATE = re.compile(r"\+?(?:(?:pre|post)[-_]hook|on-run-(?:start|end)|query-comment|vars)")
STRING = r"""(?:"(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+')"""
# A Jinja comment, expression or statement. Strings inside may hold closing braces.
TAG = re.compile(rf"(?s)\{{#.*?#\}}|\{{[{{%](?:{STRING}|[^%}}]|[%}}](?!\}}))*+[%}}]\}}")
PLAIN_REFERENCE = re.compile(r"""\{\{-?\s*(?:ref|source)\([\w\s'",.=-]*\)\s*-?\}\}|\{#""")
# The text between the tags of these blocks is a value, and not only SQL.
VALUE_BLOCK = re.compile(r"\{%[-+]?\s*(?:macro|test|materialization|docs|endset|endcall)\b")
MACRO = re.compile(r"(?s)\{%[-+]?\s*(?:macro|test)\s+(\w+)(.*?)\{%[-+]?\s*end(?:macro|test)")
CONFIG_CALL = re.compile(r"(?<![\w.])config(?:\.set)?\s*\(")
NAMING_MACRO = re.compile(r"(?:\w+__)?generate_(?:database|schema|alias)_name|ref|source")


def parse_key(folders: Iterable[Path], profiles_text: str, env: Mapping[str, str]) -> str | None:
    """A digest of all that shapes the project but its nodes' plain SQL, or None if no parse may be used twice."""
    digest, settings = hashlib.sha256(profiles_text.encode()), _Settings()
    for folder in folders:
        for file in source_files([folder]):
            with suppress(OSError):
                text = "" if file.lower().endswith(".csv") else _read(file)
                if (shape := _shape(file, text)) is not None:
                    digest.update(os.fsencode(f"{file.removeprefix(str(folder))}\0{shape}\0"))
                    settings.add(file, shape)
    code = "\n".join([settings.code(), *re.findall(r"\btarget['\"]?\s*:.*?\}\}", profiles_text)])
    if found := PER_RUN.search(re.sub(STRING, "", code)):
        log.info("dbt parses the whole project in each task, since a name or a config depends on %s", found[0])
        return None
    for name in sorted(set(env_vars_read(code))):
        digest.update(os.fsencode(f"{name}\0{env.get(name)}\0"))
    return digest.hexdigest()[:16]


def _read(file: str) -> str:
    with open(file, "rb") as stream:  # noqa: PTH123 - pathlib would take longer than the reading.
        return stream.read().decode(errors="surrogateescape")


def _shape(file: str, text: str) -> str | None:
    """The part of a file that counts, or None for a file that is not dbt's, such as a README or a DAG."""
    name = file.lower()
    if name.endswith(".md"):
        return text if VALUE_BLOCK.search(text) else None
    if name.endswith(".py"):
        return text if re.search(r"\bdef (?:model|main)\b", text) else None
    if name.endswith(".sql") and not VALUE_BLOCK.search(text):
        return "\n".join(tag for tag in TAG.findall(text) if not PLAIN_REFERENCE.match(tag))
    return text


class _Settings:
    """Gathers the Jinja that works out names and configs. dbt runs it while it parses, and saves the answers."""

    def __init__(self) -> None:
        self._code: list[str] = []
        self._macros: dict[str, str] = {}

    def add(self, file: str, text: str) -> None:
        if file.lower().endswith((".yml", ".yaml")):
            if Path(file).name != "profiles.yml" and ("env_var" in text or PER_RUN.search(text)):
                self._code += _rendered_early(read_mapping(Path(file)))
            return
        macros = MACRO.findall(text)
        for name, body in macros:
            self._macros[name] = self._macros.get(name, "") + body
        self._code += map(_up_to_config, [body for _, body in macros] or [text])

    def code(self) -> str:
        """All of it, with the macros that it calls."""
        code, uncalled = [*self._code], dict(self._macros)
        code += [_jinja(uncalled.pop(name)) for name in self._macros if NAMING_MACRO.fullmatch(name)]
        for piece in code:  # The list grows meanwhile.
            code += [_jinja(uncalled.pop(name)) for name in re.findall(r"(\w+)\s*\(", piece) if name in uncalled]
        return "\n".join(code)


def _jinja(text: str) -> str:
    return "\n".join(_tags(text))


def _tags(text: str) -> list[str]:
    """The tags, without comments and without strings that are templates themselves, as hooks are."""
    tags = (tag for tag in TAG.findall(text) if not tag.startswith("{#"))
    return [re.sub(STRING, lambda string: "" if re.search(r"\{[{%]", string[0]) else string[0], tag) for tag in tags]


def _up_to_config(text: str) -> str:
    """The tags that can decide a node's config: its last `config()` call and those before."""
    tags = _tags(text) if CONFIG_CALL.search(text) else []
    while tags and not CONFIG_CALL.search(tags[-1]):
        tags.pop()
    return "\n".join(tags)


def _rendered_early(content: Any) -> Iterator[str]:
    """The templates in YAML content that dbt renders while it parses."""
    if isinstance(content, Mapping):
        for key, value in content.items():
            yield from () if RENDERED_LATE.fullmatch(str(key)) else _rendered_early(value)
    elif isinstance(content, list):
        for item in content:
            yield from _rendered_early(item)
    elif isinstance(content, str):
        yield from TAG.findall(content)
