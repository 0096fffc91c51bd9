"""Links a log's calls, and gathers what the command shows."""

from collections.abc import Callable
from datetime import datetime

from msgspec import Struct

from tokentach.errors import UserError
from tokentach.records.account import Input
from tokentach.records.log import Log
from tokentach.report.analysis.windows import busiest, cut_into_windows, quietest
from tokentach.report.model import moment
from tokentach.report.options import Options
from tokentach.report.selection import check_filters
from tokentach.tasks.call import Call
from tokentach.tasks.linker import Linker
from tokentach.tasks.summary import Figures, Summary, Totals, figures
from tokentach.tasks.task import Task


class Hour(Struct):
    """The tasks that started in it."""

    start: datetime
    figures: Figures


class TaskReport(Struct):
    input: Input
    summary: Summary
    busy: Hour | None
    quiet: Hour | None
    slowest: list[Task]


def build_task_report(log: Log, options: Options, keep: Callable[[Task], None] | None = None) -> TaskReport:
    """`keep` is given every task that the flags choose."""
    check_filters(log, options)
    totals, linkable = Totals(), False
    is_filtered = bool(options.routes or options.workloads or options.models)

    def take(task: Task) -> None:
        nonlocal linkable
        linkable = linkable or task.has_fingerprints
        if not is_filtered or is_chosen(task, options):
            totals.add(task)
            if keep:
                keep(task)

    linker = Linker(take)
    for call in log.narrow_records(Call):
        linker.add(call)
    linker.finish()
    if log.input.sample and not log.conversations:
        raise UserError(
            "The log has more requests than --max-records, and too many share one session id or opening "
            "message to take a sample of whole conversations. Ask for a shorter period, or raise that limit."
        )
    if not linkable:
        raise UserError(
            "This log has nothing to link: none of its records has a fingerprint. Releases up to 0.2.0 wrote "
            "none, so upgrade the proxy and record again. `tokentach report` still reads this log."
        )
    summary = totals.summary()
    if not summary.tasks:
        raise UserError("No tasks match --route, --model and --workload.")
    return TaskReport(log.input, summary, *_busy_and_quiet(log, totals, options), totals.slowest)


def is_chosen(task: Task, options: Options) -> bool:
    """A task is taken whole if any of its calls asked for the model."""
    return (
        (not options.routes or (task.route or "unknown") in options.routes)
        and (not options.workloads or task.workload in options.workloads)
        and (not options.models or any((step.model or "unknown") in options.models for step in task.steps))
    )


def _busy_and_quiet(log: Log, totals: Totals, options: Options) -> tuple[Hour | None, Hour | None]:
    requests, columns = log.requests, totals.columns()
    if options.routes:
        requests = requests.rows(requests.where(lambda traits: traits.route_name in options.routes))
    windows = cut_into_windows(requests, options)
    enough = windows.started >= options.min_requests

    def hour(index: int | None) -> Hour | None:
        if index is None:
            return None
        start = windows.start[index]
        found = figures(columns, (columns["start"] >= start) & (columns["start"] < start + windows.seconds))
        return Hour(moment(start), found) if found else None

    busy, quiet = hour(busiest(windows, enough)), hour(quietest(windows, enough))
    return (busy, quiet) if busy and quiet and busy.start != quiet.start else (None, None)
