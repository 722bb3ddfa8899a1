"""Finds the kept records in Airflow's database."""

from collections.abc import Collection, Iterator
from contextlib import closing
from itertools import groupby, islice
from typing import Any

from airflow.models.xcom import XComModel
from sqlalchemy import Text, and_, case, cast, func, literal_column, select
from sqlalchemy.orm import Session

from airflow_dql_lineage.airflow.kept import records, selection
from airflow_dql_lineage.airflow.kept.selection import KeptParts, Row, Selection

KEYS_PER_QUERY = 500
# What a query gives in place of a value that is not fetched.
_TOO_LARGE = "too large"
_xcom: Any = XComModel.__table__.c
# The range lets the database use its index of keys.
_HOLDS_RUNS = and_(
    _xcom.key >= records.RUNS_KEY.rstrip("."),
    _xcom.key < "dql_lineage.runt",
    _xcom.key.startswith(records.RUNS_KEY, autoescape=True),
)


def state(session: Session, dag_ids: Collection[str]) -> tuple[Any, ...]:
    """For each of these DAGs that keeps lineage, its id and what changes whenever a record comes or goes."""
    query = select(_xcom.dag_id, func.count(), func.max(_xcom.timestamp))
    rows = session.execute(query.where(_HOLDS_RUNS, _xcom.dag_id.in_(dag_ids)).group_by(_xcom.dag_id))
    return tuple(sorted(map(tuple, rows)))


def read(session: Session, dag_ids: Collection[str]) -> tuple[Selection, Iterator[KeptParts]]:
    """The parts are fetched as they are taken."""
    found = selection.select(_newest_of_each_key(session, dag_ids))
    return found, selection.sound_parts(_parts(session, found.parts_keys()))


def _newest_of_each_key(session: Session, dag_ids: Collection[str]) -> Iterator[Row]:
    """A key names the jobs that ran and their outcomes, so a thousand runs that are alike cost one record."""
    place = _xcom.dag_id, _xcom.task_id, _xcom.key
    newest = (
        select(*place, func.max(_xcom.timestamp).label("timestamp"))
        .where(_HOLDS_RUNS, _xcom.dag_id.in_(dag_ids))
        .group_by(*place)
        .subquery()
    )
    is_newest = and_(*(_xcom[column.name] == column for column in newest.c))
    return _rows(session, _records(session).join(newest, is_newest).order_by(_xcom.timestamp.desc()))


def _parts(session: Session, wanted: Collection[tuple[str, str]]) -> Iterator[Row]:
    """The newest week first, and in queries of its own, so that it need not wait for the others."""
    dag_ids, places = {dag_id for dag_id, _ in wanted}, set(wanted)
    for _, keys in groupby(sorted(dict.fromkeys(key for _, key in wanted), key=_week, reverse=True), _week):
        while batch := list(islice(keys, KEYS_PER_QUERY)):
            query = _records(session).where(_xcom.key.in_(batch), _xcom.dag_id.in_(dag_ids))
            rows = _rows(session, query.order_by(_xcom.timestamp.desc()))
            yield from (row for row in rows if (row.dag_id, row.key) in places)


def _week(parts_key: str) -> str:
    return parts_key.rpartition(".")[2]


def _records(session: Session) -> Any:
    """The value comes as text, so that nothing which stands there is decoded before it is checked."""
    if session.get_bind().dialect.name == "postgresql":
        # A cast would escape the text, and `length` would count its characters. That takes three times as long.
        text = _xcom.value.op("#>>", return_type=Text)(literal_column("'{}'"))
        size = func.octet_length(text)
    else:
        size = func.length(text := cast(_xcom.value, Text))
    place = _xcom.dag_id, _xcom.run_id, _xcom.task_id, _xcom.map_index, _xcom.key
    return select(*place, case((size > records.MOST_STORED_BYTES, _TOO_LARGE), else_=text))


def _rows(session: Session, query: Any) -> Iterator[Row]:
    result: Any = session.execute(query.execution_options(yield_per=50))
    with closing(result):
        for dag_id, run_id, task_id, map_index, key, text in result:
            # A record needs no escapes, so it is its JSON without any quotes.
            yield Row(dag_id, run_id, task_id, map_index, key, text and text.strip('"'), text == _TOO_LARGE)
