"""Starts whenever another DAG has built the model daily_sales, and its tests have passed."""

from datetime import datetime

from airflow.providers.common.compat.sdk import DAG, task

from airflow_dql_lineage import dbt_asset

with DAG(
    "bakery_report",
    schedule=[dbt_asset("daily_sales", project="bakery", target="dev")],
    start_date=datetime(2025, 1, 1),
    doc_md=__doc__,
):

    @task
    def report() -> None:
        print("daily_sales is fresh.")

    report()
