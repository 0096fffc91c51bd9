"""A side's requests, ready to compare, and its figures as they came."""

from typing import Final

import numpy as np

from tokentach.records.table import Mask, Requests, known
from tokentach.report.analysis.basis import cached_share
from tokentach.report.analysis.spend import unpriced
from tokentach.report.analysis.waits import with_fair_timings
from tokentach.report.compare.model import MEASURES, Side
from tokentach.report.model import moment
from tokentach.report.options import Options

_MOST_MATCHED: Final = 200_000  # of each side. More would cost time and memory, and not narrow an interval
_SIZES: Final = ("input_tokens", "cached_input_tokens", "output_tokens")
_COMPARED: Final = {
    *("time", "weight", "reasoning_tokens", "unanswered", "stalled", "lagged", *_SIZES),
    *(each.column for each in MEASURES),
}
_FOR_FAIR_TIMINGS: Final = {"draw", "duration_s", "lag_s", "first_answer_s", "e2e_tps"}


def drop_unused(requests: Requests) -> None:
    """Each side is a copy, and with every column a million requests would take twice the memory."""
    for name in requests.columns.keys() - _COMPARED - _FOR_FAIR_TIMINGS:
        del requests.columns[name]


def prepared(requests: Requests, rows: Mask, options: Options) -> Requests:
    """With fair timings, and the column `failed`."""
    own = requests.rows(rows).evenly()
    own = with_fair_timings(own, np.unique(own["time"] // options.window_seconds, return_inverse=True)[1])
    hung = np.where(own["unanswered"] + own["stalled"], 1, np.nan)
    own.columns["failed"] = np.fmax(own.flags(lambda kind: kind.failed), hung)
    own.columns = {name: column for name, column in own.columns.items() if name in _COMPARED}
    return own


def side_of(name: str, own: Requests, *, has_prices: bool) -> Side:
    def figure(column: str, percent: float | None) -> float | None:
        if not len(values := known(own[column])):
            return None
        return float(values.mean() if percent is None else np.percentile(values, percent))

    typical = {
        each.key: figure(each.column, None if each.unit in ("share", "cost") else 95 if each.is_tail else 50)
        for each in MEASURES
    }
    without_price = known(unpriced(own))
    return Side(
        name,
        own.count(),
        moment(own["time"][0]),
        moment(own["time"][-1]),
        typical,
        typical["ttft_p95"],
        typical["duration_p95"],
        figure("input_tokens", 50),
        figure("output_tokens", 50),
        float(own["unanswered"].mean()),
        float(own["stalled"].mean()),
        cached_share(own),
        figure("reasoning_tokens", None),
        float(without_price.mean()) if has_prices and len(without_price) else None,
    )


def to_match(own: Requests, options: Options) -> Requests:
    """A random sample, if the side is very large."""
    random = np.random.default_rng(options.seed)
    sample = own.rows(random.random(len(own)) < _MOST_MATCHED / len(own))
    # An unanswered request seldom has sizes. It borrows an answered one's, so that it is not left out.
    donors = np.flatnonzero(~np.isnan(sample["input_tokens"]) & (sample["unanswered"] == 0))
    if len(donors) and sample["unanswered"].any():
        donor = random.choice(donors, len(sample))
        for column in _SIZES:
            missing = (sample["unanswered"] == 1) & ~(sample[column] > 0)
            sample.columns[column] = np.where(missing, sample[column][donor], sample[column])
    return sample
