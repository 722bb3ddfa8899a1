"""At-least-once delivery of OpenLineage events. docs/delivery.md states the guarantee and the stored format.

- A shipment is one stretch of sending, to all destinations: it stores events, sends them in threads, and is closed.
- `Patience` is the seconds that a caller may still wait for a shipment.
- A `Tally` counts what became of a shipment's events: delivered, waiting, set aside or lost.
- `Trouble` is a sender's note to the next one: the last failure, and when to try again.
- An event's luck is the chance that its failures were not its own fault. Once that is tiny, the event is set aside.
"""

from airflow_dql_lineage.delivery.errors import DeliveryError, OutboxError
from airflow_dql_lineage.delivery.tally import Tally
from airflow_dql_lineage.delivery.transport import OutboxConfig, OutboxTransport

__all__ = ["DeliveryError", "OutboxConfig", "OutboxError", "OutboxTransport", "Tally"]
