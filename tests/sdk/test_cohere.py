import pytest

from tests.sdk.answer import (
    ANSWER,
    INPUT_TOKENS,
    MESSAGES,
    OUTPUT_TOKENS,
    assert_streamed,
    assert_whole,
    event_stream,
    typed_event,
    whole,
    words,
)

CALL = {"model": "command-sea", "messages": MESSAGES}
END = {
    "finish_reason": "COMPLETE",
    "usage": {
        "billed_units": {"input_tokens": 7, "output_tokens": 6},
        "tokens": {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS},
    },
}
ANSWERED = {
    "operation": "chat",
    "dialect": "cohere",
    "request_model": "command-sea",
    "response_model": None,
    "finish_reasons": ["COMPLETE"],
}


@pytest.fixture
def client(proxy, monkeypatch):
    monkeypatch.setenv("CO_API_URL", f"{proxy.url}/cohere")
    import cohere  # only now: it reads the variable as it is imported

    return cohere.ClientV2(api_key="dummy-key")


def test_chat(client, provider, record):
    message = {"role": "assistant", "content": [{"type": "text", "text": ANSWER}]}
    provider.will_send(whole({"id": "co-1", "message": message} | END))
    assert client.chat(**CALL).message.content[0].text == ANSWER
    assert provider.request.target == "/v2/chat"
    assert provider.request.headers["Authorization"] == "Bearer dummy-key"
    assert_whole(record(), **ANSWERED)


def test_chat_stream(client, provider, record):
    def content(kind, **fields):
        return typed_event(kind, index=0, delta={"message": {"content": fields}})

    provider.will_send(
        event_stream(
            typed_event("message-start", id="co-1", delta={"message": {"role": "assistant", "content": []}}),
            content("content-start", type="text", text=""),
            *words(lambda text: content("content-delta", text=text)),
            typed_event("content-end", index=0),
            typed_event("message-end", delta=END),
            b"data: [DONE]\n\n",
        )
    )
    deltas = (event.delta for event in client.chat_stream(**CALL) if event.type == "content-delta")
    assert provider.hear(delta.message.content.text for delta in deltas) == ANSWER
    assert_streamed(record(), **ANSWERED)
