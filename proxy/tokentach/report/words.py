"""Numbers, times and lists as a reader wants them."""

import math
from collections.abc import Sequence
from datetime import datetime

from tokentach.report.model import Ratio
from tokentach.report.options import Options


def number(value: float) -> str:
    """Three significant digits, or every whole one."""
    if value == 0 or value >= 99.95:
        return f"{value:,.0f}"
    return f"{value:.{min(2 - math.floor(math.log10(float(f'{value:.3g}'))), 6)}f}"


def money(value: float) -> str:
    return f"{value:,.2f}" if value >= 1 else number(value)


def rounded(value: float) -> str:
    """An estimate of a count: three significant digits, with large ones in millions."""
    return f"{number(value / 1e6)} million" if value >= 1e6 else f"{float(f'{value:.3g}'):,.0f}"


def part(field: str, value: str) -> str:
    return f"{ {'instance': 'pod', 'response_model': 'model version'}.get(field, field) } {value}"


def rollout(field: str) -> str:
    """What it is called when this field takes new values."""
    names = {"instance": "new pods", "response_model": "a new model version"}
    return names.get(field) or f"a new value of the {field.replace(':', ' ', 1)}"


def seconds(value: float) -> str:
    return f"{value * 1000:.0f} ms" if 0.001 <= value < 0.9995 else f"{number(value)} s"


def share(value: float) -> str:
    """Never rounded to all or none unless it is."""
    if 0 < value < 0.001 or 0.999 < value < 1:
        return "<0.1%" if value < 0.5 else ">99.9%"
    return f"{value:.1%}" if 0 < value < 0.1 or 0.99 < value < 1 else f"{value:.0%}"


def factor(value: float) -> str:
    return f"{value:.2f}" if value < 9.995 else number(value)


def times(value: float) -> str:
    return f"{factor(value)}\N{MULTIPLICATION SIGN}"


def interval(ratio: Ratio) -> str:
    return "" if ratio.low is None or ratio.high is None else f"{factor(ratio.low)} to {factor(ratio.high)}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(items: Sequence[str], most: int, separator: str = ", ") -> str:
    rest = f"{separator}and {len(items) - most:,} more" if len(items) > most else ""
    return separator.join(items[:most]) + rest


def clock(moment: datetime, options: Options) -> str:
    """A time that occurs twice, as summer time ends, says which of the two it is."""
    local = moment.astimezone(options.timezone)
    repeats = local.replace(fold=0).utcoffset() != local.replace(fold=1).utcoffset()
    return local.strftime(("%H:%M:%S" if options.window_seconds % 60 else "%H:%M") + " %Z" * repeats)


def day(moment: datetime, options: Options) -> str:
    return f"{moment.astimezone(options.timezone):%Y-%m-%d}"


def when(moment: datetime, options: Options) -> str:
    return f"{day(moment, options)} {clock(moment, options)}"


def period(first: datetime, last: datetime, options: Options) -> str:
    same_day = day(first, options) == day(last, options)
    return f"{when(first, options)} to {(clock if same_day else when)(last, options)}"
