"""Which of the events that could not be read may hide a break."""

import re
from collections.abc import Iterable
from itertools import groupby
from pathlib import Path

import msgspec

from airflow_dql_lineage.explore.files import Found
from airflow_dql_lineage.explore.runs import Facet, History, PlacedFacets

# No verdict rests on these.
_ONLY_DESCRIBING = ("airflow", "dbt_result", "documentation", "errorMessage", "outputStatistics", "ownership", "tags")
_OF_AN_EVENT = re.compile(rb'"(?:eventTime|runId|schemaURL)"\s*:')
# Each later event is compared with these, so their number is bounded.
MOST_TORN_LINES = 1000


class WatchedHistory(History):
    """Also keeps the places of what was skipped, unless it is known that nothing is lost."""

    def __init__(self) -> None:
        super().__init__()
        self.unread: list[str] = []

    def read(self, found: Iterable[Found]) -> int:
        count, torn = 0, dict[str, bytes]()
        for file, pieces in groupby(found, lambda one: one[0].rpartition(":")[0]):
            before, place = count, ""
            for place, text in pieces:
                if super().read([(place, text)]):
                    count += 1
                    # The outbox sends an event again if its writer was killed halfway.
                    torn = {where: start for where, start in torn.items() if not text.startswith(start)}
                elif (fault := _fault_of(text)) == "cut" and len(torn) < MOST_TORN_LINES:
                    torn[place] = text
                elif fault:
                    self.unread.append(place)
            if place in torn and count > before and _is_appended_to(Path(file)):
                del torn[place]  # It is being written, and the rest is the file of a moment ago.
        self.unread += torn
        return count

    def facet(self, facets: PlacedFacets, name: str, kind: type[Facet]) -> Facet:
        before, found = self.faults, super().facet(facets, name, kind)
        if self.faults > before and name not in _ONLY_DESCRIBING:
            self.unread.append(facets[name][0])
        return found


def _fault_of(text: bytes) -> str | None:
    """None for JSON that never was an event, such as a manifest in the events' folder."""
    try:
        msgspec.json.decode(text, type=msgspec.Raw)
    except (ValueError, RecursionError) as error:
        return "cut" if "truncated" in str(error) else "damaged"
    return "damaged" if _OF_AN_EVENT.search(text) else None


def _is_appended_to(file: Path) -> bool:
    """A list of events is written in one go, so one that ends early has lost its rest."""
    if not file.is_file():
        return False
    with file.open(encoding="utf-8-sig", errors="replace") as text:
        return text.read(1) == "{"
