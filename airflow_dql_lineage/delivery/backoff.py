"""When to try again, and when to suspect an event and not the receiver. Pure but for the clock."""

import random
import time
from collections import Counter

from airflow_dql_lineage.delivery.entry import Entry
from airflow_dql_lineage.delivery.errors import Blame, DeliveryError
from airflow_dql_lineage.delivery.queue import Trouble

FIRST_REST = 0.02
LONGEST_REST = 2.0
LONGEST_RETRY_AFTER = 3600.0
OUTAGE_AFTER = 8  # Failures in a row.
PROBE_EVERY = 0.5
# An event is set aside once the chance that its failures were bad luck is below this.
BAD_LUCK = 1e-6
LEAST_FAILURE_RATE = 0.09
STUCK_AFTER = 2.0  # Seconds in which an event kept failing and none passed.
QUICK_FAILURE = 1.0
LONG_WAIT = 3600.0


class Pace:
    def __init__(self) -> None:
        self.trouble = Trouble()
        self.resting: dict[Entry, float] = {}
        self.failures: Counter[Entry] = Counter()
        self._failing_since: dict[Entry, float] = {}  # Since the last event that passed in its turn.
        self._held_until = 0.0  # By the monotonic clock. Only the note for other processes has the time of day.
        self._failed: dict[Entry, int] = {}  # How many events had been accepted when each last failed.
        self._accepted = 0
        self._streak = 0
        self._next_probe = 0.0

    @property
    def outage(self) -> bool:
        return self._streak >= OUTAGE_AFTER

    def resume(self, trouble: Trouble) -> None:
        """Go on from another sender's note. If the clock was set back since, its Retry-After cannot be told."""
        self.trouble, now = trouble, time.time()
        if trouble.at > now + 1:
            trouble.retry_at = 0.0
        self._held_until = time.monotonic() + min(trouble.retry_at - now, LONGEST_RETRY_AFTER)

    def held_for(self) -> float:
        """What is left of the receiver's Retry-After."""
        return max(0.0, self._held_until - time.monotonic())

    def paused_for(self) -> float:
        return max(self.held_for(), self._next_probe - time.monotonic() if self.outage else 0.0)

    def trying(self) -> None:
        self._next_probe = time.monotonic() + PROBE_EVERY

    def accepted(self, *, in_turn: bool) -> None:
        self._accepted += 1
        self._streak = 0
        if in_turn:
            self._failing_since.clear()

    def is_stuck(self, entry: Entry, error: DeliveryError, began: float) -> bool:
        """Note a failed attempt, and say whether only another event can show if this one is bad.

        A slow failure tells little, since the receiver may have come back meanwhile. It counts only for an old event.
        """
        if error.blame is not Blame.UNKNOWN:
            return False
        now = time.monotonic()
        tells = now - began < QUICK_FAILURE or time.time() - entry.stored_at > LONG_WAIT
        return now - self._failing_since.setdefault(entry, began) >= STUCK_AFTER and tells

    def failed(self, entry: Entry, error: DeliveryError) -> bool:
        """Note a failure, and say whether the event is to blame."""
        self.trouble.reason, self.trouble.at = str(error), time.time()
        if error.blame is Blame.EVENT:
            return True
        self._streak += 1
        if error.retry_after:
            self._held_until = time.monotonic() + min(error.retry_after, LONGEST_RETRY_AFTER)
        self.trouble.retry_at = time.time() + self.held_for() if self.held_for() else 0.0
        others_passed = self._accepted > self._failed.get(entry, self._accepted)
        self._failed[entry] = self._accepted
        if error.blame is Blame.RECEIVER or not others_passed:
            return False
        # The more events fail, the less it means that this one did.
        rate = max(LEAST_FAILURE_RATE, len(self._failed) / (len(self._failed) + self._accepted))
        luck = self.trouble.luck[entry.name] = self.trouble.luck.get(entry.name, 1.0) * rate
        return luck < BAD_LUCK

    def rest(self, entry: Entry) -> None:
        seconds = min(LONGEST_REST, FIRST_REST * 2 ** min(self.failures[entry], 10))
        self.failures[entry] += 1
        self.resting[entry] = time.monotonic() + seconds * random.uniform(0.7, 1.0)

    def rested(self, *, everyone: bool = False) -> list[Entry]:
        now = time.monotonic()
        due = [entry for entry, until in self.resting.items() if everyone or until <= now]
        for entry in due:
            del self.resting[entry]
        return due
