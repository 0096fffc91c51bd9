"""What a reply says beside its counts: cost, the server's timings and conditions. And the newer APIs."""

import pytest

from tests.support.replies import CHOICES, INTERACTIONS, JSON, has, streamed, whole
from tests.support.streams import (
    CHAT,
    MESSAGES,
    RESPONSES,
    anthropic_end,
    chat,
    chat_request,
    measure,
    sse,
    typed,
)
from tokentach.wire.endpoints import find_endpoint


class TestServerTimings:
    @pytest.mark.parametrize(
        ("fields", "queue_s"),
        [
            ({"usage": {"queue_time": 0.25, "prompt_time": 0.5}}, 0.25),
            ({"x_groq": {"usage": {"queue_time": -0.01, "prompt_time": 0.5}}}, None),
            ({"time_info": {"queue_time": 0, "prompt_time": 0.5}}, 0),
            ({"metrics": {"queue_time_ms": 250, "time_to_first_token_ms": 500}}, 0.25),
            ({"timings": {"prompt_ms": 500}}, None),
            (
                {
                    "perf_metrics": {
                        "tokenizer-queue-duration": 0.05,
                        "prefill-queue-duration": "0.2",
                        "prefill-duration": 0.5,
                    }
                },
                0.25,
            ),
        ],
        ids=["Groq", "Groq's own field", "Cerebras", "vLLM", "llama.cpp", "Fireworks"],
    )
    def test_in_the_chat_format(self, fields, queue_s):
        last = sse({"id": "c1", "model": "m-2026", "choices": [{"finish_reason": "stop"}]} | fields)
        for record in (whole({"choices": CHOICES} | fields), streamed(chat("Hi") + last)):
            has(record, server_queue_s=queue_s, server_prefill_s=0.5, server_load_s=None)

    def test_vllm_in_a_final_response(self):
        final = typed(
            "response.completed", response={"status": "completed", "metrics": {"queue_time_ms": 40}}
        )
        has(streamed(final, RESPONSES), server_queue_s=0.04)

    @pytest.mark.parametrize(
        ("value", "prefill_s"), [("0.5", 0.5), ("soon", None), ("nan", None), ("1e9", None)]
    )
    def test_fireworks_in_headers(self, value, prefill_s):
        headers = {"fireworks-prefill-queue-duration": "0.25", "fireworks-prefill-duration": value}
        has(
            whole({"choices": CHOICES}, headers=JSON | headers),
            server_queue_s=0.25,
            server_prefill_s=prefill_s,
        )

    def test_ollama_in_nanoseconds(self):
        reply = {"done": True, "load_duration": 3_000_000_000, "prompt_eval_duration": 500_000_000}
        has(
            whole(reply, "/api/chat"),
            outcome="ok",
            server_load_s=3,
            server_prefill_s=0.5,
            server_queue_s=None,
        )


class TestConditions:
    def test_anthropics_speed(self):
        usage = {"input_tokens": 1, "speed": "fast", "service_tier": "standard"}
        stream = typed("message_start", message={"usage": usage}) + anthropic_end(1)
        has(streamed(stream, MESSAGES), speed_mode="fast", service_tier="standard")

    def test_bedrocks_tier_and_latency_mode(self):
        headers = {
            "x-amzn-bedrock-service-tier": "flex",
            "x-amzn-bedrock-performanceconfig-latency": "optimized",
        }
        converse = {
            "stopReason": "end_turn",
            "serviceTier": {"type": "flex"},
            "performanceConfig": {"latency": "optimized"},
        }
        for record in (
            whole({"generation": "Hi"}, "/model/m/invoke", JSON | headers),
            whole(converse, "/model/m/converse"),
        ):
            has(record, service_tier="flex", speed_mode="optimized")

    @pytest.mark.parametrize(
        ("path", "in_body", "model"),
        [
            ("/openai/deployments/chat-eu/chat/completions", "gpt-3.5-turbo", "chat-eu"),
            ("/openai/deployments/chat-eu/chat/completions", "gpt-4o", "gpt-4o"),
            (CHAT, "gpt-3.5-turbo", "gpt-3.5-turbo"),
            ("/v1beta/models/e:embedContent", "models/e", "e"),
        ],
    )
    def test_which_name_is_the_model(self, path, in_body, model):
        has(whole({"choices": CHOICES}, path, request=chat_request(in_body)), request_model=model)


