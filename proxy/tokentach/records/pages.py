"""Whether log stores' exports are whole. A store answers with one page, and is quiet about the rest."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Final

_TOKENS: Final = ("nextToken", "NextToken", "nextPageToken")  # AWS's, its CLI's and Google's
# Where these stop by default, or at most. An export of just that length has almost surely hit the limit.
_LIMITS: Final = {"Logs Insights": (10_000, 100_000), "Loki": (100, 1_000, 5_000)}
# `get-log-events` gives its token whether or not more follow, and stops at about a megabyte.
_NEARLY_FULL_BYTES: Final = 900_000
_ADVICE: Final = (
    "The results are of that part alone. Export every page, or shorter periods, and give all the files."
)


@dataclass
class _Query:
    source: str
    matched: int | None
    entries: int = 0
    pages_that_continue: int = 0
    last_pages: int = 0


@dataclass
class Pages:
    """The pages of one query may be in several files, in any order."""

    _queries: dict[int | None, _Query] = field(default_factory=dict)  # by the number of entries that matched
    _entries: Counter[tuple[str, str]] = field(default_factory=Counter)  # by source and store
    _faults: dict[str, str] = field(default_factory=dict)

    def add(self, source: str, document: Any, entries: int) -> None:
        if isinstance(document, str) and document.lstrip().startswith("{"):
            self._faults[source] = "has JSON that is cut short or damaged"
        if not isinstance(document, dict):
            return
        statistics = document.get("statistics")
        matched = statistics.get("recordsMatched") if isinstance(statistics, dict) else None
        matched = int(matched) if isinstance(matched, int | float) and 0 <= matched < 1e15 else None
        continues = any(document.get(token) for token in _TOKENS) or (
            "nextForwardToken" in document and len(json.dumps(document)) > _NEARLY_FULL_BYTES
        )
        if "results" in document and document.get("status", "Complete") != "Complete":
            self._faults[source] = f"is from a query that had not completed (status {document['status']})"
        if document.keys() & {"results", "events", "entries"}:
            query = self._queries.setdefault(matched, _Query(source, matched))
            query.entries += entries
            query.pages_that_continue += continues
            query.last_pages += not continues
        if matched is None and not continues:
            if document.keys() & {"results", "@message"}:
                self._entries[source, "Logs Insights"] += entries
            elif "data" in document:
                self._entries[source, "Loki"] += entries

    def caveats(self) -> Iterator[str]:
        faults = dict(self._faults)
        for query in self._queries.values():
            if query.matched and query.entries < query.matched:
                fault = (
                    f"holds only {query.entries:,} of the {query.matched:,} entries that its query matched"
                )
                faults.setdefault(query.source, fault)
            elif query.pages_that_continue and not query.last_pages:
                faults.setdefault(query.source, "has a token for a next page, which is missing")
        for (source, store), entries in self._entries.items():
            if entries in _LIMITS[store]:
                faults.setdefault(source, f"holds exactly {entries:,} entries, which is where {store} stops")
        for source, fault in faults.items():
            yield f"The log is incomplete: {source} {fault}. {_ADVICE}"
