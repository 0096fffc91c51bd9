"""Reads a prompt into one shape for every dialect, without what a client may change at no cost to the cache.

Cache markers move on every turn, and a client that marks a text first turns it into a list of one block.
The shapes here have no field for a marker, and make such a list a text again. Encoding them therefore gives
the same bytes for the same prompt.
"""

from typing import Final

import msgspec
from msgspec import Raw, Struct, field

from tokentach.wire.decoding import DECODE_ERRORS, SMALL_PAYLOAD, Unreadable, repair
from tokentach.wire.steps import Steps

# Past these, reading would hold up other streams. No context window has room for either.
_MAX_OBJECTS: Final = 50_000
_MAX_TOOL_BYTES: Final = 2 * 1024 * 1024

_CACHE_MARKERS: Final = ("cache_control", "cachePoint", "prompt_cache_breakpoint")
_ABSENT: Final = Raw()


class _Shape(Struct, omit_defaults=True, gc=False):
    pass


class Function(_Shape):
    """A tool call, under the names that OpenAI, Ollama, Gemini and Bedrock give its fields."""

    name: str | None = None
    arguments: Raw = _ABSENT
    args: Raw = _ABSENT
    input: Raw = _ABSENT
    tool_use_id: str | None = field(name="toolUseId", default=None)


class ToolCall(_Shape):
    id: str | None = None
    function: Function | None = None
    custom: Function | None = None


class Block(_Shape):
    """A content block, or one of Gemini's parts. Gemini takes each name in two spellings."""

    type: str | None = None
    text: str | None = None
    id: str | None = None
    name: str | None = None
    input: Raw = _ABSENT
    tool_use_id: str | None = None
    content: "str | list[Block] | Block | None" = None
    thinking: Raw = _ABSENT
    thought: bool | None = None
    signature: str | None = field(name="thoughtSignature", default=None)
    signature_too: str | None = field(name="thought_signature", default=None)
    function_call: Function | None = field(name="functionCall", default=None)
    function_call_too: Function | None = field(name="function_call", default=None)
    function_response: Raw = field(name="functionResponse", default=_ABSENT)
    function_response_too: Raw = field(name="function_response", default=_ABSENT)
    tool_use: Function | None = field(name="toolUse", default=None)
    tool_result: Raw = field(name="toolResult", default=_ABSENT)
    reasoning: Raw = field(name="reasoningContent", default=_ABSENT)
    # Media and documents
    source: Raw = _ABSENT
    data: Raw = _ABSENT
    image: Raw = _ABSENT
    image_url: Raw = _ABSENT
    input_audio: Raw = _ABSENT
    video: Raw = _ABSENT
    document: Raw = _ABSENT
    file: Raw = _ABSENT
    file_id: Raw = _ABSENT
    file_url: Raw = _ABSENT
    file_data: Raw = _ABSENT
    file_data_too: Raw = field(name="fileData", default=_ABSENT)
    inline_data: Raw = _ABSENT
    inline_data_too: Raw = field(name="inlineData", default=_ABSENT)


_MARKER: Final = Block()  # what is left of Bedrock's, which is a block of its own
_Content = str | list[Block] | Block | None


class Message(_Shape):
    """A message, or an item of the Responses API."""

    role: str | None = None
    content: _Content = None
    parts: list[Block] | Block | None = None
    tool_calls: list[ToolCall] | None = None
    function_call: Function | None = None
    tool_call_id: str | None = None
    type: str | None = None
    id: str | None = None
    call_id: str | None = None
    name: str | None = None
    arguments: Raw = _ABSENT
    input: Raw = _ABSENT
    action: Raw = _ABSENT
    output: _Content = None
    text: Raw = _ABSENT  # Gemini's Interactions API takes bare blocks as its input
    images: Raw = _ABSENT
    reasoning_content: Raw = _ABSENT
    encrypted_content: Raw = _ABSENT

    def __post_init__(self) -> None:
        content = self.content
        if type(content) is list and content:
            if content[-1].type is None:
                self.content = [block for block in content if block != _MARKER]
            elif len(content) == 1 and content[0].text is not None:
                self.content = content[0].text

    @property
    def blocks(self) -> list[Block]:
        return _as_blocks(self.content or self.parts)


class _Reference(Struct):
    id: str | None = None
    previous_message_id: str | None = None


