"""Runs dbt as a plain program, for any dbt that our driver cannot live in: dbt 2, a shim or a wrapper."""

# Set for the program, so that a DAG file can tell that dbt is importing it.
INSIDE_PROGRAM = "DQL_LINEAGE_INSIDE_DBT"
