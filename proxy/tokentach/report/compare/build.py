"""Builds the comparison of each side with the baseline."""

from collections.abc import Iterator
from typing import Final

import numpy as np

from tokentach.records.log import Log
from tokentach.records.table import Floats, Ints, Mask, Requests, known
from tokentach.report import words
from tokentach.report.analysis.load import Arrivals, block_seconds
from tokentach.report.analysis.waits import with_fair_timings
from tokentach.report.compare.matching import Pair, ratio_of_shares, ratio_of_timings, strata
from tokentach.report.compare.model import MEASURES, Comparison, Result, Side
from tokentach.report.compare.sides import split_at, split_by, with_baseline
from tokentach.report.compare.summary import summary
from tokentach.report.model import moment
from tokentach.report.options import Options
from tokentach.report.selection import check_filters, resolve_field

_LEAST_OVERLAP: Final = 0.15
_LOAD_STEP: Final = 1.4  # the factor between one stratum of load and the next
_FEWEST_FOR_A_LOAD: Final = 50  # requests; a load that is counted from fewer is mostly chance
_PERIODS: Final = 8  # the fewest that a side is cut into
_MOST_MATCHED: Final = 200_000  # of each side. More would cost time and memory, and not narrow an interval
_NOTABLE_SHARE: Final = 0.01


def build_comparison(log: Log, options: Options, at: float | None, baseline: str | None) -> Result:
    check_filters(log, options)
    requests = log.requests
    requests.keep(np.argsort(requests["time"], kind="stable"))
    chosen = requests.where(lambda kind: options.chooses(kind))
    if at is None:
        by = resolve_field(options.by or "route", requests.kinds)
        masks, left_out = split_by(requests, chosen, by, baseline)
        if left_out:
            log.input.warnings.append(f"Left out the smallest {words.counted(left_out, 'value')} of {by}.")
    else:
        by, masks = "time", with_baseline(split_at(requests, chosen, at, options), baseline)
    # Load is that of every route in the comparison, so that sides which ran at one time share it.
    routes = {kind.route_name for kind in requests.kinds if options.chooses(kind)}
    on_routes = requests.where(lambda kind: kind.route_name in routes)
    arrivals = Arrivals.of(requests if on_routes.all() else requests.rows(on_routes))

    sides, samples = zip(*(_side(name, requests, rows, options) for name, rows in masks.items()), strict=True)
    comparisons = []
    for side, sample in zip(sides[1:], samples[1:], strict=True):
        comparison = _compare(side.name, samples[0], sample, arrivals, options)
        comparison.summary = summary(comparison, sides[0], side, options)
        comparison.warnings[:0] = log.input.caveats
        comparisons.append(comparison)
    return Result(by=by, baseline=sides[0].name, comparisons=comparisons, sides=list(sides), input=log.input)


