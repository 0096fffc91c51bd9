"""What is printed when the command has ended: its calls by model, and its tasks."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import IO, Final

import numpy as np
from rich.table import Table

from tokentach.record import GENERATION_OPERATIONS, Record
from tokentach.report import words
from tokentach.report.render.text import console_for, plain
from tokentach.report.tasks import sentences
from tokentach.tasks.call import Call
from tokentach.tasks.linker import link
from tokentach.tasks.summary import Totals

_HEADINGS: Final = ("Calls", "Failed", "TTFT p50", "p95", "Tokens/s", "Duration", "In", "Out", "Cost")
_UNKNOWN: Final = "-"


def write_summary(calls: Sequence[Record], file: IO[str]) -> None:
    by_model: defaultdict[str, list[Record]] = defaultdict(list)
    for call in calls:
        by_model[f"{call.route} {call.request_model or 'unknown'}"].append(call)
    table = Table("tokentach", box=None, pad_edge=False)
    table.columns[0].overflow = "fold"
    for heading in _HEADINGS:
        table.add_column(heading, justify="right", no_wrap=True)
    for name, own in sorted(by_model.items(), key=lambda item: -len(item[1])):
        table.add_row(*map(plain, (name, *_figures(own))))

    totals = Totals()
    for task in link(Call.of(call) for call in calls if call.operation in GENERATION_OPERATIONS):
        totals.add(task)
    summary = totals.summary()
    with console_for(file) as console:
        console.print(
            "", table, plain("Speed and duration are medians; ~ marks an estimate.", "dim"), sep="\n"
        )
        if summary.tasks:
            advice = sentences.about_misses(summary.cache[0]) if summary.cache else ()
            lines = (sentences.headline(summary), *advice, sentences.about_counts(summary))
            console.print("", *map(plain, lines), sep="\n")


def _figures(calls: Sequence[Record]) -> tuple[str, ...]:
    waits = _known(call.ttft_s for call in calls)
    speeds = _known(call.output_tps for call in calls)
    durations = _known(call.duration_s for call in calls if call.outcome == "ok")
    answered = [call for call in calls if not call.failure_reason or call.output_tokens]
    costs = _known(call.cost for call in answered)
    unpriced = f" ({len(answered) - len(costs):,} unpriced)" if len(costs) < len(answered) else ""
    return (
        f"{len(calls):,}",
        f"{sum(call.failure_reason is not None for call in calls):,}",
        *(words.seconds(np.percentile(waits, share)) if waits else _UNKNOWN for share in (50, 95)),
        _mark(call.speed_estimated for call in calls) + words.number(float(np.median(speeds)))
        if speeds
        else _UNKNOWN,
        words.seconds(float(np.median(durations))) if durations else _UNKNOWN,
        _total([(call.input_tokens, call.input_estimated) for call in answered]),
        _total(
            [
                (call.output_tokens, call.output_estimated)
                for call in answered
                if call.operation != "embeddings"
            ]
        ),
        words.number(sum(costs)) + unpriced if costs else _UNKNOWN,
    )


def _total(counts: Sequence[tuple[int | None, bool]]) -> str:
    """A sum that lacks some calls' counts is an estimate too."""
    known = _known(count for count, _ in counts)
    mark = _mark(count is None or estimated for count, estimated in counts)
    return f"{mark}{sum(known):,.0f}" if known else _UNKNOWN


def _known(values: Iterable[float | None]) -> list[float]:
    return [value for value in values if value is not None]


def _mark(estimated: Iterable[bool]) -> str:
    return "~" if any(estimated) else ""
