"""Splits a task's time into its parts, which add up to its duration."""

from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import Final

from tokentach.tasks.call import Call
from tokentach.tasks.task import PARTS, Part, Step, Task, TimeSplit

Segment = tuple[int, Part, float, float]  # the index of its call, its part, its start and its end

_IN_ORDER: Final = (PARTS[-1], *PARTS[:-1])  # the time outside comes before a call


def split_stream(step: Step, call: Call, tokens_per_s: float | None) -> None:
    """Reasoning out of sight looks like a slow first token. We take it to run at the speed of writing."""
    first = step.duration_s if call.ttft_s is None else call.ttft_s
    step.first_token_s = first
    if not call.reasoning or call.reasoning == "none":
        return
    answer = step.duration_s if call.first_answer_s is None else call.first_answer_s
    step.reasoning_s = max(answer - first, 0.0)
    if call.reasoning != "full" and call.reasoning_tokens and tokens_per_s:
        hidden = min(call.reasoning_tokens / tokens_per_s - step.reasoning_s, first)
        if hidden > 0:
            step.first_token_s -= hidden
            step.reasoning_s += hidden
            step.reasoning_estimated = True


def add_up(task: Task) -> None:
    task.time_s, task.end = _split(task.steps, task.start, None)


def segments_by_call(task: Task) -> Iterator[Segment]:
    """The task's whole span in order."""
    reached = task.start
    for index, (step, following) in enumerate(zip_longest(task.steps, task.steps[1:])):
        start = reached
        split, reached = _split((step,), start, following)
        for part in _IN_ORDER:
            if seconds := getattr(split, part):
                yield index, part, start, (start := start + seconds)


def _split(steps: Sequence[Step], reached: float, after: Step | None) -> tuple[TimeSplit, float]:
    """The time from `reached` on, and its end. Where calls overlap, it is the earlier one's."""
    first_token = reasoning = writing = whole_replies = retries = outside = 0.0
    for index, step in enumerate(steps, 1):
        start = step.start
        if start > reached:
            outside, reached = outside + (start - reached), start
        following = None if step.outcome == "ok" else steps[index] if index < len(steps) else after
        if following and following.retry:
            if (until := following.start) > reached:
                retries, reached = retries + (until - reached), until
        elif step.first_token_s is None:
            if (until := start + step.duration_s) > reached:
                whole_replies, reached = whole_replies + (until - reached), until
        else:
            if (until := start + step.first_token_s) > reached:
                first_token, reached = first_token + (until - reached), until
            if step.reasoning_s and (until := until + step.reasoning_s) > reached:
                reasoning, reached = reasoning + (until - reached), until
            if (until := start + step.duration_s) > reached:
                writing, reached = writing + (until - reached), until
    return TimeSplit(first_token, reasoning, writing, whole_replies, retries, outside), reached
