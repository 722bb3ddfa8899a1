"""Takes the user's transport apart into destinations that can each say whether an event arrived."""

import asyncio
import copy
import json
import os
import re
import threading
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import requests
from openlineage.client.transport import (
    AsyncHttpTransport,
    CompositeTransport,
    DatadogTransport,
    FileTransport,
    HttpConfig,
    HttpTransport,
    KafkaTransport,
    TransformTransport,
    Transport,
)
from openlineage.client.transport.gcplineage import GCPLineageTransport

from airflow_dql_lineage.delivery.dataplex import DataplexSender
from airflow_dql_lineage.delivery.entry import key
from airflow_dql_lineage.delivery.errors import Blame, DeliveryError, TooLargeError, describe
from airflow_dql_lineage.delivery.event_file import FileSender, is_local
from airflow_dql_lineage.delivery.http import HttpDestination, check
from airflow_dql_lineage.delivery.kafka import KafkaSender
from airflow_dql_lineage.delivery.serialise import revive, serialise
from airflow_dql_lineage.urls import place_of

# The settings by which the client's other transports, and most custom ones, say where events go.
_ADDRESS_SETTINGS = ("url", "endpoint", "log_file_path", "topic", "project_id", "location", "domain_id", "region")
# These skip other events, and return as if they had sent them.
_ONLY_RUN_EVENTS = ("gcplineage", "amazon_datazone_api")


class Channel(Protocol):
    def send(self, body: bytes) -> None:
        """Return only if the event was taken; else raise."""

    def close(self) -> None: ...


class Destination(Channel, Protocol):
    """A channel with a name, which raises only DeliveryError."""

    label: str
    identity: str  # Changes when events would go elsewhere, and not when a credential does.
    former_identity: str  # Differs if events for it may wait under another.
    connections: int
    longest_send: float


@dataclass(frozen=True)
class Route:
    name: str  # Of the queue.
    former_name: str | None
    destination: Destination
    transformers: tuple[Any, ...]

    def transform(self, event: Any) -> Any:
        """Apply the transformers. This comes before storing, because one may be there to take something out."""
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
        number = "" if seen[name] == 1 else f"-{seen[name]}"
        former = f"{label}-{key(destination.former_identity)}"
        routes.append(Route(name + number, None if former == name else former + number, destination, transformers))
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
    return _OneAtATime(transport, _channel(transport))


def _channel(transport: Any) -> Channel:
    if isinstance(transport, KafkaTransport):  # A subclass's `emit` is still what sends.
        return KafkaSender(transport)
    if type(transport) is GCPLineageTransport:
        return DataplexSender(transport)
    if type(transport) is FileTransport and is_local(transport):
        return FileSender(transport)
    if type(transport) in (TransformTransport, CompositeTransport):
        return _EveryRoute(routes_of(transport))
    return _AnyTransport(transport)


class _OneAtATime:
    """Every destination but HTTP. Nothing says that a transport is safe in threads, so it gets one."""

    connections = 1
    longest_send = 120.0

    def __init__(self, transport: Transport, channel: Channel) -> None:
        self._channel = channel
        self._locks: dict[int, threading.Lock] = {}  # By process: a fork may be made during a send.
        self.label = transport.kind or type(transport).__name__
        self.identity = self.former_identity = _identity(transport)

    def send(self, body: bytes) -> None:
        if self.label in _ONLY_RUN_EVENTS and "run" not in json.loads(body):
            raise DeliveryError(f"{self.label} takes only run events", Blame.EVENT)
        try:
            with self._locks.setdefault(os.getpid(), threading.Lock()):
                self._channel.send(body)
        except DeliveryError:
            raise
        except Exception as error:  # noqa: BLE001 - each transport has errors of its own
            if isinstance(error, requests.HTTPError) and error.response is not None:
                check(error.response)
                if error.response.status_code == 400:  # It passed the check, so the event was read.
                    return
            raise DeliveryError(describe(error)) from None

    def close(self) -> None:
        self._channel.close()


class _AnyTransport:
    """Sends through any transport's `emit`, and takes a normal return for delivery."""

    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._loops: dict[int, asyncio.AbstractEventLoop] = {}  # By process.

    def send(self, body: bytes) -> None:
        # A transport may count on the lasting event loop that a main thread has.
        if os.getpid() not in self._loops:
            self._loops[os.getpid()] = asyncio.new_event_loop()
        asyncio.set_event_loop(self._loops[os.getpid()])
        answer = self._transport.emit(revive(body))
        if isinstance(answer, requests.Response):
            check(answer)

    def close(self) -> None:
        """Do nothing, since the transport's owner closes it."""


class _EveryRoute:
    """A transform or a composite among the choices of a composite that fails over. It shares their queue."""

    def __init__(self, routes: list[Route]) -> None:
        self._routes = routes

    def send(self, body: bytes) -> None:
        for route in self._routes:
            if (event := route.transform(revive(body))) is not None:
                route.destination.send(serialise(event)[1])

    def close(self) -> None:
        for route in self._routes:
            route.destination.close()


def _identity(transport: Transport) -> str:
    if type(transport) is TransformTransport:
        return _identity(transport.transport)
    config = getattr(transport, "kafka_config", None) or getattr(transport, "config", transport)
    address = {name: str(value) for name in _ADDRESS_SETTINGS if (value := getattr(config, name, None))}
    if isinstance(producer := getattr(config, "config", None), dict):
        address["servers"] = str(producer.get("bootstrap.servers"))
    return " ".join([transport.kind or type(transport).__name__, *map(place_of, address.values())])


class _FirstThatTakesIt:
    """A composite transport that stops at its first success."""

    def __init__(self, choices: list[Destination]) -> None:
        self._choices = choices
        self.label = "composite"
        self.identity = " or ".join(choice.identity for choice in choices)
        self.former_identity = " or ".join(choice.former_identity for choice in choices)
        self.connections = min(choice.connections for choice in choices)
        self.longest_send = sum(choice.longest_send for choice in choices)

    def send(self, body: bytes) -> None:
        errors = []
        for choice in self._choices:
            try:
                return choice.send(body)
            except DeliveryError as error:
                errors.append(error)
        # It is refused for good only if all refuse it, and not for its size.
        raise min(errors, key=lambda error: (error.blame is Blame.EVENT, not isinstance(error, TooLargeError)))

    def close(self) -> None:
        for choice in self._choices:
            choice.close()
