"""Run dbt from Airflow, and get right lineage in any OpenLineage catalog."""
