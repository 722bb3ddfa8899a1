"""dbt artifacts to lineage, dataset names, and lineage to events."""
