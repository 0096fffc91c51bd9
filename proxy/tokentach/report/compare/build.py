"""Builds the comparison of each side with the baseline."""

from collections.abc import Sequence
from typing import Final

import numpy as np

from tokentach.records.log import Log
from tokentach.records.table import Ints, Requests
from tokentach.report import words
from tokentach.report.compare.conditions import Condition
from tokentach.report.compare.figures import drop_unused, prepared, side_of, to_match
from tokentach.report.compare.gate import checks
from tokentach.report.compare.load import Load
from tokentach.report.compare.matching import GroupKey, encode, match
from tokentach.report.compare.model import Comparison, Group, Result
from tokentach.report.compare.requests import compare_requests
from tokentach.report.compare.sides import NO_VALUE, split_at, split_by, with_baseline
from tokentach.report.compare.summary import summary
from tokentach.report.compare.task_changes import compare_tasks
from tokentach.report.compare.task_totals import totals_by_side
from tokentach.report.options import Options
from tokentach.report.selection import check_filters, resolve_field

_EARLIER_SHARE: Final = (
    0.1  # of the baseline's requests. If so many came before a side, that side is the new one
)


def build_comparison(
    log: Log, options: Options, at: float | None, baseline: str | None, conditions: Sequence[Condition] = ()
) -> Result:
    check_filters(log, options)
    requests = log.requests
    chosen = requests.where(lambda kind: options.chooses(kind))
    if at is None:
        by = resolve_field(options.by or "route", requests.kinds)
        masks, left_out = split_by(requests, chosen, by, baseline)
        if left_out:
            log.input.warnings.append(f"Left out the smallest {words.counted(left_out, 'value')} of {by}.")
    else:
        by, masks, left_out = "time", with_baseline(split_at(requests, chosen, at, options), baseline), 0

    def side_of_calls(calls: Requests) -> tuple[list[str], Ints]:
        if at is None:
            return calls.encode(lambda kind: kind.value_of(by) or NO_VALUE)
        return ["before", "after"], (calls["time"] >= at).astype(np.int64)

    totals = totals_by_side(log, options, side_of_calls, by_start=at is not None)
    drop_unused(requests)
    # Load is that of every route in the comparison, so that sides which ran at one time share it.
    routes = {kind.route_name for kind in requests.kinds if options.chooses(kind)}
    on_routes = requests.where(lambda kind: kind.route_name in routes)
    load = Load(requests if on_routes.all() else requests.rows(on_routes), options.window_seconds)
    has_prices = not np.isnan(requests["cost"][chosen]).all()

    (name, rows), *others = masks.items()
    first = prepared(requests, rows, options)
    result = Result(by=by, baseline=name, comparisons=[], sides=[], input=log.input)
    result.sides.append(side_of(name, first, has_prices=has_prices))
    sample, guessed = to_match(first, options), set()
    for name, rows in others:
        own = prepared(requests, rows, options)
        sides = result.sides[0], side_of(name, own, has_prices=has_prices)
        matched = match(sample, to_match(own, options), load, options)
        comparison = compare_requests(name, matched, sides, options)
        _add_groups(comparison, (first, own), matched.group_key, result.baseline, load, options)
        compare_tasks(comparison, totals, result.baseline)
        comparison.summary = summary(comparison, sides, options)
        comparison.warnings[:0] = log.input.caveats
        result.comparisons.append(comparison)
        result.sides.append(sides[1])
        if at is None and baseline is None and (first["time"] < own["time"][0]).mean() < _EARLIER_SHARE:
            guessed.add(name)
    result.checks = list(checks(result, conditions, guessed, left_out))
    return result


def _add_groups(
    whole: Comparison,
    both: tuple[Requests, Requests],
    key: GroupKey,
    baseline: str,
    load: Load,
    options: Options,
) -> None:
    """Each model by itself too, because a small one's regression is lost in the ratio over all."""
    values, codes = encode(both, key)
    counts = np.array([np.bincount(each, minlength=len(values)) for each in codes])
    shared = counts.min(axis=0) >= options.min_requests
    for code in np.argsort(-counts[1], kind="stable").tolist() if len(values) > 1 and shared.any() else ():
        name = " / ".join(values[code])
        if not shared[code]:
            whole.new_groups += [name] * int(counts[1, code] >= options.min_requests)
            continue
        before, after = (side.rows(each == code) for side, each in zip(both, codes, strict=True))
        has_prices = not (np.isnan(before["cost"]).all() and np.isnan(after["cost"]).all())
        sides = (
            side_of(baseline, before, has_prices=has_prices),
            side_of(whole.name, after, has_prices=has_prices),
        )
        matched = match(to_match(before, options), to_match(after, options), load, options)
        comparison = compare_requests(name, matched, sides, options)
        comparison.summary = summary(comparison, sides, options)
        whole.groups.append(Group(comparison, sides))
