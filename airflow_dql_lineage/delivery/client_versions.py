"""What differs between the versions of OpenLineage's client, of which Airflow's constraints pin one."""

from pathlib import Path
from typing import Any

from openlineage.client.transport.file import LocalFileHandler
from openlineage.client.transport.http import HttpTransport


def client_certificate(transport: HttpTransport) -> Any:
    """The certificate as requests takes it, or None. Older clients have no setting for one."""
    return getattr(transport, "cert", None)


def local_path(location: str) -> Path:
    """The file that the file transport would open. Older clients take the location as it is written."""
    return Path(getattr(LocalFileHandler, "_to_local_path", str)(location))
