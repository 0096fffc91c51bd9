"""What a reply says about itself, apart from its content."""

import re
from dataclasses import dataclass, field
from typing import Annotated, Final

from msgspec import Meta, Raw, Struct

# A value outside these bounds is a field of the wrong type, and is dropped as one.
# Some servers write counts as 12.0, hence the float.
MAX_COUNT: Final = 20_000_000
Count = Annotated[float, Meta(ge=0, le=MAX_COUNT, multiple_of=1)] | None
ChoiceIndex = Annotated[int, Meta(ge=0, le=255)]

# An error's type is one word. Anything else may be its message, which can quote a prompt or a key.
_IDENTIFIER: Final = re.compile(r"[\w.:-]{1,64}", re.ASCII)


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
    finish_reasons: dict[int, str] = field(default_factory=dict)
    ended: bool = False  # the dialect's terminal event has come
    failed: bool = False
    error_type: str | None = None
    reasoning_is_summary: bool = False

    # Counts as the provider gives them; `total_input` and `total_output` make them comparable.
    counts: dict[str, int] = field(default_factory=dict)
    counts_are_inferred: bool = False  # from the server's own diagnostics, as it sent no usage
    cache_outside_input: bool = False
    reasoning_outside_output: bool = False

    def identify(self, model: str | None, response_id: str | None, service_tier: str | None = None) -> None:
        self.model = model or self.model
        self.response_id = response_id or self.response_id
        self.service_tier = service_tier or self.service_tier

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
        """Counts are running totals: the last value of each stands, and none is added up."""
        for name, count in (
            ("input", input),
            ("tool_input", tool_input),
            ("cache_read", cache_read),
            ("cache_write", cache_write),
            ("output", output),
            ("reasoning", reasoning),
        ):
            if count is not None:
                self.counts[name] = int(count)

    def note_finish(self, choice: int, reason: str | int | None) -> None:
        if reason:
            self.finish_reasons[choice] = str(reason) if _IDENTIFIER.fullmatch(str(reason)) else "other"

    def note_error(self, error: ErrorBody | str | None) -> None:
        if isinstance(error, ErrorBody):
            status = error.status if isinstance(error.status, str) else None
            if (name := error.type or status or error.code) or error.message:
                self.fail(name)
        elif error:
            self.fail(None)

    def fail(self, error_type: str | int | None) -> None:
        """The first error that has a type names the failure."""
        self.failed = True
        if self.error_type is None and error_type and _IDENTIFIER.fullmatch(str(error_type)):
            self.error_type = str(error_type)

    @property
    def total_input(self) -> int | None:
        if "input" not in self.counts:
            return None
        parts = ("input", "tool_input", *(("cache_read", "cache_write") if self.cache_outside_input else ()))
        return sum(self.counts.get(part, 0) for part in parts)

    @property
    def total_output(self) -> int | None:
        output, reasoning = self.counts.get("output"), self.counts.get("reasoning")
        if self.reasoning_outside_output and reasoning is not None:
            return (output or 0) + reasoning
        return output


def first_given(*counts: Count) -> Count:
    return next((count for count in counts if count is not None), None)
