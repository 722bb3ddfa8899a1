"""Writes what the client's file transport would on a local disk, but each event whole or not at all."""

import fcntl
import os
import stat
from contextlib import suppress
from pathlib import Path

from openlineage.client.serde import Serde
from openlineage.client.transport.file import FileTransport, LocalFileHandler

from airflow_dql_lineage.delivery.client_versions import local_path
from airflow_dql_lineage.delivery.errors import Blame, DeliveryError, describe
from airflow_dql_lineage.delivery.serialise import revive


def is_local(transport: FileTransport) -> bool:
    return isinstance(transport._file_handler, LocalFileHandler)


class FileSender:
    def __init__(self, transport: FileTransport) -> None:
        self._transport = transport

    def send(self, body: bytes) -> None:
        config, event = self._transport.config, revive(body)
        path = local_path(self._transport._get_file_path(event))
        text = Serde.to_json(event, indent=2 if config.debug_mode and not config.append else None)
        try:
            _append(path, f"{text}\n".encode())
        except OSError as error:
            with suppress(OSError):
                if not config.append and not path.stat().st_size:
                    path.unlink()
            raise DeliveryError(describe(error), Blame.RECEIVER) from None

    def close(self) -> None:
        """Do nothing, since no file stays open."""


def _append(path: Path, line: bytes) -> None:
    """Add a line, or take back the part that was written. The next event would run on from it, and be lost too."""
    with path.open("ab", buffering=0) as file:
        is_on_disk = stat.S_ISREG(os.fstat(file.fileno()).st_mode)  # And not a pipe, as /dev/stdout may be.
        fcntl.flock(file, fcntl.LOCK_EX)
        start, written = os.fstat(file.fileno()).st_size, 0
        try:
            if is_on_disk and start and _ends_in_torn_line(path):
                line = b"\n" + line
            while written < len(line):
                written += file.write(line[written:])
            if is_on_disk:
                os.fsync(file.fileno())
        except OSError:
            # Unless a writer that takes no lock has added a line since.
            if is_on_disk and os.fstat(file.fileno()).st_size == start + written:
                file.truncate(start)
            raise
        finally:
            fcntl.flock(file, fcntl.LOCK_UN)  # Closing is not enough: a fork made meanwhile shares the lock.


def _ends_in_torn_line(path: Path) -> bool:
    """Whether another writer stopped halfway. A file that we may only write to does not tell."""
    with suppress(PermissionError), path.open("rb") as file:
        file.seek(-1, os.SEEK_END)
        return file.read(1) != b"\n"
    return False
