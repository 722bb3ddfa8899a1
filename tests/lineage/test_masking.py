"""The masker alone, and which names a project's files let it mask."""

import json
import random
from copy import deepcopy
from urllib.parse import quote_plus

import duckdb
import pytest
from jinja2 import Template
from openlineage.client.event_v2 import InputDataset
from openlineage.client.facet_v2 import schema_dataset
from openlineage.client.serde import Serde

from airflow_dql_lineage.dbt.env_vars import env_var_calls
from airflow_dql_lineage.dbt.profiles import LogFilter
from airflow_dql_lineage.dbt.runner import DbtRunner
from airflow_dql_lineage.dbt.secrets import ProjectSecrets
from airflow_dql_lineage.lineage.facets import DbtSkippedRunFacet, SkippedRelation
from airflow_dql_lineage.lineage.masking import Masker
from tests.support.dbt import invocation
from tests.support.projects import write_project


def table(name="t", column="c", kind="int", namespace="postgres://db:5432"):
    fields = [schema_dataset.SchemaDatasetFacetFields(column, kind)]
    return InputDataset(namespace, name, facets={"schema": schema_dataset.SchemaDatasetFacet(fields)})


def sent_type(kind):
    return Masker().apply(table(kind=kind)).facets["schema"].fields[0].type


@pytest.mark.parametrize(
    ("kind", "sent"),
    [
        ("enum('a','b')", "enum"),
        ("set('a','it''s')", "set"),
        (r"Nullable(Enum8('a\') b' = 1, 'c' = -2))", "Nullable(Enum8)"),
        ("Tuple(a Enum16('x' = 1), b Decimal(9, 2))", "Tuple(a Enum16, b Decimal(9, 2))"),
        ("Enum(categories=['a', 'b'])", "Enum"),
        ("ENUM('cut off", "ENUM"),
        ("STRUCT(enum VARCHAR(3), offset_set INT)", "STRUCT(enum VARCHAR(3), offset_set INT)"),
    ],
)
def test_enums_of_other_warehouses(kind, sent):
    assert sent_type(kind) == sent


def test_whatever_an_enum_holds_its_type_is_the_same():
    chance = random.Random(1)
    with duckdb.connect() as database:
        for _ in range(100):
            values = {"".join(chance.choices("a'\\\"(), =1\n", k=chance.randint(0, 6))) for _ in range(3)}
            enum = "enum({})".format(", ".join("'{}'".format(value.replace("'", "''")) for value in sorted(values)))
            (kind,) = database.execute(f"select typeof(null::struct(a {enum}[], b map({enum}, int)))").fetchone()
            assert sent_type(kind) == "STRUCT(a ENUM[], b MAP(ENUM, INTEGER))"


def test_what_is_given_is_not_changed_and_plain_dicts_are_masked_alike():
    masker = Masker(lambda text: text.replace("analytics", "***"))
    given = table("analytics", "f('analytics')", 'STRUCT("a b" INT, analytics_id INT, "f(\'analytics\')" INT)')
    before = deepcopy(given)
    masked = Serde.to_dict(masker.apply(given))
    assert given == before
    assert masked["name"] == "analytics"
    assert masked["facets"]["schema"]["fields"][0]["name"] == "f('***')"
    assert masked["facets"]["schema"]["fields"][0]["type"] == 'STRUCT("a b" INT, analytics_id INT, "f(\'***\')" INT)'
    as_dicts = InputDataset(given.namespace, given.name, facets=Serde.to_dict(given)["facets"])
    assert Serde.to_dict(masker.apply(as_dicts)) == masked


THROUGH_MACRO = {"macros/m.sql": "{% macro m(n) %}{{ env_var(n) }}{% endmacro %}", "models/a.sql": "{{ m('X') }}"}
ALIAS = {"models/a.sql": "{{ config(alias='t_' ~ env_var('X')) }}"}


