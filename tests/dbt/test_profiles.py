import pytest
import yaml

from airflow_dql_lineage.dbt.profiles import LogFilter, find_profiles_file


@pytest.mark.parametrize(
    ("profile", "env"),
    [
        ("password: s3cret-value", {}),
        ("password: s3cret-value  # rotated in May", {}),
        ("pass: 's3cret-value'", {}),
        ('"password": "s3cret-value"\r\n', {}),
        ("dev: {user: app, password: s3cret-value, port: 5432}", {}),
        ("password: &shared s3cret-value", {}),
        ("word: &shared s3cret-value\ndev: {password: *shared}", {}),
        ("word: &shared\n  s3cret-value\npassword: *shared", {}),
        ("base: &base {password: s3cret-value, again: *base}\ndev: {<<: *base}", {}),
        ("password: !!str s3cret-value", {}),
        ("password: !!str &shared 's3cret-value'", {}),
        ("password:\n  s3cret-value\nuser: app", {}),
        ("password:  # rotated in May\r\n  's3cret-value'\r\nuser: app", {}),
        ("password: >-\n  s3cret-value\nuser: app", {}),
        ('password: "s3cret\\x2dvalue"', {}),
        ("secrets:\n  - type: s3\n    secret:\n      s3cret-value", {}),
        ("password:\n  \"{{ env_var('X') }}\"", {"X": "s3cret-value"}),
        ("private_key_passphrase: s3cret-value", {}),
        ("s3_secret_access_key: s3cret-value", {}),
        ("private_key: |\n    -----BEGIN KEY-----\n    s3cret-value\nuser: app", {}),
        ("path: md:shop?motherduck_token=s3cret-value&saas_mode=true", {}),
        ("path: postgresql://app:s3cret-value@db/shop", {}),
        ("password: \"{{ env_var('X') }}\"", {"X": "s3cret-value"}),
        ("password: \"{{ env_var('X', 's3cret-value') }}\"", {}),
        ("path: \"{{ env_var('X') }}\"", {"X": "md:shop?motherduck_token=s3cret-value"}),
        ("", {"DBT_ENV_SECRET_X": "s3cret-value"}),
        ("", {"motherduck_token": "s3cret-value"}),
    ],
)
@pytest.mark.parametrize("damage", ["", "broken: [\n"])
def test_a_credential_is_masked(profile, env, damage):
    assert LogFilter(damage + profile, env).clean("refused s3cret-value for app") == "refused *** for app"


@pytest.mark.parametrize(
    "password", ["*s3cret-value", "!s3cret-value", "'s3cret-value", "@s3cret-value", "{s3cret-value"]
)
def test_a_password_that_breaks_the_file_is_not_in_the_parsers_error(password):
    profile = f"dev:\n  password: {password}\n  user: app\n"
    with pytest.raises(yaml.YAMLError) as raised:
        yaml.safe_load(profile)
    assert "s3cret" in str(raised.value)
    assert "s3cret" not in LogFilter(profile, {}).mask(str(raised.value))


def test_a_credential_set_for_dbt_is_masked():
    env = {"API_TOKEN": "s3cret-value"}
    assert LogFilter("", env, env).clean("s3cret-value") == "***"


def test_other_values_are_left_alone():
    profile = "user: analyst\nprivate_key_path: /keys/a.p8\ndev: {password: s3cret-value, schema: 'finance'}"
    profile += "\nsecrets: [{type: s3, region: eu-west-1}]"
    line = "eu-west-1 analyst false finance /keys/a.p8 /home"
    assert LogFilter(profile, {"TOKENIZERS_PARALLELISM": "false", "PWD": "/home"}).clean(line) == line


def test_only_lines_quoted_from_the_profile_are_dropped():
    log_filter = LogFilter("shop:\n   pw: x\n", {})
    assert log_filter.clean("  2  |    pw: x") is None
    assert log_filter.clean("  2  | models:") == "  2  | models:"


def test_profiles_are_found_in_dbts_order(tmp_path):
    files = [tmp_path / folder / "profiles.yml" for folder in ("named", "project", ".dbt")]
    for file in files:
        file.parent.mkdir()
        file.touch()
    project, env = tmp_path / "project", {"HOME": str(tmp_path)}
    assert find_profiles_file(None, project, env | {"DBT_PROFILES_DIR": str(tmp_path / "named")}) == files[0]
    assert find_profiles_file(None, project, env) == files[1]
    files[1].unlink()
    assert find_profiles_file(None, project, env) == files[2]
