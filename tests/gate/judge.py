"""Real dbt in one long-lived process, and warehouses that can be put back to production's state."""

import json
import multiprocessing
import os
import re
import shutil
import uuid
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from urllib.parse import unquote, urlsplit

import duckdb
import psycopg2

from airflow_dql_lineage.dbt.driver import shortcuts


def _start():
    """Spare dbt some work that has no bearing on what it runs."""
    import dbt.cli.main  # noqa: F401

    shortcuts.name_behavior_source_quickly()
    shortcuts.collect_rarely()


def _invoke(project, command):
    from dbt.cli.main import dbtRunner

    os.chdir(project)
    answer = dbtRunner().invoke([*command, "--log-level", "none", "--log-level-file", "none"])
    if answer.exception:
        return {"project": str(answer.exception)}
    if command[0] == "ls":
        return answer.result
    failed = (one for one in answer.result.results if one.status in ("error", "skipped", "fail"))
    return {one.node.name: one.message or "skipped" for one in failed}


def put(folder, files, warehouse):
    """Write a project over an earlier one, whose saved parse stays."""
    for name in ("models", "seeds", "snapshots"):
        shutil.rmtree(folder / name, ignore_errors=True)
    profile = json.dumps({"shop": {"target": "dev", "outputs": {"dev": warehouse.output}}})
    for name, text in (files | {"profiles.yml": profile}).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def without_digests(events):
    """A copy of the events as 0.1.0 wrote them, against which every model is traced."""
    text, count = re.subn(r'"query_digest": "\w+", ', "", events.read_text())
    assert count
    (copy := events.with_name("without-digests.jsonl")).write_text(text)
    return copy


class Dbt:
    """Call it with a project and a command. It gives the message of each node that failed or was skipped."""

    def __init__(self):
        self._process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _start)

    def __call__(self, project, *command):
        return self._process.submit(_invoke, project, command).result()

    def close(self):
        self._process.shutdown()


class DuckDb:
    def __init__(self, folder):
        self._file = folder / "warehouse.duckdb"
        self.output = {"type": "duckdb", "path": str(self._file), "keep_open": False}
        self.namespace = f"duckdb://{self._file}"

    def save(self):
        self.query("checkpoint")
        shutil.copy(self._file, self._file.with_name("production"))

    def restore(self):
        self._file.with_suffix(".duckdb.wal").unlink(missing_ok=True)
        shutil.copy(self._file.with_name("production"), self._file)

    def query(self, *statements):
        with duckdb.connect(self._file) as connection:
            return [_table(connection.execute(sql)) for sql in statements]

    def close(self):
        pass


class Postgres:
    def __init__(self, url):
        self._url, self._name, parts = url, f"gate_{uuid.uuid4().hex[:8]}", urlsplit(url)
        self.output = {"type": "postgres", "host": parts.hostname, "port": parts.port, "user": parts.username}
        self.output |= {"password": unquote(parts.password or ""), "dbname": self._name, "schema": "main"}
        self.namespace = f"postgres://{parts.hostname}:{parts.port}"
        self._run(None, f"create database {self._name}")

    def save(self):
        self._run(None, f"create database {self._name}_saved template {self._name}")

    def restore(self):
        copy = f"create database {self._name} template {self._name}_saved"
        self._run(None, f"drop database {self._name} with (force)", copy)

    def query(self, *statements):
        return self._run(self._name, *statements)

    def close(self):
        self._run(None, *(f"drop database if exists {self._name}{end} with (force)" for end in ("", "_saved")))

    def _run(self, database, *statements):
        with closing(psycopg2.connect(self._url, **({"dbname": database} if database else {}))) as connection:
            connection.autocommit = True
            cursor = connection.cursor()
            return [cursor.execute(sql) or _table(cursor) for sql in statements]


def _table(cursor):
    """The columns and rows of a result, without the times and ids that a snapshot adds."""
    if not cursor.description:
        return None
    kept = [place for place, column in enumerate(cursor.description) if not column[0].startswith("dbt_")]
    rows = sorted(repr([row[place] for place in kept]) for row in cursor.fetchall())
    return [cursor.description[place][0] for place in kept], rows
