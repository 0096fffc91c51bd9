"""The report's plots, as SVG. No text from the log is drawn, so none can be read as matplotlib's markup."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Final

import matplotlib as mpl
import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tokentach.records.table import Floats, Ints, Mask, quantile_by_bin
from tokentach.report.analysis.group import Analysis
from tokentach.report.analysis.headroom import ALLOWED_MISSES
from tokentach.report.analysis.load import block_seconds
from tokentach.report.analysis.waits import waits_for_first_token
from tokentach.report.model import moment
from tokentach.report.options import Options, format_duration
from tokentach.report.render.axes import PLAIN, STYLE, as_data_uri, as_time_axis, from_zero, load_behind

_BUSY, _QUIET, _SLOW, _INK, _MUTED, _LOAD = "#d9620f", "#1f6fc4", "#9333ea", "#1f2937", "#8b95a5", "#dfe4eb"
_HEAVY, _HOLDS = "#b42318", "#147a45"
_HALF: Final = (5.0, 2.7)
_WIDE: Final = (10.2, 2.2)
_FEWEST_FOR_A_POINT: Final = 5
_MOST_POINTS: Final = 1_000
_MOST_DOTS: Final = 250


@dataclass(frozen=True)
class Plot:
    title: str
    caption: str
    source: str
    wide: bool


def plots_of(analysis: Analysis, options: Options) -> list[Plot]:
    with mpl.rc_context(STYLE):
        return _Plotter(analysis, options).plots()


class _Plotter:
    def __init__(self, analysis: Analysis, options: Options) -> None:
        self._analysis, self._options = analysis, options
        self._requests, self._windows = requests, windows = analysis.requests, analysis.windows
        self._window = windows.of(requests)
        self._name = options.window_name
        self._each = "an hour" if self._name == "hour" else f"in {format_duration(windows.seconds)}"
        self._block = format_duration(round(block_seconds(windows.seconds))).replace("10m", "ten minutes")
        # Traffic that is mostly unstreamed is shown by the figures that it does have.
        self._wait_name = "TTFT" if waits_for_first_token(requests) else "Duration"
        self._wait = requests["wait_s"]
        has_tps = 4 * np.count_nonzero(~np.isnan(requests["output_tps"])) >= analysis.choice.timed.sum()
        self._speed_name, self._speed = (
            ("TPS", requests["output_tps"]) if has_tps else ("End-to-end TPS", requests["e2e_tps"])
        )

    def plots(self) -> list[Plot]:
        wait, speed, name = self._wait_name, self._speed_name, self._name
        wanted: list[tuple[Callable[[Axes], bool], str, str]] = [
            (self._over_time, f"{wait} and load over time", f"Each step is one {name}."),
            (
                self._objective_by_load,
                "Objective against load",
                f"A dot is {self._block}. The dashed line is 95%.",
            ),
            (self._speed_by_load, f"{speed} against load", f"What one request gets. A dot is one {name}."),
            (self._throughput_by_load, "Total throughput against load", "It flattens when a server is full."),
            (
                self._by_prompt_size,
                f"{wait} against prompt size",
                f"Like for like, in busy and quiet {name}s.",
            ),
            (self._by_hour_of_day, f"{wait} by hour of day", "All days together."),
        ]
        with_load = (self._over_time, self._by_hour_of_day)
        plots: list[Plot] = []
        for draw, title, caption in wanted:
            # The last plot fills its row if it would stand alone there.
            wide = draw == self._over_time or (draw == self._by_hour_of_day and len(plots) % 2 == 1)
            figure = Figure(figsize=_WIDE if wide else _HALF)
            side = 0.65 / figure.get_figwidth()
            figure.subplots_adjust(
                left=side,
                right=1 - side if draw in with_load else 0.95,
                bottom=0.1 if wide else 0.17,
                top=0.88,
            )
            if draw(axes := figure.add_subplot()):
                plots.append(Plot(title, caption, as_data_uri(axes), wide))
        return plots

    def _by_window(self, values: Floats, quantile: float) -> Floats:
        return _quantiles(values, self._window, len(self._windows), quantile)

    def _marked(self) -> list[tuple[str, str, Ints]]:
        choice = self._analysis.choice
        slow = np.searchsorted(
            self._windows.start, [start.timestamp() for start in self._analysis.group.slow_windows]
        )
        marks = [
            ("Busiest", _BUSY, np.array([choice.busy])),
            ("Quietest", _QUIET, np.array([] if choice.quiet is None else [choice.quiet], dtype=int)),
            (
                "Heaviest",
                _HEAVY,
                np.array([] if choice.heaviest in (None, choice.busy) else [choice.heaviest], dtype=int),
            ),
            ("Slow for another reason", _SLOW, slow),
        ]
        return [mark for mark in marks if len(mark[2])]

    def _over_time(self, axes: Axes) -> bool:
        windows = self._windows
        median, p95 = self._by_window(self._wait, 0.5), self._by_window(self._wait, 0.95)
        if np.count_nonzero(~np.isnan(median)) < 2:
            return False
        # Each window is followed by the stretch up to the next one, which is empty unless the log has a gap.
        edges = np.column_stack([windows.start, windows.start + windows.seconds]).ravel() / 86_400
        keep = np.append(np.diff(edges) > 1e-7, True)

        def steps(values: Floats, between: float) -> tuple[Floats, Floats]:
            return np.column_stack([values, np.full(len(values), between)]).ravel()[:-1][keep[:-1]], edges[
                keep
            ]

        load = load_behind(axes, f"Requests {self._each}")
        load.stairs(*steps(windows.started.astype(float), 0), fill=True, color=_LOAD, label="Load")
        for label, colour, chosen in self._marked():
            chosen = chosen[:_MOST_POINTS]
            left, width = windows.start[chosen] / 86_400, windows.seconds / 86_400
            load.bar(
                left, windows.started[chosen], width, align="edge", color=colour, alpha=0.55, label=label
            )
        axes.stairs(*steps(median, np.nan), baseline=None, color=_INK, linewidth=1.6, label="Median")
        axes.stairs(*steps(p95, np.nan), baseline=None, color=_MUTED, linewidth=1, label="p95")
        as_time_axis(axes, self._options)
        axes.set_xlim(edges[0], edges[-1])
        from_zero(axes, f"{self._wait_name}, seconds")
        return True

    def _by_hour_of_day(self, axes: Axes) -> bool:
        # Every zone's offset is a whole number of quarter hours.
        quarters, quarter = np.unique(self._requests["time"] // 900, return_inverse=True)
        local = [moment(each * 900).astimezone(self._options.timezone) for each in quarters]
        hour = np.array([each.hour for each in local])[quarter]
        median = _quantiles(self._wait, hour, 24, 0.5)
        if np.count_nonzero(~np.isnan(median)) < 2:
            return False
        days = np.bincount([of_day for _, of_day in set(map(_day_and_hour, local))], minlength=24)
        load = load_behind(axes, "Requests an hour, mean")
        load.bar(
            range(24), np.bincount(hour, minlength=24) / np.maximum(days, 1), 0.85, color=_LOAD, label="Load"
        )
        axes.plot(median, ".-", color=_INK, linewidth=1.6, label="Median")
        axes.plot(
            _quantiles(self._wait, hour, 24, 0.95), ".-", color=_MUTED, linewidth=1, markersize=3, label="p95"
        )
        axes.set_xticks(range(0, 24, 4), [f"{each:02}:00" for each in range(0, 24, 4)])
        axes.set_xlim(-0.7, 23.7)
        from_zero(axes, f"{self._wait_name}, seconds")
        return True

    def _objective_by_load(self, axes: Axes) -> bool:
        blocks, arrivals = self._analysis.blocks, self._analysis.arrivals
        shown = _thinned(np.flatnonzero(blocks.judged >= _FEWEST_FOR_A_POINT), _MOST_POINTS)
        if len(shown) < 2 or not arrivals.has_sizes:
            return False
        met = 100 * (1 - blocks.missed / blocks.judged)
        axes.plot(
            blocks.load[shown], met[shown], "o", color=_INK, markersize=3.5, alpha=0.55, markeredgewidth=0
        )
        axes.axhline(100 * (1 - ALLOWED_MISSES), color=_MUTED, linewidth=1, linestyle="--")
        heaviest = arrivals.by_window("tokens", self._windows).max() * 60 / self._windows.seconds
        axes.axvline(heaviest, color=_HEAVY, linewidth=1.4, label=f"Heaviest {self._name}")
        found = self._analysis.group.headroom
        if found.factor and found.low and found.high:
            axes.axvspan(heaviest * found.low, heaviest * found.high, color=_HOLDS, alpha=0.15, linewidth=0)
            axes.axvline(
                heaviest * found.factor, color=_HOLDS, linewidth=1.4, label="Limit, with its interval"
            )
        axes.set(xlabel="Token load a minute", ylabel="Objective met, %", xlim=(0, None), ylim=(-3, 103))
        axes.xaxis.set_major_formatter(PLAIN)
        axes.locator_params(axis="x", nbins=5)
        return True

    def _speed_by_load(self, axes: Axes) -> bool:
        slowest = self._by_window(self._speed, 0.05)
        if not self._against_load(axes, self._by_window(self._speed, 0.5), "Median"):
            return False
        self._dots(
            axes, slowest, self._shown(slowest), marker="v", color=_MUTED, markersize=3.5, label="Slowest 5%"
        )
        from_zero(axes, "Tokens a second")
        return True

    def _throughput_by_load(self, axes: Axes) -> bool:
        drawn = self._against_load(axes, self._analysis.throughput, None)
        from_zero(axes, "Tokens a second, in all")
        return drawn

    def _shown(self, values: Floats) -> Ints:
        usable: Mask = ~np.isnan(values) & self._windows.mostly_covered
        return _thinned(np.flatnonzero(usable), _MOST_POINTS)

    def _dots(self, axes: Axes, values: Floats, chosen: Ints, marker: str = "o", **style: Any) -> None:
        load = self._windows.at_full_length(self._windows.started)
        axes.plot(load[chosen], values[chosen], linestyle="", markeredgewidth=0, marker=marker, **style)

    def _against_load(self, axes: Axes, values: Floats, label: str | None) -> bool:
        if len(shown := self._shown(values)) < 2:
            return False
        self._dots(axes, values, shown, color=_INK, markersize=4.5, alpha=0.75, label=label)
        for name, colour, chosen in self._marked():
            self._dots(
                axes,
                values,
                chosen,
                color=colour,
                markersize=8 if len(chosen) == 1 else 5,
                label=name.split()[0],
                zorder=3,
            )
        axes.set_xlabel(f"Requests {self._each} on the route")
        axes.set_xlim(left=0)
        axes.xaxis.set_major_formatter(PLAIN)
        return True

    def _by_prompt_size(self, axes: Axes) -> bool:
        prompt, load = self._requests["input_tokens"], self._windows.at_full_length(self._windows.started)
        present = (prompt > 0) & (self._wait > 0)
        if present.sum() < _FEWEST_FOR_A_POINT:
            return False
        low, high = np.quantile(load[np.unique(self._window[present])], [0.25, 0.75])
        sides = [("Busiest quarter", _BUSY, load >= high), ("Quietest quarter", _QUIET, load <= low)]
        for label, colour, chosen in sides if low < high else [("All", _INK, load > 0)]:
            rows = np.flatnonzero(present & chosen[self._window])
            dots = _thinned(rows, _MOST_DOTS)
            axes.plot(
                prompt[dots], self._wait[dots], ".", color=colour, alpha=0.25, markersize=4, markeredgewidth=0
            )
            doublings = np.log2(prompt[rows] + 1).astype(int)
            line = (_quantiles(values[rows], doublings, 41, 0.5) for values in (prompt, self._wait))
            axes.plot(*line, "o-", color=colour, markersize=3.5, label=f"{label} of {self._name}s", zorder=3)
        axes.set(xscale="log", yscale="log", xlabel="Prompt tokens", ylabel=f"{self._wait_name}, seconds")
        fastest, slowest = np.quantile(self._wait[present], [0.005, 0.999])
        axes.set_ylim(fastest / 1.5, slowest * 2)
        for axis in (axes.xaxis, axes.yaxis):
            decades = np.ptp(np.log10(axis.get_view_interval()))
            axis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5) if decades < 2.5 else (1,)))
            axis.set_major_formatter(PLAIN)
            axis.set_minor_locator(ticker.NullLocator())
        return True


def _day_and_hour(local: datetime) -> tuple[int, int]:
    return local.toordinal(), local.hour


def _quantiles(values: Floats, bins: Ints, size: int, quantile: float) -> Floats:
    enough = np.bincount(bins[~np.isnan(values)], minlength=size) >= _FEWEST_FOR_A_POINT
    return np.where(enough, quantile_by_bin(values, bins, size, quantile), np.nan)


def _thinned(rows: Ints, most: int) -> Ints:
    return rows if len(rows) <= most else rows[np.linspace(0, len(rows) - 1, most).astype(int)]
