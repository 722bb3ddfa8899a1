"""The version, and the name under which we sign events."""

__version__ = "0.1.0"

PRODUCER = f"urn:airflow-dql-lineage:{__version__}"
