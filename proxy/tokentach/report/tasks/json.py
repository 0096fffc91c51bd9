"""Every task as JSON, one to a line. A million are too many to keep as objects, so they wait packed."""

import json
from math import floor
from typing import IO, Any, Final

import msgspec
from msgspec import Struct
from msgspec.structs import astuple

from tokentach.record import format_time
from tokentach.report.tasks.build import TaskReport
from tokentach.report.tasks.sentences import headline
from tokentach.tasks.task import PARTS, Task

_VERSION: Final = 1

_pack: Final = msgspec.msgpack.Encoder().encode
_unpack: Final = msgspec.msgpack.Decoder(Task).decode
_encode: Final = msgspec.json.Encoder().encode
_Parts: Final = msgspec.defstruct("_Parts", PARTS, gc=False)


class _Call(Struct, gc=False):
    request_id: str | None
    retry: bool
    cache_break: str | None
    model: str | None
    outcome: str | None
    offset_s: float  # from the task's start
    duration_s: float
    cost: float | None
    missed_tokens: int | None
    miss_cause: str | None
    missed_cost: float | None
    missed_ttft_s: float | None  # an estimate
    diagnosis: str | None
    idle_s: float | None
    backend_changed: bool | None


class TaskList:
    def __init__(self) -> None:
        self._starts: list[float] = []
        self._packed: list[bytes] = []

    def add(self, task: Task) -> None:
        self._starts.append(task.start)
        self._packed.append(_pack(task))

    def write(self, report: TaskReport, file: IO[str]) -> None:
        head = {
            "v": _VERSION,
            "headline": headline(report.summary),
            "input": report.input,
            "summary": report.summary,
            "busy": report.busy,
            "quiet": report.quiet,
        }
        file.write(json.dumps(msgspec.to_builtins(head), indent=2).removesuffix("\n}") + ',\n  "tasks": [')
        slopes, separator = report.summary.seconds_per_uncached_token, "\n"
        for index in sorted(range(len(self._starts)), key=self._starts.__getitem__):
            task = _as_json(_unpack(self._packed[index]), slopes)
            self._packed[index] = b""
            line = _encode(task).decode()
            # ASCII only, so that no character of a log can act on a terminal.
            file.write(separator + (line if line.isascii() else json.dumps(msgspec.to_builtins(task))))
            separator = ",\n"
        file.write("\n  ]\n}\n")


def _as_json(task: Task, slopes: dict[str, float]) -> dict[str, Any]:
    """Rounds with `floor`, as `round` to decimals takes five times as long."""
    start = task.start
    calls, estimated = [], False
    for step in task.steps:
        missed, estimated = step.missed_tokens, estimated or step.reasoning_estimated
        slope = slopes.get(step.model or "") if missed else None
        calls.append(
            _Call(
                step.request_id,
                step.retry,
                step.cache_break,
                step.model,
                step.outcome,
                floor((step.start - start) * 1e6 + 0.5) / 1e6,
                step.duration_s,
                step.cost,
                missed,
                step.miss_cause,
                step.missed_cost and floor(step.missed_cost * 1e12 + 0.5) / 1e12,
                floor(missed * slope * 1e6 + 0.5) / 1e6
                if missed and slope
                else (0.0 if missed == 0 else None),
                step.diagnosis,
                step.idle_s and floor(step.idle_s * 1e6 + 0.5) / 1e6,
                step.backend_changed,
            )
        )
    return {
        "conversation": task.conversation,
        "session_id": task.session_id,
        "route": task.route,
        "workload": task.workload,
        "start": format_time(start),
        "duration_s": floor((task.end - start) * 1e6 + 0.5) / 1e6,
        "time_s": _Parts(*[floor(part * 1e6 + 0.5) / 1e6 for part in astuple(task.time_s)]),
        "reasoning_estimated": estimated,
        "cost": task.cost,
        "seen_from_start": task.seen_from_start,
        "ending": task.ending,
        "calls": calls,
    }
