"""OpenAI's Responses API, over HTTP and over a WebSocket.

A stream tells its content up to four times: in deltas, at the end of each part, at the end of each item, and
in the final response. Some servers leave out the earlier ones, so each kind of content is taken from
whichever of these tells it first.
"""

from contextlib import suppress
from typing import Final

from msgspec import Raw, Struct

from tokentach.wire.counts import Count
from tokentach.wire.decoding import Unreadable, decoder
from tokentach.wire.dialects.openai_usage import Usage, note_usage
from tokentach.wire.facts import Envelope, Facts, Present
from tokentach.wire.pieces import (
    EMPTY_DELTA,
    ENCRYPTED_REASONING,
    HIDDEN_REASONING,
    MEDIA,
    OTHER_ANSWER,
    REASONING,
    SERVER_TOOL,
    TEXT,
    TOOL_ARGUMENTS,
    Piece,
    texts,
    tool_call,
)
from tokentach.wire.server_timings import TimedReply, note_server_timings

_SUMMARY_DELTA: Final = "response.reasoning_summary_text.delta"
_DELTAS: Final = {
    "response.output_text.delta": TEXT,
    "response.refusal.delta": OTHER_ANSWER,
    "response.audio.transcript.delta": OTHER_ANSWER,
    "response.reasoning_text.delta": REASONING,
    "response.reasoning.delta": REASONING,
    _SUMMARY_DELTA: REASONING,
    "response.function_call_arguments.delta": TOOL_ARGUMENTS,
    "response.custom_tool_call_input.delta": TOOL_ARGUMENTS,
    "response.mcp_call_arguments.delta": TOOL_ARGUMENTS,
    "response.code_interpreter_call_code.delta": TOOL_ARGUMENTS,
    "response.shell_call_command.delta": TOOL_ARGUMENTS,
    "response.apply_patch_call_operation_diff.delta": TOOL_ARGUMENTS,
}
_PART_ENDS: Final = {name.removesuffix("delta") + "done": kind for name, kind in _DELTAS.items()}
_ENDINGS: Final = tuple(
    f"response.{end}" for end in ("completed", "incomplete", "failed", "cancelled", "done")
)
_STILL_RUNNING: Final = ("queued", "in_progress")
_FILE_SEARCH: Final = "file_search_call"
_MODEL_ITEMS: Final = ("message", "reasoning", "function_call", "custom_tool_call")


class _Incomplete(Struct):
    reason: str | None = None


class _CacheDiagnostics(Struct):
    reason: str | None = None
    cache_missed_tokens: Count = None


class _Response(TimedReply):
    id: str | None = None
    object: str | None = None
    model: str | None = None
    service_tier: str | None = None
    status: str | None = None
    incomplete_details: _Incomplete | None = None
    usage: Usage | None = None
    provider: str | None = None
    prompt_cache_diagnostics: _CacheDiagnostics | None = None


class _Part(Struct):
    text: str | None = None
    refusal: str | None = None


class _Action(Struct):
    type: str | None = None


class _Item(Struct):
    type: str | None = None
    id: str | None = None
    call_id: str | None = None
    name: str | None = None
    content: list[_Part] | None = None
    summary: list[_Part] | None = None
    arguments: str | Present | None = None  # an object in some of the provider's own tools
    input: str | None = None  # a custom tool's arguments
    encrypted_content: Raw = Raw()
    result: Raw = Raw()
    status: str | None = None
    action: _Action | None = None


class _Body(_Response):
    output: list[_Item] | None = None


class _FinalEvent(Struct):
    response: _Body | None = None


class Event(Envelope):
    type: str = ""
    delta: str | None = None
    item: _Item | None = None
    response: _Response | None = None
    code: str | None = None
    # The whole of a part, at its end
    text: str | None = None
    refusal: str | None = None
    arguments: str | None = None
    input: str | None = None
    # On a WebSocket only
    stream_id: str | None = None
    status: int | str | None = None


decode_event: Final = decoder(Event)
_decode_final_event: Final = decoder(_FinalEvent)
_decode_body: Final = decoder(_Body)


def read_event(payload: bytes, facts: Facts) -> list[Piece]:
    return read_decoded(decode_event(payload), payload, facts)


