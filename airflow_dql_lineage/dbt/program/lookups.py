"""Asks a program for its target and for columns, in as few starts as can be, since each parses the project."""

import json
import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any

from airflow_dql_lineage.dbt.driver.connection import ALLOWED_FIELDS
from airflow_dql_lineage.dbt.program import questions
from airflow_dql_lineage.dbt.program.profile import Told
from airflow_dql_lineage.dbt.program.questions import Name
from airflow_dql_lineage.dbt.results import Json

log = logging.getLogger(__name__)

# Runs the template with this text in its variable. Gives the output, and whether dbt may be started again.
Compile = Callable[[str], tuple[list[str], bool]]

# Linux takes 128 KiB in one variable.
MOST_CHARACTERS = 100_000
MOST_FAILURES = 3
# dbt prints this in place of a secret, and the template in place of a variable that is not set.
HIDDEN = "*****"


class Lookups:
    """dbt has ended before the first question, so an answer holds for good."""

    def __init__(self, compile_inline: Compile, adapter: str, variables: Sequence[str]) -> None:
        """`variables` are the environment variables whose values dbt is to tell."""
        self.told: Told | None = None
        self.search_path: str | None = None
        self._compile = compile_inline
        self._adapter = adapter
        self._about_target = {"fields": ["name", "profile_name", "type", *ALLOWED_FIELDS], "env": variables}
        self._tables: dict[Name, list[Json]] = defaultdict(list)
        self._asked: set[Name] = set()
        self._answered: set[Name] = set()
        self._failures = 0

    def begin(self, expected: Iterable[Name] | None) -> None:
        """Ask for the target, and for the relations that will be wanted. With None, the warehouse is left alone."""
        has_search_path = expected is not None and self._adapter in ("postgres", "redshift")
        self._ask([*([(questions.SEARCH_PATH, [])] if has_search_path else []), *self._new_questions(expected or ())])

    def describe(self, names: Sequence[Name]) -> Json:
        if new := self._new_questions(names):
            self._ask(new)
        return {
            "tables": [table for name in names for table in self._tables.get(_key(name), ())],
            "unknown": [name for name in names if _key(name) not in self._answered],
        }

    def _new_questions(self, names: Iterable[Name]) -> list[tuple[Json, list[Name]]]:
        new = {_key(name): name for name in names if _key(name) not in self._asked}
        self._asked.update(new)
        return list(questions.questions_about(self._adapter, new.values()))

    def _ask(self, pending: list[tuple[Json, list[Name]]]) -> None:
        """A question that fails ends that start of dbt. It is dropped, and the next start takes the rest."""
        while self._failures < MOST_FAILURES:
            batch = _fitting([question for question, _ in pending])
            lines, may_go_on = self._compile(json.dumps({**self._about_target, "questions": batch}))
            about_target, *answers = _answers(lines) or [None]
            if about_target:
                self.told = Told(_visible(about_target["target"]), _visible(about_target["env"]))
            for (question, names), rows in zip(pending, answers, strict=False):
                self._take(question, names, rows)
            if has_failed := not about_target or len(answers) < len(batch):
                log.warning("dbt could not list some relations' columns, so they are inferred where that can be done")
                self._failures += 1 if about_target and may_go_on else MOST_FAILURES
            if not (pending := pending[len(answers) + has_failed :]):
                return

    def _take(self, question: Json, names: list[Name], rows: list[list[str | None]]) -> None:
        if question is questions.SEARCH_PATH:
            self.search_path = rows[0][0]
        elif HIDDEN not in json.dumps([[*row[:3], row[4]] for row in rows]):
            self._answered.update(map(_key, names))
            for table in questions.tables_in(rows, names):
                place = table["metadata"]
                # The adapter may spell the database otherwise, or have none. A question is about one schema.
                self._tables[_key([*names[0][:2], place["name"]])].append(table)


def _key(name: Name) -> Name:
    """Tables are looked for in any case, and files as they are written."""
    return tuple(part and part.lower() for part in name) if name[1] else tuple(name)


def _fitting(pending: list[Json]) -> list[Json]:
    size = 0
    for count, question in enumerate(pending):
        size += len(json.dumps(question))
        if count and size > MOST_CHARACTERS:
            return pending[:count]
    return pending


def _answers(lines: list[str]) -> list[Any]:
    answers = []
    with suppress(ValueError):
        for line in lines:
            # dbt's errors, and a wrapper that echoes its arguments, quote the template.
            if (answer := line.partition(questions.MARK)[2]).startswith(("{", "[")):
                answers.append(json.loads(answer))
    return answers


def _visible(values: Json) -> Json:
    return {name: value for name, value in values.items() if value is not None and HIDDEN not in str(value)}
