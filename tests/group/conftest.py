import pytest


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("AIRFLOW__DQL_LINEAGE__CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("CASE_DB", str(tmp_path / "warehouse.duckdb"))
