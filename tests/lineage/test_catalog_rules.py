"""Each rule of the catalogs can fail. `Events.assert_well_ordered` applies them to the events of every producer."""

import json
from datetime import UTC, datetime

import pytest
from openlineage.client.event_v2 import InputDataset, Job, OutputDataset
from openlineage.client.facet_v2 import ownership_job
from openlineage.client.serde import Serde

from airflow_dql_lineage.lineage.catalog import Table
from airflow_dql_lineage.lineage.columns import ColumnLineage, InputColumn
from airflow_dql_lineage.lineage.datasets import column_lineage_facet, table_facets
from airflow_dql_lineage.lineage.events import NodeRun, Parent, RunRef
from airflow_dql_lineage.lineage.identity import Dataset
from airflow_dql_lineage.lineage.masking import Masker
from airflow_dql_lineage.sql import Column, TableName
from tests.support import catalog_rules as rules

DAY = datetime(2024, 1, 1, tzinfo=UTC), datetime(2024, 1, 2, tzinfo=UTC)
TASK = RunRef("shop", "dag.task", "01890a5d-ac96-774b-bcce-b302099a8057")


def complete(parent):
    source = Dataset("postgres://db:5432", "shop.raw.a")
    facets = table_facets(source, Table(TableName(None, None, "a"), (Column("id"),)))
    lineage = column_lineage_facet(ColumnLineage({"max(id, 0)": [InputColumn(source, "id", ())], "literal": []}))
    run = NodeRun("model.shop.b", "MODEL", "invocation", *DAY, succeeded=True)
    run.inputs = [InputDataset(source.namespace, source.name, facets=facets)]
    run.targets = [OutputDataset(source.namespace, "shop.main.b", facets={"columnLineage": lineage})]
    run.run_facets = {"processing_engine": {"name": "dbt", "_producer": "urn:a", "_schemaURL": "urn:b"}}
    run.job_facets = {"ownership": ownership_job.OwnershipJobFacet([ownership_job.Owner("ops")])}
    return run.events(Job("shop", "dag.task.b"), parent)[1]


BREAKS = {
    rules.datahub_takes_only_these_states: ('"COMPLETE"', '"OTHER"'),
    rules.datahub_finds_the_orchestrator: ("processing_engine", "engine"),
    rules.datahub_finds_the_parents_orchestrator: ("https://github.com/OpenLineage", "urn:ours"),
    rules.datahub_reads_a_datasets_place_as_a_uri: ("shop.main.b", "shop.main.a b"),
    rules.datahub_puts_names_into_urns: ("max(id, 0)", "1) id"),
    rules.datahub_limits_a_urns_length: ("dag.task.b", "dag." + "b" * 500),
    rules.openmetadata_takes_no_other_keys: ('"eventType"', '"extra": 1, "eventType"'),
    rules.openmetadata_traces_columns_only_to_listed_inputs: (
        '"field": "id", "name": "shop',
        '"field": "id", "name": "',
    ),
    rules.openmetadata_needs_each_facets_main_field: ('"name": "ops"', '"type": "ops"'),
    rules.both_take_a_symlink_for_the_datasets_name: ('"dataSource"', '"symlinks"'),
    rules.both_need_a_type_for_each_column: (', "type": "UNKNOWN"', ""),
    rules.both_need_a_list_of_sources_for_each_column: ('"inputFields": []', ""),
    rules.both_parse_times_with_a_zone: ("01T00:00:00+00:00", "01T00:00:00"),
    rules.both_parse_run_ids: (TASK.run_id, "manual__1"),
    rules.both_parse_uris: ("urn:a", "urn: a"),
}


@pytest.mark.parametrize("rule", rules.RULES)
def test_our_event_keeps_the_rule_and_a_changed_one_does_not(rule):
    text = Serde.to_json(complete(Parent(TASK, TASK, period=DAY)))
    assert rules.broken_rules(json.loads(text)) == []
    assert rules.broken_rules(json.loads(text.replace(*BREAKS[rule]))) == [rule.__name__]


def test_a_child_has_its_parents_period_whatever_the_secrets_are():
    masker = Masker.without_project(lambda text: text.replace("2024-01", "***"))
    period = masker.apply(complete(Parent(TASK, TASK, period=DAY))).run.facets["nominalTime"]
    assert (period.nominalStartTime, period.nominalEndTime) == tuple(time.isoformat() for time in DAY)
    assert "nominalTime" not in complete(Parent(TASK, TASK)).run.facets


def test_masking_keeps_a_datasets_type_and_state_but_no_secret_beside_them():
    masker = Masker.without_project(
        lambda text: text.replace("x7-Kq2", "***").replace("VIEW", "***").replace("NAM", "***")
    )

    def facets(secret):
        earlier = {"namespace": "postgres://db:5432", "name": f"orders_{secret}"}
        return {
            "datasetType": {"datasetType": "VIEW", "subType": secret},
            "lifecycleStateChange": {"lifecycleStateChange": "RENAME", "previousIdentifier": earlier},
        }

    assert masker.facets(facets("x7-Kq2")) == facets("***")
