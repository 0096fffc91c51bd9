"""By what factor could the traffic be multiplied, with the objective still met in the worst hour?

A logistic regression gives each request's chance of a miss from the tokens that arrived shortly before it.
The arrivals are then really thinned or repeated, and the chances worked out again, until some hour's misses
reach 5%. Scaling the load instead would forget that one long prompt delays the next request at any rate.
"""

import math
from dataclasses import dataclass
from typing import Final

import numpy as np

from tokentach.records.table import Floats, Ints, Mask, Requests, known
from tokentach.report.analysis.load import Arrivals, block_seconds
from tokentach.report.analysis.windows import Windows
from tokentach.report.model import Headroom
from tokentach.report.options import Options

ALLOWED_MISSES: Final = 0.05
_FACTORS: Final = np.geomspace(0.06, 2.5, 17)
_HORIZONS: Final = (1 / 16, 1 / 4, 1, 4, 16)  # in median durations
_SATURATED: Final = 0.5  # the share of misses past which a block leaves a backlog to the next
_FEWEST_BLOCKS: Final = 6
_FEWEST_MISSES: Final = 10
_ENOUGH_REQUESTS: Final = 40_000
_ENOUGH_IN_A_WINDOW: Final = 200
_DRAWS: Final = 40
_MODEL_ERROR: Final = 0.15  # the standard deviation of the log factor that comes from the curve's shape


@dataclass(frozen=True)
class Blocks:
    """Those that have a request which says something about the objective."""

    window: Ints
    start: Floats
    judged: Floats
    missed: Floats
    load: Floats  # token load a minute


def _misses(model: Requests) -> Floats:
    """1, 0 or NaN for each request."""
    if not any(kind.objective_met is not None and kind.succeeded for kind in model.kinds):
        return np.full(len(model), np.nan)  # unanswered requests alone would make it seem that all had missed
    return np.where(
        model["unanswered"] + model["stalled"] > 0, 1, 1 - model.flags(lambda kind: kind.objective_met)
    )


def blocks_of(model: Requests, arrivals: Arrivals, windows: Windows) -> Blocks:
    missed, seconds = _misses(model), block_seconds(windows.seconds)
    judged = ~np.isnan(missed)
    number, first, block = np.unique(
        (model["time"][judged] - windows.start[0]) // seconds, return_index=True, return_inverse=True
    )
    start = windows.start[0] + number * seconds
    counts = np.bincount(block).astype(float), np.bincount(block, missed[judged]).astype(float)
    load = arrivals.total("tokens", start, seconds) * 60 / seconds
    return Blocks(windows.of(model)[judged][first], start, *counts, load)


def estimate_headroom(
    model: Requests,
    blocks: Blocks,
    arrivals: Arrivals,
    windows: Windows,
    ordinary: Mask,
    options: Options,
    *,
    ours: bool,
) -> Headroom:
    """`ordinary` marks the windows without an incident. `ours` says that our own load slows the server."""
    judged, missed = (
        np.bincount(blocks.window, part, len(windows)) for part in (blocks.judged, blocks.missed)
    )
    counted = judged >= options.min_requests
    if not counted.any():
        return Headroom("unknown", reason="too few records say whether they met the objective")
    load = arrivals.by_window("tokens", windows) * 60 / windows.seconds
    heaviest, usable = int(load.argmax()), counted & ordinary

    def with_rates(headroom: Headroom) -> Headroom:
        per_minute = (headroom.factor or 0) * 60 / max(windows.covered_seconds[heaviest], windows.seconds / 2)
        tokens = sum(arrivals.by_window(unit, windows)[heaviest] for unit in ("prompt", "cached", "output"))
        headroom.tokens_per_minute = float(tokens * per_minute) if arrivals.has_sizes else None
        headroom.requests_per_minute = float(arrivals.by_window("requests", windows)[heaviest] * per_minute)
        return headroom

    over = counted & (missed > ALLOWED_MISSES * judged)
    if (
        ours
        and (factors := _largest_factors(model, blocks, arrivals, windows, usable, options.seed)) is not None
    ):
        is_over = (over & usable).any()
        factor = min(float(factors[0]), 0.99) if is_over else max(float(factors[0]), 1)
        # A factor above 1 is trusted only if the objective was seen to fail at the load that it names.
        reached = usable[blocks.window] & (blocks.load >= factor * load[heaviest])
        if is_over or blocks.missed[reached].sum() >= max(
            ALLOWED_MISSES * blocks.judged[reached].sum(), _FEWEST_MISSES
        ):
            # The further the factor is from today's traffic, the less the log says about it.
            spread = np.log(factors).std(), _MODEL_ERROR, _MODEL_ERROR * np.log(factor)
            margin = float(np.exp(2 * np.linalg.norm(spread)))
            clearly_over = (usable & (missed > 2 * ALLOWED_MISSES * judged + 5)).any()
            high = min(factor * margin, 1 if clearly_over else np.inf)
            return with_rates(Headroom("measured", factor, factor / margin, high))
    if over.any():
        why = "the log does not show at what load it holds" if ours else "not visibly because of your load"
        return Headroom("unknown", reason=f"the objective was missed, but {why}")
    if not counted[heaviest]:
        return Headroom(
            "unknown", reason=f"too few requests were judged in the heaviest {options.window_name}"
        )
    factor = _factor_seen_to_hold(blocks, arrivals, windows)
    return with_rates(Headroom("at_least", factor, factor))


