"""The tables that set the quiet hour beside the busy one."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from grafana_foundation_sdk.builders import table

from dashboards.generate import figures
from dashboards.generate import series as s
from dashboards.generate.hours import BOTH_HOURS, BUSY, MINIMUM, MODELS, QUIET, ChosenHour
from dashboards.generate.panels import BLANK, COUNT, SECONDS, SHARE, fixed_colour, settings
from dashboards.generate.promql import BY_MODEL, Period, Source, any_of, labelled, ratio
from dashboards.generate.tables import Column, Quotient, coloured_cell, grid

_RATIO = "\N{MULTIPLICATION SIGN}"
_LABELS = {"route": ("Route", 90), "model": ("Model", 180)}
_KEPT = ("datasource", "namespace", "workload", "busy_by_tokens", "min_requests", "busy_hour", "quiet_hour")
_TO_DETAIL = "/d/tokentach-busy-detail?var-route=${__data.fields.Route:percentencode}&${__url_time_range}"
_TO_DETAIL += "".join(f"&${{{name}:queryparam}}" for name in _KEPT)

# How many times worse the busy hour is, at the least, for each verdict.
_WORSE, _MUCH_WORSE = 1.15, 2
# A percentile of n requests is off by chance, by up to a factor of exp(k / sqrt(n)). These k are two
# standard errors for log-normal values whose logarithm has a deviation of 0.5.
_TAIL_NOISE, _MEDIAN_NOISE = 2.1, 1.25
# A tenth of requests failing ranks with a threefold slowdown.
_FAILURE_WEIGHT = 20


def _width(name: str) -> int:
    """Of a figure's name in a heading, in pixels."""
    return max(8 * len(name) - 3, 37)


def _text_in(colour: Mapping[str, object]) -> dict[str, object]:
    return {"custom.cellOptions": {"type": "color-text"}, **colour}


def _ratio_style(worse: int) -> dict[str, object]:
    """`worse` is 1 if a higher figure is, and -1 if a lower one is."""
    steps = {0: [(None, "text")], 1: [(None, "text"), (1.5, "red")], -1: [(None, "red"), (1 / 1.5, "text")]}
    levels = [{"value": value, "color": colour} for value, colour in steps[worse]]
    return _text_in({"color": {"mode": "thresholds"}, "thresholds": {"mode": "absolute", "steps": levels}})


def _in_hour(chosen: ChosenHour, column: Column) -> Column:
    return replace(column, style=_text_in({"color": fixed_colour(chosen.colour)}))


def _both(name: str, hourly: str, unit: str, decimals: int | None = None, empty: str = BLANK) -> list[Column]:
    def column(chosen: ChosenHour) -> Column:
        title = f"{name} {chosen.name}"
        return _in_hour(
            chosen, Column(title, chosen.value(hourly), unit, decimals, empty, width=_width(name) + 48)
        )

    return [column(QUIET), column(BUSY)]


def _with_ratio(name: str, both: list[Column], worse: int = 0) -> list[Column]:
    quiet, busy = (column.title for column in both)
    style, width = _ratio_style(worse), _width(name) + 24
    return [*both, Column(f"{name} {_RATIO}", Quotient(busy, quiet), "none", 2, style=style, width=width)]


@dataclass(frozen=True)
class _Percentile:
    name: str
    quantile: float
    histogram: Source
    counter: s.Selector  # one metric that counts nearly the same requests, to keep queries short
    by: str = BY_MODEL

    @property
    def _worse(self) -> int:
        return -1 if self.histogram == s.OUTPUT_TPS else 1

    def _enough(self, hour: Period) -> str:
        return f"({hour.unchecked().total(self.counter, self.by)} >= {MINIMUM} > 0)"

    def columns(self, hour: Period) -> list[Column]:
        hourly = f"{hour.quantile(self.quantile, self.histogram, self.by)}\nand {self._enough(hour)}"
        unit, decimals = (SECONDS, None) if self._worse == 1 else ("none", 1)
        return _with_ratio(self.name, _both(self.name, hourly, unit, decimals), self._worse)

    def logarithm(self, hour: Period) -> str:
        """It rises as things get worse."""
        value = f"{self._worse} * ln({hour.quantile(self.quantile, self.histogram, self.by)} > 0)"
        return labelled(value, "figure", self.name)

    def chance(self, hour: Period) -> str:
        """How far chance can move that logarithm."""
        noise = _MEDIAN_NOISE if self.quantile == 0.5 else _TAIL_NOISE
        return labelled(f"{noise} / sqrt({self._enough(hour)})", "figure", self.name)


_TTFT = _Percentile("TTFT", 0.95, s.STREAM_WAITS, s.OBJECTIVE)
_SPEED = _Percentile("Tok/s", 0.5, s.OUTPUT_TPS, s.OUTPUT_TPS)
_SLOWEST = replace(_SPEED, name="Slow", quantile=0.05)
_UNSTREAMED = _Percentile("Reply", 0.95, s.UNSTREAMED_WAITS, s.UNSTREAMED)


