"""The sentence that a group leads with, its headroom in words, and what to try."""

from typing import Final

from tokentach.report import words
from tokentach.report.analysis.headroom import ALLOWED_MISSES
from tokentach.report.model import Group
from tokentach.report.options import Options

_NOTABLE_SHARE: Final = 0.02
_MOSTLY_LAGGED: Final = 0.5

# By situation: the finding, and the action that ends the sentence.
_SUMMARIES: Final = {
    "your_traffic": (
        "Your own traffic fills the server or its quota",
        "add capacity, or move work off the peak",
    ),
    "other_traffic": (
        "Requests of the same size are slower at your peak, but other people's traffic causes it",
        "buy priority or reserved throughput, or use another region",
    ),
    "unknown": (
        "Requests of the same size are slower when more of them arrive",
        "find out whose load it is before you buy capacity",
    ),
    "heavier_requests": (
        "The slow {window}s carry heavier requests, and the server is no slower",
        "trim or cache them",
    ),
    "not_your_load": (
        "Some {window}s were clearly worse, and your load does not explain them",
        "take it up with whoever runs the server",
    ),
    "rollout": ("Speed changed when {rollout} took over", "check that change with tokentach compare"),
    "steady": ("No {window} is clearly over {gap:g}% slower than the others", "there is no peak to fix"),
    "poor": (
        "No {window} clearly stands out, but requests are not served well",
        "check the errors, the timeouts and the objective",
    ),
    "lagging": ("The proxy itself ran too late to measure the peak", "give it more CPU, and report again"),
    "not_enough_data": (
        "Busy {window}s are slower, but the log cannot tell load from request size",
        "collect a longer log",
    ),
}
_MOVE_WORK: Final = "Move work that can wait out of the heaviest {window}s."
_ADVICE: Final = {
    "your_traffic": (
        "On your own server, add replicas or raise its batch limit. With a provider, raise your quota or "
        "reserved throughput.",
        _MOVE_WORK,
        "Shorter prompts and replies lighten the load as much as fewer requests do.",
    ),
    "other_traffic": (
        "Ask the provider about a priority tier or reserved throughput, or fall back to another region or "
        "provider at the peak. Sending less will not make the rest faster.",
        "Work that can wait will itself run faster outside the busy {window}s.",
        "If the server is your own, look for other users of it that this log does not cover.",
    ),
    "unknown": (
        "Send the busy load at a quiet time. If it is slow then too, add replicas or quota. If not, your "
        "peak only coincides with the provider's: ask about a priority tier.",
        _MOVE_WORK,
    ),
    "heavier_requests": (
        "Trim prompts and retrieved context, put what never changes first so that it is cached, and cap "
        "output length and reasoning effort.",
        "Give the heavy requests a label of their own, and see the rest with --by label:NAME.",
    ),
    "not_your_load": (
        "Check the slow {window}s against the provider's status history, and send them this report.",
        "Look for what this log cannot see: other users of the same key or server, and the network.",
        "Try another region or provider as a fallback. Sending less is unlikely to help.",
    ),
    "rollout": ("If it is slower and that was not intended, roll it back.",),
    "steady": ("No slowdown to fix at this load. Run the report again as traffic grows.",),
    "poor": (
        "Check the errors, the callers' timeouts and the quota, and whether the objective suits this model.",
        "A server that is full all day looks like this too. Send less for an hour to find out.",
    ),
    "lagging": (
        "Raise the proxy's CPU request, or remove its CPU limit. Its delay reaches your callers too.",
    ),
    "not_enough_data": (
        "Send requests of the same size at both light and heavy load, or collect more {window}s.",
    ),
}


def _situation(group: Group) -> str:
    if group.verdict == "not_your_load" and group.changes:
        return "rollout"
    if group.verdict in ("steady", "heavier_requests") and group.busy["lag_set_aside_share"] > _MOSTLY_LAGGED:
        return "lagging"
    if group.verdict == "steady":
        for hour in filter(None, (group.busy, group.slowest)):
            met, failed = hour["objective_met_share"], (hour["error_share"] or 0) + hour["unanswered_share"]
            if failed > ALLOWED_MISSES or (met is not None and met < 1 - ALLOWED_MISSES):
                return "poor"
    return group.caused_by or group.verdict


def _worst_wait(group: Group, options: Options, streamed: bool) -> str:
    if not (hour := group.slowest):
        return ""
    unanswered = hour["unanswered_share"]
    return (
        f"in the slowest {options.window_name} ({words.when(hour['start'], options)}) the p95 "
        f"{'wait for the first token' if streamed else 'wait for a reply'} was "
        f"{'at least ' if unanswered >= _NOTABLE_SHARE else ''}{words.number(hour['wait_p95_s'])} s"
        + (f" and {words.share(unanswered)} got no answer" if unanswered >= _NOTABLE_SHARE else "")
    )


def worst_wait(group: Group, options: Options, *, streamed: bool) -> str:
    """As a sentence of its own, for a group without a verdict."""
    clause = _worst_wait(group, options, streamed)
    return clause and f"I{clause[1:]}."


def summary(group: Group, options: Options, *, streamed: bool) -> str:
    finding, action = _SUMMARIES[_situation(group)]
    rollout = words.rollout(group.changes[0].field) if group.changes else ""
    finding = finding.format(window=options.window_name, gap=options.min_gap_percent, rollout=rollout)
    wait = _worst_wait(group, options, streamed)
    return f"{finding}{wait and '; '}{wait}: {action}."


def advice(group: Group, options: Options, *, lag_known: bool) -> list[str]:
    lines = [
        f"See what {words.rollout(change.field)} changed: tokentach compare LOG "
        + (f"--at {change.time:%Y-%m-%dT%H:%M:%SZ}" if change.field == "instance" else f"--by {change.field}")
        for change in group.changes[:2]
    ]
    lines += [line.format(window=options.window_name) for line in _ADVICE[_situation(group)]]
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
        more = f"{words.times(found.factor)} " if found.factor > 1 else ""
        return (
            f"At least {more}today's traffic. The objective held in every {name}, and was seen to hold at "
            f"{rates}. The limit was not seen."
        )
    state = "Already over: the" if found.factor < 1 else "The"
    return (
        f"{state} objective holds up to {words.times(found.factor)} today's traffic (95% interval "
        f"{words.factor(found.low or 0)} to {words.factor(found.high or 0)}), "
        f"which is {rates} in the heaviest {name}."
    )
