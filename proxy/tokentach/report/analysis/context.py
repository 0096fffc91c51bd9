"""The conditions that a speed figure needs beside it, and warnings about those that could mislead."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import pairwise
from typing import Final, get_args

import numpy as np

from tokentach.record import Outcome
from tokentach.records.table import Floats, Requests, Traits, known
from tokentach.report import words
from tokentach.report.analysis.basis import cached_share, mean
from tokentach.report.model import Context, Hour, Ratio, Seen, Spread, moment
from tokentach.report.options import Options
from tokentach.report.verdict.sizes import reasoned

_CHANCE_GAPS: Final = 10
_NOTABLE_SHARE: Final = 0.25
_NOTABLE_ERROR_SHARE: Final = 0.02
_NOTABLE_LAG_SHARE: Final = 0.01
_NOTABLE_LIMIT_LEFT: Final = 0.1


def seen(requests: Requests, name_of: Callable[[Traits], str | None]) -> list[Seen]:
    """Each name with its first and last request, in order of appearance."""
    names, codes = requests.encode(name_of)
    first, last = np.full(len(names), np.inf), np.full(len(names), -np.inf)
    np.minimum.at(first, codes, requests["time"])
    np.maximum.at(last, codes, requests["time"])
    found = zip(
        names, np.bincount(codes, requests.weights).round().astype(int).tolist(), first, last, strict=True
    )
    named = [Seen(name, count, moment(start), moment(end)) for name, count, start, end in found if name]
    return sorted(named, key=lambda each: (each.first, each.name))


def describe_context(whole: Requests) -> Context:
    model = whole.evenly()

    def values(field: str) -> list[str]:
        return sorted({value for kind in whole.kinds if (value := getattr(kind, field))})

    def mapping(field: str) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for name, value in sorted({pair for kind in whole.kinds for pair in getattr(kind, field)}):
            found.setdefault(name, []).append(value)
        return found

    has_speed = ~np.isnan(model["output_tps"])
    reasons, codes = model.encode(
        lambda kind: kind.speed_skipped or ("unknown" if kind.succeeded else "incomplete")
    )
    counts = np.bincount(codes[~has_speed], model.weights[~has_speed])
    skipped = Counter({reasons[code]: round(count) for code, count in enumerate(counts.tolist()) if count})
    estimated = [
        model.flags(lambda kind: kind.input_estimated),
        model.flags(lambda kind: kind.output_estimated),
    ]
    return Context(
        first=moment(whole["time"][0]),
        last=moment(whole["time"][-1]),
        requests=whole.count(),
        pods=seen(whole, lambda kind: kind.instance),
        model_versions=seen(whole, lambda kind: kind.response_model),
        providers=values("provider"),
        regions=values("region"),
        service_tiers=values("service_tier"),
        conditions=mapping("conditions"),
        input_tokens=_spread(model["input_tokens"]),
        output_tokens=_spread(model["output_tokens"]),
        in_flight=_spread(model["in_flight"]),
        cached_input_share=cached_share(model),
        streamed_share=mean(model.flags(lambda kind: kind.stream)),
        reasoning_share=mean(reasoned(model)),
        tools_share=mean(model.flags(lambda kind: kind.tools)),
        retry_share=mean(model.flags(lambda kind: kind.retry)),
        tokens_estimated_share=mean(np.fmax(*estimated)),
        speed_estimated_share=mean(model.flags(lambda kind: kind.speed_estimated)[has_speed]),
        speed_skipped_share=float(np.mean(~has_speed)),
        speed_skipped_reasons=dict(sorted(skipped.items(), key=lambda item: (-item[1], item[0]))),
        speed_modes=values("speed_mode"),
        workloads=values("workload"),
        labels=mapping("labels"),
        unanswered_share=float(model["unanswered"].mean()),
        lag_set_aside_share=float(model["lagged"].mean()),
        rate_limit_remaining=_least_remaining(whole),
    )


def _least_remaining(model: Requests) -> dict[str, float]:
    names, codes = model.encode(lambda kind: kind.tightest_limit)
    return {
        name: float(model["rate_limit_remaining"][codes == code].min())
        for code, name in enumerate(names)
        if name
    }


def _spread(values: Floats) -> Spread | None:
    return Spread(*np.percentile(values, [50, 95]).tolist()) if len(values := known(values)) else None


def coverage_warnings(route: Requests, options: Options) -> Iterator[str]:
    # Gaps are judged between the rows at hand, however many records each stands for.
    pods = seen(replace(route, columns={"time": route["time"]}), lambda kind: kind.instance)
    if len(pods) < 2:
        return
    first, last = pods[0].first, max(pod.last for pod in pods)

    def falls_short(pod: Seen) -> bool:
        mean_gap = (pod.last - pod.first).total_seconds() / max(pod.requests - 1, 1)
        missing = max(pod.first - first, last - pod.last).total_seconds()
        return missing > max(_CHANCE_GAPS * mean_gap, options.window_seconds / 4)

    if not (short := [pod for pod in pods if falls_short(pod)]):
        return
    examples = [f"{pod.name} covers only {words.period(pod.first, pod.last, options)}" for pod in short]
    warning = (
        f"The pods' logs cover unequal periods: {words.listed(examples, 3, '; ')}. Scaling and rollouts do "
        f"that and are harmless. If logs were rotated or lost, those {options.window_name}s look quieter "
        "than they were."
    )
    since, until = pods[-1].first, min(pod.last for pod in pods)
    if (until - since).total_seconds() >= 2 * options.window_seconds:
        warning += f" All pods cover --since {since:%Y-%m-%dT%H:%M:%SZ} --until {until:%Y-%m-%dT%H:%M:%SZ}."
    yield warning


def outcome_warnings(model: Requests) -> Iterator[str]:
    if unknown := {kind.outcome for kind in model.kinds if kind.outcome} - set(get_args(Outcome)):
        count = model.count(model.where(lambda kind: kind.outcome in unknown))
        yield (
            f"This release does not know the outcome ({words.listed(sorted(unknown), 4)}) in "
            f"{words.counted(count, 'record')}, and counts it as a failure."
        )


def context_warnings(context: Context, options: Options) -> Iterator[str]:
    if len(versions := context.model_versions) > 1:
        in_turn = all(earlier.last <= later.first for earlier, later in pairwise(versions))
        spans = [f"{each.name} ({words.period(each.first, each.last, options)})" for each in versions]
        yield (
            f"The model version changed in this period{'' if in_turn else ', with an overlap'}: "
            f"{words.listed(spans, 4, '; ')}. To compare them: tokentach compare LOG --by response_model"
        )
    mixed = {
        "provider": context.providers,
        "region": context.regions,
        "service tier": context.service_tiers,
        "speed mode": context.speed_modes,
    }
    for name, values in [*mixed.items(), *context.conditions.items()]:
        if len(values) > 1:
            yield f"These figures mix more than one {name}: {words.listed(values, 4)}."
    if context.lag_set_aside_share >= _NOTABLE_LAG_SHARE:
        yield (
            f"The proxy itself was running late, so timings of {words.share(context.lag_set_aside_share)} "
            "of requests are set aside, and a slowdown among them could be missed. Give the proxy more CPU, "
            "or remove its CPU limit."
        )
    for name, left in context.rate_limit_remaining.items():
        if left <= _NOTABLE_LIMIT_LEFT:
            yield f"The rate limit on {name} came down to {words.share(left)} left."
    if context.input_tokens is None:
        yield "The records give no prompt sizes, so bigger prompts cannot be told from a slower server."
    if (share := context.speed_estimated_share or 0) >= _NOTABLE_SHARE:
        yield (
            f"{words.share(share)} of the speeds rest on token counts estimated from the text. "
            "Characters per second needs no estimate."
        )


def error_warnings(
    busy: Requests, hours: tuple[Hour, Hour], errors: Ratio | None, name: str
) -> Iterator[str]:
    """A provider that is full may refuse instead of slowing, which no speed would show."""
    share, quiet_share = (hour["error_share"] or 0 for hour in hours)
    if share < max(_NOTABLE_ERROR_SHARE, 2 * quiet_share) or (errors and (errors.low or 0) <= 1):
        return
    limited = busy.count(busy.where(lambda kind: kind.status == 429))
    yield (
        f"{words.share(share)} of requests failed in the busiest {name}, against {words.share(quiet_share)} "
        f"in the quietest{f'; {limited:,} met a rate limit (429)' if limited else ''}."
    )
