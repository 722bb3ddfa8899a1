"""Finds an emitter's destination in its arguments, the environment or the client's configuration."""

import os
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import urlsplit

import attrs
import requests
from openlineage.client import OpenLineageClient
from openlineage.client.transport import HttpTransport, NoopTransport, Transport, get_default_factory
from openlineage.client.transport.noop import NoopConfig
from requests.adapters import HTTPAdapter
from requests.utils import check_header_validity

from airflow_dql_lineage.delivery.address import ENDPOINT, base_address, posting_url
from airflow_dql_lineage.delivery.errors import Blame, DeliveryError, describe
from airflow_dql_lineage.delivery.transport import OutboxTransport
from airflow_dql_lineage.errors import DqlLineageError
from airflow_dql_lineage.settings import client_setting

Auth = Callable[[], Mapping[str, str]]

# These say where a request goes, or where it ends.
_RESERVED_HEADERS = {"host", "forwarded", "x-forwarded-host", "content-length", "transfer-encoding"}


class EmitterError(DqlLineageError, ValueError):
    """An argument or setting of the emitter cannot be used."""


def find_client(url: str | None, transport: Transport | Mapping[str, Any] | None) -> OpenLineageClient | None:
    """A client for the destination that the arguments or the configuration name, or None if there is none."""
    if url and transport:
        raise EmitterError("Give the emitter a url or a transport, not both.")
    try:
        # Left to itself, the client would fall back on the console.
        client = OpenLineageClient(transport=NoopTransport(NoopConfig()))
        chosen = _http_settings(url, "url") if url else transport or _configured(client)
        if not chosen:
            return None
        client.transport = get_default_factory().create(dict(chosen)) if isinstance(chosen, Mapping) else chosen
    except DqlLineageError:
        raise
    except Exception as error:  # noqa: BLE001 - each transport has errors of its own, which quote its settings
        raise EmitterError(f"The OpenLineage transport cannot be set up ({describe(error)}).") from None
    return client


def _configured(client: OpenLineageClient) -> Mapping[str, Any] | None:
    """The configured transport's settings, looked for in the client's own order, as Airflow's provider does."""
    if client.config.transport and client.config.transport.get("type"):
        return client.config.transport
    if not (url := client_setting("URL")):
        return None
    return settings_from_environment(url, "OPENLINEAGE_URL")


def settings_from_environment(url: str, source: str) -> dict[str, Any]:
    """The HTTP transport for an address, with OPENLINEAGE_ENDPOINT and OPENLINEAGE_API_KEY. Errors name `source`."""
    settings = _http_settings(url, source)
    if endpoint := client_setting("ENDPOINT"):
        settings["endpoint"] = endpoint
    if api_key := client_setting("API_KEY"):
        settings["auth"] = {"type": "api_key", "apiKey": api_key}
    return settings


def _http_settings(url: str, source: str) -> dict[str, Any]:
    """Check an address and give its HTTP transport's settings. No error quotes it, as it may hold a credential."""
    if any(mark in url for mark in "@?#"):
        raise EmitterError(
            f"{source} must hold no credentials, query or fragment, which would end up in logs. Give the plain "
            'address, and the credentials as auth=lambda: {"Authorization": ...} or in OPENLINEAGE_API_KEY.'
        )
    try:
        parts = urlsplit(url.strip())
        is_address = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_address = False
    if not is_address:
        raise EmitterError(f"{source} must be the receiver's address, as in http://127.0.0.1:5000.")
    return {"type": "http", "url": base_address(url), "endpoint": ENDPOINT}


def with_auth(transport: Transport, auth: Auth) -> Transport:
    if isinstance(transport, OutboxTransport):
        transport = transport.wrapped
    if type(transport) is not HttpTransport:
        raise EmitterError("auth needs a single HTTP destination. Other transports have credentials of their own.")
    # The adapter serves the URLs that begin with the transport's, so that must be spelled as requests spells it.
    endpoint = requests.Request("POST", posting_url(transport.url, transport.endpoint)).prepare().url
    return HttpTransport(attrs.evolve(transport.config, url=str(endpoint), endpoint="", adapter=_FreshHeaders(auth)))


class _FreshHeaders(HTTPAdapter):
    """Adds the headers to a copy of each request, so that a redirect cannot carry them elsewhere."""

    def __init__(self, auth: Auth) -> None:
        super().__init__()
        self._auth, self._process = auth, os.getpid()

    def send(self, request: requests.PreparedRequest, *arguments: Any, **options: Any) -> requests.Response:
        if self._process != os.getpid():  # A fork must not use its parent's sockets.
            self._process = os.getpid()
            self.poolmanager, self.proxy_manager = HTTPAdapter().poolmanager, {}
        signed = request.copy()
        signed.headers.update(self._headers())
        return super().send(signed, *arguments, **options)

    def _headers(self) -> Mapping[str, str]:
        try:
            headers = dict(self._auth())
            for header in headers.items():
                check_header_validity(header)
        except Exception as error:  # noqa: BLE001 - the callable is the user's
            raise DeliveryError(f"auth gave no usable headers ({type(error).__name__})", Blame.RECEIVER) from None
        if reserved := sorted(_RESERVED_HEADERS.intersection(map(str.lower, headers))):
            raise DeliveryError(f"auth may not set the header {', '.join(reserved)}", Blame.RECEIVER)
        return headers
