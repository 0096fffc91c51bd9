"""Bodies that are large, or made to be costly: what is still read of them, and what that takes."""

import base64
import gzip
import json
import tracemalloc
import zlib
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.core.test_properties import cuts, split
from tests.support.streams import CHAT, RESPONSES, as_json, chat, chat_end, measure, sse, typed
from tests.support.websocket_scripts import CLIENT, SERVER, measure_script
from tokentach.measure.client_blocks import ClientBlocks
from tokentach.measure.meter import Meter
from tokentach.observe.backlog import Backlog
from tokentach.observe.http_call import HttpCall
from tokentach.observe.request_copy import InspectionBudget
from tokentach.observe.scheduler import Scheduler
from tokentach.wire.decoding import Unreadable
from tokentach.wire.encodings import Inflater
from tokentach.wire.endpoints import find_endpoint
from tokentach.wire.skimming import Skimmer

JSON = {"content-type": "application/json"}
FLOATS = [-0.0123456789, 1e-05] * 768
VECTORS = {"floats": FLOATS, "base64": base64.b64encode(bytes(range(256)) * 24).decode()}


def peak_mib(work):
    tracemalloc.start()
    try:
        return work(), tracemalloc.get_traced_memory()[1] >> 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("form", VECTORS)
def test_embeddings_keep_their_usage_without_keeping_their_vectors(form, indent):
    data = [{"embedding": VECTORS[form], "index": index} for index in range(20)]
    body = json.dumps({"data": data, "model": "e", "usage": {"prompt_tokens": 77}}, indent=indent).encode()
    reads = [(1, body[start : start + 7001]) for start in range(0, len(body), 7001)]
    record = measure(reads, "/v1/embeddings", headers=JSON, max_bytes=10_000)
    assert (record.outcome, record.response_model, record.input_tokens) == ("ok", "e", 77)
    assert not record.input_estimated


texts = st.text('a"\\[]1é', max_size=8)
skimmed_values = st.recursive(
    texts | texts.map(lambda text: text * 600) | st.sampled_from([[], [1, 2.5], FLOATS[:200], 7]),
    lambda inner: st.dictionaries(texts, inner, max_size=3),
    max_leaves=6,
)


def shortened(value):
    if isinstance(value, dict):
        return {key: shortened(item) for key, item in value.items()}
    return value if len(as_json(value)) < 256 else "-" if isinstance(value, str) else [0.0]


@given(skimmed_values, cuts)
def test_skimming_drops_only_what_is_long_however_it_is_split(value, positions):
    skimmer = Skimmer()
    kept = b"".join(skimmer.feed(part) for _, part in split(as_json({"a": value, "z": 1}), positions))
    assert json.loads(kept + skimmer.undecided) == {"a": shortened(value), "z": 1}


def test_an_event_past_the_limit_still_tells_how_the_stream_ended():
    response = {"status": "failed", "instructions": "x" * 50_000, "error": {"code": "server_error"}}
    reads = [
        (1, typed("response.output_text.delta", delta="a")),
        (2, typed("response.failed", response=response)),
    ]
    record = measure(reads, RESPONSES, max_bytes=2000)
    assert (record.outcome, record.error_type, record.ttft_s) == ("provider_error", "server_error", 1)


def test_a_whole_reply_past_the_limit_keeps_its_usage_and_claims_no_text():
    body = {"choices": [{"message": {"content": "x" * 50_000}}], "usage": {"completion_tokens": 9000}}
    record = measure([(1, as_json(body))], headers=JSON, max_bytes=2000)
    assert (record.outcome, record.output_tokens, record.answer_chars) == ("ok", 9000, None)


def test_a_flood_of_empty_gzip_members_is_given_up_early(monkeypatch):
    started, start = [], zlib.decompressobj
    monkeypatch.setattr(zlib, "decompressobj", lambda *options: started.append(1) or start(*options))
    with pytest.raises(Unreadable):
        list(Inflater("gzip", 16 << 20).slices([(0, gzip.compress(b"") * 150_000)]))
    assert len(started) < 5000


def test_a_member_for_each_event_is_no_flood():
    member = gzip.compress(chat("a"))
    slices = Inflater("gzip", 10_000).slices([(0, member * 5000)])
    assert b"".join(plain for _, plain in slices) == chat("a") * 5000


