"""Lineage for Python steps: the emitter, and the datasets of plain SQL."""
