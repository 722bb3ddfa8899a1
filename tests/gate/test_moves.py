"""A move to another schema or database is told from another environment's names."""

import pytest

from airflow_dql_lineage.gate.moves import moved
from airflow_dql_lineage.lineage.manifest import Manifest

OWN_RULE = {"macro.shop.generate_schema_name": {"name": "generate_schema_name", "package_name": "shop"}}


def moved_among(nodes, macros=None, **more):
    """Each node is written as "schema before, schema now, its config"."""
    found, places = {}, []
    for name, text in zip("abcd", nodes, strict=False):
        was, now, *custom = text.split()
        settings = {"schema": custom[0] if custom else None}
        found[name] = {"resource_type": "model", "database": "db", "schema": now, "config": settings}
        places.append((name, "DB", was.upper()))
    found["a"] |= more
    return "".join(sorted(moved(places, Manifest({"metadata": {}, "nodes": found, "macros": macros}))))


@pytest.mark.parametrize(
    ("nodes", "macros", "expected"),
    [
        (["prod prod_fin fin", "prod prod"], None, "a"),
        (["prod ci_fin fin", "prod ci", "prod_raw ci_raw raw"], None, "a"),
        (["prod_fin ci", "prod ci", "prod ci"], None, "a"),
        (["prod_mart ci_fin fin", "prod_mart ci_fin fin"], None, "ab"),
        (["prod ci", "prod_fin ci_fin fin"], None, ""),
        (["mart fin fin", "raw raw raw", "prod ci"], OWN_RULE, "a"),
        (["mart prod", "prod prod"], OWN_RULE, "a"),
        (["fin ci fin", "raw ci raw", "prod ci"], OWN_RULE, ""),
        (["dev fin fin", "dev raw raw", "dev prod"], OWN_RULE, ""),
        (["prod ci", "prod prod prod", "raw raw raw"], OWN_RULE, ""),
    ],
)
def test_schemas(nodes, macros, expected):
    assert moved_among(nodes, macros) == expected


@pytest.mark.parametrize(
    ("more", "expected"),
    [
        ({"raw_code": "{{ config(schema='fin', tags=[]) }}"}, "a"),
        ({"raw_code": "{{ config(schema='mart' if target.name == 'prod' else 'fin') }}"}, ""),
        ({"raw_code": "{{ config(schema=ours()) }}"}, ""),
        ({"unrendered_config": {"schema": "{{ env_var('SCHEMA') }}"}}, ""),
    ],
)
def test_a_config_that_can_differ_by_environment_shows_no_move(more, expected):
    assert moved_among(["prod_mart prod_fin fin", "prod prod"], **more) == expected


def test_a_database_and_a_snapshots_own_schema():
    assert moved_among(["prod ci"], database="vault", config={"database": "vault"}) == "a"
    assert moved_among(["prod ci"], database="other") == ""
    assert moved_among(["history kept", "prod ci"], OWN_RULE, config={"target_schema": "kept"}) == "a"
