"""Replies in OpenAI's formats."""

from tests.sdk.answer import (
    ANSWER,
    CACHED_TOKENS,
    HIDDEN_TOKENS,
    INPUT_TOKENS,
    OUTPUT_TOKENS,
    event,
    event_stream,
    typed_event,
    whole,
    words,
)

SERVED_MODEL = "gpt-sea-2026-01-01"
DONE = b"data: [DONE]\n\n"
_HEAD = {"id": "chatcmpl-1", "created": 1, "model": SERVED_MODEL, "service_tier": "default"}
_USAGE = {
    "prompt_tokens": INPUT_TOKENS,
    "completion_tokens": OUTPUT_TOKENS,
    "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS,
    "prompt_tokens_details": {"cached_tokens": CACHED_TOKENS},
}


def chat():
    choice = {"index": 0, "message": {"role": "assistant", "content": ANSWER}, "finish_reason": "stop"}
    body = _HEAD | {"object": "chat.completion", "choices": [choice], "usage": _USAGE}
    return whole(body, headers={"x-request-id": "req_1"}, gzip=True)


def chunk(finish_reason=None, **delta):
    choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
    return event(_HEAD | {"object": "chat.completion.chunk", "choices": [choice]})


def usage_chunk():
    return event(_HEAD | {"object": "chat.completion.chunk", "choices": [], "usage": _USAGE})


def chat_stream(opening=(), usage=True):
    return event_stream(
        *opening,
        chunk(role="assistant", content=""),
        *words(lambda text: chunk(content=text)),
        chunk("stop"),
        *([usage_chunk()] if usage else []),
        DONE,
    )


def azure_chat_stream():
    verdict = {"prompt_index": 0, "content_filter_results": {"hate": {"filtered": False, "severity": "safe"}}}
    blank = {"id": "", "object": "", "model": "", "created": 0, "choices": []}
    return chat_stream([event(blank | {"prompt_filter_results": [verdict]})])


def completion_stream():
    def piece(text, finish_reason=None, **fields):
        choice = {"index": 0, "text": text, "finish_reason": finish_reason}
        return event(_HEAD | {"object": "text_completion", "choices": [choice]} | fields)

    return event_stream(*words(piece), piece("", "length", usage=_USAGE), DONE)


def embeddings():
    vector = {"object": "embedding", "index": 0, "embedding": [0.5, -0.25]}
    usage = {"prompt_tokens": INPUT_TOKENS, "total_tokens": INPUT_TOKENS}
    return whole({"object": "list", "model": "embed-sea", "data": [vector], "usage": usage})


_TEXT = {"type": "output_text", "text": ANSWER, "annotations": []}
_MESSAGE = {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": [_TEXT]}
_THINKING = {"type": "reasoning", "id": "rs_1", "summary": []}
_RESPONSE = {
    "id": "resp_1",
    "object": "response",
    "created_at": 1,
    "model": SERVED_MODEL,
    "status": "completed",
    "output": [_THINKING, _MESSAGE],
    "usage": {
        "input_tokens": INPUT_TOKENS,
        "input_tokens_details": {"cached_tokens": CACHED_TOKENS},
        "output_tokens": HIDDEN_TOKENS + OUTPUT_TOKENS,
        "output_tokens_details": {"reasoning_tokens": HIDDEN_TOKENS},
        "total_tokens": INPUT_TOKENS + HIDDEN_TOKENS + OUTPUT_TOKENS,
    },
}


def response():
    return whole(_RESPONSE)


def response_stream():
    """The model reasons out of sight before it answers."""
    place = {"item_id": "msg_1", "output_index": 1, "content_index": 0}
    begun = _RESPONSE | {"status": "in_progress", "output": [], "usage": None}
    return event_stream(
        typed_event("response.created", response=begun),
        typed_event("response.output_item.added", output_index=0, item=_THINKING),
        typed_event("response.output_item.done", output_index=0, item=_THINKING),
        typed_event("response.output_item.added", output_index=1, item=_MESSAGE | {"content": []}),
        typed_event("response.content_part.added", **place, part=_TEXT | {"text": ""}),
        *words(lambda text: typed_event("response.output_text.delta", **place, delta=text, logprobs=[])),
        typed_event("response.output_text.done", **place, text=ANSWER, logprobs=[]),
        typed_event("response.output_item.done", output_index=1, item=_MESSAGE),
        typed_event("response.completed", response=_RESPONSE),
    )


def rate_limited():
    error = {"type": "rate_limit_error", "message": "Slow down.", "code": None}
    return whole({"error": error}, status=429, headers={"retry-after-ms": "1"})