@pytest.mark.parametrize(
    ("profile", "files", "secret", "sent"),
    [
        ("password: \"{{ env_var('X') }}\"", {}, "falcon", "t_falcon"),
        ("password: \"{{ env_var('X') }}\"", ALIAS, "falcon", "t_***"),
        ("password: \"{{ env_var('X') }}\"", {**ALIAS, "models/t_falcon.sql": ""}, "falcon", "t_falcon"),
        ("password: \"{{ env_var('X') }}\"", {**ALIAS, "target/a.sql": "t_falcon"}, "falcon", "t_***"),
        ("password: \"{{ env_var('X') }}\"", {"models/a.sql": "-- {{ env_var('X') }}"}, "falcon", "t_falcon"),
        ("password: falcon", ALIAS, "falcon", "t_falcon"),
        ("password: falcon_9", ALIAS, "falcon_9", "t_***"),
        ("{password: falcon_9, dbname: \"{{ env_var('X') }}\"}", {}, "falcon_9", "t_falcon_9"),
        ("password: falcon_9", {"models/a.sql": "select t_falcon_9"}, "falcon_9", "t_falcon_9"),
        ("password: \"{{ env_var(var='X') }}\"", {"models/a.sql": "{{ env_var(var='X') }}"}, "falcon", "t_***"),
        ("password: \"{{ env_var('X') }}\"", THROUGH_MACRO, "falcon", "t_***"),
        (
            "password: \"{{ env_var('X') }}\"",
            {"dbt_packages/p/dbt_project.yml": "macro-paths: [m]", "dbt_packages/p/m/a.sql": "{{ env_var('X') }}"},
            "falcon",
            "t_***",
        ),
    ],
)
def test_a_name_is_masked_only_if_the_project_can_have_built_it(tmp_path, profile, files, secret, sent):
    secrets = ProjectSecrets(LogFilter(profile, {"X": secret}), write_project(tmp_path, files))
    assert secrets.in_name(f"t_{secret}") == sent
    assert secrets.in_name(f"t_{secret}".upper()) == sent.upper()


def test_a_secret_that_only_airflow_knows_is_masked_in_any_spelling(tmp_path):
    def airflow(text):
        return text.replace("it's-Mine", "***")

    secrets = ProjectSecrets(LogFilter("", {}), write_project(tmp_path, {}), None, {"v": "a it's-Mine"}, airflow)
    assert secrets.in_text("MD5('IT''S-MINE') it%27s-Mine it_s_Mine") == "MD5('***') *** ***"
    assert secrets.in_name("t_it_s_mine") == "t_***"


def test_a_variable_that_dbt_never_reads_is_no_secret(tmp_path):
    env = {"SECRETS_DIR": "/opt/data", "HASH_SECRET": "pepper-1"}
    project = write_project(tmp_path, {"macros/a.sql": "{{ env_var('HASH_SECRET') }}"})
    assert ProjectSecrets(LogFilter("", env), project).in_text("/opt/data pepper-1") == "/opt/data ***"


def test_a_secret_host_leaves_a_namespace_that_marquez_takes(tmp_path):
    profile = "{type: postgres, password: postgres, host: \"{{ env_var('DBT_ENV_SECRET_HOST') }}\"}"
    secrets = ProjectSecrets(LogFilter(profile, {"DBT_ENV_SECRET_HOST": "DB.internal"}), write_project(tmp_path, {}))
    masked = Masker.of(secrets).apply(table("postgres.public.t", namespace="postgres://db.internal:5432"))
    assert (masked.namespace, masked.name) == ("postgres://=2A=2A=2A:5432", "postgres.public.t")
    assert "internal" not in json.dumps(Serde.to_dict(masked))


def test_a_skipped_relation_is_named_as_its_dataset_would_be():
    masker = Masker(in_name=lambda text: text.replace("hush", "***"))
    built = table("hush.orders", namespace="postgres://hush:5432")
    skipped = SkippedRelation("model.shop.hush", built.namespace, built.name, ["source.shop.hush.raw"])
    [sent] = masker.facets({"dbt_skipped": DbtSkippedRunFacet("id", [], [skipped])})["dbt_skipped"].relations
    assert (sent.namespace, sent.name) == (masker.apply(built).namespace, masker.apply(built).name)
    assert "hush" not in repr(sent)


