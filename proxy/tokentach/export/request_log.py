"""The request log: JSON Lines, or a line for people when it goes to a terminal."""

import os
import sys
from collections.abc import Callable

import msgspec

from tokentach.diagnostics import log
from tokentach.errors import UserError
from tokentach.export.sink import Finished
from tokentach.line_writer import LineWriter
from tokentach.record import Record


class RequestLog:
    def __init__(self, destination: str, on_lost: Callable[[int], None]) -> None:
        self._destination = destination
        descriptor = _open(destination)
        self._writer = LineWriter(
            descriptor, on_lost, _for_people if os.isatty(descriptor) else msgspec.json.encode
        )

    def export(self, finished: Finished) -> None:
        self._writer.write(finished.record)

    def flush(self, seconds: float) -> None:
        self._writer.flush(seconds)

    def reopen(self) -> None:
        if self._destination != "-":
            self._writer.reopen(self._open_again)

    def _open_again(self) -> int | None:
        try:
            return _open(self._destination)
        except UserError as error:
            log.warning("%s. The file that was open stays in use.", error)
            return None


def _open(destination: str) -> int:
    if destination == "-":
        # With standard output closed, every write fails and is counted.
        return sys.stdout.fileno() if sys.stdout else -1
    try:
        return os.open(destination, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644)
    except OSError as error:
        raise UserError(f"request_log: cannot write to {destination}: {error.strerror}") from None


def _for_people(record: Record) -> bytes:
    return readable_line(record).encode()


def readable_line(record: Record) -> str:
    """`~` marks an estimate."""

    def figure(value: float | None, form: str, estimated: bool = False) -> str | None:
        return None if value is None else form.format(("~" if estimated else ""), value)

    ending = [str(record.status or "-")]
    if record.outcome != "ok":
        ending += filter(None, (record.outcome, record.error_type))
    parts = (
        f"{record.time[11:19]}Z",
        record.route or "-",
        record.request_model or record.operation,
        " ".join(ending),
        figure(record.ttft_s, "TTFT {}{:.3f} s"),
        figure(record.output_tps, "{}{:.1f} tokens/s", record.speed_estimated),
        f"no speed ({record.speed_skipped})" if record.speed_skipped and record.outcome == "ok" else None,
        figure(record.input_tokens, "{}{} in", record.input_estimated),
        figure(record.output_tokens, "{}{} out", record.output_estimated),
        figure(record.duration_s, "total {}{:.2f} s"),
    )
    return "  ".join(filter(None, parts))
