"""Sends to Google Dataplex with the blocking client of the `gcplineage` transport, once and with a time limit.

The transport itself sends dbt's events with an asyncio client, which is tied to the event loop of its first call.
"""

import json
import os

from openlineage.client.transport.gcplineage import GCPLineageTransport

from airflow_dql_lineage.delivery.errors import Blame, DeliveryError, TooLargeError

_TIMEOUT = 10.0
_LARGE = 4 * 2**20  # gRPC's usual limit for a message. A refusal does not say that it is about the size.
_ABOUT_THE_RECEIVER = ("UNAVAILABLE", "UNAUTHENTICATED", "PERMISSION_DENIED", "NOT_FOUND", "RESOURCE_EXHAUSTED")


class DataplexSender:
    def __init__(self, transport: GCPLineageTransport) -> None:
        self._config = transport.config
        self._transports = {os.getpid(): transport}  # By process: a fork must not use its parent's channel.

    def send(self, body: bytes) -> None:
        from google.api_core.exceptions import GoogleAPICallError

        transport = self._transports.setdefault(os.getpid(), GCPLineageTransport(self._config))
        try:
            transport.client.process_open_lineage_run_event(
                parent=transport.parent, open_lineage=json.loads(body), retry=None, timeout=_TIMEOUT
            )
        except GoogleAPICallError as error:
            status = getattr(error.grpc_status_code, "name", "UNKNOWN")
            reason = f"gRPC {status}"
            if status in ("INVALID_ARGUMENT", "RESOURCE_EXHAUSTED") and len(body) > _LARGE:
                raise TooLargeError(reason) from None
            if status == "INVALID_ARGUMENT":
                raise DeliveryError(reason, Blame.EVENT) from None
            raise DeliveryError(reason, Blame.RECEIVER if status in _ABOUT_THE_RECEIVER else Blame.UNKNOWN) from None

    def close(self) -> None:
        """Do nothing, since the transport's owner closes it."""
