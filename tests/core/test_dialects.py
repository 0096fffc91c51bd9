"""A small fixture of our own for each dialect, streamed and not. All give the same answer and counts."""

import json
from typing import NamedTuple

import pytest

from tests.support.streams import (
    DONE,
    anthropic_end,
    as_json,
    aws_frame,
    block_delta,
    block_start,
    chat,
    chat_end,
    chat_usage,
    invoke_chunk,
    measure,
    paced,
    split_bytewise,
    sse,
    typed,
)
from tokentach.wire.endpoints import find_endpoint

ANSWER = 'Olá "}\\ 🌍'
SSE, JSON, AWS = "text/event-stream", "application/json", "application/vnd.amazon.eventstream"


class Fixture(NamedTuple):
    path: str
    content_type: str
    opening: bytes
    content: bytes
    ending: bytes
    failure: bytes
    whole: dict


def gemini(parts, **more):
    return {"candidates": [{"content": {"parts": parts}, **more}], "usageMetadata": GEMINI_USAGE}


GEMINI_USAGE = {"promptTokenCount": 7, "toolUsePromptTokenCount": 3, "candidatesTokenCount": 5}
GEMINI_WHOLE = gemini([{"text": ANSWER}], finishReason="STOP")
RESPONSE = {"status": "completed", "usage": {"input_tokens": 10, "output_tokens": 5}}
ANTHROPIC_USAGE = {"input_tokens": 1, "cache_read_input_tokens": 6, "cache_creation_input_tokens": 3}
BEDROCK_USAGE = {"inputTokens": 4, "cacheReadInputTokens": 6, "outputTokens": 5}
INVOKE_METRICS = {"amazon-bedrock-invocationMetrics": {"inputTokenCount": 10, "outputTokenCount": 5}}
OLLAMA_END = {"done": True, "done_reason": "stop", "prompt_eval_count": 10, "eval_count": 5}
COHERE_END = {"finish_reason": "COMPLETE", "usage": {"tokens": {"input_tokens": 10.0, "output_tokens": 5.0}}}
ERROR = {"error": {"type": "overloaded", "message": "Try later"}}
AWS_ERROR = aws_frame({"message": "Slow down"}, message_type="exception", exception_type="overloaded")

