"""What is kept of a conversation that may go on."""

from msgspec import Struct

from tokentach.record import Fingerprint
from tokentach.tasks.task import Task


class Answered(Struct, gc=False):
    """A conversation's latest call that succeeded, which the next one is compared with."""

    fingerprint: Fingerprint
    model: str | None
    route: str | None
    backend: str | None
    start: float
    end: float
    prompt_tokens: int | None
    answer_chars: int | None
    is_final: bool  # it asked for no tools
    reports_cache: bool  # this call or an earlier one had a count of cached tokens
    # A request that continues stored messages may leave these out, and they then stand.
    tools: str
    system: str
    preamble: str


class Conversation(Struct, gc=False, eq=False):
    id: str
    session_id: str | None
    end: float  # of its latest call
    answered: Answered | None = None
    task: Task | None = None  # while one is unfinished
    keys: tuple[str, ...] = ()  # under which `Candidates` lists it
    agent: str = ""
