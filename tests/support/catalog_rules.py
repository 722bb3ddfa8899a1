"""What DataHub and OpenMetadata ask of an event under their default settings. It is read from their source.

DataHub: `OpenLineageToDataHub`, `TupleKey` and `UrnValidationUtil`.
OpenMetadata: the JSON Schemas of its OpenLineage API, and `OpenLineageMapper`.
An event that breaks a rule is refused, or loses a dataset or its column lineage.
"""

import re
from itertools import accumulate
from urllib.parse import quote_plus

KNOWN_TO_DATAHUB = re.compile(r"https://github\.com/(OpenLineage/OpenLineage/.*/.*|apache/airflow/.*)")
# What java.net.URI takes.
URI = re.compile(r"([A-Za-z0-9_!.~'()*,;:$&+=?/@#-]|%[0-9A-Fa-f]{2}|[^\x00-\xa0\s])+")
TIME = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d{1,9})?(Z|[+-]\d\d:\d\d)")
UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
REQUIRED = {"eventTime", "producer", "schemaURL", "run", "job"}
LONGEST_URN = 512


def datasets(event):
    return [*event["inputs"], *event["outputs"]]


def facets(event, name=None):
    parts = [event["run"], event["job"], *datasets(event)]
    holders = [part.get(kind, {}) for part in parts for kind in ("facets", "inputFacets", "outputFacets")]
    return [facet for holder in holders for key, facet in holder.items() if name in (None, key)]


def traced(event):
    return [pair for facet in facets(event, "columnLineage") for pair in facet["fields"].items()]


def sources(event):
    return [source for _, lineage in traced(event) for source in lineage.get("inputFields", ())]


def is_urn_part(text):
    """Brackets pair up, and no comma stands outside them."""
    depths = list(accumulate((letter == "(") - (letter == ")") for letter in text))
    commas = [depth for letter, depth in zip(text, depths, strict=True) if letter == ","]
    return bool(text) and min(depths) >= 0 and depths[-1] == 0 and all(commas)


def datahub_takes_only_these_states(event):
    return event.get("eventType") in ("START", "RUNNING", "COMPLETE", "FAIL", "ABORT")


def datahub_finds_the_orchestrator(event):
    engines = [facet.get("name") for facet in facets(event, "processing_engine")]
    return any(engines) or KNOWN_TO_DATAHUB.fullmatch(event["producer"])


def datahub_finds_the_parents_orchestrator(event):
    return all(KNOWN_TO_DATAHUB.fullmatch(facet["_producer"]) for facet in facets(event, "parent"))


def datahub_reads_a_datasets_place_as_a_uri(event):
    return all(
        URI.fullmatch(f"{one['namespace']}/{one['name']}") for one in datasets(event) if "://" in one["namespace"]
    )


def datahub_puts_names_into_urns(event):
    job = event["job"]
    columns = [*(name for name, _ in traced(event)), *(source["field"] for source in sources(event))]
    names = [job["namespace"], job["name"], *(one["name"] for one in datasets(event))]
    return all(map(is_urn_part, [*names, *columns]))


def datahub_limits_a_urns_length(event):
    job = event["job"]
    flow = f"urn:li:dataFlow:(airflow,{job['name'].partition('.')[0]},{job['namespace']})"
    urns = [f"urn:li:dataset:(urn:li:dataPlatform:snowflake,{one['name']},PROD)" for one in datasets(event)]
    return all(len(quote_plus(urn)) <= LONGEST_URN for urn in (f"urn:li:dataJob:({flow},{job['name']})", *urns))


def openmetadata_takes_no_other_keys(event):
    return REQUIRED <= event.keys() <= REQUIRED | {"eventType", "inputs", "outputs"}


def openmetadata_traces_columns_only_to_listed_inputs(event):
    listed = {(one["namespace"], one["name"]) for one in event["inputs"]}
    return all((source["namespace"], source["name"]) in listed for source in sources(event))


def openmetadata_needs_each_facets_main_field(event):
    needed = {"errorMessage": "message", "sql": "query", "parent": "job"}
    owners = [owner for facet in facets(event, "ownership") for owner in facet["owners"]]
    has_fields = all(key in facet for name, key in needed.items() for facet in facets(event, name))
    return has_fields and all("name" in owner for owner in owners)


def both_take_a_symlink_for_the_datasets_name(event):
    return not facets(event, "symlinks")


def both_need_a_type_for_each_column(event):
    return all({"name", "type"} <= field.keys() for facet in facets(event, "schema") for field in facet["fields"])


def both_need_a_list_of_sources_for_each_column(event):
    return all("inputFields" in lineage for _, lineage in traced(event))


def both_parse_times_with_a_zone(event):
    nominal = [time for facet in facets(event, "nominalTime") for key, time in facet.items() if key[0] != "_"]
    return all(map(TIME.fullmatch, [event["eventTime"], *nominal]))


def both_parse_run_ids(event):
    return all(UUID.fullmatch(run["runId"]) for run in (event["run"], *(one["run"] for one in facets(event, "parent"))))


def both_parse_uris(event):
    signatures = [facet[key] for facet in facets(event) for key in ("_producer", "_schemaURL")]
    places = [facet["uri"] for facet in facets(event, "dataSource")]
    return all(map(URI.fullmatch, [event["producer"], event["schemaURL"], *signatures, *places]))


RULES = [rule for name, rule in list(globals().items()) if name.startswith(("datahub_", "openmetadata_", "both_"))]


def broken_rules(event):
    return [rule.__name__ for rule in RULES if not rule(event)]
