"""dbt's graph as a layout of tasks, and the cache of that layout."""