class TestNewerApis:
    @pytest.mark.parametrize(
        ("path", "reply", "dialect"),
        [
            (
                "/v1beta/models/e:embedContent",
                {"embedding": {"values": [1]}, "usageMetadata": {"promptTokenCount": 7}},
                "gemini",
            ),
            (
                "/v1/publishers/google/models/text-embedding-5:predict",
                {"predictions": [{"embeddings": {"statistics": {"token_count": count}}} for count in (3, 4)]},
                "gemini",
            ),
            ("/api/embed", {"embeddings": [[1]], "prompt_eval_count": 7}, "ollama"),
            (
                "/v2/embed",
                {"embeddings": {"float": [[1]]}, "meta": {"billed_units": {"input_tokens": 7}}},
                "cohere",
            ),
            ("/v1/embeddings", {"data": [{}], "usage": {"total_tokens": 7}}, "openai-embeddings"),
        ],
    )
    def test_embeddings(self, path, reply, dialect):
        record = whole(reply, path)
        has(
            record,
            operation="embeddings",
            dialect=dialect,
            outcome="ok",
            input_tokens=7,
            input_estimated=False,
        )

    def test_embeddings_without_a_count_have_an_estimate(self):
        request = {"requests": [{"model": "models/e", "content": {"parts": [{"text": "Eight ch"}]}}]}
        record = whole({"embeddings": [{"values": [1]}]}, "/models/e:batchEmbedContents", request=request)
        has(record, outcome="ok", request_model="e", input_tokens=2, input_estimated=True)

    @pytest.mark.parametrize(
        "path",
        [
            "/model/cohere.rerank-v3-5:0/invoke",
            "/model/amazon.nova-canvas-v1:0/invoke",
            "/models/imagen-4:predict",
            "/api/v1/apps/a/completion",
        ],
    )
    def test_paths_that_generate_no_text(self, path):
        assert find_endpoint("POST", path) is None

    @pytest.mark.parametrize(
        ("path", "reply"),
        [
            (RESPONSES, {"status": "queued", "background": True}),
            (INTERACTIONS, {"status": "in_progress"}),
            ("/model/arn%3Aaws%3Aprofile/invoke", {"results": [{"index": 0, "relevance_score": 0}]}),
            ("/model/arn%3Aaws%3Aprofile/invoke", {"images": ["AAAA"]}),
        ],
    )
    def test_replies_that_show_that_no_text_was_generated(self, path, reply):
        has(whole(reply, path), operation="other", outcome="ok", input_tokens=None, speed_skipped=None)

    def test_compaction_has_counts_and_no_answer(self):
        echo = {"type": "message", "content": [{"type": "input_text", "text": "Hello"}]}
        reply = {
            "object": "response.compaction",
            "output": [echo],
            "usage": {"input_tokens": 90, "output_tokens": 8},
        }
        has(whole(reply, "/v1/responses/compact"), operation="chat", output_tokens=8, answer_chars=0)

    @pytest.mark.parametrize("path", ["/completion", "/completions", "/infill"])
    def test_llamacpps_own_format(self, path):
        end = {"stop": True, "stop_type": "eos", "model": "smol", "tokens_predicted": 2}
        end["timings"] = {"prompt_n": 10, "cache_n": 20, "prompt_ms": 80}
        stream = sse({"content": "Hi", "stop": False}) + sse(end | {"content": ""})
        for record in (streamed(stream, path), whole(end | {"content": "Hi"}, path)):
            has(
                record,
                operation="text_completion",
                outcome="ok",
                finish_reasons=["eos"],
                response_model="smol",
                answer_chars=2,
            )
            has(record, input_tokens=30, cached_input_tokens=20, output_tokens=2, server_prefill_s=0.08)
            has(record, input_estimated=False, output_estimated=False)

    @pytest.mark.parametrize("path", ["/completion", "/completions"])
    def test_llamacpp_counts_each_choice_apart(self, path):
        ends = (
            sse({"index": index, "stop": True, "tokens_evaluated": 9, "tokens_predicted": 4})
            for index in (0, 1)
        )
        has(streamed(b"".join(ends), path), input_tokens=9, output_tokens=8)

    def test_gemini_interactions(self):
        usage = {"total_input_tokens": 12, "total_tool_use_tokens": 100, "total_cached_tokens": 8}
        usage |= {"total_output_tokens": 4, "total_thought_tokens": 30}
        head = {"id": "i", "model": "g", "status": "completed", "usage": usage}
        thought, text = {"type": "text", "text": "Hmm"}, {"type": "text", "text": "Hello"}
        deltas = [{"type": "thought_summary", "content": thought}, {"type": "google_search_call"}, text]
        deltas.append({"type": "arguments_delta", "arguments": '{"a"'})
        reads = [
            (at, sse({"event_type": "step.delta", "delta": delta})) for at, delta in enumerate(deltas, 1)
        ]
        stream = measure(
            [*reads, (5, sse({"event_type": "interaction.completed", "interaction": head}))], INTERACTIONS
        )
        has(stream, ttft_s=1, first_answer_s=3, chunks=3)
        steps = [
            {"type": "user_input", "content": [text]},
            {"type": "thought", "summary": [thought]},
            {"type": "model_output", "content": [text]},
        ]
        for record in (stream, whole(head | {"steps": steps}, INTERACTIONS)):
            has(record, outcome="ok", response_model="g", answer_chars=5, reasoning="summary")
            has(record, input_tokens=112, cached_input_tokens=8, output_tokens=34, reasoning_tokens=30)

    @pytest.mark.parametrize(
        ("event", "outcome"),
        [
            ({"event_type": "error"}, "provider_error"),
            ({"event_type": "interaction.completed", "interaction": {"status": "failed"}}, "provider_error"),
            (
                {"event_type": "interaction.completed", "interaction": {"status": "cancelled"}},
                "client_closed",
            ),
            ({"event_type": "interaction.created", "interaction": {"status": "in_progress"}}, "truncated"),
        ],
    )
    def test_how_an_interaction_ends(self, event, outcome):
        has(streamed(sse(event), INTERACTIONS), outcome=outcome)
