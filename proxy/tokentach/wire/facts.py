"""What a reply says about itself, apart from its content."""

import re
from dataclasses import dataclass, field
from typing import Annotated, Final

from msgspec import Meta, Raw, Struct

from tokentach.wire.backend import plain_name
from tokentach.wire.billing import Bill, Billed
from tokentach.wire.counts import Count
from tokentach.wire.pieces import PieceKind

ChoiceIndex = Annotated[int, Meta(ge=0)]
LAST_CHOICE: Final = 255  # higher indexes are counted as this one, which bounds the state of a reply

_MAX_SERVER_SECONDS: Final = 86_400

# An error's type is one word. Anything else may be its message, which can quote a prompt or a key.
_IDENTIFIER: Final = re.compile(r"[\w.:-]{1,64}", re.ASCII)
# Finish reasons by which the server says that it gave up. There may be no other sign of the failure.
_GAVE_UP: Final = re.compile(
    r"(\w+_)?(error|failed|abort(ed)?|timeout|timed_out|overloaded)|insufficient_system_resources?",
    re.IGNORECASE,
)
_NO_MESSAGE: Final = (Raw(), Raw(b'""'), Raw(b"null"))


class Present(Struct):
    """An object whose fields do not matter."""


class ErrorBody(Struct):
    type: str | None = None
    status: str | int | None = None
    code: str | int | None = None
    message: Raw = Raw()


class Envelope(Struct):
    """Any event or body of any dialect may report an error in this field."""

    error: ErrorBody | str | None = None


