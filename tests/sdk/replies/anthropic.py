"""Replies in Anthropic's Messages format, which Vertex and Bedrock carry too."""

from tests.sdk.answer import (
    ANSWER,
    CACHED_TOKENS,
    INPUT_TOKENS,
    OUTPUT_TOKENS,
    THOUGHTS,
    event_stream,
    typed_event,
    whole,
    words,
)

SERVED_MODEL = "claude-sea-20260101"
CACHE_WRITE_TOKENS = 3
_USAGE = {
    "input_tokens": INPUT_TOKENS - CACHED_TOKENS - CACHE_WRITE_TOKENS,
    "cache_read_input_tokens": CACHED_TOKENS,
    "cache_creation_input_tokens": CACHE_WRITE_TOKENS,
    "output_tokens": OUTPUT_TOKENS,
}
_MESSAGE = {
    "id": "msg_1",
    "type": "message",
    "role": "assistant",
    "model": SERVED_MODEL,
    "content": [{"type": "text", "text": ANSWER}],
    "stop_reason": "end_turn",
    "usage": _USAGE,
}


def message(**options):
    return whole(_MESSAGE, **options)


def message_start(frame=typed_event):
    begun = _MESSAGE | {"content": [], "stop_reason": None, "usage": _USAGE | {"output_tokens": 1}}
    return frame("message_start", message=begun)


def text_block(frame=typed_event, index=0):
    return [
        frame("content_block_start", index=index, content_block={"type": "text", "text": ""}),
        *words(
            lambda text: frame("content_block_delta", index=index, delta={"type": "text_delta", "text": text})
        ),
        frame("content_block_stop", index=index),
    ]


def message_delta(frame=typed_event, **usage):
    usage = {"output_tokens": OUTPUT_TOKENS} | usage
    return frame("message_delta", delta={"stop_reason": "end_turn"}, usage=usage)


def message_stream(**options):
    parts = [
        message_start(),
        typed_event("ping"),
        *text_block(),
        message_delta(),
        typed_event("message_stop"),
    ]
    return event_stream(*parts, **options)


def thinking_stream(thinking_tokens):
    """A few words of summary stand for `thinking_tokens` tokens of thinking."""

    def delta(**fields):
        return typed_event("content_block_delta", index=0, delta=fields)

    opened = {"type": "thinking", "thinking": "", "signature": ""}
    return event_stream(
        message_start(),
        typed_event("content_block_start", index=0, content_block=opened),
        *words(lambda text: delta(type="thinking_delta", thinking=text), THOUGHTS),
        delta(type="signature_delta", signature="c2lnbmVk"),
        typed_event("content_block_stop", index=0),
        *text_block(index=1),
        message_delta(
            output_tokens=thinking_tokens + OUTPUT_TOKENS,
            output_tokens_details={"thinking_tokens": thinking_tokens},
        ),
        typed_event("message_stop"),
    )


def overloaded_midway():
    error = typed_event("error", error={"type": "overloaded_error", "message": "Overloaded"})
    return event_stream(message_start(), *text_block()[:3], error)
