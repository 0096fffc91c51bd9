"""The rows and sentences that the text and the HTML share."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Final, Literal

from tokentach.records.account import Input
from tokentach.report import words
from tokentach.report.analysis.figures import FIGURES, Figure, Unit
from tokentach.report.model import Context, Cost, Group, Hour, Ratio, Request, Spend, Spread, Verdict
from tokentach.report.options import Options, format_duration

UNKNOWN: Final = "unknown"
TITLES: Final[dict[Verdict, str]] = {
    "capacity": "Capacity",
    "heavier_requests": "Heavier requests",
    "not_your_load": "Not your load",
    "steady": "Steady",
    "not_enough_data": "Not enough data",
}
FORMATS: Final[dict[Unit, Callable[[float], str]]] = {
    "count": lambda value: f"{value:,.0f}",
    "seconds": words.seconds,
    "speed": words.number,
    "share": words.share,
    "cost": words.money,
}


_REPEATS: Final = {
    "route_requests": "requests",
    "first_answer_p50_s": "ttft_p50_s",
    "first_answer_p95_s": "ttft_p95_s",
}
_ONLY_IF_ANY: Final = ("stalled_share", "unpriced_share", "uncounted_reasoning_tokens_mean")
_RANKINGS: Final = {"wait_s": "wait", "duration_s": "duration", "output_tps": "speed"}
_MOST_COSTS: Final = 10
_CAUSES: Final = {
    "your_traffic": "your traffic",
    "other_traffic": "other traffic",
    "unknown": "cause unknown",
}

Change = Literal["worse", "better", ""]


@dataclass(frozen=True)
class Column:
    title: str
    hour: Hour | None


@dataclass(frozen=True)
class Row:
    section: str
    label: str
    values: list[str]  # one for each column
    ratio: str
    interval: str
    samples: str
    change: Change


def verdict_title(group: Group) -> str:
    return TITLES[group.verdict] + (f": {_CAUSES[group.caused_by]}" if group.caused_by else "")


def columns(group: Group) -> list[Column]:
    """The busiest and quietest hour, then the heaviest and slowest where they are other hours."""
    found = [Column("Busiest", group.busy), Column("Quietest", group.quiet)]
    for title, hour in (("Heaviest", group.heaviest), ("Slowest", group.slowest)):
        if hour is None:
            continue
        same = [index for index, column in enumerate(found) if column.hour is hour]
        if same:
            found[same[0]] = Column(f"{found[same[0]].title}, {title.lower()}", hour)
        else:
            found.append(Column(title, hour))
    return found


def comparison(group: Group, options: Options) -> list[Row]:
    """A figure that no hour has gets no row, nor does one that would only repeat another."""
    hours = [column.hour for column in columns(group)]
    shown = {figure.key for figure in FIGURES if any(hour and hour[figure.key] is not None for hour in hours)}
    for key, twin in _REPEATS.items():
        if all(hour[key] == hour[twin] for hour in hours if hour):
            shown.discard(key)
    if sum(key.endswith("_mean_s") for key in shown) == 1:  # the wait, with none of its parts
        shown.discard("wait_mean_s")
    shown -= {key for key in _ONLY_IF_ANY if not any(hour and hour[key] for hour in hours)}
    rows = []
    for figure in (figure for figure in FIGURES if figure.key in shown):
        ratio = group.ratios.get(figure.key)
        samples = " / ".join(f"{hour['samples'][figure.key]:,}" for hour in hours[:2] if hour)
        rows.append(
            Row(
                figure.section,
                figure.label,
                [_value(figure, hour) for hour in hours],
                words.times(ratio.value) if ratio else "",
                words.interval(ratio) if ratio else "",
                "" if figure.key.endswith(("requests", "load")) else samples,
                change_of(ratio, figure.worse, options),
            )
        )
    return rows


def _value(figure: Figure, hour: Hour | None) -> str:
    if hour is None:
        return ""
    if hour[figure.key] is None:
        return UNKNOWN
    text = FORMATS[figure.unit](hour[figure.key])
    if figure.key == "cost" and hour["unpriced_share"]:
        return f"\N{GREATER-THAN OR EQUAL TO}{text}"
    # Once the unanswered are over the share that a percentile leaves out, it is only a lower bound.
    left_out = {"p50_s": 0.5, "p95_s": 0.05}.get(figure.key[-5:], 1)
    if figure.key.startswith("duration") and hour["ttft_p50_s"] is not None:
        return text  # unanswered streams are in TTFT alone
    return f"\N{GREATER-THAN OR EQUAL TO}{text}" if hour["unanswered_share"] > left_out else text


def change_of(ratio: Ratio | None, worse: str | None, options: Options) -> Change:
    """Marked only if the gap is large enough and its interval leaves out 1."""
    if not worse or ratio is None or ratio.low is None or ratio.high is None:
        return ""
    gap = 1 + options.min_gap_percent / 100
    if ratio.value > gap and ratio.low > 1:
        return "worse" if worse == "higher" else "better"
    if ratio.value < 1 / gap and ratio.high < 1:
        return "worse" if worse == "lower" else "better"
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
    limits = [f"{name} {share(left)}" for name, left in context.rate_limit_remaining.items()]
    optional = {
        "Workloads": words.listed(context.workloads, 6),
        "Labels": words.listed(
            [f"{name}={words.listed(values, 4, '|')}" for name, values in context.labels.items()], 6
        ),
        "Speed mode": words.listed(context.speed_modes, 6),
        "Rate limit left": limits and f"at the least, {words.listed(limits, 6)}",
    }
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
        *((label, value) for label, value in optional.items() if value),
    ]


@dataclass(frozen=True)
class Listing:
    """A plain table. Its first `text_columns` hold names, and the others numbers."""

    title: str
    headings: list[str]
    rows: list[list[str]]
    text_columns: int


def slowest_listing(group: Group, options: Options, found: Input) -> Listing | None:
    if not (requests := group.slowest_requests):
        return None

    def shown(value: float | None, form: Callable[[float], str]) -> str:
        return "" if value is None else form(value)

    def ending(each: Request) -> str:
        return "stalled" if each.stalled else "unanswered" if each.unanswered else each.outcome or ""

    cells: dict[str, Callable[[Request], str]] = {
        "Started": lambda each: f"{each.time.astimezone(options.timezone):%H:%M:%S}",
        "Request id": lambda each: each.request_id or each.response_id or "",
        "Trace id": lambda each: each.trace_id or "",
        "Backend": lambda each: each.backend or "",
        "Ended": lambda each: ending(each) if any(ending(other) != "ok" for other in requests) else "",
        "TTFT": lambda each: shown(each.ttft_s, words.seconds),
        "Duration": lambda each: shown(each.duration_s, words.seconds),
        "TPS": lambda each: shown(each.output_tps, words.number),
        "Prompt": lambda each: shown(each.input_tokens, FORMATS["count"]),
    }
    headings = [heading for heading, cell in cells.items() if any(map(cell, requests))]
    first = min(each.time for each in requests)
    return Listing(
        f"Slowest requests of the worst {options.window_name} ({words.day(first, options)}), "
        f"by {_RANKINGS[group.slowest_requests_by]}{', among those in the sample' if found.sample else ''}",
        headings,
        [[cells[heading](each) for heading in headings] for each in requests],
        sum(heading in list(cells)[:5] for heading in headings),
    )


def spend_listing(spend: Spend | None, found: Input) -> Listing | None:
    if spend is None:
        return None

    def row(name: str, each: Cost) -> list[str]:
        cost = UNKNOWN if each.cost is None else words.money(each.cost)
        return [name, cost, f"{each.requests:,}", words.share(each.unpriced_share)]

    rows = [row("All", spend.total)]
    for field, costs in spend.by.items():
        name = field.removeprefix("label:")
        rows += [row(f"{name}={each.value or '(none)'}", each) for each in costs[:_MOST_COSTS]]
        if rest := len(costs[_MOST_COSTS:]):
            rows.append([f"{name}: {rest:,} more, in the JSON", "", "", ""])
    unpriced = spend.total.unpriced_share
    title = ("Spend, estimated from a sample" if found.sample else "Spend") + (
        f", leaving out the {words.share(unpriced)} of requests that have no price" if unpriced else ""
    )
    return Listing(title, ["", "Cost", "Requests", "Without a price"], rows, 1)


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
    yield from (each for each in found.warnings if each not in found.caveats)


def method(options: Options) -> str:
    name = options.window_name
    length = "" if name == "hour" else f" of {format_duration(options.window_seconds)}"
    return (
        f"The busiest {name}{length} is the one in which most requests started on the route, retries left "
        f"out. The quietest is the whole {name} with the fewest, among those with at least "
        f"{options.min_requests}. The heaviest has most token load (uncached input tokens plus five times "
        "output tokens), and the slowest has the worst p95 wait. An unanswered request counts as at least "
        f"as slow as its wait. A verdict uses all {name}s and holds prompt size, cache hits, output "
        "length and reasoning equal. It shows association, not proof of a cause. TTFT is time to first "
        "token; TPS is one request's output tokens a second."
    )
