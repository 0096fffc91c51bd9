"""Reads every request of the period to replay. A sample would be a lighter load, so it is never used."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from tokentach.errors import UserError
from tokentach.record import format_time
from tokentach.records.clickhouse.address import Address
from tokentach.records.log import Log
from tokentach.records.progress import read_with_progress
from tokentach.records.sources import STANDARD_INPUT
from tokentach.report.analysis.load import Arrivals
from tokentach.report.analysis.windows import cut_into_windows
from tokentach.report.options import Options
from tokentach.report.selection import check_filters


def read_period(source: Sequence[str] | Address, options: Options) -> Log:
    """Its `conversations` are the chosen requests of the period that was asked for, or the heaviest hour."""
    log = _read(source, options)
    if options.window_given or (options.since, options.until) == (-math.inf, math.inf):
        start = _heaviest_start(log, options)
        since, until = max(start, options.since), min(start + options.window_seconds, options.until)
        options = replace(options, since=since, until=until, up_to_now=False)
        if log.input.sample:
            if not _can_be_read_again(source):
                raise UserError(
                    f"The log has more requests than --max-records, and a pipe cannot be read twice. Its "
                    f"heaviest {options.window_name} is --since {format_time(since)} --until "
                    f"{format_time(until)}. Run this again with those flags and no --window."
                )
            del log
            log = _read(source, options)
    if sample := log.input.sample:
        raise UserError(
            f"The period has {sample.requests:,} requests, which is more than --max-records, and a trace "
            "must hold them all. Raise that limit, or choose a shorter period, such as with --window 10m."
        )
    requests = log.requests
    inside = (requests["time"] >= options.since) & (requests["time"] < options.until)
    return replace(log, conversations=requests.rows(inside & requests.where(options.chooses)))


def _read(source: Sequence[str] | Address, options: Options) -> Log:
    log = read_with_progress(source, options, conversations=True)
    check_filters(log, options)
    return log


def _can_be_read_again(source: Sequence[str] | Address) -> bool:
    return isinstance(source, Address) or all(
        path != STANDARD_INPUT and Path(path).is_file() for path in source
    )


def _heaviest_start(log: Log, options: Options) -> float:
    chosen = log.requests.rows(log.requests.where(options.chooses))
    if options.workloads:  # a long log's exact load is kept only by route and model
        chosen = replace(chosen.evenly(), load=None)
    windows = cut_into_windows(chosen, options)
    load = Arrivals.of(chosen).by_window("tokens", windows)
    return float(windows.start[np.flatnonzero(load == load.max())[-1]])
