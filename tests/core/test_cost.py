"""What a call cost. Prices are in millions here, so that a cost reads as a sum of tokens times prices."""

import pytest

from tests.support.replies import CHOICES, INTERACTIONS, has, streamed, whole
from tests.support.streams import (
    CHAT,
    MESSAGES,
    RESPONSES,
    block_delta,
    block_start,
    chat,
    chat_end,
    sse,
    typed,
)
from tests.support.websocket_scripts import REALTIME, SERVER, event, measure_script, sound
from tokentach.config.schema import Price

GEMINI = "/v1beta/models/m:generateContent"


def millions(**prices):
    return {name: price * 1e6 for name, price in prices.items()}


PRICE = millions(input=10, output=100, cache_read=1, cache_write=12)
AUDIO = millions(audio_input=50, audio_cache_read=2, audio_output=200)


def same_cost(body, stream, path, prices):
    """Every rule holds for a whole reply and for a stream."""
    options = {"prices": {"m": PRICE} if prices is None else prices}
    record = whole(body, path, **options)
    assert streamed(stream, path, **options).cost == record.cost
    return record


def chat_with(prices=None, tier=None, **usage):
    usage = {"prompt_tokens": 100, "completion_tokens": 2} | usage
    stream = chat("Hi", finish="stop") + sse({"choices": [], "usage": usage, "service_tier": tier})
    return same_cost({"choices": CHOICES, "usage": usage, "service_tier": tier}, stream, CHAT, prices)


def response_with(prices=None, output=(), **usage):
    body = {
        "status": "completed",
        "output": output,
        "usage": {"input_tokens": 100, "output_tokens": 2} | usage,
    }
    items = b"".join(typed("response.output_item.done", item=item) for item in output)
    text, end = typed("response.output_text.delta", delta="Hi"), typed("response.completed", response=body)
    same_cost(body, text + end, RESPONSES, prices)
    return same_cost(body, items + text + end, RESPONSES, prices)


def message_with(prices=None, blocks=(), stop=None, **usage):
    usage, stop = {"input_tokens": 100, "output_tokens": 2} | usage, stop or {"stop_reason": "end_turn"}
    totals = {name: value for name, value in usage.items() if name != "cache_creation"}
    stream = typed("message_start", message={"model": "m", "usage": usage})
    stream += b"".join(block_start(**block) for block in blocks)
    stream += typed("message_delta", delta=stop, usage=totals) + typed("message_stop")
    return same_cost({"model": "m", "content": blocks, "usage": usage, **stop}, stream, MESSAGES, prices)


