"""The two kinds of XCom that hold lineage, and their keys. Users have these stored: format 1 must always open."""

import base64
import hashlib
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Annotated, Self

import msgspec

from airflow_dql_lineage.errors import DqlLineageError

FORMAT = 1
RUNS_KEY, PARTS_KEY = "dql_lineage.runs.", "dql_lineage.parts."
MEGABYTE = 2**20
# Of one XCom, and of one packed text in it once that is unpacked.
MOST_STORED_BYTES, MOST_UNPACKED_BYTES = 32 * MEGABYTE, 64 * MEGABYTE
# A reader that needs one part of an old record unpacks only its chunk.
CHUNK_BYTES = MEGABYTE // 2
DIGEST_LENGTH = 12
# For more, hashlib lets go of the GIL. Getting it back from the threads that send takes far longer than hashing.
_HASHED_AT_ONCE = 2047


class RecordError(DqlLineageError):
    """A kept record cannot be read. The message goes on from "it"."""


def digest(text: bytes, length: int = DIGEST_LENGTH) -> str:
    hashed = hashlib.sha256()
    for start in range(0, len(text), _HASHED_AT_ONCE):
        hashed.update(text[start : start + _HASHED_AT_ONCE])
    return base64.urlsafe_b64encode(hashed.digest()).decode()[:length]


def week_of(time: datetime) -> str:
    """Records rely only on others of their week, so that those which are two weeks old can be deleted."""
    return f"{time.astimezone(UTC):%G-W%V}"


def runs_key(writer: str, shape: str) -> str:
    return f"{RUNS_KEY}{writer}.{shape}"


def parts_key(writer: str, week: str) -> str:
    return f"{PARTS_KEY}{writer}.{week}"


def writer_of(key: str) -> str:
    return key.removeprefix(RUNS_KEY).partition(".")[0]


class Entry(msgspec.Struct, array_like=True, gc=False):
    """One run of a job."""

    # The same for the runs of a job that write the same datasets.
    slot: str
    succeeded: int
    # Microseconds after the record's time.
    ended: int
    # The digest of the part that has its events, and a JSON list of what fills that part's holes.
    template: str
    values: msgspec.Raw


class Runs(msgspec.Struct, array_like=True):
    """What one try of a task ran."""

    week: Annotated[str, msgspec.Meta(pattern=r"^\d{4}-W\d\d$")]
    # Microseconds since 1970.
    time: int
    try_number: int
    # By the id of the task that they belong to. That is empty for the task whose XCom this is.
    entries: dict[str, list[Entry]]

    def shape(self) -> str:
        """The same for two records of which the later leaves the earlier nothing to say."""
        slots = sorted((one.slot, one.succeeded) for entries in self.entries.values() for one in entries)
        return digest(msgspec.json.encode(slots))

    def value(self) -> str:
        return f"{FORMAT}:{_pack(msgspec.json.encode(self))}"

    @classmethod
    def of(cls, value: object) -> tuple[Self, int]:
        """And its size once unpacked. Any one of its entries keeps all those bytes in memory."""
        try:
            return msgspec.json.decode(text := _unpack(_content(value)), type=cls), len(text)
        except (msgspec.DecodeError, ValueError, RecursionError):
            raise RecordError("is damaged") from None


@dataclass(frozen=True, eq=False)
class Chunk:
    """Some parts, packed together."""

    joined_digests: str
    packed: str

    @classmethod
    def of(cls, parts: Mapping[str, bytes]) -> Self:
        return cls("".join(parts), _pack(b"\n".join(parts.values())))

    def digests(self) -> list[str]:
        joined = self.joined_digests
        return [joined[start : start + DIGEST_LENGTH] for start in range(0, len(joined), DIGEST_LENGTH)]

    def parts(self) -> dict[str, bytes]:
        try:
            return dict(zip(self.digests(), _unpack(self.packed).split(b"\n"), strict=True))
        except ValueError:
            raise RecordError("is damaged") from None


@dataclass
class Parts:
    """The pieces of events that a task has been the first of its week to need, in one DAG run."""

    # The digest of that DAG run's id.
    dag_run: str
    chunks: list[Chunk] = field(default_factory=list)

    def add(self, parts: Iterable[tuple[str, bytes]]) -> None:
        batch, size = {}, 0
        for name, text in parts:
            batch[name] = text
            if (size := size + len(text)) >= CHUNK_BYTES:
                self.chunks.append(Chunk.of(batch))
                batch, size = {}, 0
        if batch:
            self.chunks.append(Chunk.of(batch))

    def value(self) -> str:
        return " ".join([f"{FORMAT}:{self.dag_run}", *(f"{one.joined_digests},{one.packed}" for one in self.chunks)])

    @classmethod
    def of(cls, value: object) -> Self:
        dag_run, *chunks = _content(value).split(" ")
        return cls(dag_run, [Chunk(*chunk.partition(",")[::2]) for chunk in chunks])


def _content(value: object) -> str:
    version, _, content = value.partition(":") if isinstance(value, str) else ("", "", "")
    if version == str(FORMAT):
        return content
    if version.isdecimal() and len(version) < 4 and content:
        raise RecordError(f"has format {version}, which needs a newer airflow-dql-lineage on the API server")
    raise RecordError("is damaged")


def _pack(text: bytes) -> str:
    return base64.b64encode(zlib.compress(text, 4)).decode()


def _unpack(packed: str) -> bytes:
    stream = zlib.decompressobj()
    try:
        text = stream.decompress(base64.b64decode(packed, validate=True), MOST_UNPACKED_BYTES + 1)
    except (ValueError, zlib.error):
        raise RecordError("is damaged") from None
    if len(text) > MOST_UNPACKED_BYTES:
        raise RecordError(f"unpacks to more than {MOST_UNPACKED_BYTES // MEGABYTE} MiB")
    if not stream.eof:
        raise RecordError("is damaged")
    return text
