"""What can go wrong in reading events and asking about them."""

from airflow_dql_lineage.errors import DqlLineageError


class EventFileError(DqlLineageError):
    """A file or folder cannot be read, or holds no events."""


class UnknownNameError(DqlLineageError):
    """A name fits no table, column or tag, or more than one."""


class ReportError(DqlLineageError):
    """The report cannot be written."""
