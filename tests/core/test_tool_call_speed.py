"""The usage counts a wrapper around each tool call, which takes time to write and is never sent."""

import pytest
from pytest import approx

from tests.support.replies import AWS, has
from tests.support.streams import (
    CHAT,
    MESSAGES,
    RESPONSES,
    anthropic_end,
    aws_frame,
    block_delta,
    block_start,
    chat,
    chat_end,
    measure,
    typed,
)

TOKEN_S, WRAPPER = 0.02, 15


def converse(**delta):
    return aws_frame({"delta": delta}, event_type="contentBlockDelta")


def cohere(**message):
    return typed("delta", delta={"message": message})


# A word of text, a call's name, a part of its arguments, and the ending
DIALECTS = {
    CHAT: (
        chat("word"),
        chat(tool_calls=[{"function": {"name": "find"}}]),
        lambda text: chat(tool_calls=[{"function": {"arguments": text}}]),
        chat_end,
    ),
    MESSAGES: (
        block_delta(text="word"),
        block_start("tool_use", name="find", input={}),
        lambda text: block_delta(partial_json=text),
        anthropic_end,
    ),
    RESPONSES: (
        typed("response.output_text.delta", delta="word"),
        typed("response.output_item.added", item={"type": "function_call", "name": "find"}),
        lambda text: typed("response.function_call_arguments.delta", delta=text),
        lambda count: typed("response.completed", response={"usage": {"output_tokens": count}}),
    ),
    "/model/m/converse-stream": (
        converse(text="word"),
        converse(toolUse={"name": "find"}),
        lambda text: converse(toolUse={"input": text}),
        lambda count: aws_frame({"usage": {"outputTokens": count}}, event_type="metadata"),
    ),
    "/v2/chat": (
        cohere(content={"text": "word"}),
        cohere(tool_calls={"function": {"name": "find"}}),
        lambda text: cohere(tool_calls={"function": {"arguments": text}}),
        lambda count: typed("message-end", delta={"usage": {"tokens": {"output_tokens": count}}}),
    ),
}


def reply(path, words, calls, parts, part="abcd", part_tokens=1, wrapper=WRAPPER):
    """Written at 50 tokens a second."""
    word, name, arguments, ending = DIALECTS[path]
    events = [(1, word)] * words + [(wrapper + 1, name), *[(part_tokens, arguments(part))] * parts] * calls
    tokens, reads = 0, []
    for count, event in events:
        tokens += count
        reads.append((tokens * TOKEN_S, event))
    reads.append((tokens * TOKEN_S, ending(tokens)))
    return measure(reads, path, headers=AWS if "converse" in path else None)


@pytest.mark.parametrize("path", DIALECTS)
@pytest.mark.parametrize(("words", "calls", "parts"), [(0, 1, 11), (0, 1, 200), (20, 1, 11), (5, 3, 8)])
def test_the_wrapper_does_not_change_the_speed(path, words, calls, parts):
    has(reply(path, words, calls, parts), output_tps=approx(50), speed_estimated=True)


@pytest.mark.parametrize(("part", "tokens"), [('":', 1), ("hello", 1), ("abcd" * 3, 3)])
def test_whatever_the_size_of_a_part(part, tokens):
    has(reply(CHAT, 0, 1, 11, part, tokens), output_tps=approx(50), speed_estimated=True)


def test_the_usage_bounds_an_estimate_that_is_far_off():
    has(reply(MESSAGES, 0, 1, 200, "abcdefgh", 4), output_tps=approx(50, rel=0.06), speed_estimated=True)


def test_a_long_call_needs_no_estimate():
    has(reply(MESSAGES, 0, 1, 500, "abcd" * 3, 3), output_tps=approx(50, rel=0.02), speed_estimated=False)


def test_nor_does_a_call_whose_tokens_all_came():
    has(reply(CHAT, 0, 1, 11, wrapper=0), output_tps=approx(50), speed_estimated=False)
