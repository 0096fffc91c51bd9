"""Which windows are shown, and how much is missing when there are not two to compare."""

from dataclasses import dataclass
from typing import Final

import numpy as np

from tokentach.records.table import Floats, Ints, Mask, Requests, mean_by_bin, quantile_by_bin
from tokentach.report import words
from tokentach.report.analysis.windows import Windows, busiest, first_attempts, highest, quietest
from tokentach.report.model import Shortfall
from tokentach.report.options import Options, format_duration

_ROUND_WINDOWS: Final = (
    5,
    10,
    15,
    20,
    30,
    60,
    120,
    300,
    600,
    900,
    1_800,
    3_600,
    10_800,
    21_600,
    86_400,
    604_800,
)
_TIMINGS: Final = ("ttft_s", "output_tps", "reply_s")


@dataclass(frozen=True)
class Choice:
    """The windows to show. The route's load ranks them; a model needs enough of its own in each."""

    busy: int
    quiet: int | None
    heaviest: int | None
    slowest: int | None
    started: Ints
    timed: Ints


def choose_windows(model: Requests, windows: Windows, token_load: Floats | None, options: Options) -> Choice:
    timings = [*(model[name] for name in _TIMINGS), model.if_succeeded("e2e_tps")]
    has_timing = np.logical_or.reduce([~np.isnan(values) for values in timings])
    timed = windows.count(model, has_timing & (model["unanswered"] == 0))
    started = windows.count(model, first_attempts(model))
    enough: Mask = started >= options.min_requests
    window = windows.of(model)
    eligible = enough if enough.any() else np.bincount(window, minlength=len(windows)) > 0
    busy = busiest(windows, eligible)
    assert busy is not None
    # An outage is not a quiet hour: most of the minimum must have got far enough to be timed.
    candidates = enough & (2 * timed >= options.min_requests) & (np.arange(len(windows)) != busy)
    heaviest = None if token_load is None else highest(token_load, eligible)
    waits = quantile_by_bin(model["wait_s"], window, len(windows), 0.95).round(6)
    # Hours in which callers time out all have that timeout as their p95. The worst is where most did.
    unanswered = mean_by_bin(model["unanswered"], window, len(windows))
    tied = eligible & (unanswered > 0.05) & (waits >= 0.99 * np.nanmax(waits[eligible], initial=0))
    slowest = highest(unanswered, tied) if tied.any() else highest(waits, eligible)
    return Choice(busy, quietest(windows, candidates), heaviest, slowest, started, timed)


def shortfall(
    model: Requests, windows: Windows, choice: Choice, options: Options
) -> tuple[Shortfall, str, list[str]]:
    """What is missing, the same as a sentence, and what to try."""
    name, least = options.window_name, options.min_requests
    usable = np.where(windows.mostly_covered, np.minimum(choice.started, 2 * choice.timed), 0)
    others = np.delete(usable * windows.whole, choice.busy)
    fullest = [int(usable[choice.busy]), int(others.max(initial=0))]
    missing = [least - count for count in fullest if count < least] or [least]
    needs = Shortfall(len(missing), sum(missing), _better_window(model, options))

    sentence = (
        f"A verdict needs two whole {name}s with {words.counted(least, 'timed request')} each, and this log "
        f"has {'one' if len(missing) == 1 else 'none'}. That takes at least "
        f"{words.counted(needs.requests, 'more request')}, in {words.counted(needs.windows, name)}."
    )
    advice = [f"Collect a longer log, with both busy and quiet {name}s. A day is a good start."]
    if not choice.timed.any():
        advice = ["No request has a timing. If they all failed, the log's `outcome` and `status` say how."]
    elif needs.try_window:
        advice.insert(
            0, f"Run it again with --window {needs.try_window}, which suits the traffic in this log."
        )
    elif np.ptp(model["time"]) < 2 * windows.seconds:
        advice.append("For a short load test, set a shorter --window and a lower --min-requests.")
    return needs, sentence, advice


def _better_window(model: Requests, options: Options) -> str | None:
    """A round length that would hold enough requests, and fit into the log several times."""
    span = float(np.ptp(model["time"]))
    fitting = [
        length
        for length in _ROUND_WINDOWS
        if span >= 3 * length and len(model) * length / span >= 1.2 * options.min_requests
    ]
    if not fitting or options.window_seconds in fitting:
        return None
    # Quiet windows hold fewer than the mean, so a longer one is better where the log has room for it.
    roomy = [length for length in fitting[:4] if span >= 8 * length]
    return format_duration(roomy[-1] if roomy else fitting[0])
