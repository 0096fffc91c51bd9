"""Makes one model's timings fair: unanswered requests go in, and what the proxy itself delayed comes out."""

from dataclasses import replace
from typing import Final

import numpy as np

from tokentach.records.table import Floats, Ints, Mask, Requests, known, mean_by_bin, quantile_by_bin

# The proxy's default limits, for logs that do not say which requests were unanswered.
_DEFAULT_TTFT_S: Final = 1
_DEFAULT_REPLY_S: Final = 30
_HARMLESS_LAG_S: Final = 0.01
_HARMLESS_LAG_SHARE: Final = 0.1  # of the window's median timing
_FEW_STREAMS: Final = 0.25
_DEFAULT_STALL_S: Final = 10
# Less can be the error of a count that was estimated from text, or the tokens of a first chunk.
_LEAST_UNCOUNTED_TOKENS: Final = 16
_LEAST_UNCOUNTED_SHARE: Final = 0.15


def with_fair_timings(model: Requests, window: Ints) -> Requests:
    """The same requests, with these columns changed or added.

    - `ttft_s`, `first_answer_s`: an unanswered stream has its wait here, as a lower bound.
    - `reply_s`: the duration of a success, or the wait of an unanswered call that was not streamed.
    - `wait_s`: `ttft_s`, or `reply_s` where few requests are streamed; and the wait of every unanswered one.
    - `unanswered`, `stalled`, `lagged`: 1 or 0. A lagged one has lost the timings that its lag explains.
    - `unserved`: 1 if it failed upstream, was unanswered, stalled, or was given up after an unusually long
      wait; 0 if it succeeded; NaN if it says nothing about the server, as with a bad key.
    - `uncounted_tokens`: an estimate of hidden reasoning that the usage does not count apart.
    """
    columns, duration, lag = dict(model.columns), model["duration_s"], model["lag_s"]
    succeeded, has_ttft = model.where(lambda kind: kind.succeeded), ~np.isnan(model["ttft_s"])
    asked = model.flags(lambda kind: kind.stream or kind.request_stream)
    streams = has_ttft | ((asked == 1) & ~succeeded)
    mostly_streamed = bool(streams.sum() >= _FEW_STREAMS * max((streams | succeeded).sum(), 1))
    streamed = np.where(np.isnan(asked), mostly_streamed, asked == 1)
    gave_up = model.where(lambda kind: kind.outcome in ("client_closed", "timeout")) & ~has_ttft
    unanswered = _unanswered(model, gave_up, streamed) & ~(lag > duration / 2)

    columns["reply_s"] = model.if_succeeded("duration_s")
    lagged = np.zeros(len(model), dtype=bool)
    if (lag > _HARMLESS_LAG_S).any():
        for timing, names in (
            (model["ttft_s"], ("ttft_s", "first_answer_s")),
            (columns["reply_s"], ("reply_s", "e2e_tps")),
            (columns["reply_s"] - model["ttft_s"], ("output_tps", "chars_per_s")),
        ):
            rows = _lag_could_explain(
                timing, lag, window, model["output_tokens"] if "ttft_s" not in names else None
            )
            columns |= {name: np.where(rows, np.nan, columns[name]) for name in names}
            lagged |= rows
    lagged |= model.where(lambda kind: kind.speed_skipped == "proxy_lag")

    wait = columns["ttft_s" if mostly_streamed else "reply_s"]
    impatient = np.zeros(len(model), dtype=bool)
    for rows, name in ((streamed, "ttft_s"), (~streamed, "reply_s")):
        if (gave_up & rows).any() and len(usual := known(columns[name][rows])):
            impatient |= gave_up & rows & (duration - np.nan_to_num(lag) > np.quantile(usual, 0.75))
    if unanswered.any():
        wait = np.where(unanswered, duration, wait)
        for name, rows in (("ttft_s", streamed), ("first_answer_s", streamed), ("reply_s", ~streamed)):
            if name != "first_answer_s" or len(known(columns[name])):
                columns[name] = np.where(unanswered & rows, duration, columns[name])
    stalled = _stalled(model, window)
    unserved = unanswered | stalled | impatient | model.where(lambda kind: kind.failed_upstream)
    columns |= {
        "wait_s": wait,
        "unanswered": unanswered.astype(float),
        "stalled": stalled.astype(float),
        "uncounted_tokens": _uncounted_tokens(model, window),
        "lagged": lagged.astype(float),
        "unserved": np.where(unserved, 1, np.where(succeeded, 0, np.nan)),
    }
    return replace(model, columns=columns)


def waits_for_first_token(model: Requests) -> bool:
    """Whether `wait_s` is TTFT, and not the duration of whole replies."""
    return bool(2 * np.count_nonzero(model["wait_s"] == model["ttft_s"]) > len(known(model["wait_s"])))


