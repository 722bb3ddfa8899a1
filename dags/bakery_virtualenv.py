"""Runs a dbt project step by step in a virtual environment, which the first task builds and the others reuse."""

from datetime import datetime

from airflow.providers.common.compat.sdk import DAG

from airflow_dql_lineage import DbtRunOperator, DbtSeedOperator, DbtSnapshotOperator, DbtTestOperator, ProfileConfig

with DAG(
    "bakery_virtualenv",
    schedule=None,
    start_date=datetime(2025, 1, 1),
    doc_md=__doc__,
    default_args={
        "project_dir": "dbt/bakery",
        "profile_config": ProfileConfig(profile_name="bakery", target_name="dev"),
        "execution_mode": "virtualenv",
        "py_requirements": ["dbt-duckdb"],
    },
):
    (
        DbtSeedOperator(task_id="seed")
        >> DbtSnapshotOperator(task_id="snapshot")
        >> DbtRunOperator(task_id="run")
        >> DbtTestOperator(task_id="test")
    )
