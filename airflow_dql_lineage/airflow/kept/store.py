"""Writes one try's recording as XCom, with only those parts that its week does not have yet."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Protocol

from airflow_dql_lineage.airflow.kept import records
from airflow_dql_lineage.airflow.kept.recording import Recording
from airflow_dql_lineage.airflow.kept.records import Chunk, Parts, RecordError


class XComs(Protocol):
    """Those of one task in one DAG run."""

    def so_far(self, key: str) -> list[object]:
        """The values under this key in this DAG run, and in the earlier ones."""

    def write(self, key: str, value: str) -> None: ...

    def delete(self, key: str) -> None: ...


class Store:
    def __init__(self, xcoms: XComs, recording: Recording, run_id: str, writer: tuple[str, int]) -> None:
        """`writer` is the id and the map index of the task that runs."""
        self._xcoms, self._recording = xcoms, recording
        self._writer = records.digest(f"{writer[0]} {writer[1]}".encode())
        self._parts_key = records.parts_key(self._writer, recording.runs.week)
        self.open_key = records.runs_key(self._writer, f"open{recording.runs.time}")
        self._parts = Parts(records.digest(run_id.encode()))
        self._known: set[str] | None = None
        self._chunks_written = 0
        self._written: dict[str, str] = {}

    def write(self, is_final: bool) -> Mapping[str, str]:
        """Returns all XComs that this try has written. The parts go first, so that no reader misses one."""
        if self._known is None:
            self._known = self._look_up()
        self._parts.add(self._recording.new_parts(self._known))
        if len(self._parts.chunks) > self._chunks_written:
            self._write(self._parts_key, self._parts.value())
            self._chunks_written = len(self._parts.chunks)
        runs = self._recording.runs
        self._write(records.runs_key(self._writer, runs.shape()) if is_final else self.open_key, runs.value())
        if is_final and self.open_key in self._written:
            del self._written[self.open_key]
            self._xcoms.delete(self.open_key)
        return self._written

    def to_put_back(self, written: Mapping[str, str]) -> dict[str, str]:
        """These XComs as a retry is to write them again. Under their shape's key, the runs would hide a later try's."""
        return {self.open_key if key.startswith(records.RUNS_KEY) else key: value for key, value in written.items()}

    def _look_up(self) -> set[str]:
        """The digests of the week's sound parts. Those that an earlier try wrote stay in this run's record."""
        known: set[str] = set()
        own: list[Chunk] = []
        for value in self._xcoms.so_far(self._parts_key):
            with suppress(RecordError):
                parts = Parts.of(value)
                known.update([digest for chunk in parts.chunks for digest in chunk.parts()])
                own = parts.chunks if parts.dag_run == self._parts.dag_run else own
        self._parts.chunks, self._chunks_written = own, len(own)
        return known

    def _write(self, key: str, value: str) -> None:
        self._xcoms.write(key, value)
        self._written[key] = value
