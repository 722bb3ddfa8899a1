import datetime
import json
import random
import uuid

import pytest
from openlineage.client.event_v2 import RunState
from openlineage.client.facet_v2 import RunFacet, schema_dataset
from openlineage.client.serde import Serde

from airflow_dql_lineage.delivery.serialise import serialise
from tests.delivery.events import event

LEAVES = [
    None,
    "",
    "ü\n\ud800",
    0,
    1.5,
    False,
    RunState.FAIL,
    datetime.date(2026, 1, 2),
    uuid.UUID(int=1),
    object(),
    {1},
]


def anything(dice, depth):
    if depth == 0 or dice.random() < 0.2:
        return dice.choice(LEAVES)
    items = [anything(dice, depth - 1) for _ in range(dice.randrange(4))]
    field = schema_dataset.SchemaDatasetFacetFields(name=None, fields=items or None)
    return dice.choice([items, tuple(items), {f"k{n}": item for n, item in enumerate(items)}, field])


@pytest.mark.parametrize("seed", range(5))
def test_the_stored_json_is_the_clients(seed):
    dice, emitted = random.Random(seed), event("job", parent="task")
    for _ in range(100):
        emitted.run.facets["any"] = anything(dice, 4)
        emitted.run.facets["more"] = RunFacet().with_additional_properties(extra=anything(dice, 2))
        assert json.loads(serialise(emitted)[1]) == json.loads(Serde.to_json(emitted))
