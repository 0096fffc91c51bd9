"""From the paths of logs to a trace."""

from collections.abc import Sequence

from tokentach.errors import UserError
from tokentach.records.clickhouse.address import Address
from tokentach.report import words
from tokentach.report.model import moment
from tokentach.report.options import Options
from tokentach.report.render.content import about_input
from tokentach.report.replay.calls import first_attempts
from tokentach.report.replay.mooncake import Trace, build_trace
from tokentach.report.replay.period import read_period


def make_trace(source: Sequence[str] | Address, options: Options, scale: float) -> tuple[Trace, list[str]]:
    """With the lines that tell the user what it holds."""
    log = read_period(source, options)
    calls, notes = first_attempts(log, options.seed)
    if (count := len(calls) * scale) > options.max_records:
        raise UserError(
            f"--scale {scale:g} makes {count:,.0f} requests, which is more than --max-records. Raise that "
            "limit, or choose a shorter period, such as with --window 10m."
        )
    trace = build_trace(calls, scale, options.seed)
    if not trace.rows:
        raise UserError(
            f"--scale {scale:g} leaves none of the period's {words.counted(len(calls), 'request')}."
        )
    period = words.period(moment(calls[0].time), moment(calls[-1].time), options)
    holds = (
        f"The trace has {words.counted(len(trace.rows), 'request')}, which is "
        f"{words.factor(len(trace.rows) / len(calls))} times the load of {period} ({options.timezone})."
    )
    return trace, [*about_input(log.input), holds, *notes]
