"""The part of a record that linking needs. A million of these are made in half the time of whole records."""

from datetime import datetime
from operator import attrgetter
from typing import Final

from msgspec import Struct

from tokentach.record import Fingerprint, Record


class Call(Struct, gc=False):
    """Each field is the record's of that name, but for `time`, which is a Unix time."""

    time: float
    provider: str | None
    route: str | None
    workload: str | None
    labels: dict[str, str]
    backend: str | None
    dialect: str | None
    request_model: str | None
    request_stream: bool | None
    stream: bool | None
    retry: bool | None
    reasoning: str | None
    outcome: str | None

    input_tokens: int | None
    cached_input_tokens: int | None
    cache_miss_reason: str | None
    cache_missed_tokens: int | None
    output_tokens: int | None
    reasoning_tokens: int | None
    answer_chars: int | None
    input_estimated: bool | None

    ttft_s: float | None
    first_answer_s: float | None
    duration_s: float | None
    output_tps: float | None

    cost: float | None
    cache_miss_price: float | None
    request_id: str | None
    response_id: str | None
    session_id: str | None
    fingerprint: Fingerprint | None

    @classmethod
    def of(cls, record: Record) -> "Call":
        return cls(datetime.fromisoformat(record.time).timestamp(), *_all_but_time(record))


_all_but_time: Final = attrgetter(*Call.__struct_fields__[1:])
