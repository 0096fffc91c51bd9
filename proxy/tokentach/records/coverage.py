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
    covers = f"The log covers {selection.period(first, last)} ({selection.timezone})"
    if not inside:
        raise UserError(f"No requests lie between --since and --until. {covers}.")
    if selection.since == -math.inf:
        return
    ends = selection.up_to_now or selection.until < math.inf
    until = max(min(selection.until, time.time()), min(selection.until, last)) if ends else last
    asked, covered = until - selection.since, min(last, until) - max(first, selection.since)
    if asked - covered > max(_NOTABLE_SHARE * asked, _CHANCE_GAPS * covered / inside):
        found.add_caveat(
            f"{covers}, which is under {covered * 100 // asked + 1:.0f}% of the period that --since "
            "asks for. If there was traffic in the rest, it is missing here: `kubectl logs` keeps only each "
            "pod's last few thousand records, and log stores limit their exports."
        )
