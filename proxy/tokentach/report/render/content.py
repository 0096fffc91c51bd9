"""The rows and sentences that the text and the HTML share."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Final, Literal

from tokentach.report import words
from tokentach.report.figures import FIGURES, Figure, Unit
from tokentach.report.model import Context, Group, Hour, Input, Ratio, Spread, Verdict
from tokentach.report.options import Options, format_duration

UNKNOWN: Final = "unknown"
TITLES: Final[dict[Verdict, str]] = {
    "capacity": "Capacity",
    "heavier_requests": "Heavier requests",
    "not_your_load": "Not your load",
    "steady": "Steady",
    "not_enough_data": "Not enough data",
}
_FORMATS: Final[dict[Unit, Callable[[float], str]]] = {
    "count": lambda value: f"{value:,.0f}",
    "seconds": words.seconds,
    "speed": words.number,
    "share": words.share,
    "cost": words.number,
}


@dataclass(frozen=True)
class Row:
    section: str
    label: str
    busy: str
    quiet: str
    ratio: str
    interval: str
    samples: str
    change: Literal["worse", "better", ""]


def comparison(group: Group, options: Options) -> list[Row]:
    """A figure that neither hour has gets no row, nor does the route's load when it is the model's."""
    hours = [hour for hour in (group.busy, group.quiet) if hour]
    shown = [figure for figure in FIGURES if any(hour[figure.key] is not None for hour in hours)]
    if all(hour["route_requests"] == hour["requests"] for hour in hours):
        shown = [figure for figure in shown if figure.key != "route_requests"]
    rows = []
    for figure in shown:
        ratio = group.ratios.get(figure.key)
        samples = " / ".join(f"{hour['samples'][figure.key]:,}" for hour in hours)
        rows.append(
            Row(
                figure.section,
                figure.label,
                _value(figure, group.busy),
                _value(figure, group.quiet),
                words.times(ratio.value) if ratio else "",
                words.interval(ratio) if ratio else "",
                "" if figure.key.endswith("requests") else samples,
                _change(figure, ratio, options),
            )
        )
    return rows


def _value(figure: Figure, hour: Hour | None) -> str:
    if hour is None:
        return ""
    return UNKNOWN if hour[figure.key] is None else _FORMATS[figure.unit](hour[figure.key])


def _change(figure: Figure, ratio: Ratio | None, options: Options) -> Literal["worse", "better", ""]:
    """Marked only if the gap is large enough and its interval leaves out 1."""
    if not figure.worse or ratio is None or ratio.low is None or ratio.high is None:
        return ""
    gap = 1 + options.min_gap_percent / 100
    if ratio.value > gap and ratio.low > 1:
        return "worse" if figure.worse == "higher" else "better"
    if ratio.value < 1 / gap and ratio.high < 1:
        return "worse" if figure.worse == "lower" else "better"
    return ""


def conditions(context: Context, options: Options) -> list[tuple[str, str]]:
    def names(items: list[str]) -> str:
        return words.listed(items, 6) or UNKNOWN

    def share(value: float | None) -> str:
        return UNKNOWN if value is None else words.share(value)

    def spread(sizes: Spread | None) -> str:
        return f"median {sizes.p50:,.0f}, p95 {sizes.p95:,.0f}" if sizes else UNKNOWN

    pods = sorted(pod.name for pod in context.pods)
    cached = "" if context.cached_input_share is None else f"; {share(context.cached_input_share)} cached"
    reasons = [f"{reason} {count:,}" for reason, count in context.speed_skipped_reasons.items()]
    route_conditions = [f"{name}={'|'.join(values)}" for name, values in context.conditions.items()]
    return [
        ("From", f"{words.when(context.first, options)} {options.timezone}"),
        ("To", f"{words.when(context.last, options)} {options.timezone}"),
        ("Requests", f"{context.requests:,}"),
        ("Pods", f"{len(pods):,}: {words.listed(pods, 4)}" if pods else UNKNOWN),
        ("Model version", names([version.name for version in context.model_versions])),
        ("Provider", names(context.providers)),
        ("Region", names(context.regions)),
        ("Service tier", names(context.service_tiers)),
        ("Route conditions", words.listed(route_conditions, 20) or "none given"),
        ("Prompt tokens", spread(context.input_tokens) + cached),
        ("Output tokens", spread(context.output_tokens)),
        ("In flight per pod", spread(context.in_flight)),
        ("Streamed", share(context.streamed_share)),
        ("With reasoning", share(context.reasoning_share)),
        ("With tools", share(context.tools_share)),
        ("Retries", share(context.retry_share)),
        (
            "Estimated",
            f"token counts {share(context.tokens_estimated_share)}, TPS "
            f"{share(context.speed_estimated_share)}",
        ),
        (
            "TPS skipped",
            share(context.speed_skipped_share) + (f" ({words.listed(reasons, 6)})" if reasons else ""),
        ),
    ]


def about_input(found: Input) -> Iterator[str]:
    yield f"Read {words.counted(found.records, 'record')} from {words.listed(found.sources, 3)}."
    if skipped := found.first_skipped:
        yield (
            f"Skipped {words.counted(found.skipped_lines, 'line')}. "
            f"The first, line {skipped.line} of {skipped.source}, {skipped.reason}."
        )
    if found.duplicates:
        yield f"Left out {words.counted(found.duplicates, 'duplicate record')}."
    if found.not_generation:
        yield f"Left out {words.counted(found.not_generation, 'request')} for embeddings or other operations."
    yield from found.warnings


def method(options: Options) -> str:
    name = options.window_name
    length = "" if name == "hour" else f" of {format_duration(options.window_seconds)}"
    return (
        f"The busiest {name}{length} is the one in which most requests started on the route, retries left "
        f"out. The quietest is the whole {name} with the fewest, among those with at least "
        f"{options.min_requests}. A verdict uses all {name}s and holds prompt size, cache hits, output "
        "length and reasoning equal. It shows association, not proof of a cause. TTFT is time to first "
        "token; TPS is one request's output tokens a second."
    )
