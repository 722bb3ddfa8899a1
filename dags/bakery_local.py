"""Builds a dbt project with the dbt that is installed beside Airflow, and reports the DQL project that reads it.

There is no lineage code to write.
"""

from datetime import datetime

from airflow.providers.common.compat.sdk import DAG

from airflow_dql_lineage import DbtBuildOperator, DqlSnapshotOperator

with DAG("bakery_local", schedule="@once", start_date=datetime(2025, 1, 1), doc_md=__doc__):
    build = DbtBuildOperator(task_id="build", project_dir="dbt/bakery")
    snapshot = DqlSnapshotOperator(
        task_id="snapshot", manifest="dql/bakery/dql-manifest.json", project_dir="dbt/bakery"
    )

    build >> snapshot
