"""Writes the store in Prometheus's text format or in OpenMetrics.

prometheus_client needs a third of a second for this at the series cap, and streams would wait for it on any
thread. Here a scrape comes in small parts, and the caller lets the event loop run between them.
"""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import accumulate
from typing import Final

from prometheus_client.utils import floatToGoString

from tokentach.export.metrics.declaration import Counter, Metric
from tokentach.export.metrics.store import Distribution, Number, Series, Store

_ESCAPES: Final = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})


def exposition(store: Store, *, openmetrics: bool) -> Iterator[bytes]:
    store.refresh()
    for metric in store.metrics:
        found = store.read(metric)
        if found or not metric.optional:
            yield _heading(metric, openmetrics).encode()
        for series in found:
            if isinstance(series, Number):
                yield _number(metric.name, series).encode()
            else:
                yield _distribution(metric.name, series, with_exemplars=openmetrics).encode()
    if openmetrics:
        yield b"# EOF\n"


def _heading(metric: Metric, openmetrics: bool) -> str:
    name = metric.name.removesuffix("_total") if openmetrics and isinstance(metric, Counter) else metric.name
    return f"# HELP {name} {metric.help}\n# TYPE {name} {metric.type}\n"


def _pairs(series: Series) -> list[str]:
    return [f'{name}="{value.translate(_ESCAPES)}"' for name, value in series.labels.items()]


def _selector(pairs: list[str]) -> str:
    return f"{{{','.join(pairs)}}}" if pairs else ""


def _number(name: str, series: Number) -> str:
    return f"{name}{_selector(sorted(_pairs(series)))} {float(series.value)}\n"


def _distribution(name: str, series: Distribution, *, with_exemplars: bool) -> str:
    pairs = _pairs(series)
    opening, selector = f"{name}_bucket{{{','.join([*pairs, 'le='])}", _selector(pairs)
    buckets = zip(_bound_texts(series.bounds), accumulate(series.counts), strict=True)
    lines = [f'{opening}"{bound}"}} {count}' for bound, count in buckets]
    if with_exemplars:
        for bucket, (value, (trace_id, at)) in series.exemplars.items():
            lines[bucket] += f' # {{trace_id="{trace_id}"}} {value} {at:.3f}'
    lines.append(f"{name}_count{selector} {sum(series.counts)}\n{name}_sum{selector} {series.total}\n")
    return "\n".join(lines)


@cache
def _bound_texts(bounds: Sequence[float]) -> list[str]:
    """As Go writes them, which is with an exponent from a million on. `le` is compared as text."""
    return [*map(floatToGoString, bounds), "+Inf"]