FIXTURES = {
    "openai-chat": Fixture(
        "/openai/deployments/d/chat/completions",
        SSE,
        chat("", role="assistant"),
        chat(ANSWER),
        chat_end(5),
        sse(ERROR),
        {"choices": [{"message": {"content": ANSWER}, "finish_reason": "stop"}], "usage": chat_usage(5)},
    ),
    "openai-completions": Fixture(
        "/v1/completions",
        SSE,
        sse({"choices": [{"text": ""}]}),
        sse({"choices": [{"text": ANSWER}]}),
        sse({"choices": [{"text": "", "finish_reason": "stop"}], "usage": chat_usage(5)}),
        sse(ERROR),
        {"choices": [{"text": ANSWER, "finish_reason": "stop"}], "usage": chat_usage(5)},
    ),
    "openai-responses": Fixture(
        "/v1/responses",
        SSE,
        typed("response.created", response={"status": "in_progress"}) + typed("keepalive"),
        typed("response.output_text.delta", delta=ANSWER),
        typed("response.output_text.done", text=ANSWER) + typed("response.completed", response=RESPONSE),
        typed("error", code="overloaded", message="Try later"),
        RESPONSE | {"output": [{"type": "message", "content": [{"type": "output_text", "text": ANSWER}]}]},
    ),
    "anthropic": Fixture(
        "/v1/projects/p/locations/l/publishers/anthropic/models/m:rawPredict",
        SSE,
        typed("message_start", message={"usage": ANTHROPIC_USAGE})
        + block_start("text", text="")
        + typed("ping"),
        block_delta(text=ANSWER),
        anthropic_end(5),
        typed("error", **ERROR),
        {
            "content": [{"type": "text", "text": ANSWER}],
            "stop_reason": "end_turn",
            "usage": ANTHROPIC_USAGE | {"output_tokens": 5},
        },
    ),
    "gemini sse": Fixture(
        "/v1beta/models/m:streamGenerateContent",
        SSE,
        sse(gemini([{"thoughtSignature": "opaque"}])),
        sse(gemini([{"text": ANSWER}])).replace(b"\n", b"\r\n"),
        sse(gemini([], finishReason="STOP")),
        sse(ERROR),
        GEMINI_WHOLE,
    ),
    "gemini array": Fixture(
        "/v1beta/models/m:streamGenerateContent",
        JSON,
        b"[",
        as_json(gemini([{"text": ANSWER}])),
        b",\r\n%b]" % as_json(gemini([], finishReason=1)),
        b",%b]" % as_json(ERROR),
        GEMINI_WHOLE,
    ),
    "bedrock converse": Fixture(
        "/model/m/converse-stream",
        AWS,
        aws_frame({"role": "assistant"}, event_type="messageStart"),
        aws_frame({"delta": {"text": ANSWER}}, event_type="contentBlockDelta"),
        aws_frame({"stopReason": "end_turn"}, event_type="messageStop")
        + aws_frame({"usage": BEDROCK_USAGE}, event_type="metadata"),
        AWS_ERROR,
        {
            "output": {"message": {"content": [{"text": ANSWER}]}},
            "stopReason": "end_turn",
            "usage": BEDROCK_USAGE,
        },
    ),
    "bedrock invoke": Fixture(
        "/model/m/invoke-with-response-stream",
        AWS,
        invoke_chunk({"generation": ""}),
        invoke_chunk({"generation": ANSWER}),
        invoke_chunk({"stop_reason": "stop"} | INVOKE_METRICS),
        AWS_ERROR,
        {"generation": ANSWER, "prompt_token_count": 10, "generation_token_count": 5, "stop_reason": "stop"},
    ),
    "ollama": Fixture(
        "/api/chat",
        "application/x-ndjson",
        b'{"message":{"content":""}}\n',
        as_json({"message": {"content": ANSWER}}) + b"\n",
        as_json(OLLAMA_END) + b"\n",
        as_json(ERROR) + b"\n",
        {"message": {"content": ANSWER}} | OLLAMA_END,
    ),
    "cohere": Fixture(
        "/v2/chat",
        SSE,
        typed("message-start", delta={"message": {"content": [], "tool_calls": []}}),
        typed("content-delta", delta={"message": {"content": {"text": ANSWER}}}),
        typed("message-end", delta=COHERE_END) + DONE,
        typed("message-end", delta={"finish_reason": "ERROR"} | ERROR),
        {"message": {"content": [{"text": ANSWER}]}} | COHERE_END,
    ),
}

each_dialect = pytest.mark.parametrize("name", FIXTURES)


def measure_stream(name, ending):
    fixture = FIXTURES[name]
    reads = [(0.5, fixture.opening), (1, fixture.content), (2, ending)]
    record = measure(reads, fixture.path, headers={"content-type": fixture.content_type})
    assert (
        measure(split_bytewise(reads), fixture.path, headers={"content-type": fixture.content_type}) == record
        or not ending
    )
    return record


def check_counts(record, name):
    assert (record.outcome, record.dialect) == ("ok", name.split()[0])
    assert (record.input_tokens, record.output_tokens, record.answer_chars) == (10, 5, len(ANSWER))
    assert len(record.finish_reasons) == 1
    assert not (record.input_estimated or record.output_estimated)


@each_dialect
def test_a_stream(name):
    record = measure_stream(name, FIXTURES[name].ending)
    check_counts(record, name)
    assert (record.stream, record.ttft_s) == (True, 1)


