"""Records as OTLP logs. The body is the request log's line, so `report` reads what a log store gives back."""

from collections.abc import Callable
from functools import partial
from typing import Final

import msgspec

from tokentach.config.otlp import Logs
from tokentach.export.otel import protobuf as pb
from tokentach.export.otel.batch_queue import BatchQueue, encode_and_deliver
from tokentach.export.otel.client import Client
from tokentach.export.sink import Finished
from tokentach.record import is_failure

_INFO: Final = pb.integer(2, 9) + pb.string(3, "INFO")  # severity_number, severity_text
_WARN: Final = pb.integer(2, 13) + pb.string(3, "WARN")
_SAMPLED: Final = pb.fixed32(8, 1)  # flags
_EVENT_NAME: Final = pb.string(12, "tokentach.request")


class LogSink:
    def __init__(self, logs: Logs, resource: pb.Attributes, on_lost: Callable[[int], None]) -> None:
        send = partial(encode_and_deliver, Client(logs.destination), pb.Envelope(resource), _log_record)
        self._queue: BatchQueue[Finished] = BatchQueue(logs.batching, send, on_lost)

    def export(self, finished: Finished) -> None:
        self._queue.put(finished)

    def flush(self, seconds: float) -> None:
        self._queue.flush(seconds)


def _log_record(finished: Finished) -> bytes:
    record = finished.record
    # Stamped with the end, since log stores refuse entries that are much older than the newest.
    ended_ns = finished.ended_ns
    searchable = {
        "gen_ai.request.model": record.request_model,
        "tokentach.route": record.route,
        "tokentach.outcome": record.outcome,
    } | {f"tokentach.labels.{name}": value for name, value in record.labels.items()}
    parts = [
        pb.fixed64(1, ended_ns),  # time_unix_nano
        _WARN if is_failure(record.outcome) or record.unanswered else _INFO,
        pb.nested(5, pb.nested(1, msgspec.json.encode(record))),  # body.string_value
        pb.attributes(6, {key: value for key, value in searchable.items() if value is not None}),
        pb.fixed64(11, ended_ns),  # observed_time_unix_nano
        _EVENT_NAME,
    ]
    if ids := finished.span:
        parts += (_SAMPLED, pb.nested(9, ids.trace_id.to_bytes(16)), pb.nested(10, ids.span_id.to_bytes(8)))
    return b"".join(parts)
