"""Reads what a request asks for. One shape covers every dialect, as their field names do not clash."""

import re
from collections.abc import Iterable
from typing import Any, Final, NamedTuple

import msgspec
from msgspec import Raw, Struct, field

from tokentach.wire.decoding import DECODE_ERRORS, SMALL_PAYLOAD, Unreadable, decoder
from tokentach.wire.encodings import Inflater
from tokentach.wire.endpoints import Endpoint
from tokentach.wire.fingerprint import Sent
from tokentach.wire.steps import Steps

# Decoding a prompt past these would hold up other streams. Its size is then unknown, unless it is reported.
_MAX_PROMPT_BYTES: Final = 4 * 1024 * 1024
_MAX_PROMPT_VALUES: Final = 100_000
_MESSAGES_AT_ONCE: Final = 256
_OPENS_NO_VALUE: Final = bytes(set(range(256)) - set(b",["))

# Values under these keys are structure, media or opaque state, not text that the model reads.
_NOT_TEXT: Final = frozenset(
    {
        *("role", "type", "id", "tool_call_id", "tool_use_id", "call_id", "cache_control"),
        *("model", "taskType", "task_type"),
        *(
            "image_url",
            "input_audio",
            "file",
            "file_data",
            "images",
            "inlineData",
            "inline_data",
            "bytes",
            "data",
        ),
        *("signature", "thoughtSignature", "encrypted_content"),
    }
)


# A legacy completion's prompt that is a list of at least two texts, or of two lists of token ids
_SEVERAL_PROMPTS: Final = re.compile(rb'\[\s*(?:"(?:[^"\\]++|\\.)*+"|\[[^\]]*+\])\s*,')
# LangChain.js sends its default model to every Azure deployment, where the server ignores it.
_PLACEHOLDER_MODEL: Final = "gpt-3.5-turbo"
_REASONING_OFF: Final = re.compile(
    rb'\A(?:"none"|false)|"(?:effort|type)"\s*:\s*"(?:none|disabled)"|"enabled"\s*:\s*false|udget"\s*:\s*0\b'
)
_REASONS_UNASKED: Final = re.compile(r"(?:\A|/)(?:o[1-9]|gpt-[5-9]|gemini-(?:2\.5|[3-9])|grok-[3-9])")


class _GenerationConfig(Struct, rename="camel"):
    candidate_count: int | None = None
    thinking_config: Raw = Raw()


class _StreamOptions(Struct):
    include_usage: bool | None = None


class _ModelFields(Struct):
    thinking: Raw = Raw()
    reasoning_config: Raw = Raw()
    reasoning_effort: Raw = Raw()


class _Body(Struct):
    model: str | None = None
    stream: bool | None = None
    n: int | None = None
    generation_config: _GenerationConfig | None = field(name="generationConfig", default=None)
    stream_options: _StreamOptions | None = None
    reasoning_effort: Raw = Raw()
    reasoning: Raw = Raw()
    thinking: Raw = Raw()
    think: Raw = Raw()
    model_fields: _ModelFields | None = field(name="additionalModelRequestFields", default=None)
    tools: Raw = Raw()
    functions: Raw = Raw()
    tool_config: Raw = field(name="toolConfig", default=Raw())
    messages: Raw = Raw()
    contents: Raw = Raw()
    input: Raw = Raw()
    prompt: Raw = Raw()
    input_text: Raw = field(name="inputText", default=Raw())
    input_prefix: Raw = Raw()  # llama.cpp's infill, as is the next
    input_suffix: Raw = Raw()
    content: Raw = Raw()  # the embeddings of Gemini, Vertex and Cohere use this and the next three
    requests: Raw = Raw()
    instances: Raw = Raw()
    texts: Raw = Raw()
    system: Raw = Raw()
    instructions: Raw = Raw()
    system_instruction: Raw = field(name="systemInstruction", default=Raw())
    system_instruction_too: Raw = field(name="system_instruction", default=Raw())  # Gemini takes both
    # With any of these, part of the prompt is stored at the provider and cannot be seen.
    previous_response_id: Raw = Raw()
    previous_interaction_id: Raw = Raw()
    conversation: Raw = Raw()
    cached_content: Raw = field(name="cachedContent", default=Raw())
    cached_content_too: Raw = field(name="cached_content", default=Raw())


_decode: Final = decoder(_Body, has_lists=False)


class RequestFacts(NamedTuple):
    model: str | None = None
    stream: bool | None = None
    tools: bool | None = None
    choices: int = 1
    says_reasoning: bool = False
    size: int = 0  # of the body, in bytes
    sent: Sent = Sent()


def from_path(endpoint: Endpoint) -> RequestFacts:
    """What is known without the body."""
    return RequestFacts(endpoint.model, endpoint.streams or None)