@each_dialect
def test_a_whole_reply(name):
    record = measure(
        [(1, as_json(FIXTURES[name].whole))], FIXTURES[name].path, headers={"content-type": JSON}
    )
    check_counts(record, name)
    assert (record.stream, record.ttft_s) == (False, None)


@each_dialect
def test_a_clean_end_without_the_dialects_ending_is_truncated(name):
    assert measure_stream(name, b"").outcome == "truncated"


@each_dialect
def test_an_error_event_under_status_200(name):
    record = measure_stream(name, FIXTURES[name].failure)
    assert (record.outcome, record.error_type, record.ttft_s) == ("provider_error", "overloaded", 1)


def test_embeddings_have_input_and_nothing_about_speed():
    body = as_json({"data": [{"embedding": [0.1, 0.2]}], "model": "e", "usage": {"total_tokens": 8}})
    record = measure([(1, body)], "/v1/embeddings", headers={"content-type": JSON})
    assert (record.operation, record.input_tokens, record.output_tokens) == ("embeddings", 8, None)
    assert (record.speed_skipped, record.answer_chars, record.e2e_tps) == (None, None, None)


def test_reasoning_that_only_the_total_shows_to_be_extra_is_added_to_the_output():
    usage = chat_usage(2, input=213, reasoning=198)
    outputs = [
        measure([(1, chat("a", usage=usage | {"total_tokens": total}) + DONE)]).output_tokens
        for total in (413, 215)
    ]
    assert outputs == [200, 2]


def test_bedrock_counts_that_are_only_in_headers():
    counts = {"input": "4", "cache-read-input": "6", "output": "5"}
    headers = {f"x-amzn-bedrock-{name}-token-count": count for name, count in counts.items()}
    record = measure([(1, b'{"completion":"Hi"}')], "/model/m/invoke", headers=headers)
    assert (record.input_tokens, record.cached_input_tokens, record.output_tokens) == (10, 6, 5)


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("/chat/completions", ("openai-chat", "chat", None)),
        ("/openai/deployments/my-gpt/completions", ("openai-completions", "text_completion", "my-gpt")),
        ("/openai/v1/responses", ("openai-responses", "chat", None)),
        ("/v1beta/models/gemini-x%3AgenerateContent", ("gemini", "generate_content", "gemini-x")),
        ("/v1beta/models/gemini-x%3agenerateContent", ("gemini", "generate_content", "gemini-x")),
        ("/model/arn%3Aaws%3Ax%2Fy/converse", ("bedrock", "chat", "arn:aws:x/y")),
        (
            "/model/amazon.titan-embed-text-v2:0/invoke",
            ("bedrock", "embeddings", "amazon.titan-embed-text-v2:0"),
        ),
        ("/api/generate", ("ollama", "text_completion", None)),
        ("/v1/messages/count_tokens", None),
        ("/v1/threads/t1/messages", None),
        ("/v1/publishers/anthropic/models/count-tokens:rawPredict", None),
        ("/v1/responses/r1/cancel", None),
        ("/v1beta/models/m:countTokens", None),
    ],
)
def test_the_path_decides_the_dialect(path, expected):
    endpoint = find_endpoint("POST", path)
    assert (endpoint and (endpoint.dialect.name, endpoint.operation, endpoint.model)) == expected
    assert find_endpoint("GET", path) is None


def test_llama_cpps_timings_stand_in_for_usage_as_a_marked_estimate():
    def finish(index):
        timings = {"cache_n": 30, "prompt_n": 7, "predicted_n": 9}
        return sse({"choices": [{"index": index, "finish_reason": "stop"}], "timings": timings})

    record = measure([(1, chat("Hello there!") + finish(0) + DONE)])
    assert (record.input_tokens, record.cached_input_tokens, record.output_tokens) == (37, 30, 9)
    assert record.input_estimated and record.output_estimated
    two_choices = chat("Hello there!" * 4) + chat("Hello there!" * 4, index=1) + finish(0) + finish(1)
    assert measure([(1, two_choices)]).output_tokens == 24


