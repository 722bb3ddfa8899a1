"""Run dbt from Airflow, and get right lineage in any OpenLineage catalog.

Names load on first use, so that parsing a DAG file imports neither dbt nor sqlglot.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from airflow_dql_lineage.version import __version__ as __version__

if TYPE_CHECKING:
    from airflow_dql_lineage.airflow.extractor import DbtExtractor as DbtExtractor
    from airflow_dql_lineage.airflow.operators import DbtBuildOperator as DbtBuildOperator
    from airflow_dql_lineage.airflow.operators import DbtRunOperator as DbtRunOperator
    from airflow_dql_lineage.airflow.operators import DbtSeedOperator as DbtSeedOperator
    from airflow_dql_lineage.airflow.operators import DbtSnapshotOperator as DbtSnapshotOperator
    from airflow_dql_lineage.airflow.operators import DbtSourceFreshnessOperator as DbtSourceFreshnessOperator
    from airflow_dql_lineage.airflow.operators import DbtTestOperator as DbtTestOperator
    from airflow_dql_lineage.dbt.config import ExecutionMode as ExecutionMode
    from airflow_dql_lineage.dbt.config import ProfileConfig as ProfileConfig
    from airflow_dql_lineage.delivery import OutboxTransport as OutboxTransport
    from airflow_dql_lineage.errors import DqlLineageError as DqlLineageError
    from airflow_dql_lineage.lineage.identity import Dataset as Dataset

_MODULES = {
    "Dataset": "lineage.identity",
    "DbtBuildOperator": "airflow.operators",
    "DbtExtractor": "airflow.extractor",
    "DbtRunOperator": "airflow.operators",
    "DbtSeedOperator": "airflow.operators",
    "DbtSnapshotOperator": "airflow.operators",
    "DbtSourceFreshnessOperator": "airflow.operators",
    "DbtTestOperator": "airflow.operators",
    "DqlLineageError": "errors",
    "ExecutionMode": "dbt.config",
    "OutboxTransport": "delivery",
    "ProfileConfig": "dbt.config",
}

__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted([*globals(), *_MODULES])
