"""What gateways and routers add to a reply, or leave out of it."""

import pytest
from pytest import approx

from tests.support.replies import AWS, CHOICES, JSON, has, streamed, whole, with_usage
from tests.support.streams import (
    DONE,
    MESSAGES,
    RESPONSES,
    aws_frame,
    block_delta,
    chat,
    chat_end,
    chat_usage,
    measure,
    paced,
    sse,
    typed,
)
from tokentach.config.convert import BadSetting
from tokentach.config.routes import resolve_routes
from tokentach.config.schema import RouteSettings, Settings
from tokentach.wire.backend import backend_in
from tokentach.wire.rate_limits import remaining_shares


class TestCounts:
    @pytest.mark.parametrize(("writes", "expected"), [(41, 181), (40, 90)])
    def test_a_cache_larger_than_the_prompt_was_left_out_of_it(self, writes, expected):
        has(with_usage(cache_read_input_tokens=50, cache_creation_input_tokens=writes), input_tokens=expected)
        usage = {
            "input_tokens": 90,
            "input_tokens_details": {"cached_tokens": 50, "cache_write_tokens": writes},
        }
        has(whole({"status": "completed", "usage": usage}, RESPONSES), input_tokens=expected)

    @pytest.mark.parametrize(
        "name", ["cache_creation_input_tokens", "cached_write_tokens", "cache_creation_tokens"]
    )
    def test_the_cache_under_a_vendors_names(self, name):
        record = with_usage(prompt_tokens_details={"cached_tokens": 0, "cached_read_tokens": 20, name: 30})
        has(record, input_tokens=90, cached_input_tokens=20, cache_write_input_tokens=30)

    def test_ollamas_cached_count(self):
        reply = {"done": True, "prompt_eval_count": 90, "prompt_eval_cached_count": 80}
        has(whole(reply, "/api/generate"), input_tokens=90, cached_input_tokens=80)

    @pytest.mark.parametrize(("output", "expected"), [(None, None), (1, "none")])
    def test_only_usage_shows_that_there_was_no_reasoning(self, output, expected):
        has(streamed(chat("Hi") + chat_end(output)), reasoning=expected)


class TestEndings:
    @pytest.mark.parametrize(
        ("path", "text"),
        [(RESPONSES, typed("response.output_text.delta", delta="Hi")), (MESSAGES, block_delta(text="Hi"))],
    )
    def test_done_does_not_end_another_format(self, path, text):
        has(streamed(text + DONE, path), outcome="truncated")

    @pytest.mark.parametrize(
        ("native", "error"), [("network_error",) * 2, ("timeout",) * 2, ("end_turn", None)]
    )
    def test_a_native_finish_reason(self, native, error):
        reply = {"choices": [{"finish_reason": "stop", "native_finish_reason": native}]}
        for record in (whole(reply), streamed(sse(reply) + DONE)):
            has(record, outcome="provider_error" if error else "ok", error_type=error)


def anonymous(**delta):
    return sse({"choices": [{"delta": delta}]})