class TestTokens:
    def test_each_kind_has_its_price_and_the_cache_defaults_to_the_input_price(self):
        details = {"prompt_tokens_details": {"cached_tokens": 60, "cache_write_tokens": 30}}
        assert chat_with(**details).cost == 100 + 60 + 360 + 200
        assert chat_with({"m": millions(input=10, output=100)}, **details).cost == 1200

    def test_embeddings_need_no_output_price(self):
        body = {"data": [[1]], "usage": {"prompt_tokens": 7}}
        assert whole(body, "/v1/embeddings", prices={"m": millions(input=1)}).cost == 7

    def test_cohere_bills_without_its_template(self):
        usage = {"tokens": {"input_tokens": 500, "output_tokens": 11}, "cached_tokens": 448}
        usage["billed_units"] = {"input_tokens": 8, "output_tokens": 9}
        record = whole({"finish_reason": "COMPLETE", "usage": usage}, "/v2/chat", prices={"m": PRICE})
        has(record, input_tokens=500, billed_input_tokens=8, cost=980)

    @pytest.mark.parametrize(("extra", "rate"), [({}, 20), (millions(cache_write_1h=15), 15)])
    def test_a_write_for_an_hour(self, extra, rate):
        usage = {"cache_creation_input_tokens": 30, "cache_creation": {"ephemeral_1h_input_tokens": 20}}
        prices, expected = {"m": PRICE | extra}, 1200 + 120 + 20 * rate
        assert message_with(prices, **usage).cost == expected
        assert chat_with(prices, prompt_tokens=130, **usage).cost == expected
        usage = {"inputTokens": 100, "outputTokens": 2, "cacheWriteInputTokens": 30}
        usage["cacheDetails"] = [{"ttl": "1h", "inputTokens": 20}, {"ttl": "5m", "inputTokens": 10}]
        assert whole({"usage": usage}, "/model/m/converse", prices=prices).cost == expected

    @pytest.mark.parametrize(("reads", "expected"), [(50, 1000 + 50 + 200), (51, 2000 + 102 + 300)])
    def test_a_long_prompt_raises_every_price(self, reads, expected):
        prices = {"m": PRICE | {"above": {"tokens": 150} | millions(input=20, output=150)}}
        assert message_with(prices, cache_read_input_tokens=reads).cost == expected

    @pytest.mark.parametrize(("total", "expected"), [(152, 2200 + 355), (157, 2200 + 405), (102, 1200)])
    def test_orchestration_is_billed_on_top_if_the_total_shows_it(self, total, expected):
        inputs = {"orchestration_input_tokens": 40, "orchestration_input_cached_tokens": 5}
        outputs = {"orchestration_output_tokens": 10}
        for record in (
            response_with(total_tokens=total, input_tokens_details=inputs, output_tokens_details=outputs),
            chat_with(total_tokens=total, prompt_tokens_details=inputs, completion_tokens_details=outputs),
        ):
            has(record, cost=expected, output_tokens=2, reasoning_tokens=None)

    def test_audio(self):
        prices = {"m": PRICE | AUDIO}
        details = {
            "prompt_tokens_details": {"audio_tokens": 40},
            "completion_tokens_details": {"audio_tokens": 1},
        }
        assert chat_with(prices, **details).cost == 600 + 2000 + 100 + 200
        assert chat_with(**details).cost is None
        assert chat_with(prices, prompt_tokens_details={"audio_tokens": 40, "cached_tokens": 9}).cost is None
        assert chat_with(prices, prompt_audio_seconds=4).cost is None

    def test_geminis_audio_and_images(self):
        prices = {"m": PRICE | AUDIO | millions(image_output=300)}
        usage = {"promptTokenCount": 100, "cachedContentTokenCount": 30, "candidatesTokenCount": 3}
        for name, modality, count in (("prompt", "AUDIO", 40), ("cache", 4, 10), ("candidates", "IMAGE", 2)):
            usage[f"{name}TokensDetails"] = [{"modality": modality, "tokenCount": count}]
        assert whole({"usageMetadata": usage}, GEMINI, prices=prices).cost == 400 + 20 + 1500 + 20 + 700
        usage = {"total_input_tokens": 9, "total_output_tokens": 1}
        usage["input_tokens_by_modality"] = [{"modality": "audio", "tokens": 8}]
        assert whole({"usage": usage}, INTERACTIONS, prices=prices).cost == 510

    @pytest.mark.parametrize(("writes", "expected"), [(0, 4.5), (5, 5.5)])
    def test_the_price_of_a_cache_miss(self, writes, expected):
        prices = {"m": PRICE | {"multipliers": {"flex": 0.5}}}
        assert chat_with(prices, "flex", cache_creation_input_tokens=writes).cache_miss_price == expected
        assert chat_with({"m": millions(input=1, output=1)}).cache_miss_price is None


class TestUnknown:
    def test_without_a_price(self):
        assert chat_with({"other": PRICE}).cost is None
        assert chat_with({"m": millions(input=10)}).cost is None

    def test_without_usage(self):
        has(streamed(chat("Hi") + chat_end(), prices={"m": PRICE}), input_estimated=True, cost=None)

    @pytest.mark.parametrize(
        "usage", [{"prompt_tokens": 0, "completion_tokens": 0}, {"completion_tokens": None}]
    )
    def test_with_a_usage_that_lacks_a_count(self, usage):
        assert chat_with(**usage).cost is None
        stored_prompt = {"model": "m", "previous_response_id": "r0"}
        stream = typed("response.output_text.delta", delta="Hi") + typed(
            "response.completed", response={"usage": usage}
        )
        assert streamed(stream, RESPONSES, request=stored_prompt, prices={"m": PRICE}).cost is None

    def test_with_media_that_the_usage_does_not_count(self):
        assert streamed(chat(images=[{}]) + chat_end(9), prices={"m": PRICE}).cost is None

    @pytest.mark.parametrize(("opening", "expected"), [(b"", 200), (block_start("thinking"), None)])
    def test_a_cut_stream_is_estimated_unless_it_reasoned_out_of_sight(self, opening, expected):
        stream = (
            typed("message_start", message={"usage": {"input_tokens": 10}})
            + opening
            + block_delta(text="word")
        )
        has(streamed(stream, MESSAGES, prices={"m": PRICE}), output_estimated=True, cost=expected)


@pytest.mark.parametrize("reply_with", [chat_with, response_with, message_with])
@pytest.mark.parametrize(
    ("usage", "expected"),
    [
        ({"cost": 0.25}, 0.25),
        ({"cost": 0}, 0),
        ({"cost": {"total_cost": 0.25}}, 0.25),
        ({"cost_in_usd_ticks": 2_500_000_000}, 0.25),
        ({"cost": 0.25, "cost_details": {"upstream_inference_cost": 5}, "is_byok": False}, 0.25),
        ({"cost": 0.25, "cost_details": {"upstream_inference_cost": 5}, "is_byok": True}, 5.25),
        ({"cost": -1}, None),
        ({"cost": "free"}, None),
    ],
)
def test_a_stated_cost_needs_no_prices_and_comes_before_them(reply_with, usage, expected):
    assert reply_with({}, **usage).cost == expected
    assert reply_with(**usage).cost == (1200 if expected is None else expected)