def _side(name: str, requests: Requests, rows: Mask, options: Options) -> tuple[Side, Requests]:
    """Its figures, and a random sample of it if it is very large."""
    own = requests.rows(rows).evenly()
    own = with_fair_timings(own, np.unique(own["time"] // options.window_seconds, return_inverse=True)[1])
    own.columns["failed"] = np.fmax(
        own.flags(lambda kind: kind.failed), np.where(own["unanswered"], 1, np.nan)
    )

    def figure(column: str, percent: float | None) -> float | None:
        if not len(values := known(own[column])):
            return None
        return float(values.mean() if percent is None else np.percentile(values, percent))

    side = Side(
        name,
        own.count(),
        moment(own["time"][0]),
        moment(own["time"][-1]),
        {each.key: figure(each.column, None if each.unit in ("share", "cost") else 50) for each in MEASURES},
        figure("ttft_s", 95),
        figure("reply_s", 95),
        figure("input_tokens", 50),
        figure("output_tokens", 50),
        float(own["unanswered"].mean()),
    )
    random = np.random.default_rng(options.seed)
    sample = own.rows(random.random(len(own)) < _MOST_MATCHED / len(own))
    # An unanswered request seldom has sizes. It borrows an answered one's, so that it is not left out.
    donors = np.flatnonzero(~np.isnan(sample["input_tokens"]) & (sample["unanswered"] == 0))
    if len(donors):
        donor = random.choice(donors, len(sample))
        for column in ("input_tokens", "cached_input_tokens", "output_tokens"):
            missing = (sample["unanswered"] == 1) & ~(sample[column] > 0)
            sample.columns[column] = np.where(missing, sample[column][donor], sample[column])
    return side, sample


def _compare(
    name: str, baseline: Requests, other: Requests, arrivals: Arrivals, options: Options
) -> Comparison:
    def joined(column: str) -> Floats:
        return np.concatenate([baseline[column], other[column]])

    time, is_other = joined("time"), np.arange(len(baseline) + len(other)) >= len(baseline)
    shorter_s = min(np.ptp(baseline["time"]), np.ptp(other["time"]))
    period = strata((time - time.min()) / max(min(options.window_seconds, shorter_s / _PERIODS), 1))
    prompt, output = (np.log2(joined(column) + 16) for column in ("input_tokens", "output_tokens"))
    uncached = np.log2(
        np.maximum(joined("input_tokens") - np.nan_to_num(joined("cached_input_tokens")), 0) + 16
    )
    # Sizes that only one side reports cannot be held equal.
    prompt, output, uncached = (
        size if min(len(known(size[is_other])), len(known(size[~is_other]))) else size * np.nan
        for size in (prompt, output, uncached)
    )

    models = sorted({kind.model for side in (baseline, other) for kind in side.kinds})
    model = np.concatenate(
        [np.array([models.index(kind.model) for kind in side.kinds])[side.kind] for side in (baseline, other)]
    )
    held, overlap = ["size"], 0.0
    for held, load, setting in _settings(arrivals, time, model, options):  # noqa: B007
        overlap = Pair(is_other, strata(setting, prompt), period).overlap()
        if overlap >= _LEAST_OVERLAP:
            break
    enough = min(len(baseline), len(other)) >= options.min_requests
    comparison = Comparison(
        name=name, comparable=enough and overlap >= _LEAST_OVERLAP, overlap=overlap, held_equal=held
    )
    comparison.warnings += _warnings(baseline, other, sizes_known=not np.isnan(prompt).all())
    if not comparison.comparable:
        comparison.held_equal = []
        return comparison

    backlogs = list(_backlogs(arrivals, time, options))
    by_prompt, by_both = strata(setting, prompt), strata(setting, prompt, output)
    for measure in MEASURES:
        values = joined(measure.column)
        if measure.unit == "share":  # a request that fails has no size
            rows = ~np.isnan(values)
            ratio = ratio_of_shares(Pair(is_other, setting, period).only(rows), values[rows])
        else:
            rows, is_ttft = values > 0, measure.key == "ttft"
            pair = Pair(is_other, by_prompt if is_ttft else by_both, period).only(rows)
            sizes = [
                size[rows] for size in (prompt, uncached, load, *backlogs, *(() if is_ttft else (output,)))
            ]
            ratio = ratio_of_timings(pair, values[rows], sizes)
            if not ratio and (rows & is_other).any() and (rows & ~is_other).any():
                comparison.warnings.append(
                    f"The sides have too few sizes in common to compare {measure.label}."
                )
        setattr(comparison, measure.key, ratio)
    return comparison


def _settings(
    arrivals: Arrivals, time: Floats, model: Ints, options: Options
) -> Iterator[tuple[list[str], Floats, Ints]]:
    """What can be held equal beside size, strictest first: its names, the log of the load, and the strata."""
    span = float(np.ptp(time))
    seconds = max(block_seconds(options.window_seconds), _FEWEST_FOR_A_LOAD * span / max(len(arrivals), 1))
    for same_model in (True, False):
        for unit, name in (("tokens", "token load"), ("requests", "request rate")):
            # The stretch is moved inwards at the log's ends, where it would seem that traffic fell away.
            start = np.clip(time - seconds / 2, time.min(), max(time.max() - seconds, time.min()))
            load = np.log(arrivals.total("tokens" if unit == "tokens" else "requests", start, seconds) + 1)
            steps = (load - np.median(load)) / np.log(_LOAD_STEP) + 100.5
            yield ["size", name, *["model"] * same_model], load, strata(steps, model * same_model)


def _backlogs(arrivals: Arrivals, time: Floats, options: Options) -> Iterator[Floats]:
    """The log of the queue that each request found. Either prompts or output may limit a server."""
    if len(arrivals) < 2:
        return
    position = np.minimum(np.searchsorted(arrivals.time, time), len(arrivals) - 1)
    for unit in ("prompt", "output"):
        usual = max(arrivals.amounts(unit).mean(), 1)
        for backlog in arrivals.backlogs(unit, options.window_seconds):
            yield np.log1p(backlog[position] / usual)


def _warnings(baseline: Requests, other: Requests, *, sizes_known: bool) -> Iterator[str]:
    if not sizes_known:
        yield "A side gives no prompt sizes, so they are not held equal."
    if (share := max(float(side["lagged"].mean()) for side in (baseline, other))) >= _NOTABLE_SHARE:
        yield f"The proxy itself was running late, so {words.share(share)} of a side's timings are set aside."
    if max(float(side["unanswered"].mean()) for side in (baseline, other)) >= _NOTABLE_SHARE:
        yield "Unanswered requests count with the time that their callers waited. The true wait was longer."
    if {kind.model for kind in baseline.kinds} != {kind.model for kind in other.kinds}:
        yield "Models count tokens differently. Characters per second compares them more fairly than TPS."
    if baseline["time"][-1] < other["time"][0] or other["time"][-1] < baseline["time"][0]:
        yield "The sides ran at different times, so anything else that changed then is in these ratios too."
