"""Fetches the lineage that tasks have kept, from the plugin on Airflow's API server."""

import json
import logging
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import unquote, urljoin, urlsplit

import requests

from airflow_dql_lineage import settings
from airflow_dql_lineage.errors import DqlLineageError
from airflow_dql_lineage.explore.files import MAX_BYTES, Found
from airflow_dql_lineage.urls import place_of

log = logging.getLogger(__name__)

# The server answers only when it has read all records, and may first have others to serve.
CONNECT_SECONDS, ANSWER_SECONDS = 10, 300
MOST_REDIRECTS = 5
HOW_TO_SIGN_IN = "Set AIRFLOW_CLI_TOKEN to the access_token that Airflow's /auth/token gives."
NO_PLUGIN = (
    "does not serve lineage. Give Airflow's [api] base_url. Its API server needs Airflow 3.1.1 or later, "
    "with airflow-dql-lineage installed."
)


class AirflowError(DqlLineageError):
    """Airflow cannot be reached, or does not give its lineage."""


@dataclass(frozen=True)
class _Bearer:
    """As `auth`, it keeps requests from sending a password of ~/.netrc in the token's place."""

    token: str

    def __call__(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        request.headers["Authorization"] = f"Bearer {self.token}"
        return request


def events_at(url: str, on_gap: Callable[[str], object]) -> Iterator[Found]:
    """`url` is Airflow's own, or that of a page of its UI. The page of a DAG stands for that DAG's lineage."""
    place = place_of(url)
    try:
        with _get(*_address(url), place) as response:
            yield from _events(response, place, on_gap)
    except requests.RequestException as error:
        raise AirflowError(f"{place} cannot be read: {_cause(error)}.") from None
    except ValueError:
        raise AirflowError(f"{place} is not a URL, or redirects to something that is none.") from None


def _address(url: str) -> tuple[str, dict[str, str]]:
    parts = urlsplit(url)
    if "@" in parts.netloc:
        raise AirflowError(f"Leave the user and password out of the URL. {HOW_TO_SIGN_IN}")
    root, _, below = f"{parts.path}/".partition("/dags/")
    root = root.partition("/plugin/")[0].rstrip("/").removesuffix(f"/{settings.PAGE_PATH}")
    dag_id = unquote(below.partition("/")[0])
    return f"{parts.scheme}://{parts.netloc}{root}/{settings.PAGE_PATH}/events", {"dag_id": dag_id} if dag_id else {}


def _get(url: str, query: dict[str, str], place: str) -> requests.Response:
    token = settings.airflow_token()
    if not token:
        raise AirflowError(f"{place} needs a token. {HOW_TO_SIGN_IN}")
    if not (token.isascii() and token.isprintable()):
        raise AirflowError(f"AIRFLOW_CLI_TOKEN holds characters that no token has. {HOW_TO_SIGN_IN}")
    for _ in range(MOST_REDIRECTS):
        timeout = CONNECT_SECONDS, ANSWER_SECONDS
        response = requests.get(url, query, auth=_Bearer(token), allow_redirects=False, stream=True, timeout=timeout)
        if not response.is_redirect:
            return response
        response.close()
        target = urljoin(response.url, response.headers["Location"])
        if not _may_follow(url, target):
            raise AirflowError(
                f"{place} redirects to {place_of(target)}, and the token is not sent there. "
                "If that is your Airflow, give its URL."
            )
        url, query = target, {}
    raise AirflowError(f"{place} redirects more than {MOST_REDIRECTS} times.")


def _may_follow(source: str, target: str) -> bool:
    """To the same server, or from its usual port for HTTP to that for HTTPS."""
    old, new = urlsplit(source), urlsplit(target)
    if "@" in new.netloc:  # In `//one\@other`, urlsplit takes `other` for the host, and requests connects to `one`.
        return False
    is_upgrade = (old.scheme, old.port or 80, new.scheme, new.port or 443) == ("http", 80, "https", 443)
    return old.hostname == new.hostname and ((old.scheme, old.port) == (new.scheme, new.port) or is_upgrade)


def _events(response: requests.Response, place: str, on_gap: Callable[[str], object]) -> Iterator[Found]:
    status = response.status_code
    # Airflow answers an unknown path with its UI.
    if status == 404 or (response.ok and "ndjson" not in response.headers.get("Content-Type", "")):
        raise AirflowError(f"{place} {NO_PLUGIN}")
    if not response.ok:
        detail = _detail(response)
        is_about_token = status == 401 or "token" in detail.lower()
        raise AirflowError(f"{place} refuses with {status}: {detail}.{f' {HOW_TO_SIGN_IN}' if is_about_token else ''}")
    last, count = b"", 0
    for count, line in enumerate(_lines(response, place)):
        if count:
            yield f"{place}, event {count}", last
        last = line
    for notice in _notices(last, place):
        log.warning("%s: %s", place, notice)
        on_gap(place)
    if not count:
        raise AirflowError(
            f"{place} has kept no lineage of the DAGs that you may read. Tasks keep it if there is an OpenLineage "
            "transport, or with [dql_lineage] keep_lineage = True."
        )


def _lines(response: requests.Response, place: str) -> Iterator[bytes]:
    rest = b""
    for piece in response.iter_content(2**20):
        *lines, rest = (rest + piece).split(b"\n")
        if len(rest) > MAX_BYTES:
            raise AirflowError(f"{place} sends an event of more than {MAX_BYTES >> 20} MiB.")
        yield from lines


def _notices(last_line: bytes, place: str) -> list[str]:
    """The last line also shows that the answer is whole."""
    with suppress(ValueError, LookupError, TypeError):
        closing = json.loads(last_line)
        if closing["format"] != 1:
            raise AirflowError(f"{place} answers in a newer format. Upgrade airflow-dql-lineage here.")
        return list(closing["notices"])
    raise AirflowError(f"The answer of {place} is cut short.")


def _detail(response: requests.Response) -> str:
    with suppress(ValueError, LookupError, TypeError):
        return str(json.loads(next(response.iter_content(2000), b""))["detail"]).rstrip(".")
    return response.reason or "no reason given"


def _cause(error: BaseException) -> str:
    """The innermost error, without the objects and addresses that the outer ones quote."""
    while inner := error.__cause__ or error.__context__:
        error = inner
    return str(getattr(error, "strerror", None) or error or type(error).__name__).rstrip(".")
