"""Holds the period that a log covers against the one that was asked for."""

import math
import time
from typing import Final

from tokentach.errors import UserError
from tokentach.records.account import Input
from tokentach.records.selection import Selection

_NOTABLE_SHARE: Final = 0.25  # of the period that was asked for
_CHANCE_GAPS: Final = 10  # a silence of this many mean gaps between requests is no sign of a missing log


def check_coverage(found: Input, selection: Selection, first: float, last: float, inside: int) -> None:
    """`first` and `last` are of all records, and `inside` counts the period's generation requests."""
    if found.records == found.not_generation:
        raise UserError(
            f"The log has {found.records:,} record{'s' * (found.records != 1)}, but no chat or completion "
            "request. Embeddings and other calls generate no tokens, so they are left out."
        )
    if not inside:
        raise UserError(f"No requests lie between --since and --until. {_covers(selection, first, last)}.")
    if (share := short_share(selection, first, last, inside)) is not None:
        covers = _covers(selection, max(first, selection.since), min(last, selection.until))
        found.add_caveat(
            f"{covers}, which is under {share * 100 // 1 + 1:.0f}% of the period that --since "
            "asks for. If there was traffic in the rest, it is missing here: `kubectl logs` keeps only each "
            "pod's last few thousand records, and log stores expire records and limit their exports."
        )


def short_share(selection: Selection, first: float, last: float, inside: int) -> float | None:
    """The share of the period that the log covers, or None if that is about all of it."""
    if selection.since == -math.inf:
        return None
    ends = selection.up_to_now or selection.until < math.inf
    until = min(selection.until, max(time.time(), last)) if ends else last
    asked, covered = until - selection.since, min(last, until) - max(first, selection.since)
    is_short = asked - covered > max(_NOTABLE_SHARE * asked, _CHANCE_GAPS * covered / max(inside, 1))
    return covered / asked if is_short else None


def _covers(selection: Selection, first: float, last: float) -> str:
    return f"The log covers {selection.period(first, last)} ({selection.timezone})"
