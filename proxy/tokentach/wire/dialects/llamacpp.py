"""llama.cpp's own completion and infill endpoints. Each event of a stream has the shape of a whole reply."""

from typing import Final

from msgspec import Raw

from tokentach.wire.counts import Count, first_given
from tokentach.wire.decoding import decoder
from tokentach.wire.facts import ChoiceIndex, Facts, Present
from tokentach.wire.pieces import EMPTY_DELTA, TEXT, TEXTLESS_TOKEN, Piece
from tokentach.wire.server_timings import LlamaCppTimings, TimedReply, note_server_timings


class _Reply(TimedReply):
    index: ChoiceIndex = 0
    model: str | None = None
    content: str | None = None
    tokens: list[Raw] | None = None
    prompt_progress: Present | None = None
    stop: bool = False
    stop_type: str | None = None
    tokens_evaluated: Count = None  # the whole prompt, its cached part included
    tokens_predicted: Count = None


_decode: Final = decoder(_Reply)


def read(payload: bytes, facts: Facts) -> list[Piece]:
    reply = _decode(payload)
    facts.note_error(reply.error)
    if reply.stop:
        _note_end(reply, facts)
    if reply.content:
        return [(TEXT, reply.index, reply.content)]
    if reply.stop or reply.content is None or reply.prompt_progress or reply.tokens_predicted == 0:
        return []
    return [(TEXTLESS_TOKEN if reply.tokens else EMPTY_DELTA, reply.index, "")]


def _note_end(reply: _Reply, facts: Facts) -> None:
    facts.identify(reply.model, None)
    note_server_timings(reply, facts)
    timings = reply.timings or LlamaCppTimings()
    output = first_given(reply.tokens_predicted, timings.predicted_n)
    if output is not None and facts.finish_reasons and reply.index not in facts.finish_reasons:
        output += facts.counts.get("output", 0)  # each of several choices ends with its own count
    prompt = None if timings.prompt_n is None else timings.prompt_n + (timings.cache_n or 0)
    facts.note_counts(
        input=first_given(reply.tokens_evaluated, prompt), cache_read=timings.cache_n, output=output
    )
    facts.note_finish(reply.index, reply.stop_type or "stop")
