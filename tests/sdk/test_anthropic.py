import pytest

from tests.sdk.answer import (
    ANSWER,
    CACHED_TOKENS,
    HIDDEN_TOKENS,
    INPUT_TOKENS,
    MESSAGES,
    OUTPUT_TOKENS,
    THOUGHTS,
    assert_has,
    assert_streamed,
    assert_whole,
    whole,
)
from tests.sdk.replies import anthropic as replies

CALL = {"model": "claude-sea", "max_tokens": 1024, "messages": MESSAGES}
ANSWERED = {
    "operation": "chat",
    "dialect": "anthropic",
    "request_model": "claude-sea",
    "response_model": replies.SERVED_MODEL,
    "cached_input_tokens": CACHED_TOKENS,
    "cache_write_input_tokens": replies.CACHE_WRITE_TOKENS,
    "finish_reasons": ["end_turn"],
    "response_id": "msg_1",
}


@pytest.fixture
def anthropic():
    import anthropic

    return anthropic


@pytest.fixture
def client(anthropic, proxy, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", f"{proxy.url}/anthropic")
    with anthropic.Anthropic(api_key="dummy-key") as client:
        yield client


def test_message(client, provider, record):
    provider.will_send(replies.message(headers={"request-id": "req_1"}))
    assert client.messages.create(**CALL).content[0].text == ANSWER
    assert provider.request.target == "/v1/messages"
    assert provider.request.headers["Authorization"] == "Bearer dummy-key"
    assert_whole(record(), **ANSWERED, request_id="req_1")


@pytest.mark.parametrize("gzip", [False, True], ids=["plain", "gzip"])
def test_stream(client, provider, record, gzip):
    provider.will_send(replies.message_stream(gzip=gzip))
    with client.messages.stream(**CALL) as stream:
        assert provider.hear(stream.text_stream) == ANSWER
        assert stream.get_final_message().usage.output_tokens == OUTPUT_TOKENS
    assert_streamed(record(), **ANSWERED, speed_estimated=False)


def test_stream_leaves_summarised_thinking_out_of_the_speed(client, provider, record):
    provider.will_send(replies.thinking_stream(HIDDEN_TOKENS))
    stream = client.messages.create(**CALL, stream=True, thinking={"type": "adaptive"})
    deltas = (event.delta.to_dict() for event in stream if event.type == "content_block_delta")
    heard = provider.hear(delta.get("thinking") or delta.get("text") for delta in deltas)
    assert heard == "".join(THOUGHTS) + ANSWER
    thought = {"reasoning": "summary", "reasoning_tokens": HIDDEN_TOKENS}
    assert_streamed(record(), **ANSWERED, **thought, output_tokens=HIDDEN_TOKENS + OUTPUT_TOKENS)
    assert record()["ttft_s"] < record()["first_answer_s"]


def test_an_error_in_the_middle_of_a_stream(anthropic, client, provider, record):
    provider.will_send(replies.overloaded_midway())
    with (
        pytest.raises(anthropic.APIStatusError, match="Overloaded"),
        client.messages.stream(**CALL) as stream,
    ):
        provider.hear(stream.text_stream)
    assert_has(record(), status=200, outcome="provider_error", error_type="overloaded_error", output_tps=None)
    assert record()["ttft_s"] > 0


def test_counting_tokens_is_not_a_generation(client, provider, record):
    provider.will_send(whole({"input_tokens": INPUT_TOKENS}))
    assert client.messages.count_tokens(model="claude-sea", messages=MESSAGES).input_tokens == INPUT_TOKENS
    assert_has(record(), outcome="ok", operation="other", input_tokens=None)


def test_stream_on_vertex(anthropic, proxy, provider, record, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_VERTEX_BASE_URL", f"{proxy.url}/vertex/v1")
    provider.will_send(replies.message_stream())
    client = anthropic.AnthropicVertex(region="us-east5", project_id="acme", access_token="dummy-token")
    with client, client.messages.stream(**CALL | {"model": "claude-sea@20260101"}) as stream:
        assert provider.hear(stream.text_stream) == ANSWER
    model_path = "/v1/projects/acme/locations/us-east5/publishers/anthropic/models/claude-sea@20260101"
    assert provider.request.target == f"{model_path}:streamRawPredict"
    assert_streamed(record(), **ANSWERED | {"request_model": "claude-sea@20260101"})


def test_message_on_foundry(anthropic, proxy, provider, record, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_FOUNDRY_BASE_URL", f"{proxy.url}/azure/anthropic")
    provider.will_send(replies.message())
    with anthropic.AnthropicFoundry(api_key="dummy-key") as client:
        assert client.messages.create(**CALL).content[0].text == ANSWER
    assert provider.request.target == "/anthropic/v1/messages"
    assert_whole(record(), **ANSWERED, route="azure")