@dataclass(slots=True)
class Facts:
    model: str | None = None
    response_id: str | None = None
    service_tier: str | None = None
    speed_mode: str | None = None
    backend: str | None = None
    reasoning_is_summary: bool = False
    reasoning_is_signed: bool = False  # which proves that there was some, even beside a count of zero
    reasoning_count_is_doubtful: bool = False  # a gateway has counted only the reasoning that it saw

    finish_reasons: dict[int, str] = field(default_factory=dict)
    ended: bool = False  # the dialect's terminal event has come
    has_closing_usage: bool = False  # the latest event was the usage that follows the last choice
    has_result: bool = False  # a choice or a vector has come, though perhaps an empty one
    is_generation: bool = True  # False where only the reply shows that nothing was generated
    cancelled: bool = False  # the provider stopped because the caller asked it to
    failed: bool = False
    error_type: str | None = None

    # Counts as the provider gives them; `total_input` and `total_output` make them comparable.
    counts: dict[str, int] = field(default_factory=dict)
    counts_are_inferred: bool = False  # from the server's own diagnostics, as it sent no usage
    reasoning_is_inferred: bool = False  # from a total that exceeds its parts
    cache_outside_input: bool = False
    reasoning_outside_output: bool = False
    unsent_output: int = 0  # tokens of a prediction that the model rejected
    bill: Bill = field(default_factory=Bill)

    server_queue_s: float | None = None
    server_prefill_s: float | None = None
    server_load_s: float | None = None

    # The provider's own diagnosis of its prompt cache, which a request has to ask for
    cache_miss_reason: str | None = None
    cache_missed_tokens: int | None = None

    # What the conversation's next request will send back
    asks_for_tools: bool = False
    issued_id: str | None = None  # of the last tool call or, without one, of the last item
    call_without_id: str | None = None

    # What a dialect must remember between events.
    output_by_choice: dict[int, int] = field(default_factory=dict)
    first_source: dict[PieceKind, str] = field(default_factory=dict)  # where a stream repeats its content
    may_be_notices: bool = True  # nothing has come yet that a gateway could not have written while it waits
    has_notices: bool = False
    refusal_categories: list[str | None] = field(default_factory=list)  # one for each fallback

    def identify(self, model: str | None, response_id: str | None, service_tier: str | None = None) -> None:
        self.model = model or self.model
        self.response_id = response_id or self.response_id
        self.service_tier = service_tier or self.service_tier

    def note_backend(self, name: str | None) -> None:
        self.backend = plain_name(name) or self.backend

    def note_counts(
        self,
        *,
        input: Count = None,
        tool_input: Count = None,
        cache_read: Count = None,
        cache_write: Count = None,
        output: Count = None,
        reasoning: Count = None,
    ) -> None:
        """Counts are running totals: the last value of each stands, and none is added up.

        Gateways fill the fields that an event lacks with zeros, so a zero does not replace a count. The
        exception is a zero beside another input count: a prompt may be restated as all cached.
        """
        counts = self.counts
        if input or tool_input or cache_read or cache_write or not (counts and self._has_input()):
            if input is not None:
                counts["input"] = int(input)
            if tool_input is not None:
                counts["tool_input"] = int(tool_input)
            if cache_read is not None:
                counts["cache_read"] = int(cache_read)
            if cache_write is not None:
                counts["cache_write"] = int(cache_write)
        if output is not None:
            counts["output"] = int(output) or counts.get("output", 0)
        if reasoning is not None:
            counts["reasoning"] = int(reasoning) or counts.get("reasoning", 0)

    def note_timings(
        self, *, queue_s: float | None = None, prefill_s: float | None = None, load_s: float | None = None
    ) -> None:
        if _is_duration(queue_s):
            self.server_queue_s = queue_s
        if _is_duration(prefill_s):
            self.server_prefill_s = prefill_s
        if _is_duration(load_s):
            self.server_load_s = load_s

    def note_tool_call(self, call_id: str | None) -> None:
        """Only for a tool that the caller runs."""
        self.asks_for_tools = True
        self.issued_id = call_id or self.issued_id

    def note_cache_miss(self, reason: str | None, tokens: Count) -> None:
        if reason and tokens is not None and _IDENTIFIER.fullmatch(reason):
            self.cache_miss_reason, self.cache_missed_tokens = reason, int(tokens)

    def note_finish(self, choice: int, reason: str | int | None) -> None:
        if not reason:
            return
        if reason != "stop":
            reason = str(reason) if _IDENTIFIER.fullmatch(str(reason)) else "other"
            self.note_giving_up(reason)
        self.finish_reasons[choice if choice < LAST_CHOICE else LAST_CHOICE] = str(reason)

    def note_giving_up(self, finish_reason: str) -> None:
        if _IDENTIFIER.fullmatch(finish_reason) and _GAVE_UP.fullmatch(finish_reason):
            self.fail(None if finish_reason.lower() in ("error", "failed") else finish_reason)

    def note_error(self, error: ErrorBody | str | None) -> None:
        if isinstance(error, ErrorBody):
            status = error.status if isinstance(error.status, str) else None
            # Some gateways send an error with empty fields beside every answer.
            if (name := error.type or status or error.code) or error.message not in _NO_MESSAGE:
                self.fail(name)
        elif error:
            self.fail(None)

    def fail(self, error_type: str | int | None) -> None:
        """The first error that has a type names the failure."""
        self.failed = True
        if self.error_type is None and error_type and _IDENTIFIER.fullmatch(str(error_type)):
            self.error_type = str(error_type)

    @property
    def has_result_or_error(self) -> bool:
        """Apart from any content. A finish reason or a count above zero shows a result too."""
        return self.failed or self.has_result or bool(self.finish_reasons) or any(self.counts.values())

    @property
    def total_input(self) -> int | None:
        counts = self.counts
        if "input" not in counts:
            return None
        total = counts["input"] + counts.get("tool_input", 0)
        if self.cache_outside_input:
            total += counts.get("cache_read", 0) + counts.get("cache_write", 0)
        return total

    @property
    def total_output(self) -> int | None:
        output = self.counts.get("output")
        if self.reasoning_outside_output and "reasoning" in self.counts:
            return (output or 0) + self.counts["reasoning"]
        return output

    def billed_as_counted(self, output: int) -> Billed:
        reads, writes = self.counts.get("cache_read", 0), self.counts.get("cache_write", 0)
        return Billed(self.total_input or 0, output, reads, writes, self.bill.cache_write_1h)

    def _has_input(self) -> bool:
        return any(map(self.counts.get, ("input", "tool_input", "cache_read", "cache_write")))


def _is_duration(seconds: float | None) -> bool:
    return seconds is not None and 0 <= seconds <= _MAX_SERVER_SECONDS