def _factor_seen_to_hold(blocks: Blocks, arrivals: Arrivals, windows: Windows) -> float:
    """By chance, some blocks carry more than the peak rate. If they met the objective, their rate holds."""
    seconds = block_seconds(windows.seconds)
    starts = windows.start[:, None] + np.arange(round(windows.seconds / seconds)) * seconds
    load = arrivals.total("tokens", starts.ravel(), seconds).reshape(starts.shape)
    # Fisher's dispersion test. A burst that is not chance would be multiplied too, so it is the peak rate.
    mean, freedom = load.mean(axis=1), load.shape[1] - 1
    by_chance = np.maximum(mean * arrivals.effective_size("tokens"), 1)
    dispersion = ((load - mean[:, None]) ** 2).sum(axis=1) / by_chance
    is_level = dispersion <= freedom + 3 * np.sqrt(2 * freedom)
    peak = np.where(is_level, mean, load.max(axis=1)).max() * 60 / seconds

    order = np.argsort(-blocks.load)
    judged, missed = blocks.judged[order].cumsum(), blocks.missed[order].cumsum()
    # An upper confidence limit on the misses of the heaviest blocks together; with none, the rule of three.
    held = missed + 2 * np.sqrt(missed) + 3 <= ALLOWED_MISSES * judged
    failed = np.maximum.accumulate(missed > ALLOWED_MISSES * judged)
    seen = blocks.load[order][held & ~failed].max(initial=0)
    return max(math.floor(100 * seen / max(peak, 1)) / 100, 1.0)


def _largest_factors(
    model: Requests, blocks: Blocks, arrivals: Arrivals, windows: Windows, usable: Mask, seed: int
) -> Floats | None:
    """The estimate, followed by draws from its sampling distribution."""
    random, seconds = np.random.default_rng(seed), block_seconds(windows.seconds)
    missed, window = _misses(model), windows.of(model)
    most = max(_ENOUGH_REQUESTS / max(usable.sum(), 1), _ENOUGH_IN_A_WINDOW)
    sampled = random.random(len(model)) * np.bincount(window)[window] < most
    rows = np.flatnonzero(~np.isnan(missed) & usable[window] & sampled)
    time, missed, window = model["time"][rows], missed[rows], window[rows]
    block = np.maximum(np.searchsorted(blocks.start, time, "right") - 1, 0)
    # A block that inherits a backlog misses at any load, which would not happen with less traffic.
    saturated = blocks.missed > _SATURATED * blocks.judged
    fitted = ~np.append(False, saturated[:-1] & (np.diff(blocks.start) < 1.5 * seconds))[block]
    if len(np.unique(block[fitted])) < _FEWEST_BLOCKS or missed[fitted].sum() < _FEWEST_MISSES:
        return None

    durations = known(model["reply_s"][rows[fitted]])
    usual_s = max(float(np.median(durations)) if len(durations) else 0, arrivals.median_gap_s)
    edges = np.array([arrivals.position(time, min(times * usual_s, seconds)) for times in (0, *_HORIZONS)])
    amounts = [arrivals.prompt, arrivals.output] if arrivals.has_sizes else [arrivals.amounts("requests")]
    chance = random.random(len(arrivals))

    def terms_at(factor: float) -> Floats:
        # Chance evens out among the requests of one entry.
        copies = factor + (np.floor(factor + chance) - factor) / np.sqrt(arrivals.count)
        running = [np.append(0, (amount * copies).cumsum())[edges] for amount in amounts]
        return np.vstack([*(np.sqrt(each[0] - each[1:]) for each in running), np.ones(len(rows))]).T

    terms = terms_at(1)
    scale = np.sqrt((terms**2).mean(axis=0)) + 1e-9
    curves = _logistic(terms[fitted] / scale, missed[fitted], block[fitted], random) / scale
    firsts = np.flatnonzero(np.diff(window, prepend=-1))
    counts = np.diff(firsts, append=len(window))
    worst = np.array(
        [
            (np.add.reduceat(_probability(curves @ terms_at(factor).T), firsts, axis=1) / counts).max(axis=1)
            for factor in _FACTORS
        ]
    )
    worst = np.log(np.maximum.accumulate(worst))
    if worst[0, 0] >= np.log(ALLOWED_MISSES):
        return None
    return np.asarray(np.exp([np.interp(np.log(ALLOWED_MISSES), each, np.log(_FACTORS)) for each in worst.T]))


def _logistic(terms: Floats, missed: Floats, block: Ints, random: np.random.Generator) -> Floats:
    """Ridge-penalised coefficients by Newton's method, then draws by a wild bootstrap over blocks."""
    coefficients, ridge = np.zeros(terms.shape[1]), 0.1 * np.eye(terms.shape[1])
    for _ in range(15):
        predicted = _probability(terms @ coefficients)
        inverse = np.linalg.inv(terms.T * (predicted * (1 - predicted)) @ terms + ridge)
        # The step is shortened as a whole. The terms are alike, so cutting single ones would make it diverge.
        step = inverse @ (terms.T @ (missed - predicted) - ridge @ coefficients)
        coefficients += step / max(float(np.abs(terms @ step).mean()) / 2, 1)
    scores = np.add.reduceat(
        terms * (missed - predicted)[:, None], np.flatnonzero(np.diff(block, prepend=-1))
    )
    return np.vstack(
        [coefficients, coefficients + random.normal(size=(_DRAWS, len(scores))) @ scores @ inverse]
    )


def _probability(log_odds: Floats) -> Floats:
    return np.asarray(1 / (1 + np.exp(-log_odds.clip(-30, 30))))
