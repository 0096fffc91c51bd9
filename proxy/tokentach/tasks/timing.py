"""Splits a task's time into its parts, which add up to its duration."""

from collections.abc import Iterator

from tokentach.tasks.call import Call
from tokentach.tasks.task import PARTS, Part, Step, Task, TimeSplit

Segment = tuple[int, Part, float, float]  # the index of its call, its part, its start and its end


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


def segments_by_call(task: Task) -> Iterator[Segment]:
    """The task's whole span in order. Where calls overlap, the time belongs to the one that began first."""
    reached = task.start
    steps = task.steps
    for index, step in enumerate(steps):
        start, end = step.start, step.start + step.duration_s
        ends: tuple[tuple[Part, float], ...]
        if step.outcome != "ok" and index + 1 < len(steps) and steps[index + 1].retry:
            ends = (("outside", start), ("retries", steps[index + 1].start))
        elif step.first_token_s is None:
            ends = (("outside", start), ("whole_replies", end))
        else:
            first = start + step.first_token_s
            answer = first + step.reasoning_s
            ends = (("outside", start), ("first_token", first), ("reasoning", answer), ("writing", end))
        for part, until in ends:
            if until > reached:
                yield index, part, reached, until
                reached = until


def add_up(task: Task) -> None:
    seconds, end = dict.fromkeys(PARTS, 0.0), task.start
    for _, part, start, end in segments_by_call(task):
        seconds[part] += end - start
    task.time_s, task.end = TimeSplit(*seconds.values()), end
