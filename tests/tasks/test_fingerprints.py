"""What a fingerprint and a session id hold, and what they never hold."""

import json

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.agents import DIALECTS, World, measure_call
from tests.support.streams import CHAT, as_json, chat_request
from tokentach.wire.fingerprint import fingerprint_request
from tokentach.wire.hashes import is_random
from tokentach.wire.steps import at_once

SESSION = "4b2a9c1e-77d0-4c55-9d1f-0a6e5c3b8f21"


@pytest.mark.parametrize(
    ("headers", "fields", "expected"),
    [
        ({"x-claude-code-session-id": SESSION}, {}, SESSION),
        ({"session-id": SESSION, "thread-id": "other"}, {}, SESSION),
        ({"baggage": "user=kim, gen_ai.conversation.id=a%20b;x=1"}, {}, "a b"),
        ({"x-session-id": "loses"}, {"session_id": SESSION}, SESSION),
        ({}, {"metadata": {"session_id": SESSION}}, SESSION),
        ({}, {"metadata": {"user_id": json.dumps({"device_id": "d", "session_id": SESSION})}}, SESSION),
        ({}, {"metadata": {"user_id": f"user_{'a' * 64}_account__session_{SESSION}"}}, SESSION),
        ({}, {"conversation": "conv_1"}, "conv_1"),
        ({}, {"metadata": {"user_id": "kim"}, "user": "kim", "prompt_cache_key": "shared"}, None),
        ({"x-task-id": "", "x-codex-installation-id": "i"}, {"session_id": 7}, None),
        ({"x-session-id": "s" * 257}, {}, None),
        ({}, {"session_id": "\x1b[2J"}, None),
    ],
)
def test_the_session_id(headers, fields, expected):
    record = measure_call(CHAT, headers, as_json(chat_request() | fields), 500, "text/plain", [])

    assert record.session_id == expected
    assert record.fingerprint.history


@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_fingerprint_stays_small_and_holds_no_content(dialect):
    agent = World(dialect).agent("CANARY", "CANARY " * 10_000)
    agent.system, agent.tools = "CANARY", ["CANARY"]
    for _ in range(12):
        agent.use_tool()

    written = msgspec.json.encode(agent.record.fingerprint)
    assert len(written) < 480
    assert b"CANARY" not in written


def test_an_id_that_could_be_guessed_is_not_taken_for_random():
    assert not any(
        map(
            is_random,
            ["call_0", "functions.get_weather:0", "call_1_search_the_web_now", "getWeatherForecast_1"],
        )
    )
    assert all(
        map(is_random, ["toolu_01Rt6TBSxrUmWa8iaEP7pZmE", "chatcmpl-tool-8f3a9c1d2e4b4f6a8b7c", SESSION])
    )


def test_claude_codes_billing_line_is_no_part_of_the_system_prompt():
    def system(token):
        blocks = [
            {"type": "text", "text": text} for text in (f"x-anthropic-billing-header: {token}", "Help.")
        ]
        return at_once(fingerprint_request(as_json(chat_request() | {"system": blocks}))).fingerprint.system

    assert system("cch=1") == system("cch=2") != ""


@pytest.mark.parametrize(
    "body",
    [
        b'{"messages": [' + b"{}," * 200_000 + b"{}]}",
        b'{"input": "x", "tools": [{' + b'"a":1,' * 500_000 + b'"a":1}]}',
        b'{"messages": 7}',
    ],
    ids=["many", "wide", "wrong"],
)
def test_a_body_past_the_limits_has_no_fingerprint_but_keeps_its_session(body):
    record = measure_call(CHAT, {"x-session-id": "s1"}, body, 500, "text/plain", [])

    assert (record.session_id, record.fingerprint) == ("s1", None)


def test_nesting_without_end_has_no_fingerprint():
    body = b'{"messages": [{"content": ' + b'{"content":' * 20_000 + b"null" + b"}" * 20_001 + b"]}"

    assert at_once(fingerprint_request(body)).fingerprint is None


_KEYS = [
    "role",
    "content",
    "parts",
    "text",
    "type",
    "id",
    "call_id",
    "tool_calls",
    "function",
    "functionCall",
]
_ANYTHING = st.recursive(
    st.sampled_from([None, 1, "", "assistant", "tool_use", "{"]),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from([*_KEYS, "arguments"]), inner)
    ),
    max_leaves=6,
)


@given(_ANYTHING, st.sampled_from(["content", "parts", "tool_calls", "function_call", "arguments"]))
def test_no_message_raises(value, field):
    messages = [{"role": "assistant", "call_id": "c", field: value}]
    fingerprint, _ = at_once(fingerprint_request(as_json({"messages": messages, "tools": value})))

    assert fingerprint is None or fingerprint.turns == 1