def read_decoded(event: Event, payload: bytes, facts: Facts) -> list[Piece]:
    if kind := _DELTAS.get(event.type):
        if event.type == _SUMMARY_DELTA:
            facts.reasoning_is_summary = True
        if event.delta:
            facts.first_source[kind] = "delta"
            return [(kind, 0, event.delta)]
        return [(EMPTY_DELTA, 0, "")]
    if kind := _PART_ENDS.get(event.type):
        whole = event.text or event.refusal or event.arguments or event.input
        facts.reasoning_is_summary |= bool(whole) and "summary" in event.type
        return _unless_repeated(texts(0, (kind, whole)), "part", facts)
    if event.type == "response.image_generation_call.partial_image" or (
        event.type == "response.audio.delta" and event.delta
    ):
        return _unless_repeated([(MEDIA, 0, "")], "delta", facts)
    if item := event.item:
        if event.type == "response.output_item.added":
            return _pause(item) + _unless_repeated(tool_call(0, item.name, None), "delta", facts)
        facts.bill.web_searches += _is_search(item)
        return _pause(item) + _unless_repeated(_content(item, facts), "item", facts)
    facts.note_error(event.error)
    if event.type == "error":
        facts.fail(event.code)
    if event.type in _ENDINGS:
        facts.ended = True
        _note(event.response or _Response(), facts)
        return _final_content(payload, facts)
    if response := event.response:
        facts.identify(response.model, response.id, response.service_tier)
    return []


def read_body(payload: bytes, facts: Facts) -> list[Piece]:
    body = _decode_body(payload)
    facts.is_generation = body.status not in _STILL_RUNNING  # a background job has only been accepted
    _note(body, facts)
    _note_searches(body.output or [], facts)
    if body.object == "response.compaction":  # its output is the caller's messages and an encrypted summary
        facts.has_result = True
        return []
    return [piece for item in body.output or () for piece in _pause(item) + _content(item, facts)]


def _unless_repeated(pieces: list[Piece], source: str, facts: Facts) -> list[Piece]:
    return [piece for piece in pieces if facts.first_source.setdefault(piece[0], source) == source]


def _final_content(payload: bytes, facts: Facts) -> list[Piece]:
    # The final event repeats the whole reply, so it is decoded in full only if that can add something.
    lacks_text = TEXT not in facts.first_source
    if lacks_text or b'_search_call"' in payload:
        with suppress(Unreadable):
            items = (_decode_final_event(payload).response or _Body()).output or []
            _note_searches(items, facts)
            if lacks_text:
                pieces = [piece for item in items for piece in _content(item, facts)]
                return _unless_repeated(pieces, "end", facts)
    return []


def _note_item(item: _Item, facts: Facts) -> None:
    facts.bill.has_unknown_fee |= item.type == _FILE_SEARCH
    if item.call_id and (item.type or "").endswith("_output"):
        facts.asks_for_tools = False  # the provider ran that tool itself
    elif item.call_id or item.type == "mcp_approval_request":
        facts.note_tool_call(item.call_id)
    elif item.type == "message" and not facts.asks_for_tools:
        facts.issued_id = item.id


def _is_search(item: _Item) -> bool:
    """The search tool also opens and reads pages, which has no fee."""
    is_done = item.type == "web_search_call" and item.status == "completed"
    return is_done and (item.action is None or item.action.type == "search")


def _note_searches(items: list[_Item], facts: Facts) -> None:
    facts.bill.has_unknown_fee |= any(item.type == _FILE_SEARCH for item in items)
    facts.bill.web_searches = max(facts.bill.web_searches, sum(map(_is_search, items)))


def _content(item: _Item, facts: Facts) -> list[Piece]:
    _note_item(item, facts)
    arguments = item.arguments if isinstance(item.arguments, str) else item.input
    pieces = tool_call(0, item.name, None) + tool_call(0, None, arguments)
    for part in item.summary or ():
        facts.reasoning_is_summary = True
        pieces += texts(0, (REASONING, part.text))
    for part in item.content or ():
        kind = REASONING if item.type == "reasoning" else TEXT
        pieces += texts(0, (kind, part.text), (OTHER_ANSWER, part.refusal))
    if item.type == "reasoning" and len(item.encrypted_content) > len("null"):
        pieces.append((ENCRYPTED_REASONING, 0, ""))
    if item.type == "image_generation_call" and len(item.result) > len("null"):
        pieces.append((MEDIA, 0, ""))
    return pieces


def _pause(item: _Item) -> list[Piece]:
    """Every other kind of item is a tool of the provider's, of which there are more each year."""
    if item.type == "reasoning":
        return [(HIDDEN_REASONING, 0, "")]
    return [] if item.type is None or item.type in _MODEL_ITEMS else [(SERVER_TOOL, 0, "")]


def _note(response: _Response, facts: Facts) -> None:
    facts.identify(response.model, response.id, response.service_tier)
    facts.note_finish(0, (response.incomplete_details or _Incomplete()).reason or response.status)
    facts.note_error(response.error)
    if response.status == "failed":
        facts.fail(None)
    facts.cancelled = response.status == "cancelled"
    note_server_timings(response, facts)
    if miss := response.prompt_cache_diagnostics:
        facts.note_cache_miss(miss.reason, miss.cache_missed_tokens)
    facts.note_backend(response.provider)
    if response.usage:
        note_usage(response.usage, facts)
