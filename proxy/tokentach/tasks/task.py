"""What the linker makes of calls."""

from typing import Final, Literal, get_args

from msgspec import Struct

Part = Literal["first_token", "reasoning", "writing", "whole_replies", "retries", "outside"]
PARTS: Final[tuple[Part, ...]] = get_args(Part)

CacheBreak = Literal["model", "tools", "system", "history"]
MissCause = CacheBreak | Literal["unchanged"]
MISS_CAUSES: Final[tuple[MissCause, ...]] = (*get_args(CacheBreak), "unchanged")

# `tools`: its last reply asked for tools, and no call brought their results. An agent that gives its answer
# through a tool ends so. `unknown`: its last call could not be read, or the linker ran out of room.
Ending = Literal["answer", "tools", "failure", "unknown"]


class TimeSplit(Struct, array_like=True, frozen=True, gc=False):
    """Seconds by part, in the order of `PARTS`."""

    first_token: float = 0.0
    reasoning: float = 0.0
    writing: float = 0.0
    whole_replies: float = 0.0
    retries: float = 0.0
    outside: float = 0.0


class Step(Struct, array_like=True, gc=False):
    """One call as a part of its conversation. None means unknown, as for a first call's cache."""

    conversation: str
    request_id: str | None
    model: str | None
    start: float  # Unix time
    duration_s: float
    outcome: str | None
    input_tokens: int | None
    cached_input_tokens: int | None
    output_tokens: int | None
    cost: float | None
    retry: bool  # it repeats a failed call, whether or not its client said so
    diagnosis: str | None  # the provider's own reason for a cache miss

    # A stream's wait, and then its reasoning; the rest is writing. An unstreamed call has neither.
    first_token_s: float | None = None
    reasoning_s: float = 0.0
    reasoning_estimated: bool = False

    cache_break: CacheBreak | None = None
    shared_tokens: int | None = None  # the start of the prompt that is as in the conversation's previous call
    missed_tokens: int | None = None
    miss_cause: MissCause | None = None  # set where tokens were missed, unless the two calls' keys differ
    missed_cost: float | None = None
    idle_s: float | None = None  # since the conversation's previous reply ended
    backend_changed: bool | None = None


class Task(Struct, array_like=True, gc=False, eq=False):
    conversation: str
    session_id: str | None
    provider: str | None  # these four are its first call's
    route: str | None
    workload: str | None
    labels: dict[str, str]
    start: float
    end: float
    steps: list[Step]
    time_s: TimeSplit
    seen_from_start: bool  # False if its first call brings the results of a call that we did not see
    has_fingerprints: bool = True
    ending: Ending = "unknown"
    skips_a_turn: bool = False  # its client made a turn up, or else we did not see one of its calls

    @property
    def duration_s(self) -> float:
        return self.end - self.start

    @property
    def model(self) -> str | None:
        return self.steps[-1].model

    @property
    def is_measured(self) -> bool:
        """A failed task and the tail of one are short, and would make the others look fast."""
        return self.seen_from_start and self.ending in ("answer", "tools")

    @property
    def cost(self) -> float | None:
        """Unknown unless every call that succeeded has a cost."""
        total = None
        for step in self.steps:
            if step.cost is not None:
                total = (total or 0) + step.cost
            elif step.outcome == "ok":
                return None
        return total
