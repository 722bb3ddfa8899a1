"""Posts stored bytes as the client's HTTP transport would, but once, and without trusting a redirect."""

import gzip
import logging
import os
import time
from contextlib import suppress
from email.utils import parsedate_to_datetime
from http.client import responses
from typing import Any
from urllib.parse import urljoin, urlsplit

import requests
from openlineage.client.transport.http import HttpTransport

from airflow_dql_lineage.delivery.address import is_whole_endpoint, posting_url
from airflow_dql_lineage.delivery.client_versions import client_certificate
from airflow_dql_lineage.delivery.errors import Blame, DeliveryError, TooLargeError, describe

log = logging.getLogger(__name__)

# These speak of the address, the credentials or the load, and would meet any other event too.
_ABOUT_THE_RECEIVER = {401, 404, 405, 407, 429, 503}
_MAYBE_ABOUT_THE_EVENT = {403, 408, 409, 425}
_KEEPS_THE_BODY = {307, 308}
_MAX_REDIRECTS = 5


class HttpDestination:
    connections = 8

    def __init__(self, transport: HttpTransport) -> None:
        self._transport = transport
        self._certificate = client_certificate(transport)
        self._url = posting_url(transport.url, transport.endpoint)
        self.identity = _identity(self._url)
        self.label = "-".join(urlsplit(self.identity)[:2])
        # An outbox may hold events for a whole endpoint under the client's reading of it, which no receiver answers.
        misread = is_whole_endpoint(transport.url)
        self.former_identity = _identity(urljoin(transport.url, transport.endpoint)) if misread else self.identity
        self.longest_send = 20 + 2 * float(transport.timeout or 0)
        self._idle: dict[int, list[requests.Session]] = {}  # By process: a fork must not use its parent's sockets.
        self._options: dict[str, Any] = {}

    def send(self, body: bytes) -> None:
        idle = self._idle.setdefault(os.getpid(), [])
        try:
            session = idle.pop()
        except IndexError:
            session = self._new_session()
        try:
            response = self._post(session, body)
        except requests.RequestException as error:
            raise DeliveryError(describe(error)) from None
        finally:
            idle.append(session)
        check(response)

    def close(self) -> None:
        for session in self._idle.pop(os.getpid(), []):
            session.close()

    def _new_session(self) -> requests.Session:
        config = self._transport.config
        session = config.session or requests.Session()
        if config.adapter:
            session.mount(self._transport.url, config.adapter)
        # Reading the proxy variables costs as much as a request, so it is not done for each.
        self._options = dict(
            session.merge_environment_settings(self._url, {}, None, self._transport.verify, self._certificate),
            timeout=self._transport.timeout,
            allow_redirects=False,
        )
        return session

    def _post(self, session: requests.Session, body: bytes) -> requests.Response:
        config = self._transport.config
        headers = {"Content-Type": "application/json", **self._authorization(), **config.custom_headers}
        if config.compression:
            body, headers["Content-Encoding"] = gzip.compress(body, compresslevel=3), "gzip"
        request = session.prepare_request(requests.Request("POST", self._url, headers=headers, data=body))
        response = session.send(request, **self._options)
        # Like the client, never show a client certificate to another address.
        for _ in range(0 if self._certificate else _MAX_REDIRECTS):
            if response.status_code not in _KEEPS_THE_BODY or not response.next:
                break
            previous, response = response, session.send(response.next, **self._options)
            response.history = [previous]
        return response

    def _authorization(self) -> dict[str, str]:
        try:
            bearer = self._transport.config.auth.get_bearer()
        except Exception as error:  # noqa: BLE001 - the token provider may be the user's own
            raise DeliveryError(f"no token could be fetched ({describe(error)})", Blame.RECEIVER) from None
        return {"Authorization": bearer} if bearer else {}


def _identity(url: str) -> str:
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2].lower()}{parts.path}"


def check(response: requests.Response) -> None:
    """Raise unless the answer means that the event was taken. The body is never quoted: it may echo a credential."""
    status = response.status_code
    posted = response.request.method == "POST" or not response.history
    page = bool(response.history) and "html" in response.headers.get("Content-Type", "")
    if 300 <= status < 400 or not posted or page:
        raise DeliveryError("redirected, probably to a login page", Blame.RECEIVER)
    if status < 300:
        return
    if status == 400 and _gave_no_edge(response):
        log.info("OpenMetadata read an event and drew no edge for it, since it does not know its datasets")
        return
    reason = f"HTTP {status} {responses.get(status, '')}".strip()
    if status == 413:
        raise TooLargeError(reason)
    if status in _ABOUT_THE_RECEIVER:
        raise DeliveryError(reason, Blame.RECEIVER, _retry_after(response))
    raise DeliveryError(reason, Blame.UNKNOWN if status >= 500 or status in _MAYBE_ABOUT_THE_EVENT else Blame.EVENT)


def _gave_no_edge(response: requests.Response) -> bool:
    """Whether this is OpenMetadata's answer to a valid event whose datasets are not its tables, such as a seed's."""
    with suppress(ValueError, AttributeError):
        answer = response.json()
        return answer.get("lineageEdgesCreated") == 0 and bool(answer.get("unresolvedDatasets"))
    return False


def _retry_after(response: requests.Response) -> float:
    """The seconds that the receiver asks for. A date counts from the receiver's clock, since ours may be wrong."""
    wish, sent = response.headers.get("Retry-After", "0").strip(), response.headers.get("Date")
    with suppress(ValueError, OverflowError):
        if wish.isdigit():
            return float(wish)
        now = parsedate_to_datetime(sent).timestamp() if sent else time.time()
        return max(0.0, parsedate_to_datetime(wish).timestamp() - now)
    return 0.0
