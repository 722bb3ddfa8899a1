"""Sends through the client's Kafka transport, and listens for the broker's answer, which the client only logs."""

import copy
import os
from typing import Any

from openlineage.client.transport import KafkaTransport

from airflow_dql_lineage.delivery.errors import Blame, DeliveryError, TooLargeError
from airflow_dql_lineage.delivery.serialise import revive

# As for HTTP. The producer would try for 5 minutes, and trying again is the outbox's job.
_TIMEOUT_MS = 5000
_TIMEOUT_SETTINGS = ("message.timeout.ms", "delivery.timeout.ms")
_TOO_LARGE = ("MSG_SIZE_TOO_LARGE", "RECORD_LIST_TOO_LARGE")


class KafkaSender:
    def __init__(self, transport: KafkaTransport) -> None:
        self._configured = transport
        self._connected: dict[int, Any] = {}  # By process: a fork has none of a producer's threads.

    def send(self, body: bytes) -> None:
        transport = self._connected.get(os.getpid())
        if transport is None or transport.producer is None:  # A subclass may close after each event.
            transport = self._connect()
        producer = transport.producer
        producer.errors.clear()
        transport.emit(revive(body))
        producer.flush()
        for error in producer.errors:
            reason = f"Kafka {error.name().lstrip('_')}"
            if error.name() in _TOO_LARGE:
                raise TooLargeError(reason)
            raise DeliveryError(reason, Blame.EVENT if error.name() == "INVALID_RECORD" else Blame.RECEIVER)

    def close(self) -> None:
        self._connected.pop(os.getpid(), None)

    def _connect(self) -> Any:
        transport: Any = copy.copy(self._configured)
        settings = dict(transport.kafka_config.config)
        if settings.keys().isdisjoint(_TIMEOUT_SETTINGS):
            settings[_TIMEOUT_SETTINGS[0]] = _TIMEOUT_MS
        transport._setup_producer(settings)  # msk-iam adds its login here.
        transport.producer = _ListeningProducer(transport.producer)
        self._connected[os.getpid()] = transport
        return transport


class _ListeningProducer:
    """A producer that keeps the errors of its messages."""

    def __init__(self, producer: Any) -> None:
        self._producer = producer
        self.errors: list[Any] = []

    def produce(self, *arguments: Any, **options: Any) -> None:
        from confluent_kafka import KafkaException

        errors = self.errors
        options["on_delivery"] = lambda error, _: errors.append(error) if error else None
        try:
            self._producer.produce(*arguments, **options)
        except KafkaException as refusal:
            errors.append(refusal.args[0])

    def __getattr__(self, name: str) -> Any:
        return getattr(self._producer, name)
