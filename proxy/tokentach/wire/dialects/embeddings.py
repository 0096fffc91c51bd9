"""Every provider's embeddings. One shape serves, as their field names do not clash. Vectors are skipped."""

import re
from typing import Final

from msgspec import Raw, Struct, field

from tokentach.wire.billing import Billed, Charges, note_charges
from tokentach.wire.counts import Count, first_given
from tokentach.wire.decoding import decoder
from tokentach.wire.facts import Envelope, Facts
from tokentach.wire.pieces import Piece
from tokentach.wire.server_timings import scaled

_LIST_OF_VECTORS: Final = re.compile(rb"\[\s*[\[{]")
_LIST_OR_OBJECT: Final = re.compile(rb"[\[{]")


class _Usage(Charges):
    prompt_tokens: Count = None
    completion_tokens: Count = None
    total_tokens: Count = None  # all that Voyage sends


class _GeminiUsage(Struct, rename="camel"):
    prompt_token_count: Count = None
    total_token_count: Count = None


class _Statistics(Struct):
    token_count: Count = None


class _VertexEmbedding(Struct):
    statistics: _Statistics = field(default_factory=_Statistics)


class _Prediction(Struct):
    embeddings: _VertexEmbedding = field(default_factory=_VertexEmbedding)


class _CohereTokens(Struct):
    input_tokens: Count = None


class _CohereMeta(Struct):
    tokens: _CohereTokens = field(default_factory=_CohereTokens)
    billed_units: _CohereTokens = field(default_factory=_CohereTokens)


class _Body(Envelope):
    id: str | None = None
    model: str | None = None
    data: Raw = Raw()
    embedding: Raw = Raw()
    embeddings: Raw = Raw()
    usage: _Usage | None = None
    usage_metadata: _GeminiUsage | None = field(name="usageMetadata", default=None)
    predictions: list[_Prediction] | None = None  # Vertex
    meta: _CohereMeta | None = None
    prompt_eval_count: Count = None  # Ollama, as is the next
    load_duration: float | None = None


_decode: Final = decoder(_Body)


def read(payload: bytes, facts: Facts) -> list[Piece]:
    body = _decode(payload)
    facts.identify(body.model, body.id)
    facts.note_error(body.error)
    # Errors have a `data` field too. Ollama's vectors are empty when the call only loads the model.
    has_vectors = _LIST_OF_VECTORS.match(body.data) or _LIST_OR_OBJECT.match(
        body.embeddings or body.embedding
    )
    facts.has_result = bool(has_vectors or body.predictions)
    facts.note_counts(input=_input_tokens(body), output=body.usage.completion_tokens if body.usage else None)
    facts.note_timings(load_s=scaled(body.load_duration, 1e-9))
    if body.meta and (billed := body.meta.billed_units.input_tokens) is not None:
        facts.bill.parts = [Billed(int(billed))]
    if body.usage:
        note_charges(body.usage, facts.bill)
    return []


def _input_tokens(body: _Body) -> Count:
    if body.usage:
        return first_given(body.usage.prompt_tokens, body.usage.total_tokens)
    if body.usage_metadata:
        return first_given(body.usage_metadata.prompt_token_count, body.usage_metadata.total_token_count)
    if body.predictions:
        return sum(item.embeddings.statistics.token_count or 0 for item in body.predictions) or None
    if body.meta:
        return first_given(body.meta.tokens.input_tokens, body.meta.billed_units.input_tokens)
    return body.prompt_eval_count