def test_env_var_with_keywords():
    text = "env_var(var='A') env_var(var='B', default='b') env_var(default='c', var='C') env_var(name)"
    assert [call[:3] for call in env_var_calls(text)] == [
        ("A", True, None),
        ("B", False, "b"),
        ("C", False, "c"),
        (None, False, None),
    ]


def test_a_token_of_the_shell_that_a_macro_reads_is_a_secret(tmp_path):
    project = write_project(tmp_path, THROUGH_MACRO | {"models/a.sql": "{{ m('API_TOKEN') }}"})
    secrets = ProjectSecrets(LogFilter("", {"API_TOKEN": "x7Kq2", "SECRETS_DIR": "/opt/data"}), project)
    assert secrets.in_name("/opt/data/k_x7kq2") == "/opt/data/k_***"


@pytest.mark.parametrize("written", [dict, json.dumps])
def test_credentials_in_vars(tmp_path, written):
    nested = {"db": [{"password": 918273, "host": "north"}], "secrets": {"a": ["heron"]}}
    variables = written({"api_token": "falcon", "max_tokens": 10000, "url": "https://me:pw-123@h", **nested})
    project = write_project(tmp_path, {"models/a.sql": "{{ config(alias='t_' ~ var('api_token')) }}"})
    secrets = ProjectSecrets(LogFilter("", {}), project, None, variables)
    text, masked = "falcon 918273 heron pw-123 north 10000", "*** *** *** *** north 10000"
    assert secrets.in_text(text) == LogFilter("", {}, dbt_vars=variables).mask(text) == masked
    assert secrets.in_name("t_falcon.t_heron") == "t_***.t_heron"


def test_a_macros_secret_arguments_are_masked_in_names(tmp_path):
    project = write_project(tmp_path, {"models/a.sql": "select 1 as id"})
    run = invocation(project, "run-operation", macro_args={"token": "f4lc0n", "id": "x7Kq2", "table": "orders"})
    secrets = ProjectSecrets.of(DbtRunner(run, print))
    secrets.also_mask = lambda text: text.replace("x7Kq2", "***")
    assert secrets.in_name("orders_f4lc0n.k_x7kq2") == "orders_***.k_***"


def test_an_encoded_secret():
    secret = "a/b c\"<é'\\9"
    text = Template("{{ s | urlencode }} {{ s | tojson }} {{ {'k': s} | urlencode }} ").render(s=secret)
    text += f"{quote_plus(secret)} {json.dumps(secret)}"
    assert ProjectSecrets(LogFilter("", {"DBT_TOKEN": secret})).in_text(text) == '*** "***" k=*** *** "***"'


def test_a_secret_that_the_warehouse_cut_short():
    token = "ab.c" + "0123456789" * 7
    masker = Masker.of(ProjectSecrets(LogFilter("", {"DBT_TOKEN": token})))
    for start in ("k_", "é" * 20, "a b/"):
        cut = (start + token).encode()[:63].decode()
        masked = masker.apply(table(f"db.{cut}.t", cut))
        assert (masked.name, masked.facets["schema"].fields[0].name) == (f"db.{start}***.t", f"{start}***")
    assert masker.apply(table("ab.c0123")).name == "ab.c0123"


def test_a_quoted_alias_stays_though_it_holds_the_password(tmp_path):
    sql = """select 1 as "analytics (EUR)", 2 as `Analytics/day`, md5('analytics')"""
    masker = Masker.of(
        ProjectSecrets(LogFilter("password: analytics", {}), write_project(tmp_path, {"models/a.sql": sql}))
    )
    names = ["analytics (EUR)", "analytics/day", "md5('analytics')"]
    sent = [masker.apply(table(column=name)).facets["schema"].fields[0].name for name in names]
    assert sent == ["analytics (EUR)", "analytics/day", "md5('***')"]
