"""Picks, from the records of any number of runs, the entries that still say something."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import msgspec

from airflow_dql_lineage.airflow.kept import records
from airflow_dql_lineage.airflow.kept.records import MEGABYTE, Entry, RecordError, Runs

# Of all the records that one page is made of. Runs count unpacked, since that is how the API server holds them.
MOST_RUNS_BYTES, MOST_PARTS_BYTES = 256 * MEGABYTE, 256 * MEGABYTE


class Row(NamedTuple):
    """An XCom."""

    dag_id: str
    run_id: str
    task_id: str
    map_index: int
    key: str
    value: object
    # A value that is too large is not fetched.
    is_too_large: bool = False

    def content(self) -> object:
        if self.is_too_large:
            raise RecordError(f"is larger than {records.MOST_STORED_BYTES // MEGABYTE} MiB")
        return self.value

    def skipped(self, error: RecordError) -> str:
        return f"A lineage record of {self.dag_id}.{self.task_id} in the run {self.run_id} is skipped: it {error}."


class Record(msgspec.Struct, array_like=True):
    """What counts of one try's runs."""

    dag_id: str
    run_id: str
    task_id: str
    map_index: int
    writer: str
    runs: Runs


class Selection(msgspec.Struct):
    """With their parts, these records are all that is needed to make the events again."""

    records: list[Record] = []
    notices: list[str] = []

    def parts_keys(self) -> list[tuple[str, str]]:
        """The DAG's id and the key of each XCom that may hold their parts, in the order in which they are needed."""
        return list(dict.fromkeys((one.dag_id, records.parts_key(one.writer, one.runs.week)) for one in self.records))


# A DAG's id and the value of an XCom that holds parts, or a notice of one that is skipped.
KeptParts = tuple[str, str] | str


def sound_parts(rows: Iterable[Row]) -> Iterator[KeptParts]:
    size = 0
    for row in rows:
        try:
            records.Parts.of(value := row.content())
        except RecordError as error:
            yield row.skipped(error)
            continue
        if (size := size + len(str(value))) > MOST_PARTS_BYTES:
            yield _too_much(MOST_PARTS_BYTES)
            return
        yield row.dag_id, str(value)


# By slot: when its last run ended, and that run's record, task and entry.
_Latest = dict[str, tuple[int, Record, str, Entry]]


def select(rows: Iterable[Row]) -> Selection:
    """Of each slot the last run that succeeded, and the last that failed. Give the newest rows first."""
    selection, size = Selection(), 0
    # By DAG and map index, the slots of the runs that failed and of those that succeeded.
    latest: dict[tuple[str, int], tuple[_Latest, _Latest]] = {}
    for row in rows:
        try:
            runs, unpacked_size = Runs.of(row.content())
        except RecordError as error:
            selection.notices.append(row.skipped(error))
            continue
        if (size := size + unpacked_size) > MOST_RUNS_BYTES:
            selection.notices.append(_too_much(MOST_RUNS_BYTES))
            break
        record = Record(*row[:4], records.writer_of(row.key), Runs(runs.week, runs.time, runs.try_number, {}))
        selection.records.append(record)
        failed, succeeded = latest.setdefault((row.dag_id, row.map_index), ({}, {}))
        for task_id, entries in runs.entries.items():
            for entry in entries:
                slots, time = succeeded if entry.succeeded else failed, runs.time + entry.ended
                if not (known := slots.get(entry.slot)) or known[0] < time:
                    slots[entry.slot] = time, record, task_id, entry
    for failed, succeeded in latest.values():
        for _, record, task_id, entry in (*succeeded.values(), *failed.values()):
            record.runs.entries.setdefault(task_id, []).append(entry)
    selection.records = [record for record in selection.records if record.runs.entries]
    return selection


def _too_much(limit: int) -> str:
    return (
        f"More than {limit // MEGABYTE} MiB of lineage is kept, and the oldest is skipped. "
        "Ask for a single DAG with ?dag_id=, or run `airflow db clean`."
    )
