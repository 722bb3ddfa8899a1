"""The few file operations that the outbox needs, on a disk and on an object store."""

import fcntl
import os
import secrets
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, wait
from contextlib import AbstractContextManager, contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import Any, Protocol, TypeVar

from airflow_dql_lineage.delivery.errors import OutboxError
from airflow_dql_lineage.disk import private_folder, write_atomically

T = TypeVar("T")

STORE_TIMEOUT = 4.0  # Leaves a listener hook time to send the event that could not be stored.
LISTING_TIMEOUT = 120.0
STORE_REST = 60.0
ABANDONED_AFTER = 3600.0
CLOCK_SKEW = 300.0  # A claim that expires later than this explains was made before the clock was set back.


class ClaimedError(Exception):
    """Another sender is sending this event."""


class Folder(Protocol):
    """A place for files, named by relative paths. A missing file raises FileNotFoundError, except in `remove`."""

    def names(self, *, quickly: bool = False) -> list[str]:
        """List the folder. With `quickly`, an object store gets only a moment to answer."""

    def read(self, name: str) -> bytes: ...

    def write(self, name: str, data: bytes) -> None:
        """Write a file so that readers see all of it or none."""

    def sync(self, names: Iterable[str]) -> None:
        """Make these files outlast a power cut."""

    def move(self, name: str, new_name: str) -> None: ...

    def remove(self, name: str) -> None: ...

    def claim(self, name: str, seconds: float) -> AbstractContextManager[bytes]:
        """Read a file, and keep other senders off it for at least `seconds` or until the block ends."""


def open_folder(location: str, *parts: str) -> Folder:
    path = location.removeprefix("file://")
    if "://" in path:
        return RemoteFolder("/".join([location.rstrip("/"), *parts]))
    return LocalFolder(Path(path, *parts).expanduser().absolute())


class LocalFolder:
    def __init__(self, path: Path) -> None:
        self._path = path

    def names(self, *, quickly: bool = False) -> list[str]:
        try:
            names = os.listdir(self._path)  # noqa: PTH208 - a Path for each of 100,000 names is slow
        except FileNotFoundError:
            return []
        for name in names:
            if name.endswith(".tmp"):
                self._remove_if_abandoned(self._path / name)
        return names

    def read(self, name: str) -> bytes:
        return (self._path / name).read_bytes()

    def write(self, name: str, data: bytes) -> None:
        write_atomically(self._path / name, data)

    def sync(self, names: Iterable[str]) -> None:
        for name in chain(names, ["."]):
            with suppress(FileNotFoundError):
                descriptor = os.open(self._path / name, os.O_RDONLY)
                try:
                    os.fsync(descriptor)
                finally:
                    os.close(descriptor)

    def move(self, name: str, new_name: str) -> None:
        target = self._path / new_name
        private_folder(target.parent)
        (self._path / name).replace(target)

    def remove(self, name: str) -> None:
        (self._path / name).unlink(missing_ok=True)

    @contextmanager
    def claim(self, name: str, seconds: float) -> Iterator[bytes]:
        # The kernel drops the lock of a killed process. NFS locks only files that are open for writing.
        path = self._path / name
        with path.open("r+b" if os.access(path, os.W_OK) else "rb", buffering=0) as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise ClaimedError from None
            try:
                path.stat()  # The previous holder may have delivered it since we opened it.
                yield file.read()
            finally:
                # Closing is not enough: a fork made meanwhile shares the lock.
                fcntl.flock(file, fcntl.LOCK_UN)

    @staticmethod
    def _remove_if_abandoned(draft: Path) -> None:
        with suppress(OSError):
            if draft.stat().st_mtime < time.time() - ABANDONED_AFTER:
                draft.unlink()


