import pytest

from tests.sdk.answer import (
    ANSWER,
    INPUT_TOKENS,
    MESSAGES,
    OUTPUT_TOKENS,
    QUESTION,
    THOUGHTS,
    assert_has,
    assert_streamed,
    assert_whole,
    encode,
    whole,
    words,
)
from tests.sdk.provider import Reply

END = {"done": True, "done_reason": "stop", "prompt_eval_count": INPUT_TOKENS, "eval_count": OUTPUT_TOKENS}
ANSWERED = {
    "dialect": "ollama",
    "request_model": "sea",
    "response_model": "sea:1b",
    "finish_reasons": ["stop"],
}


def line(**fields):
    return encode({"model": "sea:1b", "done": False} | fields) + b"\n"


def lines(*parts):
    return Reply(list(parts), "application/x-ndjson")


def message(content="", **fields):
    return {"role": "assistant", "content": content, **fields}


@pytest.fixture
def client(proxy, monkeypatch):
    import ollama

    monkeypatch.setenv("OLLAMA_HOST", f"{proxy.url}/ollama")
    return ollama.Client()


def test_chat(client, provider, record):
    provider.will_send(whole({"model": "sea:1b", "message": message(ANSWER)} | END))
    assert client.chat("sea", MESSAGES).message.content == ANSWER
    assert provider.request.target == "/api/chat"
    assert_whole(record(), **ANSWERED, operation="chat")


def test_chat_stream_counts_thinking_that_is_sent_in_full(client, provider, record):
    tokens = len(THOUGHTS) + OUTPUT_TOKENS
    thinking = words(lambda text: line(message=message(thinking=text)), THOUGHTS)
    answer = words(lambda text: line(message=message(text)))
    provider.will_send(lines(*thinking, *answer, line(message=message(), **END | {"eval_count": tokens})))
    stream = client.chat("sea", MESSAGES, stream=True, think=True)
    heard = provider.hear(part.message.thinking or part.message.content for part in stream)
    assert heard == "".join(THOUGHTS) + ANSWER
    assert_streamed(record(), tokens, **ANSWERED, output_tokens=tokens, reasoning="full")
    assert record()["ttft_s"] < record()["first_answer_s"]


def test_generate_stream(client, provider, record):
    provider.will_send(lines(*words(lambda text: line(response=text)), line(response="", **END)))
    assert provider.hear(part.response for part in client.generate("sea", QUESTION, stream=True)) == ANSWER
    assert provider.request.target == "/api/generate"
    assert_streamed(record(), **ANSWERED, operation="text_completion")


def test_an_error_in_the_middle_of_a_stream(client, provider, record):
    from ollama import ResponseError

    provider.will_send(lines(line(response="The"), encode({"error": "the runner stopped"}) + b"\n"))
    with pytest.raises(ResponseError, match="runner stopped"):
        list(client.generate("sea", QUESTION, stream=True))
    assert_has(record(), status=200, outcome="provider_error", output_tps=None)
    assert "runner" not in str(record())
