"""The `dql-lineage` command."""
