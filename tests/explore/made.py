"""Small events for tests, and the commands run on them."""

import json
import uuid
from datetime import UTC, datetime, timedelta

from click.testing import CliRunner

from airflow_dql_lineage.cli.main import main

NAMESPACE = "postgres://db:5432"
USES = {
    "": {"type": "DIRECT", "subtype": "IDENTITY"},
    "hash": {"type": "DIRECT", "subtype": "TRANSFORMATION", "masking": True},
    "join": {"type": "INDIRECT", "subtype": "JOIN"},
    "filter": {"type": "INDIRECT", "subtype": "FILTER"},
    "case": {"type": "INDIRECT", "subtype": "CONDITIONAL"},
}


def dataset(name, columns=None, namespace=NAMESPACE, **facets):
    """`columns` maps names to types, or lists names."""
    if columns is not None:
        types = columns if isinstance(columns, dict) else dict.fromkeys(columns, "integer")
        facets["schema"] = {"fields": [{"name": column, "type": kind} for column, kind in types.items()]}
    return {"namespace": namespace, "name": name, "facets": facets}


def event(job, inputs=(), outputs=(), state="COMPLETE", at=0, run=None, **job_facets):
    return {
        "eventType": state,
        "eventTime": (datetime(2026, 1, 1, tzinfo=UTC) + timedelta(minutes=at)).isoformat(),
        "run": {"runId": str(uuid.uuid5(uuid.NAMESPACE_OID, f"{job}/{at if run is None else run}"))},
        "job": {"namespace": "jobs", "name": job, "facets": job_facets},
        "inputs": [dataset(one) if isinstance(one, str) else one for one in inputs],
        "outputs": [dataset(one) if isinstance(one, str) else one for one in outputs],
    }


def model(name, columns, keys="", types=None, at=0, **facets):
    """`columns` maps each to its origins, written as in "a.x hash:b.y". `keys` is written the same way."""

    def fields(text):
        parts = [(use, *origin.rsplit(".", 1)) for use, _, origin in (one.rpartition(":") for one in text.split())]
        return [
            {"namespace": NAMESPACE, "name": table, "field": column, "transformations": [USES[use]]}
            for use, table, column in parts
        ]

    lineage = {"fields": {one: {"inputFields": fields(text)} for one, text in columns.items()}, "dataset": fields(keys)}
    inputs = sorted({one["name"] for one in fields(" ".join([*columns.values(), keys]))})
    output = dataset(name, dict.fromkeys(columns, "integer") | (types or {}), columnLineage=lineage, **facets)
    return event(name, inputs, [output], at=at)


def exposure(name, owner):
    return {"dbt_exposures": {"exposures": [{"unique_id": f"exposure.shop.{name}", "owners": [owner]}]}}


def write(file, events):
    file.write_text("".join(json.dumps(one) + "\n" for one in events))
    return file


def cli(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def impact(*arguments):
    """The results of `impact --json`, by "name.column" or "name"."""
    result = cli("impact", *arguments, "--json")
    assert result.exit_code == 0, result.output
    return {label(one): one for one in json.loads(result.stdout)}


def label(found):
    return ".".join(filter(None, (found["name"], found["column"])))


def diff(*arguments):
    """The exit code, each change with the set of what it breaks, and the whole answer."""
    result = cli("diff", *arguments, "--format", "json")
    assert result.exit_code in (0, 1), result.output
    answer = json.loads(result.stdout)
    changes = {f"{one['change']} {label(one)}": set(map(label, one["breaks"])) for one in answer["changes"]}
    return result.exit_code, changes, answer