def from_scan(endpoint: Endpoint, model: str | None, stream: bool | None, size: int) -> RequestFacts:
    """What is known from the body's `model` and `stream` alone."""
    stream = endpoint.dialect.streams_by_default if stream is None else stream
    return RequestFacts(_model(endpoint, model), endpoint.streams or stream, size=size)


class RequestBody:
    """Raises Unreadable unless it is a JSON object. Its `facts` lack the fingerprint, which takes longer."""

    def __init__(self, endpoint: Endpoint, body: bytes, content_encoding: str, max_bytes: int) -> None:
        self.plain = _inflated(body, content_encoding, max_bytes)
        request = self._request = _decode(self.plain)
        stream = endpoint.dialect.streams_by_default if request.stream is None else request.stream
        tool_config = request.tool_config if endpoint.dialect.name == "bedrock" else Raw()
        self._tools = list(filter(_is_set, filter(None, (request.tools, request.functions, tool_config))))
        self.facts = RequestFacts(
            model=_model(endpoint, request.model),
            stream=endpoint.streams or stream,
            tools=bool(self._tools),
            choices=_choices(request),
            says_reasoning=_says_reasoning(endpoint, request),
            size=len(self.plain),
        )

    def prompt_texts(self) -> Steps[list[str]]:
        """Empty unless all of the prompt can be seen."""
        texts: list[str] = []
        try:
            for part in _prompt_parts(self._request):
                if _is_too_large(part):
                    return []
                yield
                value = msgspec.json.decode(part)
                values = value if type(value) is list else [value]
                while values:
                    yield
                    _add_strings(values[:_MESSAGES_AT_ONCE], texts)
                    del values[:_MESSAGES_AT_ONCE]
        except DECODE_ERRORS:
            return []
        # The model reads a tool's schema, keys and all.
        return texts and texts + [str(tool, "utf-8", "replace") for tool in self._tools]


def _model(endpoint: Endpoint, in_body: str | None) -> str | None:
    if endpoint.model and in_body in (_PLACEHOLDER_MODEL, f"models/{endpoint.model}"):
        return endpoint.model
    return in_body or endpoint.model


def _says_reasoning(endpoint: Endpoint, request: _Body) -> bool:
    settings = [request.reasoning_effort, request.reasoning, request.thinking, request.think]
    if request.generation_config:
        settings.append(request.generation_config.thinking_config)
    if request.model_fields:
        settings += msgspec.structs.astuple(request.model_fields)
    if given := [setting for setting in settings if setting and _is_set(setting)]:
        return not any(map(_REASONING_OFF.search, given))
    # Other replies show their reasoning in their usage. For these, the model's name is the only sign.
    has_usage = not request.stream or (request.stream_options and request.stream_options.include_usage)
    is_blind = endpoint.dialect.name == "openai-chat" and not has_usage
    return is_blind and bool(_REASONS_UNASKED.search(request.model or ""))


def _choices(request: _Body) -> int:
    """The fewest choices that the reply will have."""
    if request.generation_config:
        return request.generation_config.candidate_count or 1
    return (request.n or 1) * (2 if request.prompt and _SEVERAL_PROMPTS.match(request.prompt) else 1)


def _inflated(body: bytes, content_encoding: str, max_bytes: int) -> bytes:
    if not content_encoding:
        return body
    inflater = Inflater(content_encoding, max_bytes)
    plain = bytearray()
    for _, part in inflater.slices([(0, body)]):
        plain += part
        if len(plain) > max_bytes:
            raise Unreadable
    return bytes(plain)


def _is_set(raw: Raw) -> bool:
    return len(raw) > 64 or b"".join(bytes(raw).split()) not in (b"", b"null", b"[]", b"{}", b'""')


def _prompt_parts(request: _Body) -> list[Raw]:
    stored = (
        request.previous_interaction_id,
        request.previous_response_id,
        request.conversation,
        request.cached_content,
        request.cached_content_too,
    )
    # In the Responses API, a `prompt` that is an object names a stored one.
    if any(map(_is_set, stored)) or bytes(memoryview(request.prompt)[:1]) == b"{":
        return []
    parts = (
        *(request.system, request.instructions, request.system_instruction, request.system_instruction_too),
        *(request.messages, request.contents, request.input, request.prompt, request.input_text),
        *(request.input_prefix, request.input_suffix),
        *(request.content, request.requests, request.instances, request.texts),
    )
    return list(filter(None, parts))


def _is_too_large(part: Raw) -> bool:
    if len(part) > _MAX_PROMPT_BYTES:
        return True
    return (
        len(part) > SMALL_PAYLOAD and len(bytes(part).translate(None, _OPENS_NO_VALUE)) > _MAX_PROMPT_VALUES
    )


def _add_strings(values: Iterable[Any], texts: list[str]) -> None:
    for value in values:
        if type(value) is str:
            texts.append(value)
        elif type(value) is list:
            _add_strings(value, texts)
        elif type(value) is dict:
            for key in _NOT_TEXT.intersection(value):
                del value[key]
            _add_strings(value.values(), texts)
