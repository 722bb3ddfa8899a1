"""Posts stored bytes as the client's HTTP transport would, but once, and without trusting a redirect."""

import gzip
import os
from contextlib import suppress
from http.client import responses
from typing import Any
from urllib.parse import urljoin, urlsplit

import requests
from openlineage.client.transport.http import HttpTransport
from urllib3.exceptions import InvalidHeader
from urllib3.util import Retry

from airflow_dql_lineage.delivery.errors import Blame, DeliveryError, describe

# These speak of the address, the credentials or the load, and would meet any other event too.
_ABOUT_THE_RECEIVER = {401, 404, 405, 407, 429, 503}
_MAYBE_ABOUT_THE_EVENT = {403, 408, 409, 425}
_KEEPS_THE_BODY = {307, 308}
_MAX_REDIRECTS = 5


class HttpDestination:
    connections = 8

    def __init__(self, transport: HttpTransport) -> None:
        self._transport = transport
        self._url = urljoin(transport.url, transport.endpoint)
        parts = urlsplit(self._url)
        host = parts.netloc.rpartition("@")[2].lower()
        self.label = f"{parts.scheme}-{host}"
        self.identity = f"{parts.scheme}://{host}{parts.path}"
        self.longest_send = 20 + 2 * float(transport.timeout or 0)
        self._idle: dict[int, list[requests.Session]] = {}  # By process: a fork must not use its parent's sockets.
        self._options: dict[str, Any] = {}
        self._last_request: tuple[dict[str, str], requests.PreparedRequest] | None = None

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
            session.merge_environment_settings(self._url, {}, None, self._transport.verify, self._transport.cert),
            timeout=self._transport.timeout,
            allow_redirects=False,
        )
        return session

    def _post(self, session: requests.Session, body: bytes) -> requests.Response:
        config = self._transport.config
        headers = {"Content-Type": "application/json", **self._authorization(), **config.custom_headers}
        if config.compression:
            body, headers["Content-Encoding"] = gzip.compress(body, compresslevel=3), "gzip"
        request = self._request(session, headers, body)
        response = session.send(request, **self._options)
        # Like the client, never show a client certificate to another address.
        for _ in range(0 if self._transport.cert else _MAX_REDIRECTS):
            if response.status_code not in _KEEPS_THE_BODY or not response.next:
                break
            previous, response = response, session.send(response.next, **self._options)
            response.history = [previous]
        return response

    def _request(self, session: requests.Session, headers: dict[str, str], body: bytes) -> requests.PreparedRequest:
        """Preparing is a third of a request's cost, so the last one is copied unless something may have changed."""
        plain = not session.cookies and not self._transport.config.session
        if plain and (last := self._last_request) and last[0] == headers:
            request = last[1].copy()
            request.body, request.headers["Content-Length"] = body, str(len(body))
            return request
        request = session.prepare_request(requests.Request("POST", self._url, headers=headers, data=body))
        self._last_request = (headers, request) if plain else None
        return request

    def _authorization(self) -> dict[str, str]:
        try:
            bearer = self._transport.config.auth.get_bearer()
        except Exception as error:  # noqa: BLE001 - the token provider may be the user's own
            raise DeliveryError(f"no token could be fetched ({describe(error)})", Blame.RECEIVER) from None
        return {"Authorization": bearer} if bearer else {}


def check(response: requests.Response) -> None:
    """Raise unless the answer means that the event was taken. The body is never quoted: it may echo a credential."""
    status = response.status_code
    posted = response.request.method == "POST" or not response.history
    page = bool(response.history) and "html" in response.headers.get("Content-Type", "")
    if 300 <= status < 400 or not posted or page:
        raise DeliveryError("redirected, probably to a login page", Blame.RECEIVER)
    if status < 300:
        return
    reason = f"HTTP {status} {responses.get(status, '')}".strip()
    if status in _ABOUT_THE_RECEIVER:
        raise DeliveryError(reason, Blame.RECEIVER, _retry_after(response))
    raise DeliveryError(reason, Blame.UNKNOWN if status >= 500 or status in _MAYBE_ABOUT_THE_EVENT else Blame.EVENT)


def _retry_after(response: requests.Response) -> float:
    with suppress(InvalidHeader, ValueError, OverflowError):
        return Retry().parse_retry_after(response.headers.get("Retry-After", "0"))
    return 0.0
