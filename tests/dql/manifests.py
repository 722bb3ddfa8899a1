"""Small DQL and DataLex manifests, in the shape that their compilers write."""

import json

from openlineage.client.serde import Serde

from airflow_dql_lineage import build_events_from_manifest
from tests.support.events import Events, problems_of
from tests.support.projects import ROOT

BAKERY_DQL = ROOT / "dags" / "dql" / "bakery"


def block(name, sql="", status="certified", **more):
    return {"name": name, "filePath": f"blocks/{name}.dql", "status": status, "sql": sql, **more}


def model(name, columns=(), parents=(), schema="main", unique_id=None):
    return {
        "uniqueId": unique_id or f"model.shop.{name}",
        "name": name,
        "database": "shop",
        "schema": schema,
        "dependsOn": list(parents),
        "columns": [{"name": column, "type": None} for column in columns],
    }


MODELS = [
    model("orders", ["id", "total"], ["source.shop.till.sales"]),
    model("customers", ["id", "district"], ["seed.shop.people"]),
    model("raw_sales", schema="raw", unique_id="source.shop.till.sales"),
]


def manifest(*blocks, models=MODELS, **more):
    return {
        "manifestVersion": 2,
        "dqlVersion": "1.14.2",
        "project": "shop",
        "projectRoot": "/project",
        "blocks": {one["name"]: one for one in blocks},
        "dbtImport": {"dbtDag": {"models": models}},
        **more,
    }


def datalex(*contracts, binding=None):
    entity = {"name": "Order", "binding": binding, "contracts": list(contracts)}
    return {"manifestSpecVersion": "1.0.0", "domains": [{"name": "sales", "owners": ["Sales"], "entities": [entity]}]}


class Snapshot(Events):
    def inputs(self, output):
        return {read for read, written in self.table_edges | self.file_edges if written == output}

    @property
    def file_edges(self):
        return {
            (read["name"], written["name"])
            for event in self
            for read in event["inputs"]
            for written in event["outputs"]
            if read["namespace"] == "file"
        }

    def lineage(self, output):
        """The DIRECT sources of each traced column, as `table.column`."""
        traced = {name: set() for name in self.written[output]["facets"].get("columnLineage", {}).get("fields", ())}
        for table, column, written, name in self.column_edges:
            if written == output:
                traced[name].add(f"{table.rpartition('.')[2]}.{column}")
        return traced

    @property
    def problems(self):
        return [problem for event in self for problem in problems_of(event)]


def snapshot(content, **options):
    return Snapshot(json.loads(Serde.to_json(event)) for event in build_events_from_manifest(content, **options))
