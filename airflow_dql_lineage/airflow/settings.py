"""One accessor for each setting in `[dql_lineage]`. The outbox reads `delivery_timeout` itself."""

import os
from pathlib import Path
from typing import Any

from airflow.providers.common.compat.sdk import conf

from airflow_dql_lineage.airflow.provider_info import SECTION


def _in_airflow_home(folder: str) -> Path:
    return Path(os.environ.get("AIRFLOW_HOME", "~/airflow"), SECTION, folder).expanduser().absolute()


def outbox() -> str:
    return conf.get(SECTION, "outbox", fallback=None) or str(_in_airflow_home("outbox"))


def cache_dir() -> Path:
    configured = conf.get(SECTION, "cache_dir", fallback=None)
    return Path(configured).expanduser().absolute() if configured else _in_airflow_home("cache")


def include_sql() -> bool:
    return bool(conf.getboolean(SECTION, "include_sql", fallback=False))


def dataset_names() -> Any:
    return conf.getjson(SECTION, "dataset_names", fallback=None) or {}


def task_datasets() -> bool:
    return bool(conf.getboolean(SECTION, "task_datasets", fallback=False))