@pytest.mark.parametrize(
    "event",
    [
        lambda: b"data:a\n" * 570_000 + b"\n",
        lambda: b'data: {"choices":[{"token_ids":[%b1]}]}\n\n' % (b"1," * 2_000_000),
        lambda: sse({"choices": [{"delta": {"content": " a/" * 1_300_000 + "😀"}}]}),
    ],
    ids=["short lines", "small values", "wide text"],
)
def test_an_event_of_4_mb_takes_a_small_multiple_of_its_size(event):
    reads = [(1, chat("a")), (2, event()), (3, chat_end(5))]
    record, peak = peak_mib(lambda: measure(reads))
    assert (record.outcome, record.output_tokens) == ("ok", 5)
    assert peak < 36


def test_many_short_blocks_add_up_to_a_slow_client():
    blocks = ClientBlocks()
    for second in range(1000):
        blocks.note(second, True)
        blocks.note(second + 0.0001, False)
    assert (blocks.was_slow(0, 1000), blocks.was_slow(900, 1000)) == (True, False)


async def test_tiny_reads_count_for_the_memory_that_keeping_them_takes():
    meter = Meter(find_endpoint("POST", CHAT), 1 << 20)
    meter.begin_reply(200, {"content-type": "text/event-stream"})
    parts = SimpleNamespace(budget=InspectionBudget(50_000), scheduler=Scheduler(print))
    call = SimpleNamespace(_backlog=Backlog(meter, parts, 1 << 20), _started_at=0)
    for _ in range(1000):
        HttpCall.add_read(call, 1, b"\n")
    assert not meter.reading and len(call._backlog.reads) < 400


def test_a_large_request_of_broken_characters_keeps_its_model_in_little_memory():
    body = b'{"model":"m","n":"1","messages":[{"role":"user","content":"%b"}]}' % (b"\xff " * 4_000_000)
    meter = Meter(find_endpoint("POST", CHAT), 16 << 20)
    _, peak = peak_mib(lambda: meter.read_request(body))
    assert meter.request.model == "m" and peak < 24


@pytest.mark.parametrize(
    ("seconds_apart", "cost_s", "goes_on"), [(10, 0.01, True), (0.02, 0.01, False), (0.02, 0.0005, True)]
)
async def test_a_long_connection_regains_its_allowance_of_work(monkeypatch, seconds_apart, cost_s, goes_on):
    clock, stops = SimpleNamespace(now=0), []
    for name in ("perf_counter", "thread_time"):
        monkeypatch.setattr(f"tokentach.observe.backlog.{name}", lambda: clock.now)

    def costly_turn(reads):
        clock.now += cost_s
        yield

    parser = Mock(
        reading=True, buffered_bytes=0, feed_in_steps=costly_turn, stop_reading=lambda: stops.append(1)
    )
    scheduler = Mock(deadline=lambda: clock.now + 0.00005)
    backlog = Backlog(parser, SimpleNamespace(budget=InspectionBudget(1000), scheduler=scheduler), 1000)
    for _ in range(2000):
        clock.now += seconds_apart
        backlog.reads.append(b"turn")
        while not backlog.parse():
            pass
    assert (not stops) is goes_on


@pytest.mark.parametrize("transport", ["http", "websocket"])
def test_text_that_arrives_all_at_once_is_counted_and_not_kept(transport):
    delta = {"type": "response.output_text.delta", "delta": "word" * 50_000}
    if transport == "http":
        reads = [(1, sse(delta))] * 100
        record, peak = peak_mib(lambda: measure(reads, RESPONSES))
    else:
        script = [(0, CLIENT, {"type": "response.create"}), *[(1, SERVER, delta)] * 100]
        record, peak = peak_mib(lambda: measure_script(RESPONSES, script).records[0])
    assert record.output_tokens == 5_000_000 and peak < 5


def test_a_stream_whose_end_was_not_read_is_no_success_and_its_running_count_is_no_total():
    usage = {"promptTokenCount": 9, "candidatesTokenCount": 1}
    first = sse({"candidates": [{"content": {"parts": [{"text": "a"}]}}], "usageMetadata": usage})
    reads, prices = [(1, first), (2, b'data: {"error": oops\n\n')], {"m": {"input": 1, "output": 1}}
    record = measure(reads, "/v1/models/m:streamGenerateContent", prices=prices)
    assert (record.outcome, record.failure_reason, record.speed_skipped) == ("unknown", None, "unreadable")
    assert (record.ttft_s, record.output_tokens, record.cost) == (1, None, None)
