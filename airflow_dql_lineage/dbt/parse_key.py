"""Decides when dbt's saved parse of a project may be used again.

dbt checks that itself, but misses changes: a test stays disabled after its macro or its model was enabled, an edited
YAML file with its old time stamp is not read, and an alias made from the date keeps the first day's. It is reliable
for a node's plain SQL, so everything else goes into the key under which we keep the parse.
"""

import hashlib
import logging
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from airflow_dql_lineage.dbt.env_vars import env_vars_read
from airflow_dql_lineage.dbt.project_files import is_read_by_dbt, read_mapping, source_files

log = logging.getLogger(__name__)

# These have another value in each run.
PER_RUN = re.compile(
    r"\b(?:run_started_at|invocation_id|invocation_args_dict|should_full_refresh|flags\.(?:FULL_REFRESH|WHICH)"
    r"|(?<=\.)(?:now|utcnow|today)(?=\s*\())\b"
)
# dbt renders what is under these YAML keys when it runs, and not when it parses.
RENDERED_LATE = re.compile(r"\+?(?:(?:pre|post)[-_]hook|on-run-(?:start|end)|query-comment)")
STRING = r"""(?:"(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+')"""
# A Jinja comment, expression or statement. Strings inside may hold closing braces.
TAG = re.compile(rf"(?s)\{{#.*?#\}}|\{{[{{%](?:{STRING}|[^%}}]|[%}}](?!\}}))*+[%}}]\}}")
PLAIN_REFERENCE = re.compile(r"""\{\{-?\s*(?:ref|source)\([\w\s'",.=-]*\)\s*-?\}\}|\{#""")
# The text between the tags of these blocks is a value, and not only SQL.
VALUE_BLOCK = re.compile(r"\{%[-+]?\s*(?:macro|test|materialization|docs|endset|endcall)\b")
MACRO = re.compile(r"(?s)\{%[-+]?\s*(?:macro|test)\s+(\w+)(.*?)\{%[-+]?\s*end(?:macro|test)")
CONFIG_CALL = re.compile(r"(?<![\w.])config(?:\.set)?\s*\(")
REFERENCE = re.compile(r"(?<![\w.])(?:ref|source)\s*\([^)]*")
STATEMENT = re.compile(r"\{%[-+]?\s*(\w+)\s*(\w*)")
MUTATION = re.compile(r"\.(?:append|extend|update)\(")
# A macro that is called, also through `adapter.dispatch`, or a var that is read.
CALL = re.compile(r"""(?:dispatch|var)\s*\(\s*(?:\w+\s*=\s*)?['"](\w+)|(\w+)\s*\(""")
NAMING_MACRO = re.compile(r"generate_(?:database|schema|alias)_name|ref|source")


def parse_key(folders: Iterable[Path], profiles_text: str, env: Mapping[str, str]) -> str | None:
    """A digest of all that shapes the project but its nodes' plain SQL, or None if no parse may be used twice."""
    digest, settings = hashlib.sha256(profiles_text.encode()), _Settings()
    for folder in folders:
        for file in source_files([folder]):
            with suppress(OSError):
                text = "" if file.lower().endswith(".csv") else _read(file)
                if (shape := _shape(file, text)) is not None:
                    digest.update(os.fsencode(f"{file.removeprefix(str(folder))}\0{shape}\0"))
                    # Without a statement, no plain ref() can stand under a condition.
                    settings.add(file, text if "{%" in shape else shape)
    code = "\n".join([settings.code(), *re.findall(r"\btarget['\"]?\s*:.*?\}\}", profiles_text)])
    if found := PER_RUN.search(re.sub(STRING, "", code)):
        log.info("dbt parses the whole project in each task, since a name, a config or a ref() depends on %s", found[0])
        return None
    for name in sorted(set(env_vars_read(code))):
        digest.update(os.fsencode(f"{name}\0{env.get(name)}\0"))
    return digest.hexdigest()[:16]


def _read(file: str) -> str:
    with open(file, "rb") as stream:  # noqa: PTH123 - pathlib would take longer than the reading.
        return stream.read().decode(errors="surrogateescape")


def _shape(file: str, text: str) -> str | None:
    """The part of a file that counts, or None for a file that is not dbt's, such as a README or a DAG."""
    if not is_read_by_dbt(file):
        return None
    if file.lower().endswith(".sql") and not VALUE_BLOCK.search(text):
        return "\n".join(tag for tag in TAG.findall(text) if not PLAIN_REFERENCE.match(tag))
    return text


