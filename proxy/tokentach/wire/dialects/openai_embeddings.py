"""OpenAI's embeddings. The vectors are skipped, not decoded."""

from typing import Final

from msgspec import Struct

from tokentach.wire.decoding import decoder
from tokentach.wire.facts import Count, Envelope, Facts, first_given
from tokentach.wire.pieces import Piece


class _Usage(Struct):
    prompt_tokens: Count = None
    completion_tokens: Count = None
    total_tokens: Count = None  # all that Voyage sends


class _Body(Envelope):
    id: str | None = None
    model: str | None = None
    usage: _Usage | None = None


_decode: Final = decoder(_Body)


def read(payload: bytes, facts: Facts) -> list[Piece]:
    body = _decode(payload)
    facts.identify(body.model, body.id)
    facts.note_error(body.error)
    if usage := body.usage:
        facts.note_counts(
            input=first_given(usage.prompt_tokens, usage.total_tokens), output=usage.completion_tokens
        )
    return []