@pytest.mark.parametrize("content_type", [JSON, SSE, "text/plain", ""])
def test_ollamas_first_line_shows_whether_a_mislabelled_reply_is_a_stream(content_type):
    def read(reads):
        record = measure(reads, "/api/chat", headers={"content-type": content_type})
        assert measure(split_bytewise(reads), "/api/chat", headers={"content-type": content_type}) == record
        return record

    line = as_json({"message": {"content": " tok"}, "done": False}) + b"\n"
    record = read([*paced(line, 41, 1, 0.025), (2, as_json(OLLAMA_END | {"eval_count": 41}))])
    assert (record.outcome, record.stream, record.ttft_s, record.output_tps) == ("ok", True, 1, 40)
    whole = FIXTURES["ollama"].whole
    for body in (as_json(whole) + b"\n", json.dumps(whole, indent=2).encode()):
        record = read([(1, body)])
        check_counts(record, "ollama")
        assert not record.stream


@pytest.mark.parametrize("kind", ["shell_call_command", "apply_patch_call_operation_diff"])
def test_the_commands_and_patches_of_a_responses_stream_are_content(kind):
    end = typed("response.completed", response=RESPONSE | {"usage": {"output_tokens": 41}})
    reads = [*paced(typed(f"response.{kind}.delta", delta=" tok"), 41, 1, 0.025), (2, end)]
    record = measure(reads, "/v1/responses")
    assert (record.ttft_s, record.output_tps, record.answer_chars) == (1, 40, 0)


def test_an_anthropic_message_that_is_whole_in_its_first_event():
    call = {"type": "tool_use", "name": "roll", "input": {"sides": 6}}
    message = {"content": [call], "stop_reason": "tool_use", "usage": {"input_tokens": 9, "output_tokens": 7}}
    record = measure([(1, typed("message_start", message=message) + typed("message_stop"))], "/v1/messages")
    assert (record.ttft_s, record.finish_reasons) == (1, ["tool_use"])
    assert (record.output_tokens, record.output_estimated) == (7, False)


def test_anthropics_handover_to_a_fallback_model_is_a_pause():
    text = block_delta(text=" tok")
    reads = [*paced(text, 21, 1, 0.025), (2, block_start("fallback")), *paced(text, 21, 7, 0.025)]
    record = measure([*reads, (8, anthropic_end(42))], "/v1/messages")
    assert (record.output_tps, record.longest_stall_s) == (40, 0.025)


def test_bedrock_text_that_has_citations_is_part_of_the_answer():
    cited = {"content": [{"text": "is blue"}], "citations": [{"sourceContent": [{"text": "A source"}]}]}
    body = {"output": {"message": {"content": [{"text": "It "}, {"citationsContent": cited}]}}}
    assert measure([(1, as_json(body))], "/model/m/converse", headers={}).answer_chars == 10


def test_a_bedrock_image_has_a_ttft():
    image = aws_frame({"delta": {"image": {"source": {"bytes": "AAAA"}}}}, event_type="contentBlockDelta")
    assert measure([(1, image)], "/model/m/converse-stream", headers={"content-type": AWS}).ttft_s == 1


@pytest.mark.parametrize(
    "choice", [{"delta": {"content": " tok"}}, {"message": {"content": " tok"}}, {"text": " tok"}]
)
def test_each_spelling_of_a_choice_in_an_invoke_stream(choice):
    metrics = {"amazon-bedrock-invocationMetrics": {"outputTokenCount": 41}}
    end = invoke_chunk({"choices": [{"stop_reason": "length"}]} | metrics)
    reads = [*paced(invoke_chunk({"choices": [choice]}), 41, 1, 0.025), (2, end)]
    record = measure(reads, "/model/m/invoke-with-response-stream", headers={"content-type": AWS})
    assert (record.ttft_s, record.output_tps, record.finish_reasons) == (1, 40, ["length"])
