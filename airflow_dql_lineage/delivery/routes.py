"""Takes the user's transport apart into destinations that can each say whether an event arrived."""

import copy
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import requests
from openlineage.client.transport import (
    AsyncHttpTransport,
    CompositeTransport,
    DatadogTransport,
    HttpConfig,
    HttpTransport,
    TransformTransport,
    Transport,
)

from airflow_dql_lineage.delivery.entry import key
from airflow_dql_lineage.delivery.errors import Blame, DeliveryError, describe
from airflow_dql_lineage.delivery.folders import without_credentials
from airflow_dql_lineage.delivery.http import HttpDestination, check
from airflow_dql_lineage.delivery.revive import revive

# The settings by which the client's other transports, and most custom ones, say where events go.
_ADDRESS_SETTINGS = ("url", "endpoint", "log_file_path", "topic", "project_id", "location", "domain_id", "region")


class Destination(Protocol):
    label: str
    identity: str  # Changes when events would go elsewhere, and not when a credential does.
    connections: int
    longest_send: float

    def send(self, body: bytes) -> None:
        """Return only if the event was taken; else raise DeliveryError."""

    def close(self) -> None: ...


@dataclass(frozen=True)
class Route:
    name: str  # Of the queue.
    destination: Destination
    transformers: tuple[Any, ...]

    def transform(self, event: Any) -> Any:
        """Runs before storing, because a transformer may be there to take something out."""
        for transformer in self.transformers:
            if event is not None:
                event = transformer.transform(copy.deepcopy(event))
        return event


def routes_of(transport: Transport) -> list[Route]:
    routes = []
    seen: Counter[str] = Counter()
    for destination, transformers in _leaves(transport, ()):
        label = re.sub(r"[^a-z0-9.]+", "-", destination.label.lower())[:80]
        name = f"{label}-{key(destination.identity)}"
        seen[name] += 1
        routes.append(Route(name if seen[name] == 1 else f"{name}-{seen[name]}", destination, transformers))
    return routes


def _leaves(transport: Any, transformers: tuple[Any, ...]) -> Iterator[tuple[Destination, tuple[Any, ...]]]:
    if transport.kind == "outbox":
        yield from _leaves(transport.wrapped, transformers)
    elif type(transport) is TransformTransport:
        yield from _leaves(transport.transport, (*transformers, transport.transformer))
    elif type(transport) is CompositeTransport and transport.config.continue_on_success:
        for child in transport.transports:
            yield from _leaves(child, transformers)
    else:
        yield _destination(transport), transformers


def _destination(transport: Any) -> Destination:
    # A subclass may send in a way of its own, so only the exact classes are replaced.
    if type(transport) is HttpTransport:
        return HttpDestination(transport)
    if type(transport) is DatadogTransport:
        return HttpDestination(transport.http)
    if type(transport) is AsyncHttpTransport:
        shared = ("url", "endpoint", "timeout", "verify", "auth", "compression", "custom_headers")
        return HttpDestination(HttpTransport(HttpConfig(**{name: getattr(transport.config, name) for name in shared})))
    if type(transport) is CompositeTransport and not transport.config.continue_on_success:
        children = transport.transports if transport.config.continue_on_failure else transport.transports[:1]
        return _FirstThatTakesIt([_destination(child) for child in children])
    return _AnyTransport(transport)


class _AnyTransport:
    """Takes a normal return for delivery. Nothing says that a transport is safe in threads, so it gets one."""

    connections = 1
    longest_send = 120.0

    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self.label = transport.kind or type(transport).__name__
        self.identity = _identity(transport)

    def send(self, body: bytes) -> None:
        try:
            answer = self._transport.emit(revive(body))
        except Exception as error:  # noqa: BLE001 - each transport has errors of its own
            if isinstance(error, requests.HTTPError) and error.response is not None:
                check(error.response)
            raise DeliveryError(describe(error)) from None
        if isinstance(answer, requests.Response):
            check(answer)

    def close(self) -> None:
        """The transport's owner closes it."""


def _identity(transport: Transport) -> str:
    if type(transport) is TransformTransport:
        return _identity(transport.transport)
    config = getattr(transport, "kafka_config", None) or getattr(transport, "config", transport)
    address = {name: str(value) for name in _ADDRESS_SETTINGS if (value := getattr(config, name, None))}
    if isinstance(producer := getattr(config, "config", None), dict):
        address["servers"] = str(producer.get("bootstrap.servers"))
    return " ".join([transport.kind or type(transport).__name__, *map(without_credentials, address.values())])


class _FirstThatTakesIt:
    """A composite transport that stops at its first success."""

    def __init__(self, choices: list[Destination]) -> None:
        self._choices = choices
        self.label = "composite"
        self.identity = " or ".join(choice.identity for choice in choices)
        self.connections = min(choice.connections for choice in choices)
        self.longest_send = sum(choice.longest_send for choice in choices)

    def send(self, body: bytes) -> None:
        errors = []
        for choice in self._choices:
            try:
                return choice.send(body)
            except DeliveryError as error:
                errors.append(error)
        # It is refused for good only if all refuse it.
        raise next((error for error in errors if error.blame is not Blame.EVENT), errors[0])

    def close(self) -> None:
        for choice in self._choices:
            choice.close()