class _Metadata(Struct):
    user_id: Raw = _ABSENT
    session_id: Raw = _ABSENT


class _ToolConfig(Struct):
    tools: Raw = _ABSENT


class Prompt(Struct):
    model: str | None = None
    tools: Raw = _ABSENT
    functions: Raw = _ABSENT
    tool_config: _ToolConfig | None = field(name="toolConfig", default=None)
    system: _Content = None
    instructions: Raw = _ABSENT
    system_instruction: Raw = field(name="systemInstruction", default=_ABSENT)
    system_instruction_too: Raw = field(name="system_instruction", default=_ABSENT)
    cached_content: Raw = field(name="cachedContent", default=_ABSENT)
    prompt: Raw = _ABSENT  # a legacy completion's text, or the name of a stored prompt
    messages: list[Message] | None = None
    contents: list[Message] | Message | None = None
    input: str | list[Message] | Message | None = None
    stop: str | list[str] | None = None
    stop_sequences: list[str] | None = None

    previous_response_id: str | None = None
    previous_interaction_id: str | None = None
    thread: _Reference | None = None
    conversation: str | _Reference | None = None

    session_id: Raw = _ABSENT
    litellm_session_id: Raw = _ABSENT
    metadata: _Metadata | None = None
    request: "Prompt | None" = None  # Gemini's Code Assist endpoint wraps the request in this

    @property
    def all_messages(self) -> list[Message]:
        given = self.messages or self.contents or self.input or []
        if isinstance(given, str):
            return [Message("user", given)]
        return given if isinstance(given, list) else [given]

    @property
    def system_parts(self) -> list[Raw | Block | str]:
        blocks = (block.text or block for block in _as_blocks(self.system) if block != _MARKER)
        others = (self.instructions, self.system_instruction, self.system_instruction_too)
        return [*blocks, *filter(_is_given, (*others, self.cached_content, self.prompt))]

    @property
    def tool_definitions(self) -> list[dict[str, Raw]]:
        given = (self.tools, self.functions, (self.tool_config or _ToolConfig()).tools)
        raw = next(filter(_is_given, given), Raw(b"[]"))
        if len(raw) > _MAX_TOOL_BYTES or (len(raw) > SMALL_PAYLOAD and _has_too_many_objects(bytes(raw))):
            raise Unreadable
        try:
            tools = _decode_tools(raw)
        except DECODE_ERRORS:
            return [{"": raw}]
        for tool in tools:
            for marker in _CACHE_MARKERS:
                tool.pop(marker, None)
        return list(filter(None, tools))

    @property
    def previous_id(self) -> str | None:
        in_thread = self.thread.previous_message_id if self.thread else None
        return self.previous_response_id or self.previous_interaction_id or in_thread

    @property
    def conversation_id(self) -> str | None:
        return self.conversation.id if isinstance(self.conversation, _Reference) else self.conversation


_decode: Final = msgspec.json.Decoder(Prompt).decode
_decode_tools: Final = msgspec.json.Decoder(list[dict[str, Raw]]).decode


def read_prompt(body: bytes) -> Steps[Prompt]:
    """Raises Unreadable unless all of it fits: the hash of a part could link calls that only share that."""
    if len(body) > SMALL_PAYLOAD and _has_too_many_objects(body):
        raise Unreadable
    yield
    try:
        try:
            prompt = _decode(body)
        except msgspec.ValidationError:
            raise
        except DECODE_ERRORS:
            prompt = _decode(repair(body))  # as when a tool's output was cut in the middle of an emoji
    except DECODE_ERRORS:
        raise Unreadable from None
    yield
    if prompt.request:
        prompt.request.model = prompt.model
    return prompt.request or prompt


def _has_too_many_objects(text: bytes) -> bool:
    """A brace before a backslash is within a string, as in code or in a tool's JSON."""
    braces = text.count(b"{")
    return braces > _MAX_OBJECTS and braces - text.count(b"{\\") > _MAX_OBJECTS


def _is_given(raw: Raw) -> bool:
    return len(raw) > len("null") or bytes(raw) not in (b"", b"null", b'""', b"[]")


def _as_blocks(content: _Content) -> list[Block]:
    if isinstance(content, list):
        return content
    if isinstance(content, str):
        return [Block(text=content)] if content else []
    return [content] if content else []