class RemoteFolder:
    """A folder on an object store. A write must be whole and show in the next listing, as on S3, GCS and Azure."""

    def __init__(self, url: str) -> None:
        self._url = url
        self._silent_until = 0.0
        self._running: dict[str, Future[Any]] = {}  # By name, also those that we gave up waiting for.

    def names(self, *, quickly: bool = False) -> list[str]:
        return self._call(_names, "", STORE_TIMEOUT / 4 if quickly else LISTING_TIMEOUT)

    def read(self, name: str) -> bytes:
        return self._call(lambda fs, path: bytes(fs.cat_file(path)), name)

    def write(self, name: str, data: bytes) -> None:
        self._call(lambda fs, path: fs.pipe_file(path, data), name)

    def sync(self, names: Iterable[str]) -> None:
        """Do nothing, since an object is durable once it is written."""

    def move(self, name: str, new_name: str) -> None:
        self.write(new_name, self.read(name))
        self.remove(name)

    def remove(self, name: str) -> None:
        if late := self._running.get(name):
            # A write that we gave up on may still land.
            late.add_done_callback(lambda _: self._remove_quietly(name))
            return
        with suppress(FileNotFoundError):
            self._call(lambda fs, path: fs.rm_file(path), name)

    def _remove_quietly(self, name: str) -> None:
        with suppress(Exception):
            self.remove(name)

    @contextmanager
    def claim(self, name: str, seconds: float) -> Iterator[bytes]:
        # Write first, then look: of two senders that do so at once, at least one sees the other.
        claims, mine = f"claims/{name}", f"{int(time.time() + seconds)}-{secrets.token_hex(8)}"
        try:
            self.write(f"{claims}/{mine}", b"")
            for other in set(self._call(_names, claims)) - {mine}:
                expiry = other.partition("-")[0]
                if expiry.isdigit() and 0 < int(expiry) - time.time() < seconds + CLOCK_SKEW:
                    raise ClaimedError
                self.remove(f"{claims}/{other}")
            yield self.read(name)
        finally:
            self.remove(f"{claims}/{mine}")

    def _call(self, operation: Callable[[Any, str], T], name: str, timeout: float | None = None) -> T:
        """Run an operation with a time limit: the stores' own clients retry for minutes."""
        if time.monotonic() >= self._silent_until:
            fs, root = self._filesystem()
            outcome: Future[T] = Future()
            path = f"{root}/{name}".rstrip("/")
            self._running[name] = outcome
            threading.Thread(target=self._run, args=(name, outcome, lambda: operation(fs, path)), daemon=True).start()
            timeout = timeout or STORE_TIMEOUT
            deadline = time.monotonic() + timeout
            while self._silent_until <= time.monotonic() < deadline:
                if wait([outcome], timeout=0.1).done:
                    return outcome.result()
            if time.monotonic() >= deadline and timeout >= STORE_TIMEOUT:
                self._silent_until = time.monotonic() + STORE_REST
        raise OutboxError("the store does not answer")

    def _run(self, name: str, outcome: Future[T], operation: Callable[[], T]) -> None:
        try:
            result = operation()
        except Exception as error:  # noqa: BLE001 - raised again in the calling thread
            self._running.pop(name, None)
            if isinstance(error, FileNotFoundError):
                self._silent_until = 0.0
            outcome.set_exception(error)
        else:
            self._running.pop(name, None)
            self._silent_until = 0.0  # It was only slow.
            outcome.set_result(result)

    def _filesystem(self) -> tuple[Any, str]:
        import fsspec

        try:
            # fsspec keeps one instance for each process, so a fork gets its own connections.
            fs, root = fsspec.core.url_to_fs(self._url, use_listings_cache=False)
        except (ImportError, ValueError):
            scheme = self._url.partition("://")[0]
            raise OutboxError(f"fsspec cannot open {scheme}:// URLs; install its package, such as s3fs") from None
        return fs, root


def _names(fs: Any, path: str) -> list[str]:
    try:
        return [found.rstrip("/").rpartition("/")[2] for found in fs.ls(path, detail=False)]
    except FileNotFoundError:
        return []
