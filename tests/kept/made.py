"""Made runs, and a stand-in for Airflow's table of XComs."""

import json
import uuid
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from openlineage.client.event_v2 import InputDataset, OutputDataset

from airflow_dql_lineage.airflow.kept import records, selection
from airflow_dql_lineage.airflow.kept.recording import Recording
from airflow_dql_lineage.airflow.kept.restoring import Restoration
from airflow_dql_lineage.airflow.kept.selection import Row
from airflow_dql_lineage.airflow.kept.store import Store
from airflow_dql_lineage.explore.build import build_graph
from airflow_dql_lineage.explore.runs import History
from airflow_dql_lineage.lineage.events import NodeRun, Parent, RunRef

MONDAY = datetime(2026, 1, 5, 3, tzinfo=UTC)


def day(number):
    return MONDAY + timedelta(days=number)


def model(name, time, succeeded=True, columns=("id",), rows=1, schema="main", **run_facets):
    fields = [{"name": column, "type": "INTEGER", "description": f"The {column} of {name}. " * 9} for column in columns]
    run = NodeRun(f"model.shop.{name}", "MODEL", str(uuid.uuid4()), time, time + timedelta(seconds=1.25), succeeded)
    run.inputs = [InputDataset("db://", "raw.orders", facets={"schema": {"fields": fields}})]
    statistics = {"outputStatistics": {"rowCount": rows}}
    run.targets = [
        OutputDataset("db://", f"{schema}.{name}", facets={"schema": {"fields": fields}}, outputFacets=statistics)
    ]
    run.run_facets = {"dbt_run": {"invocation_id": run.invocation_id}, **run_facets}
    return run


@dataclass
class Table:
    """By the DAG run's id and the key, in the order in which they were written."""

    values: dict = field(default_factory=dict)

    def begin(self, time, run_id=None, try_number=1, map_index=-1):
        return Try(self, time, run_id or time.isoformat(), try_number, map_index)

    def run(self, time, *runs, **options):
        """A whole try. Returns how many bytes it has added."""
        before, attempt = self.size(), self.begin(time, **options)
        attempt.add(*runs)
        attempt.store.write(is_final=True)
        return self.size() - before

    def size(self):
        return sum(map(len, self.values.values()))

    def keys(self, start):
        return [place for place in self.values if place[2].startswith(start)]

    def rows(self):
        return [Row("dag", run, "task", index, key, value) for (run, index, key), value in self.values.items()][::-1]

    def read(self):
        return restore(self.rows())


def selected(rows):
    """The selection and its parts, from the newest row of each key, as the plugin's query finds it."""
    newest = {}
    for row in rows:
        if row.key.startswith(records.RUNS_KEY):
            newest.setdefault((row.dag_id, row.task_id, row.key), row)
    found = selection.select(newest.values())
    wanted = found.parts_keys()
    return found, list(selection.sound_parts(row for row in rows if (row.dag_id, row.key) in wanted))


def graph_of(found):
    """And the notices."""
    restoration, history = Restoration(*found), History()
    history.read(restoration.events())
    graph = build_graph(history)
    assert not history.faults
    return graph, restoration.notices


def restore(rows):
    """The events and the notices."""
    restoration = Restoration(*selected(rows))
    return [json.loads(text) for _, text in restoration.events()], restoration.notices


class Try:
    def __init__(self, table, time, run_id, try_number, map_index):
        self._values, self._place = table.values, (run_id, map_index)
        task, dag = (RunRef("airflow", job, str(uuid.uuid4())) for job in ("dag.task", "dag"))
        self.parent = Parent(task, dag, period=(time, time))
        self.recording = Recording(records.week_of(time), time, try_number, dag.run_id)
        self.store = Store(self, self.recording, run_id, ("task", map_index))

    def add(self, *runs):
        for run in runs:
            self.recording.add(run.child_events(self.parent))

    def so_far(self, key):
        return [value for place, value in self._values.items() if place[2] == key]

    def write(self, key, value):
        self._values.pop((*self._place, key), None)
        self._values[*self._place, key] = value

    def delete(self, key):
        del self._values[*self._place, key]
