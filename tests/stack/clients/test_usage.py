"""Frameworks that ask for less once their base URL is not OpenAI's own, and what restores it."""

import json
from pathlib import Path

import pytest

from tests.sdk.answer import ANSWER, OUTPUT_TOKENS
from tests.sdk.replies import openai
from tests.support.injected_app import assert_counted, injected_app
from tests.support.upstream import SSE

SCRIPTS = Path(__file__).with_name("scripts")
COUNTED = {"text": ANSWER, "output_tokens": OUTPUT_TOKENS}

either_setting = pytest.mark.parametrize("request_usage", [False, True], ids=["plain", "request_usage"])


@pytest.fixture
def bodies():
    """The requests as the provider got them."""
    return []


@pytest.fixture
def app(tmp_path, upstream, bodies, request_usage):
    def like_openai(peer):
        peer.begin(200, SSE)
        bodies.append(body := json.loads(peer.body))
        if peer.first_line.startswith("POST /v1/responses "):
            parts = openai.response_stream().parts
        else:
            parts = openai.chat_stream(usage=body.get("stream_options", {}).get("include_usage")).parts
        for part in (*(parts[:3] if body["model"] == "cut-short" else parts), b""):
            peer.send_chunk(part)

    upstream.script = like_openai
    routes = {"openai": {"upstream": upstream.url, "request_usage": request_usage}}
    with injected_app(tmp_path, "--provider=openai", routes=routes) as app:
        yield app


def by_start(records):
    """An SDK goes on at `[DONE]`, so its next call can end before that stream has."""
    return sorted(records, key=lambda record: record["time"])


@either_setting
def test_langchain(app, python_frameworks, request_usage):
    options = [
        {},
        {"stream_usage": True},
        {"model": "cut-short"},
        {"model": "cut-short", "require_finish_signal": True},
    ]
    plain, remedy, cut, cut_and_checked = app.python(
        python_frameworks, SCRIPTS / "langchain_chat.py", *map(json.dumps, options)
    )
    assert plain == (COUNTED if request_usage else {"text": ANSWER, "output_tokens": None})
    assert remedy == COUNTED
    assert cut["text"] == "The sea"
    assert "finish" in cut_and_checked["error"]
    first, second, *_ = by_start(app.records(4))
    assert first["output_estimated"] is not request_usage
    assert_counted(second)


@either_setting
def test_the_agents_sdk(app, bodies, python_frameworks, request_usage):
    runs = [
        ("chat_completions", {}),
        ("chat_completions", {"include_usage": True}),
        ("responses", {}),
        ("responses", {"extra_args": {"prompt_cache_key": "talk-7"}}),
        ("chat_completions", {"extra_args": {"prompt_cache_key": "talk-7"}, "store": True}),
    ]
    plain, remedy, responses, *_ = app.python(
        python_frameworks, SCRIPTS / "agents_run.py", *map(json.dumps, runs)
    )
    assert plain == (COUNTED if request_usage else {"text": ANSWER, "output_tokens": 0})
    assert remedy == COUNTED
    assert responses["output_tokens"] == openai.HIDDEN_TOKENS + OUTPUT_TOKENS
    assert [body.get("prompt_cache_key") for body in bodies] == [None, None, None, "talk-7", "talk-7"]
    assert (bodies[0].get("store"), bodies[4]["store"]) == (None, True)
    assert "stream_options" not in bodies[2]
    estimated = [record["output_estimated"] for record in by_start(app.records(5))]
    assert estimated == [not request_usage, False, False, False, not request_usage]


@either_setting
def test_javascript_frameworks_keep_asking(app, bodies, node_frameworks):
    for script in ("langchain.mjs", "agents.mjs", "vercel.mjs"):
        assert app.node(node_frameworks, SCRIPTS / script, "openai") == COUNTED, script
    assert [body["stream_options"] for body in bodies] == [{"include_usage": True}] * 3
    for record in app.records(3):
        assert_counted(record, request_model="gpt-sea")
