"""Reads events as a receiver does: all events of a run count together, and each input feeds each output."""

import json
from collections import defaultdict
from pathlib import Path

from tests.support.catalog_rules import broken_rules


class Events(list):
    @classmethod
    def read(cls, file):
        return cls(map(json.loads, Path(file).read_text(encoding="utf-8").splitlines() if Path(file).exists() else []))

    def of_task(self, task_id):
        """The events of a task and its children. Job names begin with the DAG's id, which has no dot."""
        return Events(one for one in self if f"{one['job']['name'].partition('.')[2]}.".startswith(f"{task_id}."))

    def of_job(self, name_ending):
        return Events(one for one in self if f".{one['job']['name']}".endswith(f".{name_ending}"))

    def last(self, name_ending):
        return self.of_job(name_ending)[-1]

    @property
    def types(self):
        return [one["eventType"] for one in self]

    @property
    def table_edges(self):
        inputs, outputs = defaultdict(set), defaultdict(set)
        for event in self:
            inputs[event["run"]["runId"]].update(one["name"] for one in event["inputs"] if one["namespace"] != "file")
            outputs[event["run"]["runId"]].update(one["name"] for one in event["outputs"])
        return {(read, written) for run in inputs for read in inputs[run] for written in outputs[run]}

    @property
    def written(self):
        """The datasets that a COMPLETE claims, by name."""
        return {one["name"]: one for event in self if event["eventType"] == "COMPLETE" for one in event["outputs"]}

    @property
    def column_edges(self):
        """The DIRECT ones, as (input, its column, output, its column)."""
        return {
            (source["name"], source["field"], name, column)
            for name, dataset in self.written.items()
            for column, lineage in dataset["facets"].get("columnLineage", {}).get("fields", {}).items()
            for source in lineage["inputFields"]
            if any(how["type"] == "DIRECT" for how in source["transformations"])
        }

    @property
    def datasets(self):
        return [one for event in self for one in (*event["inputs"], *event["outputs"])]

    @property
    def assertions(self):
        """By (dataset, test name)."""
        return {
            (dataset["name"], assertion["name"]): assertion
            for dataset in self.datasets
            for assertion in dataset.get("inputFacets", {}).get("dataQualityAssertions", {}).get("assertions", ())
        }

    def assert_well_ordered(self):
        """Each run but a DAG's has one START and then one end, parents come first, and a FAIL writes nothing.

        Each event also keeps the rules of the catalogs that cannot run here.
        """
        states, jobs = defaultdict(list), {}
        for event in self:
            run, kind = event["run"], event["job"]["facets"]["jobType"]["jobType"]
            if kind not in ("TASK", "DAG") and (parent := run["facets"].get("parent")):
                assert jobs[parent["run"]["runId"]] == (parent["job"]["namespace"], parent["job"]["name"])
            assert not (event["eventType"] == "FAIL" and event["outputs"])
            assert "processing_engine" in run["facets"]
            assert not broken_rules(event), event["job"]["name"]
            jobs[run["runId"]] = event["job"]["namespace"], event["job"]["name"]
            if kind != "DAG" and event["eventType"] != "RUNNING":
                states[run["runId"]].append(event["eventType"])
        assert states
        assert all(seen in (["START", "COMPLETE"], ["START", "FAIL"]) for seen in states.values())


def columns_of(dataset):
    return {field["name"]: field.get("type") for field in dataset["facets"]["schema"]["fields"]}


def problems_of(event):
    return [error["errorMessage"] for error in event["run"]["facets"].get("extractionError", {}).get("errors", ())]


def assert_matches_truth(events, truth_file):
    """Every table edge, column edge, schema and test result of a truth.json, and nothing else."""
    truth = json.loads(Path(truth_file).read_text())
    lower = Events(json.loads(json.dumps(events), object_hook=_lower_case_names))

    def tables(key):
        return {(source, target) for target, sources in truth[key].items() for source in sources}

    def columns(key):
        return {
            (*source, target, column)
            for target, by_column in truth[key].items()
            for column, sources in by_column.items()
            for source in sources
        }

    assert lower.table_edges - tables("optional_tables") == tables("tables")
    assert {(*edge[:3], edge[3].lower()) for edge in lower.column_edges} - columns("optional_columns") == columns(
        "columns"
    )
    assert set(lower.written) == set(truth["tables"])
    relations = [dataset for dataset in lower.datasets if dataset["namespace"] != "file"]
    assert len({dataset["namespace"] for dataset in relations}) == 1
    for dataset in relations:
        assert list(columns_of(dataset)) == truth["schemas"][dataset["name"]]
    assert {key: assertion["success"] for key, assertion in lower.assertions.items()} == {
        (dataset, name): test["outcome"] == "pass"
        for name, test in truth["tests"].items()
        if not test.get("optional")
        for dataset in test["datasets"]
    }


def _lower_case_names(holder):
    return {
        key: one.lower() if key in ("name", "field") and isinstance(one, str) else one for key, one in holder.items()
    }
