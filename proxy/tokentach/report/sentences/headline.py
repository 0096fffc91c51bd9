"""The sentences that a group leads with, its headroom in words, and what to try."""

from collections.abc import Iterator
from typing import Final

from tokentach.report import words
from tokentach.report.analysis.headroom import ALLOWED_MISSES
from tokentach.report.model import Basis, Change, Group, Period, SlowPart
from tokentach.report.options import Options
from tokentach.report.sentences.evidence import Evidence, after_a_bunch
from tokentach.report.sentences.situations import SITUATIONS, Situation
from tokentach.report.verdict.findings import Finding

_NOTABLE_SHARE: Final = 0.02
_MOSTLY_LAGGED: Final = 0.5
_WAITS: Final = {"ttft": "wait for the first token", "duration": "wait for a reply"}
_SPEEDS: Final = {"output_tps": "speed", "e2e_tps": "end-to-end speed"}
_CHANGED: Final = {
    (False, True): "Requests became slower",
    (False, False): "Requests became faster",
    (True, True): "Failures rose",
    (True, False): "Failures fell",
}
_ABOUT_THE_CACHE: Final = (SITUATIONS["cache"], SITUATIONS["cache_and_load"])
_SIZES: Final = {
    "input_tokens_mean": "prompt",
    "reasoning_tokens_mean": "reasoning",
    "output_tokens_mean": "output",
}


def situation_of(group: Group, finding: Finding, evidence: Evidence, options: Options) -> Situation:
    heavier_by = group.basis.heavier_by[:1] if group.basis else []
    name: str = group.caused_by or group.verdict
    if isinstance(finding.detail, Change):
        name = "rollout" if finding.detail.field else "step"
    elif finding.detail:
        name = "part" if isinstance(finding.detail, SlowPart) else "growth"
    elif name in ("steady", "heavier_requests") and group.busy["lag_set_aside_share"] > _MOSTLY_LAGGED:
        name = "lagging"
    elif name == "not_your_load" and (evidence.load_is_suspect or evidence.bunches_are_suspect):
        name = "unexplained"
    elif name in ("heavier_requests", "not_enough_data") and heavier_by == ["cached_input_share"]:
        name = "cache"
    elif group.caused_by and heavier_by == ["cached_input_share"] and evidence.size_outweighs_load:
        name = "cache_and_load"
    elif name == "your_traffic" and finding.series is None and group.bunching:
        name = "bunches"
    elif name == "unknown" and evidence.only_stalls:
        name = "stalls"
    elif name == "heavier_requests" and heavier_by == ["reasoning_tokens_mean"]:
        name = "reasoning"
    elif name == "steady" and _poorly_served(group, options):
        name = "poor"
    elif name == "steady" and evidence.drifts:
        name = "drift"
    return SITUATIONS[name]


def _poorly_served(group: Group, options: Options) -> str:
    """The figure that shows it, or nothing."""
    for name, hour in (("busiest", group.busy), ("slowest", group.slowest or group.busy)):
        failed = max(hour["error_share"] or 0, hour["stalled_share"]) + hour["unanswered_share"]
        missed = 1 - (1 if hour["objective_met_share"] is None else hour["objective_met_share"])
        for share, what in ((failed, "failed, stalled or got no answer"), (missed, "missed the objective")):
            if share > ALLOWED_MISSES + 1e-9:
                when = words.when(hour["start"], options)
                return (
                    f"in the {name} {options.window_name} ({when}), {words.share(share)} of requests {what}"
                )
    return ""


def summary(group: Group, situation: Situation, options: Options, *, streamed: bool) -> str:
    basis = group.basis
    change, part = next(iter(group.changes), None), next(iter(group.slow_parts), None)
    finding = situation.finding.format(
        window=options.window_name,
        gap=options.min_gap_percent,
        worse="More requests go unserved"
        if basis and basis.measure == "unserved"
        else "Requests of the same size are slower",
        rollout=change and change.field and words.rollout(change.field),
        changed=change and _CHANGED[change.measure == "unserved", change.like_for_like > 1],
        step=change and words.when(change.time, options),
        bunched=group.bunching and after_a_bunch(group.bunching),
        part=part and words.part(part.field, part.value),
    )
    if basis and situation is not SITUATIONS["lagging"]:
        seen = _cited(basis, situation, options)
    elif situation is SITUATIONS["poor"]:
        seen = _poorly_served(group, options)
    else:
        seen = _worst_wait(group, options, streamed)
    sentences = [_sentence(clause) for clause in (finding, seen, situation.action) if clause]
    return " ".join([*sentences, *_also(group, situation, options)])


def _sentence(clause: str) -> str:
    return clause and f"{clause[0].upper()}{clause[1:]}."


def _also(group: Group, situation: Situation, options: Options) -> Iterator[str]:
    """A second cause that can be pointed at would be missed if only the evidence named it."""
    parts = group.slow_parts[situation is SITUATIONS["part"] :]
    if names := [words.part(part.field, part.value) for part in parts]:
        yield f"Also worse than the others: {words.listed(names, 3)}."
    if group.changes and "{step}" not in situation.finding:
        change = group.changes[0]
        what = _CHANGED[change.measure == "unserved", change.like_for_like > 1].lower()
        size = "" if change.measure == "unserved" else f", to {words.times(change.like_for_like)} the time"
        yield f"Also, {what} in one step at {words.when(change.time, options)}{size}."
    if group.growth and situation is not SITUATIONS["growth"]:
        yield f"It was also slow as traffic grew, at {words.when(group.growth.time, options)}."
    basis = group.basis
    if basis and "cached_input_share" in basis.heavier_by and situation not in _ABOUT_THE_CACHE:
        hits, usual = (words.share(each.cached_input_share or 0) for each in (basis.slow, basis.usual))
        yield f"Cache hits fell too, from {usual} to {hits}."
    if group.verdict == "capacity" and group.headroom.basis == "at_least":
        yield f"The objective still held in every {options.window_name}."


