"""The plugin's two routes. Airflow checks nothing for a plugin, so each asks who the user is and what they may read."""

import asyncio
import gzip
import logging
import subprocess
import sys
import time
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from queue import SimpleQueue
from subprocess import PIPE
from typing import Annotated, Any
from urllib.parse import urlsplit

import msgspec
from airflow.api_fastapi.app import get_auth_manager
from airflow.api_fastapi.core_api.security import GetUserDep
from airflow.configuration import conf
from airflow.utils.session import create_session
from fastapi import Depends, FastAPI, HTTPException, Request, Response
from fastapi.concurrency import run_in_threadpool

from airflow_dql_lineage import settings
from airflow_dql_lineage.airflow.kept import answers
from airflow_dql_lineage.airflow.kept.answers import Question
from airflow_dql_lineage.airflow.plugin import database
from airflow_dql_lineage.explore.report import content_security_policy

log = logging.getLogger(__name__)

MOST_SECONDS = 120
MOST_CACHED_BYTES = 32 * 2**20
SWITCHED_OFF = "No lineage is kept, since [dql_lineage] keep_lineage is False."
NOTHING_YET = (
    "No lineage has been kept yet{}. It shows here once a dbt task or a DQL snapshot has run with lineage on. "
    "That takes an OpenLineage transport, or [dql_lineage] keep_lineage = True."
)


def readable_dags(user: GetUserDep, dag_id: str | None = None) -> set[str]:
    """Those that the request is about. A DAG that does not exist is refused like one that the user may not read."""
    readable: set[str] = get_auth_manager().get_authorized_dag_ids(user=user, method="GET")
    if dag_id is None:
        return readable
    if dag_id not in readable:
        raise HTTPException(403, "There is no such DAG, or you may not read it.")
    return {dag_id}


ReadableDags = Annotated[set[str], Depends(readable_dags)]
app = FastAPI(openapi_url=None, dependencies=[Depends(readable_dags)])
# The last answers, by the question and the state of the records that they were made of.
_cache: OrderedDict[object, bytes] = OrderedDict()
# One answer is made at a time. Those who wait hold neither a thread nor a connection to the database.
_turn = asyncio.Lock()


@app.get("/")
async def page(request: Request, dags: ReadableDags, dag_id: str | None = None) -> Response:
    root = urlsplit(conf.get("api", "base_url", fallback="") or "").path.rstrip("/")
    nothing_yet = NOTHING_YET.format(" for this DAG" if dag_id else " for the DAGs that you may read")
    is_off = settings.keep_lineage() is False
    question = Question("page", root, SWITCHED_OFF if is_off else nothing_yet, is_off)
    response = await _respond(request, question, dags, "text/html")
    response.headers["Content-Security-Policy"] = f"{content_security_policy()}; frame-ancestors 'self'"
    return response


@app.get("/events")
async def events(request: Request, dags: ReadableDags) -> Response:
    return await _respond(request, Question("events"), dags, "application/x-ndjson")


async def _respond(request: Request, question: Question, dags: set[str], media_type: str) -> Response:
    async with _turn:
        body = await run_in_threadpool(_answer, question, dags)
    headers = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}
    if "gzip" in request.headers.get("Accept-Encoding", ""):
        return Response(body, headers=headers | {"Content-Encoding": "gzip"}, media_type=media_type)
    return Response(await run_in_threadpool(gzip.decompress, body), headers=headers, media_type=media_type)


def _answer(question: Question, dags: set[str]) -> bytes:
    with create_session(scoped=False) as session:
        state: tuple[Any, ...] = database.state(session, dags)
    if (key := (question, state)) in _cache:
        _cache.move_to_end(key)
        return _cache[key]

    def request() -> Iterator[object]:
        with create_session(scoped=False) as session:
            selection, parts = database.read(session, [dag_id for dag_id, *_ in state])
            yield question, selection
            yield from parts

    _cache[key] = body = _in_own_process(request())
    while sum(map(len, _cache.values())) > MOST_CACHED_BYTES:
        _cache.popitem(last=False)
    return body


def _in_own_process(request: Iterable[object]) -> bytes:
    """The process starts up and begins its work while the request is still being read from the database."""
    command, deadline = [sys.executable, "-P", "-m", answers.__name__], time.monotonic() + MOST_SECONDS
    with subprocess.Popen(command, stdin=PIPE, stdout=PIPE, stderr=PIPE) as process, ThreadPoolExecutor(1) as sender:
        assert process.stdin
        lines: SimpleQueue[bytes] = SimpleQueue()
        sent = sender.submit(process.stdin.writelines, iter(lines.get, b""))
        try:
            for message in request:
                # An entry's values are passed on as they were stored, in any layout.
                lines.put(msgspec.json.encode(message).replace(b"\n", b" ") + b"\n")
            lines.put(b"")
            # If it has ended early, its status says so.
            sent.exception(deadline - time.monotonic())
            body, errors = process.communicate(timeout=deadline - time.monotonic())
        except (TimeoutError, subprocess.TimeoutExpired):
            raise HTTPException(503, f"The lineage took over {MOST_SECONDS} seconds. Ask for a single DAG.") from None
        finally:
            process.kill()
            lines.put(b"")
            sender.shutdown()
            with suppress(BrokenPipeError):
                process.stdin.close()
    if process.returncode:
        log.error("The lineage page ended with status %s: %s", process.returncode, errors.decode(errors="replace"))
        raise HTTPException(500, "The lineage could not be read. The API server's log says why.")
    return body