class _Settings:
    """Gathers the Jinja that works out names, configs and refs. dbt runs it while it parses, and saves the answers."""

    def __init__(self) -> None:
        self._code: list[str] = []
        # The text of macros and of the project's vars, by name. An adapter's version of a macro counts as that macro.
        self._named: dict[str, str] = defaultdict(str)

    def add(self, file: str, text: str) -> None:
        if not file.lower().endswith((".yml", ".yaml")):
            macros = MACRO.findall(text)
            for name, body in macros:
                self._named[_plain_name(name)] += body
            # Packages have many macros that call ref() only at run time, so only a macro's config() counts.
            bodies = [REFERENCE.sub("(", body) for _, body in macros if CONFIG_CALL.search(body)]
            self._code += map(_deciding_code, bodies if macros else [text])
        elif Path(file).name != "profiles.yml" and ("env_var" in text or PER_RUN.search(text)):
            for keys, template in _templates(read_mapping(Path(file)), ()):
                if "vars" in keys:
                    for name in keys[keys.index("vars") + 1 :]:
                        self._named[_plain_name(name)] += template
                elif not any(map(RENDERED_LATE.fullmatch, keys)):
                    self._code.append(template)

    def code(self) -> str:
        """All of it, with the macros and vars that it uses."""
        code, unused = [*self._code], dict(self._named)
        code += [_jinja(unused.pop(name)) for name in self._named if NAMING_MACRO.fullmatch(name)]
        for piece in code:  # The list grows meanwhile.
            names = (_plain_name(quoted or called) for quoted, called in CALL.findall(piece))
            code += [_jinja(unused.pop(name)) for name in names if name in unused]
        return "\n".join(code)


def _plain_name(name: str) -> str:
    return name.rpartition("__")[2]


def _jinja(text: str) -> str:
    return "\n".join(_tags(text))


def _tags(text: str) -> list[str]:
    """The tags, without comments and without strings that are templates themselves, as hooks are."""
    tags = (tag for tag in TAG.findall(text) if not tag.startswith("{#"))
    return [re.sub(STRING, lambda string: "" if re.search(r"\{[{%]", string[0]) else string[0], tag) for tag in tags]


def _deciding_code(text: str) -> str:
    """A node's or macro's `config()` and `ref()` calls, with the conditions around them and the variables they use."""
    code: list[str] = []
    # The first tag of each open block, with its `elif`s, and the variable that the block sets.
    blocks: list[tuple[list[str], str]] = []
    assignments: dict[str, list[str]] = defaultdict(list)
    for tag in _tags(text):
        keyword, name = found.groups() if (found := STATEMENT.match(tag)) else ("", "")
        _follow_blocks(blocks, keyword, name, tag)
        around = [header for headers, _ in blocks for header in headers]
        if calls := [tag] if CONFIG_CALL.search(tag) else REFERENCE.findall(tag):
            code += [*calls, *around]
        is_assignment = keyword == "set" or (keyword == "do" and MUTATION.search(tag))
        for variable in filter(None, [name if is_assignment else "", *(target for _, target in blocks)]):
            assignments[variable] += [tag, *around]
    for piece in code if assignments else ():  # The list grows meanwhile.
        code += [tag for word in re.findall(r"\w+", piece) for tag in assignments.pop(word, ())]
    return "\n".join(dict.fromkeys(code))


def _follow_blocks(blocks: list[tuple[list[str], str]], keyword: str, name: str, tag: str) -> None:
    if keyword in ("if", "for"):
        blocks.append(([tag], ""))
    elif keyword == "set" and "=" not in tag:
        blocks.append(([], name))
    elif keyword == "elif" and blocks:
        blocks[-1][0].append(tag)
    elif keyword in ("endif", "endfor", "endset") and blocks:
        blocks.pop()


def _templates(content: Any, keys: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], str]]:
    """The Jinja in YAML content, each with the keys that lead to it."""
    if isinstance(content, Mapping):
        for key, value in content.items():
            yield from _templates(value, (*keys, str(key)))
    elif isinstance(content, list):
        for item in content:
            yield from _templates(item, keys)
    elif isinstance(content, str):
        yield keys, "\n".join(TAG.findall(content))