def test_a_spoken_response_on_a_websocket():
    cached = {"cached_tokens": 30, "audio_tokens": 40, "cached_tokens_details": {"audio_tokens": 10}}
    usage = {"input_tokens": 100, "output_tokens": 3, "input_token_details": cached}
    usage["output_token_details"] = {"audio_tokens": 2}
    script = [
        (0, SERVER, event("session.created", session={"model": "m"})),
        (1, SERVER, event("response.created", response={"id": "a"})),
        (2, SERVER, event("response.output_audio.delta", delta=sound(0.1), response_id="a")),
        (3, SERVER, event("response.done", response={"id": "a", "status": "completed", "usage": usage})),
    ]
    for prices, expected in ((PRICE, None), (PRICE | AUDIO, 400 + 20 + 1500 + 20 + 500)):
        [record] = measure_script(REALTIME, script, prices={"m": Price(**prices)}).records
        assert record.cost == expected


class TestFeesAndTiers:
    prices = {"m": PRICE | {"web_search": 7, "multipliers": {"flex": 0.5, "fast": 2}}}  # noqa: RUF012

    def test_searches_have_a_fee_that_no_multiplier_changes(self):
        searches = {"server_tool_use": {"web_search_requests": 3}}
        assert message_with(self.prices, speed="fast", service_tier="standard", **searches).cost == 2421
        assert message_with(**searches).cost is None

    def test_only_completed_searches_count(self):
        calls = [
            ("completed", "search"),
            ("completed", "open_page"),
            ("failed", "search"),
            ("completed", "search"),
        ]
        items = [{"type": "web_search_call", "status": end, "action": {"type": kind}} for end, kind in calls]
        assert response_with(self.prices, items).cost == 1214

    @pytest.mark.parametrize(("model", "expected"), [("gemini-2.5-pro", 1207), ("gemini-3-flash", 1214)])
    def test_geminis_grounding_is_a_search(self, model, expected):
        candidate = {"finishReason": "STOP", "groundingMetadata": {"webSearchQueries": ["a", "", "b", "a"]}}
        usage = {"promptTokenCount": 100, "candidatesTokenCount": 2}
        body = {"candidates": [candidate], "usageMetadata": usage, "modelVersion": model}
        assert same_cost(body, sse(body), GEMINI, self.prices).cost == expected
        assert same_cost(body, sse(body), GEMINI, None).cost is None

    def test_a_fee_that_no_price_covers_leaves_the_cost_unknown(self):
        assert response_with(self.prices, [{"type": "file_search_call", "status": "completed"}]).cost is None
        body = {"status": "completed", "usage": {"total_input_tokens": 100, "total_output_tokens": 2}}
        costs = [
            whole(body | {"steps": steps}, INTERACTIONS, prices=self.prices).cost
            for steps in ([], [{"type": "google_search_call"}])
        ]
        assert costs == [1200, None]

    @pytest.mark.parametrize(
        ("tier", "expected"), [("flex", 600), ("ON_DEMAND_FLEX", 600), ("default", 1200), ("priority", None)]
    )
    def test_the_tier_that_the_reply_names(self, tier, expected):
        assert chat_with(self.prices, tier).cost == expected


def iteration(type, model=None, output=1):
    return {"type": type, "model": model, "input_tokens": 10, "output_tokens": output}


class TestSeveralModels:
    prices = {"m": PRICE, "other": millions(input=1, output=3)}  # noqa: RUF012

    def test_compaction_and_an_advisor(self):
        iterations = [iteration("compaction"), iteration("advisor_message", "other"), iteration("message")]
        has(
            message_with(self.prices, iterations=iterations),
            cost=413,
            input_tokens=100,
            billed_input_tokens=30,
        )
        assert message_with(iterations=iterations).cost is None

    @pytest.mark.parametrize(
        ("category", "output", "expected"),
        [("bio", 0, 113), ("cyber", 0, 13), (None, 0, 13), ("cyber", 1, 213)],
    )
    def test_a_fallback(self, category, output, expected):
        blocks = [{"type": "fallback", "to": {"model": "other"}, "trigger": {"category": category}}]
        iterations = [iteration("message", "m-2026", output), iteration("fallback_message", "other")]
        has(message_with(self.prices, blocks, iterations=iterations), cost=expected, response_model="other")
        assert message_with(None, blocks, iterations=iterations).cost is None
        assert message_with(self.prices, blocks).cost is None

    @pytest.mark.parametrize(("category", "expected"), [("frontier_llm", 1000), ("cyber", 0)])
    def test_a_refusal_before_any_output(self, category, expected):
        stop = {"stop_reason": "refusal", "stop_details": {"category": category}}
        assert message_with(stop=stop, output_tokens=0).cost == expected
