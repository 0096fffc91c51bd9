"""Replies in Bedrock's formats."""

import base64
import struct
import zlib

from tests.sdk.answer import ANSWER, CACHED_TOKENS, INPUT_TOKENS, OUTPUT_TOKENS, encode, whole, words
from tests.sdk.provider import Reply
from tests.sdk.replies import anthropic

_STRING_HEADER = 7
_USAGE = {
    "inputTokens": INPUT_TOKENS - CACHED_TOKENS,
    "cacheReadInputTokens": CACHED_TOKENS,
    "outputTokens": OUTPUT_TOKENS,
    "totalTokens": INPUT_TOKENS + OUTPUT_TOKENS,
}
_METADATA = {"usage": _USAGE, "metrics": {"latencyMs": 150}}


def _with_checksum(data):
    return data + struct.pack(">I", zlib.crc32(data))


def _frame(kind, name, fields):
    labels = {":message-type": kind, f":{kind}-type": name, ":content-type": "application/json"}
    headers = b"".join(
        bytes([len(key)]) + key.encode() + struct.pack(">BH", _STRING_HEADER, len(value)) + value.encode()
        for key, value in labels.items()
    )
    payload = encode(fields)
    prelude = _with_checksum(struct.pack(">II", 16 + len(headers) + len(payload), len(headers)))
    return _with_checksum(prelude + headers + payload)


def _event(name, **fields):
    return _frame("event", name, fields)


def _stream(*parts):
    return Reply(list(parts), "application/vnd.amazon.eventstream", headers={"x-amzn-requestid": "aws-1"})


def _converse_opening():
    deltas = words(lambda text: _event("contentBlockDelta", contentBlockIndex=0, delta={"text": text}))
    return [_event("messageStart", role="assistant"), *deltas]


def converse():
    output = {"message": {"role": "assistant", "content": [{"text": ANSWER}]}}
    return whole({"output": output, "stopReason": "end_turn"} | _METADATA)


def converse_stream():
    return _stream(
        *_converse_opening(),
        _event("contentBlockStop", contentBlockIndex=0),
        _event("messageStop", stopReason="end_turn"),
        _event("metadata", **_METADATA),
    )


def throttled_midway():
    return _stream(*_converse_opening()[:3], _frame("exception", "throttlingException", {"message": "Wait."}))


def invoke():
    return anthropic.message()


def invoke_stream():
    def chunk(kind, **fields):
        return _event("chunk", bytes=base64.b64encode(encode({"type": kind, **fields})).decode())

    metrics = {
        "inputTokenCount": INPUT_TOKENS - CACHED_TOKENS - anthropic.CACHE_WRITE_TOKENS,
        "cacheReadInputTokenCount": CACHED_TOKENS,
        "cacheWriteInputTokenCount": anthropic.CACHE_WRITE_TOKENS,
        "outputTokenCount": OUTPUT_TOKENS,
    }
    return _stream(
        anthropic.message_start(chunk),
        *anthropic.text_block(chunk),
        anthropic.message_delta(chunk),
        chunk("message_stop", **{"amazon-bedrock-invocationMetrics": metrics}),
    )


def denied(kind, message):
    return whole({"message": message}, status=403, headers={"x-amzn-errortype": f"{kind}:http://internal/"})
