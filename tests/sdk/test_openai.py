import pytest

from tests.sdk.answer import (
    ANSWER,
    CACHED_TOKENS,
    HIDDEN_TOKENS,
    INPUT_TOKENS,
    MESSAGES,
    OUTPUT_TOKENS,
    QUESTION,
    TOOL_ARGUMENTS,
    assert_has,
    assert_streamed,
    assert_whole,
    event_stream,
    whole,
    words,
)
from tests.sdk.provider import Word
from tests.sdk.replies import openai as replies

CHAT = {"model": "gpt-sea", "messages": MESSAGES}
WITH_USAGE = {"stream": True, "stream_options": {"include_usage": True}}
MODELS = {"request_model": "gpt-sea", "response_model": replies.SERVED_MODEL}
REASONED = {
    "dialect": "openai-responses",
    "output_tokens": HIDDEN_TOKENS + OUTPUT_TOKENS,
    "reasoning_tokens": HIDDEN_TOKENS,
    "cached_input_tokens": CACHED_TOKENS,
    "finish_reasons": ["completed"],
    "response_id": "resp_1",
}


@pytest.fixture
def openai():
    import openai

    return openai


@pytest.fixture
def client(openai, proxy, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", f"{proxy.url}/openai/v1")
    with openai.OpenAI(api_key="dummy-key") as client:
        yield client


@pytest.fixture
def azure(openai, proxy, monkeypatch):
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", f"{proxy.url}/azure")
    with openai.AzureOpenAI(api_key="dummy-key", api_version="2025-04-01-preview") as client:
        yield client


def texts(stream):
    return (choice.delta.content for chunk in stream for choice in chunk.choices)


def test_chat(client, provider, record):
    provider.will_send(replies.chat())
    completion = client.chat.completions.create(**CHAT)
    assert (completion.choices[0].message.content, completion._request_id) == (ANSWER, "req_1")
    assert provider.request.target == "/v1/chat/completions"
    assert provider.request.headers["Authorization"] == "Bearer dummy-key"
    assert_whole(
        record(),
        **MODELS,
        route="openai",
        operation="chat",
        dialect="openai-chat",
        cached_input_tokens=CACHED_TOKENS,
        finish_reasons=["stop"],
        service_tier="default",
        request_id="req_1",
        response_id="chatcmpl-1",
        tools=False,
    )


def test_chat_stream(client, provider, record):
    provider.will_send(replies.chat_stream())
    assert provider.hear(texts(client.chat.completions.create(**CHAT, **WITH_USAGE))) == ANSWER
    assert_streamed(record(), **MODELS, finish_reasons=["stop"], speed_estimated=False, reasoning="none")


def test_chat_stream_without_usage_is_marked_as_estimated(client, provider, record):
    provider.will_send(replies.chat_stream(usage=False))
    assert provider.hear(texts(client.chat.completions.create(**CHAT, stream=True))) == ANSWER
    assert provider.request.json() == CHAT | {"stream": True}
    assert_has(record(), outcome="ok", input_estimated=True, output_estimated=True, speed_estimated=True)
    assert record()["output_tokens"] == pytest.approx(OUTPUT_TOKENS, abs=2)


def test_tool_call_stream(client, provider, record):
    def call(**function):
        return replies.chunk(tool_calls=[{"index": 0, "id": "call_1", "function": function}])

    arguments = words(lambda text: call(arguments=text), TOOL_ARGUMENTS)
    ending = [replies.chunk("tool_calls"), replies.usage_chunk(), replies.DONE]
    provider.will_send(event_stream(call(name="look", arguments=""), *arguments, *ending))
    tools = [{"type": "function", "function": {"name": "look"}}]
    stream = client.chat.completions.create(**CHAT, **WITH_USAGE, tools=tools)
    calls = (call for chunk in stream for choice in chunk.choices for call in choice.delta.tool_calls or ())
    assert provider.hear(call.function.arguments for call in calls) == '{"bay":"north"}'
    assert_has(record(), outcome="ok", tools=True, finish_reasons=["tool_calls"], answer_chars=0)
    assert record()["ttft_s"] > 0


def test_a_stream_is_ok_when_the_sdk_hangs_up_at_its_end_marker(client, provider, record):
    """The SDK need not wait for the end of the HTTP body, which a provider may send later than `[DONE]`."""
    reply = replies.chat_stream()
    reply.parts[-1] = Word(replies.DONE)
    provider.will_send(reply)
    with client.chat.completions.with_streaming_response.create(**CHAT, **WITH_USAGE) as response:
        for line in response.iter_lines():
            if line == "data: [DONE]":
                break
            provider.hear([line] if '"delta": {"content"' in line else [])
    assert_streamed(record())


def test_a_cut_stream_is_an_error_in_the_sdk(openai, client, provider, record):
    import httpx2

    provider.will_send(event_stream(*replies.chat_stream().parts[:4], cut=True))
    with pytest.raises((openai.APIConnectionError, httpx2.RemoteProtocolError)):
        provider.hear(texts(client.chat.completions.create(**CHAT, stream=True)))
    assert_has(record(), outcome="truncated", answer_chars=len("The sea is"), speed_skipped="incomplete")
    assert record()["ttft_s"] > 0


def test_the_sdks_own_retry_is_marked(client, provider, records):
    provider.will_send(replies.rate_limited(), replies.chat())
    assert client.chat.completions.create(**CHAT).choices[0].message.content == ANSWER
    refused, retried = records(2)
    assert_has(refused, status=429, outcome="http_error", error_type="rate_limit_error", retry=False)
    assert_whole(retried, retry=True)


def test_the_sdk_prints_the_proxys_own_error(openai, proxy, record, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", f"{proxy.url}/v1")
    with openai.OpenAI(api_key="dummy-key") as client, pytest.raises(openai.NotFoundError, match="anthropic"):
        client.chat.completions.create(**CHAT)
    assert_has(record(), status=404, route=None)


def test_responses(client, provider, record):
    provider.will_send(replies.response())
    assert client.responses.create(model="gpt-sea", input=QUESTION).output_text == ANSWER
    assert provider.request.target == "/v1/responses"
    assert_whole(record(), **MODELS, **REASONED)


def test_responses_stream_leaves_hidden_reasoning_out_of_the_speed(client, provider, record):
    provider.will_send(replies.response_stream())
    with client.responses.stream(model="gpt-sea", input=QUESTION) as stream:
        assert provider.hear(getattr(event, "delta", None) for event in stream) == ANSWER
        assert stream.get_final_response().output_text == ANSWER
    assert_streamed(record(), **MODELS, **REASONED, reasoning="hidden", speed_estimated=False)


def test_legacy_completion_stream(client, provider, record):
    provider.will_send(replies.completion_stream())
    stream = client.completions.create(model="gpt-sea", prompt=QUESTION, **WITH_USAGE)
    assert provider.hear(chunk.choices[0].text for chunk in stream) == ANSWER
    assert_streamed(record(), operation="text_completion", dialect="openai-completions", **MODELS)


@pytest.mark.parametrize("route", ["client", "azure"])
def test_embeddings(route, request, provider, record):
    provider.will_send(replies.embeddings())
    result = request.getfixturevalue(route).embeddings.create(model="embed-sea", input=QUESTION)
    assert result.data[0].embedding == [0.5, -0.25]
    assert_has(
        record(),
        outcome="ok",
        operation="embeddings",
        request_model="embed-sea",
        input_tokens=INPUT_TOKENS,
        output_tokens=None,
        e2e_tps=None,
    )


def test_a_file_upload_is_relayed_and_not_measured(client, provider, record):
    content = bytes(range(256)) * 8192
    provider.will_send(whole({"id": "file-1", "object": "file", "bytes": len(content)}))
    assert client.files.create(file=("data.bin", content), purpose="batch").id == "file-1"
    assert content in provider.request.body
    assert_has(record(), outcome="ok", operation="other", input_tokens=None, output_tokens=None)


def test_azure_chat_stream(azure, provider, record):
    provider.will_send(replies.azure_chat_stream())
    assert provider.hear(texts(azure.chat.completions.create(**CHAT, **WITH_USAGE))) == ANSWER
    target = "/openai/deployments/gpt-sea/chat/completions?api-version=2025-04-01-preview"
    assert (provider.request.target, provider.request.headers["api-key"]) == (target, "dummy-key")
    assert_streamed(record(), **MODELS, route="azure", dialect="openai-chat", response_id="chatcmpl-1")


def test_azure_responses(azure, provider, record):
    provider.will_send(replies.response())
    assert azure.responses.create(model="gpt-sea", input=QUESTION).output_text == ANSWER
    assert provider.request.target == "/openai/responses?api-version=2025-04-01-preview"
    assert_whole(record(), **MODELS, **REASONED)
