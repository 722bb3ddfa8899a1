"""Runs a dbt project with a task for each model, seed and snapshot, and tests each before anything reads it."""

from datetime import datetime

from airflow.providers.common.compat.sdk import DAG

from airflow_dql_lineage import DbtTaskGroup, ProjectConfig

# A DuckDB file takes one writer at a time.
with DAG("bakery_group", schedule=None, start_date=datetime(2025, 1, 1), max_active_tasks=1, doc_md=__doc__) as dag:
    DbtTaskGroup("bakery", project_config=ProjectConfig("dbt/bakery"))
