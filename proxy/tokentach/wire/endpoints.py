"""Which paths are measured, and in which dialect. The host plays no part, so any compatible server works."""

import re
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Final, NamedTuple
from urllib.parse import unquote

from tokentach.record import Operation
from tokentach.wire import server_timings
from tokentach.wire.dialects import (
    anthropic,
    bedrock_converse,
    bedrock_invoke,
    cohere,
    embeddings,
    gemini,
    gemini_interactions,
    llamacpp,
    ollama,
    openai_chat,
    openai_responses,
)
from tokentach.wire.facts import Facts
from tokentach.wire.pieces import Piece

Read = Callable[[bytes, Facts], list[Piece]]


class Dialect(NamedTuple):
    name: str
    read_event: Read
    read_body: Read
    read_headers: Callable[[Mapping[str, str], Facts], None] | None = None
    streams_by_default: bool = False
    opens_json_lines: Callable[[bytes], bool] | None = None
    ends_at_done: bool = False  # gateways add `[DONE]` to other formats too, even after half a reply


class Endpoint(NamedTuple):
    dialect: Dialect
    operation: Operation
    model: str | None  # where the path names it
    streams: bool  # the path asks for a stream


_CHAT: Final = Dialect(
    "openai-chat",
    openai_chat.read_event,
    openai_chat.read_body,
    server_timings.read_headers,
    ends_at_done=True,
)
_COMPLETIONS: Final = _CHAT._replace(name="openai-completions")
_RESPONSES: Final = Dialect("openai-responses", openai_responses.read_event, openai_responses.read_body)
_EMBEDDINGS: Final = Dialect("openai-embeddings", embeddings.read, embeddings.read)
_ANTHROPIC: Final = Dialect("anthropic", anthropic.read_event, anthropic.read_body)
_GEMINI: Final = Dialect("gemini", gemini.read, gemini.read)
_CONVERSE: Final = Dialect("bedrock", bedrock_converse.read_event, bedrock_converse.read_body)
_INVOKE: Final = Dialect(
    "bedrock", bedrock_invoke.read_event, bedrock_invoke.read_body, bedrock_invoke.read_headers
)
_OLLAMA: Final = Dialect(
    "ollama", ollama.read, ollama.read, streams_by_default=True, opens_json_lines=ollama.opens_stream
)
_COHERE: Final = Dialect("cohere", cohere.read_event, cohere.read_body)
_INTERACTIONS: Final = Dialect(
    "gemini-interactions", gemini_interactions.read_event, gemini_interactions.read_body
)
_GEMINI_EMBEDDINGS: Final = _EMBEDDINGS._replace(name="gemini")
_LLAMACPP: Final = Dialect("llamacpp", llamacpp.read, llamacpp.read)

_COLON: Final = r"(?::|%3[Aa])"
_MODEL: Final = r"(?P<model>[^/]+)"
_AZURE: Final = rf"(?:/deployments/{_MODEL})?"
_NOT_TEXT_MODELS: Final = r"(?:rerank|titan-image|nova-canvas|stability\.)"  # on Bedrock
_VERTEX_RAW: Final = rf"/models/{_MODEL}{_COLON}(?:r|(?P<stream>streamR))awPredict"

# The end of a path, as prefixes vary. The first row that matches wins.
_TABLE: Final[tuple[tuple[str, Dialect, Operation], ...]] = (
    # `/async/chat/completions` only submits a job, at Perplexity and Zhipu.
    (rf"{_AZURE}(?<!/async)/chat/completions", _CHAT, "chat"),
    (rf"{_AZURE}(?<!/chat)/completions", _COMPLETIONS, "text_completion"),
    (rf"{_AZURE}/responses(?:/compact)?", _RESPONSES, "chat"),
    (rf"{_AZURE}/embeddings", _EMBEDDINGS, "embeddings"),
    (r"/v1/messages", _ANTHROPIC, "chat"),
    (rf"/publishers/anthropic(?!/models/count-tokens){_VERTEX_RAW}", _ANTHROPIC, "chat"),
    (rf"/publishers/mistralai{_VERTEX_RAW}", _CHAT, "chat"),
    (rf"/{_MODEL}{_COLON}(?:g|(?P<stream>streamG))enerateContent", _GEMINI, "generate_content"),
    (r"/interactions", _INTERACTIONS, "generate_content"),
    (rf"/{_MODEL}{_COLON}(?:embedContent|batchEmbedContents)", _GEMINI_EMBEDDINGS, "embeddings"),
    (rf"/models/(?=[^/]*embedding){_MODEL}{_COLON}predict", _GEMINI_EMBEDDINGS, "embeddings"),
    (r"/model/(?P<model>.+)/converse(?P<stream>-stream)?", _CONVERSE, "chat"),
    (r"/model/(?=.*embed)(?P<model>.+)/invoke", _INVOKE, "embeddings"),
    (
        rf"/model/(?!.*{_NOT_TEXT_MODELS})(?P<model>.+)/invoke(?P<stream>-with-response-stream)?",
        _INVOKE,
        "chat",
    ),
    (r"/api/chat", _OLLAMA, "chat"),
    (r"/api/generate", _OLLAMA, "text_completion"),
    (r"/v2/chat", _COHERE, "chat"),
    (r"/api/embed", _EMBEDDINGS._replace(name="ollama"), "embeddings"),
    (r"/v[12]/embed", _EMBEDDINGS._replace(name="cohere"), "embeddings"),
    # Alibaba's `/apps/{id}/completion` is in a format of its own.
    (r"\A(?!.*/apps/).*/(?:completion|infill)", _LLAMACPP, "text_completion"),
)
_PATTERNS: Final = [
    (re.compile(ending + r"/?\Z"), dialect, operation) for ending, dialect, operation in _TABLE
]
_LONGEST_ENDING: Final = 1024


def find_endpoint(method: str, raw_path: str) -> Endpoint | None:
    """None for a request that is relayed without being measured."""
    return _match(raw_path[-_LONGEST_ENDING:]) if method == "POST" else None


@lru_cache(maxsize=256)
def _match(raw_path: str) -> Endpoint | None:
    for pattern, dialect, operation in _PATTERNS:
        if match := pattern.search(raw_path):
            named = match.groupdict()
            model = unquote(named["model"]) if named.get("model") else None
            return Endpoint(dialect, operation, model, bool(named.get("stream")))
    return None
