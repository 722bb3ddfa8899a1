import pytest

from airflow_dql_lineage.urls import passwords_in, place_of, without_credentials


@pytest.mark.parametrize(
    ("url", "bare", "passwords"),
    [
        ("s3://key:se/cret@bucket/a@b?signature=x", "s3://bucket/a@b", ["se/cret"]),
        ("postgres://ann:p@ss@db:5432/shop", "postgres://db:5432/shop", ["p@ss"]),
        ("https://host:8080/a@b", "https://host:8080/a@b", []),
        ("abfss://container@account/x", "abfss://container@account/x", []),
        ("abfss://ann:secret@account/x", "abfss://account/x", ["secret"]),
    ],
)
def test_credentials_go_and_the_path_stays(url, bare, passwords):
    assert (without_credentials(url), passwords_in(url)) == (bare, passwords)


@pytest.mark.parametrize("user", ["key:7/abc", "k:p@ss/word", "ann:pass word"])
def test_a_place_that_is_shown_has_nothing_that_could_be_a_credential(user):
    assert place_of(f"s3://{user}@bucket/x?signature=y") == "s3://bucket/x"