def mostly_stalls(model: Requests) -> bool:
    """Whether most of the requests that went unserved did so by stalling."""
    return bool(2 * model["stalled"].sum() > np.nansum(model["unserved"]))


def _unanswered(model: Requests, gave_up: Mask, streamed: Mask) -> Mask:
    said = model.flags(lambda kind: kind.unanswered)
    met = model.flags(lambda kind: kind.objective_met)
    # The log does not hold the configured limit, but it is no less than any TTFT that met it.
    ttft_limit = known(model["ttft_s"][met == 1]).max(initial=_DEFAULT_TTFT_S)
    overdue = model["duration_s"] > np.where(streamed, ttft_limit, _DEFAULT_REPLY_S)
    judged_late = model.where(lambda kind: kind.outcome == "client_closed" and kind.objective_met is False)
    return np.where(np.isnan(said), gave_up & (overdue | judged_late), said == 1)


def _writing_s(model: Requests) -> Floats:
    """From the first token that a speed is taken over, to the end."""
    out_of_sight = model.where(lambda kind: kind.reasoning in ("summary", "hidden"))
    began = np.where(out_of_sight, np.fmax(model["first_answer_s"], model["ttft_s"]), model["ttft_s"])
    return model["duration_s"] - began


def _stalled(model: Requests, window: Ints) -> Mask:
    """Where a log does not say, a stream stalled if it was given up long after its tokens should have come.

    A user who presses Stop leaves at once, so that stream has as many tokens as its time allows.
    """
    said = model.flags(lambda kind: kind.stalled)
    given_up = np.isnan(said) & model.where(
        lambda kind: kind.outcome in ("client_closed", "timeout") and kind.speed_skipped != "slow_client"
    )
    if not given_up.any() or not len(speeds := known(model["output_tps"])):
        return np.asarray(said == 1)
    slow_speed = quantile_by_bin(model["output_tps"], window, int(window.max()) + 1, 0.05)
    slow_speed = np.nan_to_num(slow_speed, nan=float(np.quantile(speeds, 0.05))).clip(min=1e-3)
    whole = model.if_succeeded("output_tokens")
    tokens = np.nan_to_num(
        model["output_tokens"], nan=np.quantile(known(whole), 0.95) if len(known(whole)) else np.inf
    )
    silence = _writing_s(model) - np.nan_to_num(model["lag_s"]) - tokens / slow_speed[window]
    # Replies that were completed show how long this model pauses for tools or hidden reasoning.
    pauses = known(silence[~np.isnan(whole)])
    allowed = _DEFAULT_STALL_S + (max(np.quantile(pauses, 0.99), 0) if len(pauses) else 0)
    thinking = model.where(lambda kind: kind.reasoning == "summary") & np.isnan(model["first_answer_s"])
    return np.asarray((said == 1) | (given_up & ~thinking & (silence > allowed)))


def _uncounted_tokens(model: Requests, window: Ints) -> Floats:
    """The output that was billed, less what the reply's own speed and time account for."""
    output = model["output_tokens"]
    unseen = np.where(model["reasoning_tokens"] > 0, 0, output - model["output_tps"] * _writing_s(model))
    unseen[unseen < np.maximum(_LEAST_UNCOUNTED_TOKENS, _LEAST_UNCOUNTED_SHARE * output)] = 0
    # A first chunk that was held back leaves tokens untimed too, but only while the server is slow. So the
    # record must point to hidden reasoning, or else nearly every window must have some.
    marked = model.where(lambda kind: kind.speed_estimated or kind.reasoning in ("summary", "hidden"))
    shares = known(mean_by_bin(np.sign(unseen), window, int(window.max()) + 1))
    return unseen if len(shares) and np.quantile(shares, 0.1) > 0.1 else np.where(marked, unseen, 0 * unseen)


def _lag_could_explain(timing: Floats, lag: Floats, window: Ints, tokens: Floats | None) -> Mask:
    """Lag is compared with what is usual in the window, for a reply of that many `tokens`.

    Comparing it with each request's own timing would keep just the slow requests, and invent a slowdown.
    """
    size = int(window.max()) + 1
    scale = np.ones(len(timing)) if tokens is None or np.isnan(tokens).all() else np.fmax(tokens, 1)
    median = quantile_by_bin(timing / scale, window, size, 0.5)
    usual = np.minimum(median[window] * scale, quantile_by_bin(timing, window, size, 0.5)[window])
    suspect: Mask = (lag > np.maximum(_HARMLESS_LAG_S, _HARMLESS_LAG_SHARE * usual)) & ~np.isnan(timing)
    # A window that is very slow even with all lag taken off is slow upstream, and must not vanish.
    at_least = quantile_by_bin((timing - lag) / scale, window, size, 0.5)
    if len(calm := known((timing / scale)[~suspect])):
        suspect &= ~(at_least > np.maximum(3 * np.median(calm), 0.7 * median))[window]
    return suspect
