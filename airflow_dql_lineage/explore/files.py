"""Finds the events in files and folders, each with the place that a message about it should name."""

import codecs
import json
import re
from collections.abc import Iterator
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import BinaryIO

from airflow_dql_lineage.explore.errors import EventFileError

SUFFIXES = (".json", ".jsonl", ".ndjson")
# For one line, or for a file that is not JSON lines, since either is held in memory at once.
MAX_BYTES = 256 * 2**20
LINES_SAMPLED = 20
LIST_START = re.compile(rb"\s*\[\s*(\{|$)")
BETWEEN_EVENTS = re.compile(r"[\s,\[\]]*")
UNINDENTED_OBJECT = re.compile(r"^ {0,4}\{", re.MULTILINE)

# A place, such as "events.jsonl:7", and the JSON that stands there.
Found = tuple[str, bytes]


def events_in(source: Path) -> Iterator[Found]:
    files = [source]
    if source.is_dir():
        files = sorted(file for file in source.rglob("*") if file.suffix.lower() in SUFFIXES and file.is_file())
    for file in files:
        try:
            with file.open("rb", buffering=2**20) as stream:
                yield from _split(file, stream)
        except OSError as error:
            raise EventFileError(f"{file} cannot be read: {error.strerror}.") from None


def _split(file: Path, stream: BinaryIO) -> Iterator[Found]:
    lines = iter(partial(stream.readline, MAX_BYTES + 1), b"")
    head: list[bytes] = []
    for line in islice(lines, LINES_SAMPLED):
        head.append(_within_limit(file, line).removeprefix(codecs.BOM_UTF8))
        if head[-1].startswith(b"{") and line.rstrip().endswith(b"}") and not LIST_START.match(head[0]):
            texts = (text for piece in chain(head, lines) for text in _within_limit(file, piece).splitlines())
            for number, text in enumerate(texts, 1):
                if text and not text.isspace():
                    yield f"{file}:{number}", text.removeprefix(codecs.BOM_UTF8)
            return
    yield from _split_document(file, _within_limit(file, b"".join(head) + stream.read(MAX_BYTES + 1)))


def _within_limit(file: Path, text: bytes) -> bytes:
    if len(text) > MAX_BYTES:
        raise EventFileError(f"{file} has more than {MAX_BYTES >> 20} MiB in one piece. Write one event a line.")
    return text


def _split_document(file: Path, content: bytes) -> Iterator[Found]:
    """One indented event, a list of events, or several in a row as jq prints them."""
    try:
        text = content.decode()
    except UnicodeDecodeError:
        raise EventFileError(f"{file} is not text in UTF-8. Unpack it, or save it as UTF-8.") from None
    decoder, line, counted, end = json.JSONDecoder(), 1, 0, 0
    while (gap := BETWEEN_EVENTS.match(text, end)) and (start := gap.end()) < len(text):
        line, counted = line + text.count("\n", counted, start), start
        try:
            end = decoder.raw_decode(text, start)[1]
        except (ValueError, RecursionError):
            # Whoever decodes this piece reports it. The next event starts on a line of its own.
            following = UNINDENTED_OBJECT.search(text, start + 1)
            end = following.start() if following else len(text)
        yield f"{file}:{line}", text[start:end].encode()