def _score(hour: Period) -> str:
    """The highest of the ratios, after allowing for chance, so that few requests cannot take the top row.

    Reading buckets is slow, so one pass finds each ratio: it adds the busy hour's logarithm and subtracts the
    quiet hour's.
    """
    percentiles = (_TTFT, _SPEED, _SLOWEST, _UNSTREAMED)
    failed, requests = (hour.roughly().total(each, BY_MODEL) for each in (s.FAILED, s.REQUESTS))
    failing = f"ln(1 + {_FAILURE_WEIGHT} * {ratio(failed, requests)})"
    failing_by_chance = ratio(f"2 * sqrt({failed})", f"{requests} / {_FAILURE_WEIGHT} + {failed}")
    logarithms = [*(each.logarithm(hour) for each in percentiles), labelled(failing, "kind", "failures")]
    chances = [*(each.chance(hour) for each in percentiles), labelled(failing_by_chance, "kind", "failures")]
    signed = f"({any_of(logarithms)})\n* on ({BY_MODEL}) group_left () ({BUSY.ends_now} or -{QUIET.ends_now})"
    # Each hour adds 100, so a figure that only one of them has comes out far below zero.
    both = f"sum_over_time(({signed}\n- ({any_of(chances)}) + 100){BOTH_HOURS}) - 200 > -50"
    # Failures can make a row worse, but alone they give no all-clear.
    least = labelled(f"vector({_WORSE})", "kind", "failures") + " or vector(0)"
    return f"max by ({BY_MODEL}) (exp({both})\n>= on (kind) group_left () ({least}))"


def _verdict(hour: Period) -> Column:
    words = (
        (0, 0, "Too few requests"),
        (_MUCH_WORSE, None, "Much worse"),
        (_WORSE, None, "Worse"),
        (0, None, "Not clearly worse"),
    )
    mappings = [
        {"type": "range", "options": {"from": low, "to": high, "result": {"text": text}}}
        for low, high, text in words
    ]
    style = coloured_cell([(_WORSE, "orange"), (_MUCH_WORSE, "red")]) | {"mappings": mappings}
    expression = f"{_score(hour)}\nor 0 * {MODELS}"
    return Column("When busy", expression, "none", style=style | {"custom.align": "left"}, width=130)


def summary(hour: Period) -> table.Panel:
    starts = [
        _in_hour(
            each, Column(f"{each.name.capitalize()} hour", f"{each.start} * 1000", "time:ddd HH:mm", width=84)
        )
        for each in (QUIET, BUSY)
    ]
    throughput = _both("Total", hour.per_second(s.OUTPUT_TOKENS, BY_MODEL), "none", 0)
    *unstreamed, unstreamed_ratio = _UNSTREAMED.columns(hour)
    panel = grid(
        "Worst first. TTFT: p95 time to first token. Tok/s: the median stream. Slow: the slowest 5%."
        " Reply: p95 unstreamed. Total: all tokens/s together. Click a route for its detail",
        "Each model in its route's quiet and busy hour, where a ratio is busy divided by quiet, the verdict"
        " allows for chance and counts failures too, and Reply is the p95 wait for a whole reply.",
        _LABELS,
        [
            *(column for each in (_TTFT, _SPEED, _SLOWEST) for column in each.columns(hour)),
            unstreamed_ratio,
            *_with_ratio("Total", throughput),
            *starts,
            *_both("Calls", hour.count(s.GENERATIONS, BY_MODEL), COUNT, 0),
            *unstreamed,
            *_both("Failed", figures.failure_share(hour, BY_MODEL), SHARE, 1),
        ],
        "No requests",
        _verdict(hour),
    )
    for heading, _ in _LABELS.values():
        panel.override_by_name(heading, settings({"links": [{"title": "Detail", "url": _TO_DETAIL}]}))
    return panel.span(24)


def details(hour: Period) -> list[table.Panel]:
    def mean_size(name: str, tokens: s.Selector) -> list[Column]:
        return _with_ratio(name, _both(name, figures.tokens_per_reply(hour, tokens, BY_MODEL), COUNT, 0))

    durations = (s.DURATION, s.UNANSWERED_WAIT)
    by_size = f"{BY_MODEL}, prompt_size"
    tables = (
        grid(
            "Median time to first token, p95 duration, and objective met",
            "Times run from a request's start, and an unanswered one counts with the time that it waited.",
            _LABELS,
            [
                *replace(_TTFT, quantile=0.5).columns(hour),
                *_Percentile("Duration", 0.95, durations, s.GENERATIONS).columns(hour),
                *_both("Met", figures.objective_met(hour, BY_MODEL), SHARE, 1),
            ],
            "Too few requests",
        ).height(6),
        grid(
            "Were requests heavier? Mean tokens",
            "Input tokens, cached ones included, and output tokens, reasoning included, divided by the"
            " generation requests that the provider accepted.",
            _LABELS,
            [*mean_size("Prompt", s.INPUT_TOKENS), *mean_size("Output", s.OUTPUT_TOKENS)],
            "Too few requests",
        ).height(6),
        grid(
            "p95 time to first token at equal prompt size",
            "Answered streams within each class of prompt size, within which sizes still differ.",
            _LABELS | {"prompt_size": ("Prompt tokens", 130)},
            [
                *_Percentile("TTFT", 0.95, s.TTFT, s.TTFT, by_size).columns(hour),
                *_both("Streams", f"{hour.count(s.TTFT, by_size)} > 0", COUNT, 0, "0"),
            ],
            "Too few requests",
        ).height(10),
    )
    return [each.span(24) for each in tables]
