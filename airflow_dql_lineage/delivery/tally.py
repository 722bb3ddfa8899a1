"""What became of events."""

from dataclasses import dataclass
from enum import Enum, auto


class Outcome(Enum):
    DELIVERED = auto()
    DELIVERED_BY_ANOTHER = auto()
    SET_ASIDE = auto()
    LOST = auto()
    FAILED = auto()


@dataclass
class Tally:
    """Counts what became of events. An event counts once for each destination."""

    delivered: int = 0
    waiting: int = 0
    set_aside: int = 0
    lost: int = 0  # Neither stored nor delivered.
    # The same for events that others stored.
    backlog_delivered: int = 0
    backlog_waiting: int = 0
    backlog_set_aside: int = 0
    reason: str = ""  # Of the latest failure.

    def __str__(self) -> str:
        own = {"delivered": self.delivered, "waiting": self.waiting, "set aside": self.set_aside, "lost": self.lost}
        others = {
            "delivered": self.backlog_delivered,
            "waiting": self.backlog_waiting,
            "set aside": self.backlog_set_aside,
        }
        parts = [f"{count} {what}" for what, count in own.items() if count]
        parts += [f"{count} of the backlog {what}" for what, count in others.items() if count]
        stuck = self.waiting or self.backlog_waiting or self.set_aside or self.backlog_set_aside or self.lost
        return (", ".join(parts) or "none") + (f" ({self.reason})" if stuck and self.reason else "")
