"""One attempt to deliver one event: claim it, send it, and then remove it, set it aside or leave it."""

import json
import logging
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import dataclass

from airflow_dql_lineage.delivery.alerts import Alerts
from airflow_dql_lineage.delivery.entry import Entry
from airflow_dql_lineage.delivery.errors import Blame, DeliveryError, OutboxError, TooLargeError, describe
from airflow_dql_lineage.delivery.folders import ClaimedError
from airflow_dql_lineage.delivery.queue import Queue
from airflow_dql_lineage.delivery.routes import Destination
from airflow_dql_lineage.delivery.shrink import smaller_versions
from airflow_dql_lineage.delivery.tally import Outcome


@dataclass
class Attempt:
    queue: Queue
    destination: Destination
    alerts: Alerts
    entry: Entry
    is_own: bool
    unstored: bytes | None  # The event itself, if the outbox could not take it.
    # Hears of a failure while the claim still holds, and says whether the event is to blame.
    is_at_fault: Callable[[DeliveryError], bool]

    def run(self) -> Outcome:
        queue, entry = self.queue, self.entry
        claim = nullcontext(self.unstored) if self.unstored else queue.claim(entry, self.destination.longest_send)
        outcome = Outcome.FAILED
        with self.alerts.storage("be read"):
            try:
                with claim as body:
                    outcome = self._deliver(body)
            except ClaimedError:
                pass
            except FileNotFoundError:
                refused = self.is_own and queue.reason(entry) is not None
                outcome = Outcome.SET_ASIDE if refused else Outcome.DELIVERED_BY_ANOTHER
            except (PermissionError, IsADirectoryError) as error:
                if outcome is Outcome.FAILED:
                    queue.set_aside(entry, reason := f"the file cannot be read: {describe(error)}")
                    self.alerts.report(OutboxError(f"A lineage event for {queue.name} was set aside: {reason}"))
                    outcome = Outcome.SET_ASIDE
        return outcome

    def _deliver(self, body: bytes) -> Outcome:
        if self.is_own and not self.unstored:
            with self.alerts.storage("flush an event to disk"):
                self.queue.sync([self.entry])
        try:
            _check_intact(body)
            self._send(body)
        except Exception as error:  # noqa: BLE001 - no fault of a transport may end the sender's thread
            return self._failed(error if isinstance(error, DeliveryError) else DeliveryError(describe(error)))
        if self.unstored:
            with suppress(Exception):  # The write that seemed to fail may only have been slow.
                self.queue.remove(self.entry)
        else:
            with self.alerts.storage("remove a delivered event, which will be sent again"):
                self.queue.remove(self.entry)
        return Outcome.DELIVERED

    def _send(self, body: bytes) -> None:
        try:
            self.destination.send(body)
        except TooLargeError as refusal:
            for smaller in smaller_versions(body):
                with suppress(TooLargeError):
                    self.destination.send(smaller)
                    warning = f"A lineage event for {self.queue.name} went without its largest facets: {refusal}"
                    self.alerts.report(TooLargeError(warning), logging.WARNING)
                    return
            raise

    def _failed(self, error: DeliveryError) -> Outcome:
        name = self.queue.name
        if not self.is_at_fault(error):
            self.alerts.report(DeliveryError(f"Lineage for {name} is delayed: {error}"), logging.WARNING)
            return Outcome.FAILED
        reason = str(error) if error.blame is Blame.EVENT else f"{error}, again and again while other events passed"
        self.alerts.report(DeliveryError(f"A lineage event for {name} was set aside: {reason}", Blame.EVENT))
        if self.unstored:
            return Outcome.LOST
        with self.alerts.storage("set an event aside"):
            self.queue.set_aside(self.entry, reason)
        return Outcome.SET_ASIDE


def _check_intact(body: bytes) -> None:
    try:
        json.loads(body)
    except ValueError:
        raise DeliveryError("the stored file is damaged", Blame.EVENT) from None
