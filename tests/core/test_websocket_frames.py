"""Reading frames: seeded properties, what an unreadable frame costs, and memory over a long connection."""

import gc
import tracemalloc
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.json import encode

from tests.core.test_gemini_live import CALL, SETUP, TURN, spoken
from tests.core.test_properties import cuts, split, values
from tests.core.test_turns import ASK, answer, create, created, session, speech, text
from tests.support.streams import as_json
from tests.support.websocket_scripts import (
    CLIENT,
    DEFLATE,
    LIVE,
    REALTIME,
    RESPONSES,
    SERVER,
    Raw,
    Sender,
    live_audio,
    live_end,
    measure_script,
    realtime_end,
    repeated,
    response_end,
)
from tokentach.measure.turns.connection_reader import ConnectionReader
from tokentach.wire.websocket import MessageReader

extensions = st.sampled_from(
    ["", DEFLATE, "permessage-deflate; client_no_context_takeover; server_no_context_takeover"]
)
payloads = st.lists(
    st.binary(min_size=1, max_size=200) | st.sampled_from([b"ab" * 63, b"c" * 70_000]), max_size=6
)

SCRIPTS = {
    RESPONSES: [(1, CLIENT, create()), *answer("a", 2)[:3], answer("a", 2)[-1]],
    REALTIME: [
        session(),
        (1, CLIENT, ASK),
        (2, SERVER, created("a")),
        *speech("a", 3, 0.001, 0.1),
        (4, SERVER, realtime_end("a")),
    ],
    LIVE: [SETUP, (1, CLIENT, TURN), (2, SERVER, CALL), (3, CLIENT, {"toolResponse": {}}), *spoken(4)[-3:]],
}


def messages(data, positions, extensions, from_client, max_bytes=100_000):
    reader = MessageReader(extensions, max_bytes, from_client=from_client)
    return [message for _, part in split(data, positions) for message in reader.feed(part) if message != b""]


@given(payloads, extensions, st.booleans(), st.integers(), cuts)
def test_messages_come_out_as_they_went_in(sent, extensions, from_client, seed, positions):
    data = b"".join(map(Sender(from_client, extensions, Random(seed)).frames, sent))
    assert messages(data, positions, extensions, from_client) == sent


@given(payloads, extensions, st.booleans(), st.lists(st.tuples(st.integers(0), st.integers(0, 255))), cuts)
def test_damaged_frames_raise_nothing_and_read_alike_however_split(
    sent, extensions, from_client, edits, positions
):
    data = bytearray(b"".join(map(Sender(from_client, extensions, Random(0)).frames, [b"first", *sent])))
    for position, byte in edits:
        data[position % len(data)] = byte
    options = (extensions, from_client, 150)
    assert messages(bytes(data), positions, *options) == messages(bytes(data), [], *options)


@given(st.sampled_from(list(SCRIPTS)), st.data(), values)
def test_any_order_of_messages_and_any_value_in_them_finishes_every_turn_once(path, data, value):
    script = []
    for at, (_, side, message) in enumerate(
        data.draw(st.lists(st.sampled_from(SCRIPTS[path]), min_size=1, max_size=20))
    ):
        spoiled = data.draw(st.sampled_from([None, None, None, *message]))
        script.append((at, side, message | {spoiled: value} if spoiled else message))
    for record in measure_script(path, script).records:
        assert min(record.ttft_s or 0, record.duration_s or 0, record.first_audio_s or 0) >= 0
        encode(record)


def with_second_response(*inserted):
    first = answer("a", 2)
    return [(1, CLIENT, create()), *first[:5], *inserted, *first[5:], (4, CLIENT, create()), *answer("b", 5)]


@pytest.mark.parametrize(
    "message", [text() | {"pad": "x" * 9000}, b'{"type": oops'], ids=["too large", "not JSON"]
)
@pytest.mark.parametrize("random", [None, Random(1)], ids=["whole", "in fragments"])
def test_an_unreadable_message_costs_only_what_depends_on_it(message, random):
    script = with_second_response((2.13, SERVER, message))
    first, second = measure_script(RESPONSES, script, max_bytes=2000, random=random).records
    assert (first.outcome, first.ttft_s, first.output_tokens, first.speed_skipped) == (
        "ok",
        1,
        21,
        "unreadable",
    )
    assert (second.ttft_s, second.output_tps) == (1, 25)


