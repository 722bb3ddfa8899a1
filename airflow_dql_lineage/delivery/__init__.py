"""At-least-once delivery of OpenLineage events. docs/delivery.md states the guarantee and the stored format."""

from airflow_dql_lineage.delivery.errors import DeliveryError, OutboxError
from airflow_dql_lineage.delivery.tally import Tally
from airflow_dql_lineage.delivery.transport import OutboxConfig, OutboxTransport

__all__ = ["DeliveryError", "OutboxConfig", "OutboxError", "OutboxTransport", "Tally"]
