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
    *(5, 10, 15, 20, 30),
    *(60 * minutes for minutes in (1, 2, 5, 10, 15, 30)),
    *(3_600 * hours for hours in (1, 3, 6, 24, 168)),
)
_SHORT_LOG_S: Final = 2.5 * 3_600
_ENOUGH_WINDOWS: Final = 9
_MOST_WINDOWS: Final = 24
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
    better = suitable_window(model["time"], options.min_requests)
    try_window = None if better in (None, options.window_seconds) else format_duration(better or 0)
    needs = Shortfall(len(missing), sum(missing), try_window)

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


def default_window(time: Floats, least: int) -> float:
    """An hour, unless the log is too short to show a peak in hours, or too thin to fill them."""
    span, fills_hours = _span(time), _full_windows(time, 3_600, least) >= 2
    if span > _SHORT_LOG_S:
        return 3_600 if fills_hours else max(suitable_window(time, least) or 0, 3_600)
    suitable = suitable_window(time, least) or 3_600
    if span < 1.9 * 3_600 or not fills_hours:
        return suitable
    # Two hours will do if they show most of the difference in load that shorter windows would.
    hours = np.sort(_counts(time, 3_600))[-2:]
    low, high = np.quantile(_counts(time, suitable), [0.2, 0.8])
    return (
        3_600 if span < _ENOUGH_WINDOWS * suitable or hours[1] / hours[0] > (high / low) ** 0.75 else suitable
    )


def suitable_window(time: Floats, least: int) -> float | None:
    """The shortest round length that holds `least` requests on average, and fits a few times at least."""
    span = _span(time)
    fitting = (
        length
        for length in _ROUND_WINDOWS
        if 2.9 <= span / length <= _MOST_WINDOWS and len(time) * length / span >= least
    )
    return next((length for length in fitting if _full_windows(time, length, least) >= 3), None)


def _span(time: Floats) -> float:
    """A few stray requests, such as a check before a load test, do not make a log longer."""
    return float(np.ptp(np.quantile(time, [0.002, 0.998]))) or 1e-3


def _full_windows(time: Floats, seconds: float, least: int) -> int:
    return int(np.sum(_counts(time, seconds) >= least))


def _counts(time: Floats, seconds: float) -> Ints:
    return np.unique(time // seconds, return_counts=True)[1]