def test_an_unreadable_request_leaves_its_response_without_a_start():
    script = [(1, CLIENT, create(pad="x" * 9000)), *answer("a", 2), (4, CLIENT, create()), *answer("b", 5)]
    first, second = measure_script(RESPONSES, script, max_bytes=2000).records
    assert (first.request_model, first.ttft_s, first.output_tps, second.ttft_s) == ("m-1", None, 25, 1)


def test_a_response_whose_last_event_is_unreadable_ends_when_the_next_begins():
    script = [
        (1, CLIENT, create()),
        *answer("a", 2)[:-1],
        (3, SERVER, b'{"' * 9000),
        (4, CLIENT, create()),
        *answer("b", 5),
    ]
    first, second = measure_script(RESPONSES, script, max_bytes=2000).records
    assert (first.outcome, first.duration_s, second.ttft_s) == ("unknown", None, 1)


def test_when_no_more_frames_can_be_read_nothing_is_called_a_failure_or_a_success():
    script = with_second_response((2.13, SERVER, Raw(b"\xff\xff")))
    [record], outcome, _ = measure_script(RESPONSES, script, extensions=DEFLATE, relayed="ok")
    assert (record.outcome, record.failure_reason, record.ttft_s, outcome) == ("unknown", None, 1, "ok")
    assert (record.duration_s, record.output_tokens) == (None, None)


@pytest.mark.parametrize("extensions", ["", DEFLATE])
@pytest.mark.parametrize("oversized", ["the message before", "the failure itself"])
def test_a_failure_is_seen_after_or_in_a_message_past_the_limit(extensions, oversized):
    failed = response_end("a", type="response.failed", status="failed")
    ending = [b"0" * 3_000_000, failed] if "before" in oversized else [failed | {"pad": "x" * 3_000_000}]
    script = [(1, CLIENT, create()), *answer("a", 2)[:5], *((3, SERVER, message) for message in ending)]
    [record] = measure_script(RESPONSES, script, extensions=extensions).records
    assert (record.outcome, record.ttft_s, record.duration_s) == ("provider_error", 1, 2)


def test_requests_that_are_never_answered_do_not_pile_up():
    assert len(measure_script(REALTIME, [(1, CLIENT, ASK)] * 1000).records) == 256


@pytest.mark.parametrize("path", SCRIPTS)
def test_memory_does_not_grow_with_the_number_of_responses(path):
    finished = iter(range(1000))
    reader = ConnectionReader(
        path, {"sec-websocket-extensions": DEFLATE}, 1 << 20, id, lambda _: next(finished), list
    )
    senders = {side: Sender(side, DEFLATE) for side in (CLIENT, SERVER)}

    def memory_after(rounds):
        for index in rounds:
            for at, side, message in SCRIPTS[path]:
                data = senders[side].frames(as_json(message | {"stream_id": f"lane {index}"}))
                list(reader.feed_in_steps([(10 * index + at, side, data)]))
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        growth = -memory_after(range(20)) + memory_after(range(20, 220))
    finally:
        tracemalloc.stop()
    assert next(finished) == 220
    assert growth < 8000


@pytest.mark.parametrize(
    ("delay", "audio_speed"),
    [({"lag_s": 0.001}, pytest.approx(2)), ({"lag_s": 0.5}, None), ({"slow_client": True}, None)],
)
def test_an_audio_speed_that_the_proxy_or_the_client_could_have_changed_is_unknown(delay, audio_speed):
    audio = repeated(live_audio(0.2), 10, 2, 0.1)
    [record] = measure_script(
        LIVE, [SETUP, (1, CLIENT, TURN), *audio, (3, SERVER, live_end())], **delay
    ).records
    assert record.audio_speed == audio_speed
