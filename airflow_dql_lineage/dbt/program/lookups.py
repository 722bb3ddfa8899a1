"""Asks a program for its target and for columns, in as few starts as can be, since each parses the project."""

import json
import logging
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any

from airflow_dql_lineage.dbt.program import questions
from airflow_dql_lineage.dbt.program.profile import Told
from airflow_dql_lineage.dbt.program.questions import Question
from airflow_dql_lineage.dbt.results import Json
from airflow_dql_lineage.warehouses import NAMING_FIELDS, kind_of
from airflow_dql_lineage.warehouses.lookup import name_of, tables_in
from airflow_dql_lineage.warehouses.names import LetterCase, Name

log = logging.getLogger(__name__)

# Runs the template with this text in its variable. Gives the output, and whether dbt may be started again.
Compile = Callable[[str], tuple[list[str], bool]]

# A database, a schema and a table.
Parts = Sequence[str | None]

# Linux takes 128 KiB in one variable.
MOST_CHARACTERS = 100_000
# How long the starts that fail may take in all.
MOST_SECONDS_LOST = 300
# dbt prints this in place of a secret, and the template in place of a variable that is not set.
HIDDEN = "*****"


class Lookups:
    """dbt has ended before the first question, so an answer holds for good."""

    def __init__(self, compile_inline: Compile, adapter: str, variables: Sequence[str]) -> None:
        """`variables` are the environment variables whose values dbt is to tell."""
        self.told: Told | None = None
        self.search_path: str | None = None
        self._compile = compile_inline
        self._kind = kind_of(adapter)
        self._about_target = {"fields": ["name", "profile_name", "type", *NAMING_FIELDS], "env": variables}
        self._tables: dict[Name, list[Json]] = {}
        self._asked: set[Name] = set()
        # For each name, the questions about it that have had no answer.
        self._open: dict[Name, int] = {}
        self._seconds_lost = 0.0
        self._given_up = False

    def begin(self, expected: Iterable[Name] | None) -> None:
        """Ask for the target, and for the relations that will be wanted. With None, the warehouse is left alone."""
        query = self._kind.lookup.search_path_query if expected is not None else None
        self._ask([*([questions.query(query)] if query else []), *self._new_questions(expected or ())])

    def describe(self, names: Sequence[Parts]) -> Json:
        if new := self._new_questions(names):
            self._ask(new)
        keys = list(map(self._key, names))
        return {
            "tables": [table for key in keys for table in self._tables.get(key, ())],
            "unknown": [
                name
                for name, key in zip(names, keys, strict=True)
                if key not in self._tables and self._open.get(key, 1)
            ],
        }

    def _key(self, parts: Parts) -> Name:
        """A query finds a table in any letter case. A file, or a name whose case counts, is asked for as it is."""
        name = _name(parts)
        is_exact = not name.schema or self._kind.letter_case in (LetterCase.UPPER, LetterCase.KEPT)
        return name if is_exact else name.in_lower_case()

    def _new_questions(self, names: Iterable[Parts]) -> list[Question]:
        new = {self._key(name): _name(name) for name in names if self._key(name) not in self._asked}
        self._asked.update(new)
        pending = list(questions.questions_about(self._kind, new.values()))
        self._open.update(Counter(self._key(name) for question in pending for name in question.names))
        return pending

    def _ask(self, pending: list[Question]) -> None:
        """A question that fails ends that start of dbt. It is dropped, and the next start takes the rest.

        If the connection itself fails there is no next start, since a wrong password tried again can lock the user.
        """
        while not self._given_up:
            began = time.monotonic()
            check = [questions.connection_check(self._kind)] if pending else []
            batch = _fitting([question.text for question in (*check, *pending)])
            lines, may_go_on = self._compile(json.dumps({**self._about_target, "questions": batch}))
            about_target, *answers = _answers(lines) or [None]
            if about_target:
                self.told = Told(_visible(about_target["target"]), _visible(about_target["env"]))
            for question, rows in zip(pending, answers[1:], strict=False):
                self._take(question.names, rows)
            pending = pending[max(len(answers) - 1, 0) :]
            if not about_target or len(answers) < len(batch):
                log.warning("dbt could not list some relations' columns, so they are inferred where that can be done")
                self._seconds_lost += time.monotonic() - began
                self._given_up = not (answers and may_go_on) or self._seconds_lost > MOST_SECONDS_LOST
                pending = _without_first(pending)
            if not (pending := [one for one in pending if not self._is_settled(one)]):
                return

    def _is_settled(self, question: Question) -> bool:
        return bool(question.names) and all(self._key(name) in self._tables for name in question.names)

    def _take(self, names: list[Name], rows: list[list[str | None]]) -> None:
        if not names:
            self.search_path = rows[0][0]
        elif HIDDEN not in json.dumps([[*row[:3], row[4]] for row in rows]):
            for name in names:
                self._open[self._key(name)] -= 1
            found = defaultdict(list)
            for table in tables_in(rows):
                # The adapter may spell the database otherwise, or have none. A question is about one database.
                found[self._key(name_of(table)._replace(database=names[0].database))].append(table)
            for key, tables in found.items():
                self._tables.setdefault(key, tables)


def _name(parts: Parts) -> Name:
    return Name(parts[0], parts[1], str(parts[2]))


def _without_first(pending: list[Question]) -> list[Question]:
    """Drop the question that failed. Those about its schema go last, since they are the likeliest to fail too."""
    places = {name[:2] for question in pending[:1] for name in question.names}
    return sorted(pending[1:], key=lambda question: any(name[:2] in places for name in question.names))


def _fitting(pending: list[Json]) -> list[Json]:
    size = 0
    for count, question in enumerate(pending):
        size += len(json.dumps(question))
        if count > 1 and size > MOST_CHARACTERS:  # The first only checks the connection.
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