def _cited(basis: Basis, situation: Situation, options: Options) -> str:
    slow, usual = basis.slow, basis.usual
    at, against = (f"at {words.when(each.start, options)}" for each in (slow, usual))
    if situation is SITUATIONS["part"]:
        at, against = f"from {words.period(slow.start, slow.end, options)}", "for the others"
    elif words.day(slow.start, options) == words.day(usual.start, options):
        against = f"at {words.clock(usual.start, options)}"

    if basis.measure == "unserved" or slow.median is None or usual.median is None:
        stalls = 2 * slow.stalled_share > slow.unserved_share
        name, what = ("stalled_share", "stalled") if stalls else ("unserved_share", "failed or got no answer")
        share, usual_share = (words.share(getattr(each, name)) for each in (slow, usual))
        return f"{at}, {share} of requests {what}, against {usual_share} {against}"
    if basis.measure in _WAITS:
        cited = f"the median {_WAITS[basis.measure]} was {_waits(slow)}, against {_waits(usual)}"
    else:
        cited = f"the median {_SPEEDS[basis.measure]} was {_speeds(slow)}, against {_speeds(usual)}"
    cited = f"{at} {cited} {against}"
    if slow.unanswered_share >= _NOTABLE_SHARE:
        cited += f", and {words.share(slow.unanswered_share)} got no answer"
    if situation in _ABOUT_THE_CACHE:
        hits, usual_hits = (words.share(each.cached_input_share or 0) for each in (slow, usual))
        return f"{cited}, with {hits} of prompt tokens cached against {usual_hits}"
    sizes = [name for name in basis.heavier_by if name in _SIZES]
    if sizes and situation in (SITUATIONS["heavier_requests"], SITUATIONS["reasoning"]):
        size, usual_size = (words.rounded(getattr(each, sizes[0]) or 0) for each in (slow, usual))
        return f"{cited}, with a mean of about {size} {_SIZES[sizes[0]]} tokens against {usual_size}"
    return cited


def _waits(period: Period) -> str:
    """Once the unanswered are over the share that a percentile leaves out, it is only a lower bound."""
    median, tail = (
        f"{'at least ' if period.unanswered_share > left_out else ''}{words.number(value or 0)} s"
        for value, left_out in ((period.median, 0.5), (period.slowest_twentieth, _NOTABLE_SHARE))
    )
    return f"{median} (p95 {tail})"


def _speeds(period: Period) -> str:
    median, tail = (words.number(value or 0) for value in (period.median, period.slowest_twentieth))
    return f"{median} tokens/s (slowest 5% {tail})"


def _worst_wait(group: Group, options: Options, streamed: bool) -> str:
    if not (hour := group.slowest):
        return ""
    unanswered, stalled = hour["unanswered_share"], hour["stalled_share"]
    return (
        f"in the slowest {options.window_name} ({words.when(hour['start'], options)}) the p95 "
        f"{_WAITS['ttft' if streamed else 'duration']} was "
        f"{'at least ' if unanswered >= _NOTABLE_SHARE else ''}{words.number(hour['wait_p95_s'])} s"
        + (f" and {words.share(unanswered)} got no answer" if unanswered >= _NOTABLE_SHARE else "")
        + (f" and {words.share(stalled)} stalled" if stalled >= _NOTABLE_SHARE else "")
    )


def worst_wait(group: Group, options: Options, *, streamed: bool) -> str:
    """As a sentence of its own, for a group without a verdict."""
    return _sentence(_worst_wait(group, options, streamed))


def advice(group: Group, situation: Situation, options: Options, *, lag_known: bool) -> list[str]:
    lines = [
        f"See what {words.rollout(change.field) if change.field else 'the step'} changed: "
        "tokentach compare LOG "
        + (
            f"--at {change.time:%Y-%m-%dT%H:%M:%SZ}"
            if change.field in (None, "instance")
            else f"--by {change.field}"
        )
        for change in group.changes[:2]
    ]
    lines += [
        f"See them side by side: tokentach compare LOG --by {part.field}" for part in group.slow_parts[:1]
    ]
    lines += [line.format(window=options.window_name) for line in situation.advice]
    if group.verdict == "capacity" and not lag_known:
        lines.append(
            "Check that tokentach itself had enough CPU. These records have no lag_s, which would show it."
        )
    return lines


def about_headroom(group: Group, options: Options) -> str:
    found, name = group.headroom, options.window_name
    if found.factor is None:
        return f"Unknown: {found.reason}."
    rates = f"{words.number(found.requests_per_minute or 0)} requests a minute"
    if found.tokens_per_minute is not None:
        rates = f"{words.rounded(found.tokens_per_minute)} tokens and {rates}"
    if found.basis == "at_least":
        return (
            f"No limit was reached, so there may be any amount of room. The objective held in every {name}, "
            f"at up to {rates}. To find the limit, replay your peak through the proxy at a higher rate: "
            "tokentach export LOG --format mooncake --scale 2"
        )
    state = "Already over: the" if found.factor < 1 else "The"
    return (
        f"{state} objective holds up to {words.times(found.factor)} today's traffic (95% interval "
        f"{words.factor(found.low or 0)} to {words.factor(found.high or 0)}), "
        f"which is {rates} in the heaviest {name}."
    )