class TestSpeed:
    @pytest.mark.parametrize(
        "sign",
        [
            {"thinking_blocks": [{"thinking": "", "signature": "c2ln"}]},
            {"thinking_blocks": [{"type": "redacted_thinking", "data": "c2ln"}]},
            {"reasoning_opaque": "c2ln"},
            {"reasoning_details": [{"type": "reasoning.text", "signature": "c2ln"}]},
        ],
    )
    @pytest.mark.parametrize("count", [0, None])
    def test_a_signature_shows_hidden_reasoning(self, sign, count):
        reads = [(0.1, chat(**sign)), *paced(chat("word"), 51, 1, 0.02), (2, chat_end(90, reasoning=count))]
        has(measure(reads), reasoning="hidden", output_tokens=90, ttft_s=1, output_tps=approx(50))
        has(
            whole({"choices": [{"message": sign}], "usage": chat_usage(90, reasoning=count)}),
            reasoning="hidden",
        )

    def test_rejected_predictions_were_never_sent(self):
        usage = {"completion_tokens": 91, "completion_tokens_details": {"rejected_prediction_tokens": 40}}
        reads = [*paced(chat("word"), 51, 1, 0.02), (2, chat(finish="stop", usage=usage))]
        has(measure(reads), output_tokens=91, output_tps=approx(50), speed_estimated=False)

    @pytest.mark.parametrize("first", [chat("", role="assistant"), b""])
    def test_notices_while_a_model_loads_are_no_output(self, first):
        notices = paced(anonymous(reasoning_content="loading"), 9, 0.1, 0.1)
        reads = [*notices, (1.5, first), *paced(chat("word"), 51, 2, 0.02), (3, chat_end(51))]
        has(measure(reads), ttft_s=2, output_tps=approx(50), reasoning="none", chunks=51)

    @pytest.mark.parametrize("last", [anonymous(content="word"), anonymous(reasoning_content="word")])
    def test_reasoning_is_real_if_only_the_ending_has_an_id(self, last):
        reads = [*paced(anonymous(reasoning_content="word"), 50, 1, 0.02), (2, last), (2, chat_end(51))]
        has(measure(reads), ttft_s=1, output_tps=approx(50), reasoning="full")


class TestWhoServed:
    def test_a_prompt_router_names_the_model(self):
        arn = "arn:aws:bedrock:eu-west-1:111122223333:inference-profile/small"
        summary = {"usage": {"outputTokens": 1}, "trace": {"promptRouter": {"invokedModelId": arn}}}
        stream = streamed(aws_frame(summary, event_type="metadata"), "/model/r/converse-stream", headers=AWS)
        for record in (whole(summary, "/model/r/converse"), stream):
            has(record, response_model=arn, backend=None)

    def test_the_body(self):
        reply = {"provider": "Google AI Studio", "choices": CHOICES}
        has(whole(reply), backend="Google AI Studio")
        has(streamed(sse(reply)), backend="Google AI Studio")
        routing = {"gateway": {"routing": {"finalProvider": "fireworks"}}}
        has(streamed(chat("Hi", provider_metadata=routing)), backend="fireworks")
        for geo, expected in (("us", "us"), ("not_available", None)):
            has(whole({"usage": {"input_tokens": 1, "inference_geo": geo}}, MESSAGES), backend=expected)

    @pytest.mark.parametrize(
        "value", ["http://gpu-3.internal/v1", "10.0.0.7", "pod:8000", "aws 111122223333", "x" * 65]
    )
    def test_an_address_or_account_is_not_taken_by_default(self, value):
        assert backend_in({"x-portkey-provider": value}, None) is None
        has(whole({"provider": value, "choices": CHOICES}), backend=None)

    def test_the_routes_header_comes_first_and_loses_any_secret(self):
        headers = {"x-ms-region": "East US", "x-served-by": "http://me:key@10.0.0.7/v1?key=1"}
        assert backend_in(headers, None) == backend_in(headers, "x-absent") == "East US"
        assert backend_in(headers, "X-Served-By") == "http://10.0.0.7/v1"

    @pytest.mark.parametrize(("name", "cause"), [("Set-Cookie", "credential"), ("x-pod:", "colons")])
    def test_the_routes_header_is_checked(self, name, cause):
        settings = Settings(routes={"r": RouteSettings("http://localhost:1", backend_header=name)})
        with pytest.raises(BadSetting, match=cause):
            resolve_routes(settings, {})


@pytest.mark.parametrize("over", ["no", "yes"])
def test_a_soft_rate_limit_has_no_share_left(over):
    headers = {"x-ratelimit-limit-requests": "60", "x-ratelimit-remaining-requests": "0"}
    assert remaining_shares(headers) == {"requests": 0}
    assert remaining_shares(headers | {"x-ratelimit-over-limit": over}) is None


@pytest.mark.parametrize(("sign", "expected"), [({"x-compute-type": "1-a10g"}, 0.25), ({}, None)])
def test_only_tgis_queue_time_is_read(sign, expected):
    has(whole({"choices": CHOICES}, headers=JSON | sign | {"x-queue-time": "250"}), server_queue_s=expected)
