"""OpenLineage events to a graph, and questions about it: impact, diff and the report."""
