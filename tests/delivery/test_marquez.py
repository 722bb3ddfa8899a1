"""A backlog drained on several connections leaves Marquez as sending one event at a time does."""

import os
import uuid

import pytest
from openlineage.client import OpenLineageClient
from openlineage.client.event_v2 import InputDataset, Job, OutputDataset, Run, RunEvent, RunState
from openlineage.client.facet_v2 import column_lineage_dataset as lineage
from openlineage.client.facet_v2 import parent_run, schema_dataset

from airflow_dql_lineage.delivery import backlog
from tests.delivery.events import project_build, store, transport
from tests.support.marquez import Marquez

pytestmark = [pytest.mark.marquez, pytest.mark.skipif("MARQUEZ_URL" not in os.environ, reason="needs MARQUEZ_URL")]

MODELS = range(1, 25)


def two_builds(space):
    """Neighbouring models read the same table, so Marquez first hears of it from several requests at once."""
    schema = {"schema": schema_dataset.SchemaDatasetFacet([schema_dataset.SchemaDatasetFacetFields("id", "INT")])}
    for day in (1, 2):

        def event(state, run, job, day=day, **datasets):
            time = f"2026-01-0{day}T00:00:0{int(state != 'START')}Z"
            return RunEvent(eventType=RunState(state), eventTime=time, run=run, job=Job(space, job), **datasets)

        task = Run(str(uuid.uuid4()))
        parent = parent_run.ParentRunFacet(parent_run.Run(task.runId), parent_run.Job(space, "task"))
        yield event("START", task, "task")
        for model in MODELS:
            run, job, source = Run(str(uuid.uuid4()), {"parent": parent}), f"task.m{model}", f"t{model // 5}"
            columns = lineage.ColumnLineageDatasetFacet(
                {"id": lineage.Fields([lineage.InputField(space, source, "id")])}
            )
            inputs = [InputDataset(space, source, facets=schema)]
            outputs = [OutputDataset(space, f"t{model}", facets={**schema, "columnLineage": columns})]
            yield event("START", run, job, inputs=inputs, outputs=outputs)
            failed = model % 7 == day
            yield event("FAIL" if failed else "COMPLETE", run, job, inputs=inputs, outputs=[] if failed else outputs)
        yield event("FAIL" if day == 2 else "COMPLETE", task, "task")


def picture(marquez, space):
    return {
        "states": [(job, marquez.latest_run_state(space, job)) for job in marquez.jobs(space)],
        "datasets": sorted(each["name"] for each in marquez.get("namespaces", space, "datasets")["datasets"]),
        "tables": marquez.table_edges(space, "t0"),
        "columns": [marquez.upstream_columns(space, f"t{model}", "id", depth=1) for model in MODELS],
    }


def test_every_table_shows_its_latest_test_results_and_has_one_version_for_each_build(outbox):
    marquez, space = Marquez(os.environ["MARQUEZ_URL"]), uuid.uuid4().hex
    sender = transport({"type": "http", "url": marquez.url}, outbox)
    store(sender, project_build(0, space=space) + project_build(1, space=space, task="other"))
    assert not backlog.replay(sender).backlog_waiting
    versions = {"source0": 1, "source1": 1} | {f"model{number}": 2 for number in range(12)}
    assert {table: marquez.assertions(space, table) for table in versions} == {table: ["build 1"] for table in versions}
    assert {table: marquez.versions(space, table) for table in versions} == versions


def test_a_replay_gives_the_graph_and_states_of_a_healthy_day(outbox):
    marquez, wrapped = Marquez(os.environ["MARQUEZ_URL"]), {"type": "http", "url": os.environ["MARQUEZ_URL"]}
    healthy, replayed = uuid.uuid4().hex, uuid.uuid4().hex
    client = OpenLineageClient(config={"transport": dict(wrapped)})
    for each in two_builds(healthy):
        client.emit(each)
    sender = transport(wrapped, outbox)
    store(sender, two_builds(replayed))
    assert backlog.replay(sender).backlog_delivered == 100
    expected = picture(marquez, healthy)
    assert len(expected["tables"]) == len(MODELS)
    assert picture(marquez, replayed) == expected
