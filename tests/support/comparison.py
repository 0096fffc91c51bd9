"""Reads the busy-against-quiet dashboard of a planted history."""

from tests.support.grafana import in_words
from tests.support.planted import START

COMPARISON = "busy-vs-quiet"
DETAIL = "busy-detail"
TIMES = "\N{MULTIPLICATION SIGN}"


def summary(view, *key_labels):
    """The main table's rows, with the verdict in words, and `hours`: quiet and busy, counted from START."""
    rows = view.table("Worst first", *key_labels)
    for row in rows.values():
        row["verdict"] = in_words(view.panel("Worst first"), "When busy", row["When busy"])
        starts = (row.get("Quiet hour"), row.get("Busy hour"))
        row["hours"] = tuple(None if each is None else (each / 1000 - START) / 3600 for each in starts)
    return rows


def row_of(view, model="sim-large"):
    return summary(view, "model")[model]
