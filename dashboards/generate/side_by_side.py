"""The tables that set the quiet hour beside the busy one."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

from grafana_foundation_sdk.builders import table

from dashboards.generate import promql as q
from dashboards.generate.hours import BUSY, MINIMUM, QUIET
from dashboards.generate.panels import (
    BLANK,
    COUNT,
    SECONDS,
    SHARE,
    TIMES,
    TOKENS_PER_SECOND,
    Column,
    Quotient,
    fixed_colour,
    grid,
)
from dashboards.generate.promql import BY_MODEL, Metric, Window
from dashboards.generate.reading import CHANGE

BUSY_COLOUR = "orange"
QUIET_COLOUR = "blue"
_WORSE_COLOUR = "dark-red"

_COLOURED_TEXT = {"custom.cellOptions": {"type": "color-text"}}
_COLOURED_CELL = {"custom.cellOptions": {"type": "color-background", "mode": "basic"}}
_RATIO_STEPS = {
    "higher": [(None, "transparent"), (CHANGE, _WORSE_COLOUR)],
    # The lowest step is plain so that an empty cell is.
    "lower": [(None, "transparent"), (0, _WORSE_COLOUR), (1 / CHANGE, "transparent")],
    None: [(None, "transparent")],
}


@dataclass(frozen=True)
class Figure:
    name: str
    in_hour: Callable[[Window], str]
    unit: str
    decimals: int | None = None
    worse: Literal["higher", "lower"] | None = None
    empty: str = BLANK

    def columns(self) -> list[Column]:
        quiet, busy = self.in_hour(QUIET), self.in_hour(BUSY)
        hours = [
            Column(
                f"{self.name} {hour}",
                expression,
                self.unit,
                self.decimals,
                self.empty,
                _COLOURED_TEXT | {"color": fixed_colour(colour)},
            )
            for hour, expression, colour in (("quiet", quiet, QUIET_COLOUR), ("busy", busy, BUSY_COLOUR))
        ]
        steps = [{"value": value, "color": colour} for value, colour in _RATIO_STEPS[self.worse]]
        style = {"color": {"mode": "thresholds"}, "thresholds": {"mode": "absolute", "steps": steps}}
        return [
            *hours,
            Column(
                f"{self.name} ratio",
                Quotient(f"{self.name} busy", f"{self.name} quiet"),
                TIMES,
                2,
                style=_COLOURED_CELL | style,
            ),
        ]


def _percentile(quantile: float, histogram: Metric, by: str = BY_MODEL) -> Callable[[Window], str]:
    def in_hour(hour: Window) -> str:
        enough = f"{hour.count(histogram.part('count'), by)} >= {MINIMUM}"
        return f"{hour.quantile(quantile, histogram, by)}\nand {enough}"

    return in_hour


def _latency(name: str, quantile: float, histogram: Metric, by: str = BY_MODEL) -> Figure:
    return Figure(name, _percentile(quantile, histogram, by), SECONDS, None, "higher", "too few")


def _speed(name: str, quantile: float) -> Figure:
    return Figure(name, _percentile(quantile, q.OUTPUT_TPS), TOKENS_PER_SECOND, 1, "lower", "too few")


def _table(title: str, description: str, *figures: Figure, by_size: bool = False) -> table.Panel:
    labels = {"model": ("Model", 180), "route": ("Route", 90)}
    columns = [column for figure in figures for column in figure.columns()]
    if by_size:
        labels["prompt_size"] = ("Prompt tokens", 130)
        columns = [_sortable_sizes(column) for column in columns]
    return grid(title, description, labels, columns, "Too little data").span(24).height(9 if by_size else 5)


def _sortable_sizes(column: Column) -> Column:
    """As text, "32k+" sorts before "8k-32k"."""
    if isinstance(column.source, Quotient):
        return column
    renamed = f'label_replace({column.source}, "prompt_size", "over 32k", "prompt_size", "32k[+]")'
    return replace(column, source=renamed)


def speed_tables() -> list[table.Panel]:
    return [
        _table(
            "Time to first token",
            "Time from a request's start to the first content of its stream, where p50 is the median and p95"
            " the value that 1 stream in 20 exceeds.",
            _latency("p50", 0.5, q.TTFT),
            _latency("p95", 0.95, q.TTFT),
        ).span(12),
        _table(
            "Duration",
            "Time from a request's start to the last byte of a successful reply, which also grows with the"
            " length of the answer.",
            _latency("p50", 0.5, q.DURATION),
            _latency("p95", 0.95, q.DURATION),
        ).span(12),
        _table(
            "Tokens per second",
            "The speed of one stream after its first tokens arrived, at the median and for the slowest 5%,"
            " beside throughput, which is the hour's output tokens from all requests divided by 3,600.",
            _speed("Median", 0.5),
            _speed("Slowest 5%", 0.05),
            Figure(
                "Throughput", lambda hour: hour.per_second(q.OUTPUT_TOKENS, BY_MODEL), TOKENS_PER_SECOND, 1
            ),
        ),
        _table(
            "Requests finished, errors and objective met",
            "Generation requests that finished in the hour, retries included; the share that failed, not"
            " counting callers who gave up; and the share of streams that met their objective.",
            Figure("Requests", lambda hour: hour.count(q.GENERATIONS, BY_MODEL), COUNT, 0),
            Figure("Errors", lambda hour: hour.share(q.GENERATIONS, q.FAILED, BY_MODEL), SHARE, 1, "higher"),
            Figure(
                "Met",
                lambda hour: hour.share(q.OBJECTIVE, 'met="true"', BY_MODEL),
                SHARE,
                1,
                "lower",
            ),
        ),
    ]


def size_tables() -> list[table.Panel]:
    by_size = f"{BY_MODEL}, prompt_size"
    return [
        _table(
            "Time to first token at equal prompt size",
            "p95 TTFT and the number of streams within each class of prompt size, where a ratio near 1 means"
            " that load did not slow requests of that size.",
            _latency("p95", 0.95, q.TTFT, by_size),
            Figure(
                "Streams",
                lambda hour: f"{hour.count(q.TTFT.part('count'), by_size)} > 0",
                COUNT,
                0,
                empty="0",
            ),
            by_size=True,
        ),
        _table(
            "Mean request size, in tokens",
            "Input tokens, cached ones included, and output tokens, reasoning included, divided by the"
            " generation requests that the provider accepted.",
            Figure("Prompt", lambda hour: f"round({hour.per_reply(q.INPUT_TOKENS, BY_MODEL)})", COUNT, 0),
            Figure("Output", lambda hour: f"round({hour.per_reply(q.OUTPUT_TOKENS, BY_MODEL)})", COUNT, 0),
        ),
    ]
