"""What the summary of tasks says in words."""

from collections.abc import Iterator
from typing import Final

from tokentach.report import words
from tokentach.tasks.summary import Figures, Misses, Summary
from tokentach.tasks.task import Part

PART_NAMES: Final[dict[Part, str]] = {
    "first_token": "first tokens",
    "reasoning": "reasoning",
    "writing": "writing",
    "whole_replies": "unstreamed replies",
    "retries": "retries",
    "outside": "tools",
}
CAUSE_NAMES: Final = {
    "model": "A change of model",
    "tools": "A changing list of tools",
    "system": "A changing system prompt",
    "history": "A rewritten history",
    "unchanged": "An unchanged prompt",
    "unknown": "A prompt that another pod's key hashed",
}
METHOD: Final = (
    "A task runs from a user's message to the answer that asks for no more tools. Tools stands for all the "
    "time between its calls, the application's own included. A tilde marks an estimate."
)

_NO_COUNTS: Final = "the provider reports no cache counts that can be compared"
_SMALLEST_NAMED_SHARE: Final = 0.05
_ADVICE: Final = {
    "model": "Each model has its own cache, so keep a conversation on one.",
    "tools": "Send the same tools in the same order on every call.",
    "system": "Move what changes, such as the time, from the system prompt to the latest message.",
    "history": "Append to the history, and trim it seldom and in large steps.",
    "unknown": "Give every pod the same TOKENTACH_FINGERPRINT_KEY to see what changed.",
}


def headline(summary: Summary) -> str:
    if summary.all is None:
        opening = f"No task was seen from its start to its answer, out of {summary.tasks:,}."
    else:
        opening = f"The median task took {_median_task(summary.all, summary)}."
    several = summary.several_calls
    if summary.all and several and summary.all.calls.p50 == 1:  # single calls would hide the agent
        opening += f" Among the {several.tasks:,} with several calls, the median took "
        opening += f"{_median_task(several, summary)}."
    return " ".join(filter(None, (opening, _about_cache(summary))))


def _median_task(figures: Figures, summary: Summary) -> str:
    largest = sorted(figures.median_time_share.items(), key=lambda item: -item[1])[:2]
    parts = ", ".join(
        f"{part_share(part, share, summary)} {PART_NAMES[part]}"
        for part, share in largest
        if share >= _SMALLEST_NAMED_SHARE
    )
    calls = f"{figures.calls.p50:g} call{'' if figures.calls.p50 == 1 else 's'}"
    return f"{words.seconds(figures.duration_s.p50)} over {calls}" + (f": {parts}" if parts else "")


def part_share(part: Part, share: float, summary: Summary) -> str:
    is_estimate = share and summary.reasoning_estimated and part in ("first_token", "reasoning")
    return ("~" if is_estimate else "") + words.share(share)


def _about_cache(summary: Summary) -> str:
    if not summary.cache:
        continuing, counted = summary.answered_calls - summary.conversations, summary.calls_with_cache_counts
        if not counted:
            return f"Misses are unknown, as {_NO_COUNTS}." if continuing > 0 else ""
        if counted < continuing:
            return f"Cache counts cover {counted:,} of {continuing:,} follow-up calls, and show no miss."
        return "No call missed the prompt cache."
    worst = summary.cache[0]
    subject = CAUSE_NAMES[worst.cause]
    if not worst.tokens:
        share = words.share(worst.calls / summary.answered_calls)
        often = f"{subject} breaks the cached prefix on {share} of calls"
        return f"{often}, but " + ("no tokens were missed." if worst.tokens == 0 else f"{_NO_COUNTS}.")
    if worst.cost and summary.cost:
        price = f"{words.share(worst.cost / summary.cost)} of spend"
    else:
        price = f"{words.share(worst.tokens / max(summary.input_tokens, worst.tokens))} of prompt tokens"
    verb = "misses" if worst.cause in ("unchanged", "unknown") else "loses"
    often = words.share(worst.calls_that_missed / summary.answered_calls)
    return f"{subject} {verb} the cache on {often} of calls, which is {price}."


def about_misses(misses: Misses) -> Iterator[str]:
    if misses.tokens != 0 and misses.cause in _ADVICE:
        yield _ADVICE[misses.cause]
    if misses.cause == "unchanged" and misses.median_idle_s is not None:
        idle = words.seconds(misses.median_idle_s)
        yield f"Where nothing had changed, the conversation had been idle for a median of {idle}."
    if misses.backend_changes:
        yield f"The backend had changed before {misses.backend_changes:,} of these misses."
    if misses.diagnoses:
        said = [f"{reason} ({count:,})" for reason, count in misses.diagnoses.items()]
        yield f"The provider's own diagnosis: {words.listed(said, 4)}."


def about_counts(summary: Summary) -> str:
    sentence = (
        f"{words.counted(summary.tasks, 'task')} in {words.counted(summary.conversations, 'conversation')}, "
        f"with {words.counted(summary.calls, 'call')}"
        + (f", {summary.retries:,} of them repeating a failed one." if summary.retries else ".")
    )
    left_out = [
        f"{count:,} that {reason}"
        for count, reason in (
            (summary.failed_tasks, "ended in a failed call"),
            (summary.partly_seen_tasks, "could be followed only in part"),
        )
        if count
    ]
    return sentence + (f" The percentiles leave out {' and '.join(left_out)}." if left_out else "")
