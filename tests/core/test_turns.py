"""Scripted WebSocket connections give the defined figures, however their frames are cut and compressed."""

import json

import pytest

from tests.support.corpus import each_field_case
from tests.support.websocket_scripts import (
    CLIENT,
    LIVE,
    REALTIME,
    RESPONSES,
    SERVER,
    Close,
    check,
    event,
    in_order,
    measure_script,
    realtime_end,
    repeated,
    response_end,
    sound,
)


def create(lane=None, **fields):
    return event("response.create", model="m", input="Say something", stream_id=lane, **fields)


def created(id, lane=None):
    return event("response.created", response={"id": id}, stream_id=lane)


def text(lane=None, response_id=None):
    return event("response.output_text.delta", delta=" word", stream_id=lane, response_id=response_id)


def answer(id, start, gap=0.04, lane=None):
    end = (start + 20 * gap + 0.1, SERVER, response_end(id, lane=lane))
    return [(start - 0.1, SERVER, created(id, lane)), *repeated(text(lane), 21, start, gap), end]


class TestResponses:
    def test_each_response_has_the_figures_that_it_would_have_over_http(self):
        script = [
            (10, CLIENT, create()),
            *answer("a", 10.5),
            (20, CLIENT, create()),
            *answer("b", 20.3, 0.02),
        ]
        first = {"time": "10", "transport": "websocket", "operation": "chat", "dialect": "openai-responses"}
        first |= {"request_model": "m", "response_model": "m-1", "request_stream": True, "stream": True}
        first |= {"status": 101, "outcome": "ok", "input_tokens": 9, "output_tokens": 21, "answer_chars": 105}
        first |= {"first_byte_s": 0.4, "ttft_s": 0.5, "duration_s": 1.4, "output_tps": 25, "e2e_tps": 15}
        check(
            RESPONSES, script, first, {"response_id": "b", "ttft_s": 0.3, "output_tps": 50, "audio_s": None}
        )

    def test_lanes_run_side_by_side_and_each_in_order(self):
        requests = [(1, CLIENT, create("x")), (1.1, CLIENT, create("y")), (1.2, CLIENT, create("x"))]
        answers = [*answer("x1", 2, lane="x"), *answer("y1", 1.9, 0.02, "y"), *answer("x2", 4, lane="x")]
        check(
            RESPONSES,
            in_order(*requests, *answers),
            {"response_id": "y1", "ttft_s": 0.8, "output_tps": 50},
            {"response_id": "x1", "ttft_s": 1, "output_tps": 25},
            {"response_id": "x2", "ttft_s": 2.8},
        )

    def test_a_steered_response_is_no_failure_and_its_successor_takes_no_other_requests_start(self):
        steered = response_end(
            "a", 1, "response.incomplete", "incomplete", incomplete_details={"reason": "steered"}
        )
        script = [(1, CLIENT, create()), (1.1, SERVER, created("a")), (1.2, CLIENT, create())]
        script += [(1.3, SERVER, steered), *answer("b", 2), *answer("c", 4)]
        unmarked = {
            "outcome": "ok",
            "request_model": "m",
            "ttft_s": None,
            "duration_s": None,
            "output_tps": 25,
        }
        check(RESPONSES, script, {"outcome": "client_closed"}, unmarked, {"ttft_s": 2.8})

    def test_after_steering_that_awaits_a_tool_the_next_response_is_the_clients(self):
        steered = response_end("a", 1, "response.incomplete", incomplete_details={"reason": "steered"})
        script = [(1, CLIENT, create()), (1.1, SERVER, created("a")), (1.2, CLIENT, create())]
        script += [(1.3, SERVER, steered), (1.4, SERVER, event("response.steer.pending")), *answer("b", 2)]
        check(RESPONSES, script, {"outcome": "client_closed"}, {"ttft_s": 0.8})

    def test_a_request_that_only_prepares_state_is_no_generation(self):
        script = [
            (1, CLIENT, create(generate=False)),
            (1.1, SERVER, created("a")),
            (1.2, SERVER, response_end("a", 0)),
        ]
        check(RESPONSES, script, {"operation": "other", "outcome": "ok", "speed_skipped": None})

    def test_a_refused_request_fails_alone(self):
        refusal = event("error", status=429, error={"type": "rate_limit_error"})
        script = in_order(
            (1, CLIENT, create()), (2.1, CLIENT, create()), (2.15, SERVER, refusal), *answer("a", 2)
        )
        refused = {
            "outcome": "http_error",
            "status": 429,
            "error_type": "rate_limit_error",
            "duration_s": 0.05,
        }
        check(RESPONSES, script, refused, {"outcome": "ok", "ttft_s": 1})

    def test_a_refusal_that_names_no_lane_does_not_lend_its_start_to_the_next_response(self):
        script = [(1, CLIENT, create("x")), (1.1, SERVER, event("error", status=400, error={"type": "bad"}))]
        script += [(9, CLIENT, create("x")), *answer("a", 9.5, lane="x")]
        check(RESPONSES, script, {"outcome": "http_error"}, {"ttft_s": 0.5})

    def test_a_refusal_of_another_event_fails_no_response(self):
        refusal = (2.15, SERVER, event("error", status=400, error={"type": "invalid_request_error"}))
        script = [(1, CLIENT, create()), *answer("a", 2), refusal]
        check(RESPONSES, in_order(*script), {"outcome": "provider_error"})
        check(RESPONSES, in_order(*script, (2.1, CLIENT, event("ping"))), {"outcome": "ok", "output_tps": 25})

    def test_what_follows_an_error_is_not_the_next_requests(self):
        script = [(1, CLIENT, create()), (1.1, SERVER, created("a")), (1.2, CLIENT, create())]
        script += [(1.3, SERVER, event("error", error={"type": "server_error"}))]
        script += [(1.4, SERVER, response_end("a", 0, "response.failed", "failed")), *answer("b", 2)]
        failed = {"outcome": "provider_error", "error_type": "server_error"}
        check(RESPONSES, script, failed, {"outcome": "ok", "ttft_s": 0.8})


def session(**fields):
    return (0, SERVER, event("session.created", session={"model": "voice", **fields}))


def speech(id, start, seconds, gap, bytes_per_second=48_000, type="response.output_audio.delta"):
    delta = event(type, response_id=id, delta=sound(seconds, bytes_per_second))
    return repeated(delta, 6, start, gap)


ASK = event("response.create")
STARTED = event("input_audio_buffer.speech_started")
STOPPED = event("input_audio_buffer.speech_stopped")
DETECTION = {"turn_detection": {"type": "server_vad"}}


class TestRealtime:
    def test_with_voice_detection_the_clock_starts_at_the_end_of_speech(self):
        heard = event("conversation.item.input_audio_transcription.delta", delta="Hello")
        said = event("response.output_audio_transcript.delta", response_id="a", delta="Hi there")
        script = [session(), (2, SERVER, STOPPED), (2.1, SERVER, created("a")), (2.2, SERVER, heard)]
        script += [(2.3, SERVER, said), *speech("a", 2.5, 0.1, 0.2), (4, SERVER, realtime_end("a"))]
        expected = {
            "request_model": "voice",
            "dialect": "openai-realtime",
            "ttft_s": 0.3,
            "first_audio_s": 0.5,
        }
        expected |= {"audio_s": 0.6, "audio_speed": 0.5, "duration_s": 2, "cached_input_tokens": 4}
        check(REALTIME, script, expected)

    @pytest.mark.parametrize(
        ("settings", "bytes_per_second", "speed"),
        [
            ({"audio": {"output": {"format": {"type": "audio/pcm", "rate": 16_000}}}}, 32_000, 2),
            ({"audio": {"output": {"format": {"type": "audio/pcmu"}}}}, 8000, 2),
            ({"output_audio_format": "g711_alaw"}, 8000, 2),
            ({"output_audio_format": "pcm16_8000hz"}, 16_000, 2),
            ({"output_audio_format": "not specified"}, 48_000, 2),
            ({"output_audio_format": "opus"}, 3000, None),
        ],
    )
    def test_the_length_of_audio_follows_its_format(self, settings, bytes_per_second, speed):
        audio = speech("a", 1.5, 0.2, 0.1, bytes_per_second, "response.audio.delta")
        script = [session(**settings), (1, CLIENT, ASK), (1.1, SERVER, created("a")), *audio]
        check(
            REALTIME, [*script, (3, SERVER, realtime_end("a"))], {"first_audio_s": 0.5, "audio_speed": speed}
        )

    def test_a_tool_call_begins_with_its_name(self):
        item = {"type": "function_call", "name": "weather"}
        script = [session(tools=[{}]), (1, CLIENT, ASK), (1.1, SERVER, created("a"))]
        script += [(1.3, SERVER, event("response.output_item.added", item=item))]
        script += [(1.4, SERVER, event("response.function_call_arguments.done", arguments="{}"))]
        script += [
            (1.5, SERVER, event("response.output_item.done", item=item)),
            (2, SERVER, realtime_end("a")),
        ]
        check(REALTIME, script, {"ttft_s": 0.3, "chunks": 2, "tools": True, "answer_chars": 0})

    def test_responses_side_by_side_are_told_apart_by_id(self):
        script = [
            session(),
            (1, CLIENT, ASK),
            (1.1, CLIENT, ASK),
            (1.2, SERVER, created("a")),
            (1.3, SERVER, created("b")),
        ]
        script += [
            *repeated(text(response_id="a"), 21, 1.5, 0.04),
            *repeated(text(response_id="b"), 21, 1.4, 0.05),
        ]
        script += [(3, SERVER, realtime_end("a")), (4, SERVER, realtime_end("b"))]
        check(
            REALTIME, in_order(*script), {"ttft_s": 0.5, "output_tps": 25}, {"ttft_s": 0.3, "output_tps": 20}
        )

    @pytest.mark.parametrize(
        ("ending", "expected"),
        [
            (realtime_end("a", 5, "cancelled", reason="turn_detected"), {"outcome": "client_closed"}),
            (realtime_end("a", 5, "incomplete", reason="max_output_tokens"), {"outcome": "ok"}),
            (
                realtime_end("a", 5, "failed", error={"type": "busy"}),
                {"outcome": "provider_error", "error_type": "busy"},
            ),
        ],
    )
    def test_how_a_response_ends(self, ending, expected):
        script = [session(), (1, CLIENT, ASK), (1.1, SERVER, created("a")), *speech("a", 1.5, 0.1, 0.1)]
        check(REALTIME, [*script, (3, SERVER, ending)], expected | {"output_tokens": 5, "audio_speed": 1})

    def test_a_response_that_nothing_started_has_no_waits(self):
        script = [session(), (1, SERVER, STOPPED), (2, SERVER, STARTED)]
        script += [(5, SERVER, created("a")), *speech("a", 5.5, 0.1, 0.1), (7, SERVER, realtime_end("a"))]
        waits = dict.fromkeys(("ttft_s", "first_audio_s", "first_byte_s", "duration_s", "e2e_tps"))
        check(REALTIME, script, waits | {"audio_speed": 1})

    @pytest.mark.parametrize(
        "error", [{"event_id": "e1"}, {"code": "conversation_already_has_active_response"}, {}]
    )
    def test_a_refused_request_does_not_lend_its_start_to_the_next_response(self, error):
        script = [session(), (1, CLIENT, ASK | {"event_id": "e1"})]
        script += [(1.1, SERVER, event("error", error={"type": "invalid_request_error", **error}))]
        script += [
            (9, CLIENT, ASK),
            (9.1, SERVER, created("a")),
            (9.2, SERVER, text()),
            (10, SERVER, realtime_end("a")),
        ]
        check(REALTIME, script, {"outcome": "provider_error", "duration_s": 0.1}, {"ttft_s": 0.2})

    @pytest.mark.parametrize("error", [{"event_id": "another"}, {}])
    def test_an_error_about_another_event_fails_no_response(self, error):
        script = [
            session(),
            (1, CLIENT, ASK),
            (1.1, SERVER, event("error", error={"type": "invalid", **error})),
        ]
        script += [(1.2, SERVER, created("a")), (1.3, SERVER, text()), (2, SERVER, realtime_end("a"))]
        check(REALTIME, script, {"outcome": "ok", "ttft_s": 0.3})

    def test_speech_that_is_never_answered_has_a_record_only_if_an_answer_was_due(self):
        check(
            REALTIME,
            [session(**DETECTION), (2, SERVER, STOPPED)],
            {"outcome": "client_closed", "duration_s": 1},
        )
        check(REALTIME, [session(turn_detection={"create_response": False}), (2, SERVER, STOPPED)])

    def test_a_wait_is_recorded_when_the_user_gives_up_and_speaks_again(self):
        def speaks_again(at):
            return [session(**DETECTION), (2, SERVER, STOPPED), (at, SERVER, STARTED)]

        check(REALTIME, speaks_again(12), {"outcome": "client_closed", "duration_s": 10})
        check(REALTIME, speaks_again(2.2))

    def test_no_answer_is_due_to_speech_that_ends_during_a_response(self):
        script = [session(**DETECTION), (1, CLIENT, ASK), (1.1, SERVER, created("a")), (2, SERVER, STOPPED)]
        check(REALTIME, [*script, (3, SERVER, realtime_end("a"))], {"outcome": "ok"})

    def test_rate_limits_go_into_the_next_record(self):
        limits = [{"name": name, "limit": 200, "remaining": 50} for name in ("tokens", "made up")]
        script = [session(), (1, SERVER, event("rate_limits.updated", rate_limits=limits))]
        records = measure_script(
            REALTIME, [*script, (2, SERVER, realtime_end("a")), (3, SERVER, realtime_end("b"))]
        ).records
        assert [record.rate_limit_remaining for record in records] == [{"tokens": 0.25}, None]

    def test_xai_has_its_usage_beside_the_response(self):
        response = {"id": "a", "status": "completed", "status_details": "unimplemented", "usage": {}}
        done = event("response.done", response=response, usage={"input_tokens": 5, "output_tokens": 42})
        check(
            REALTIME,
            [session(), (1, CLIENT, ASK), (2, SERVER, done)],
            {"input_tokens": 5, "output_tokens": 42},
        )


@pytest.mark.parametrize(
    ("closes", "relayed", "idle", "busy", "response"),
    [
        ([(CLIENT, 1000), (SERVER, 1000)], "truncated", ("ok", None), ("ok", None), "client_closed"),
        ([(SERVER, 1000), (CLIENT, 1000)], "client_closed", ("ok", None), ("truncated", None), "truncated"),
        ([(SERVER, 1011)], "truncated", *[("provider_error", "close_1011")] * 2, "truncated"),
        ([], "ok", ("truncated", None), ("truncated", None), "truncated"),
        *(([], end, (end, None), (end, None), end) for end in ("truncated", "client_closed", "shutdown")),
    ],
)
def test_how_a_connection_ends(closes, relayed, idle, busy, response):
    ending = [(5, side, Close(code)) for side, code in closes]
    assert measure_script("/unmeasured", [(1, CLIENT, create()), *ending], relayed=relayed) == ([], *idle)
    script = [(1, CLIENT, create()), *answer("a", 2)[:-1], *ending]
    cut = {"outcome": response, "ttft_s": 1, "output_tps": None, "output_estimated": True}
    cut["duration_s"] = 4 if closes else 2.8  # to the close frame, or else to the socket's end
    assert check(RESPONSES, script, cut, relayed=relayed)[1:] == busy


@pytest.mark.parametrize(
    ("last", "expected"),
    [
        (response_end("a"), {"outcome": "ok", "output_estimated": False}),
        (text(), {"outcome": "client_closed", "answer_chars": 110}),
    ],
)
def test_an_event_that_crosses_the_clients_close_frame_counts(last, expected):
    ending = [(3, CLIENT, Close()), (3.1, SERVER, last), (9, SERVER, Close())]
    check(RESPONSES, [(1, CLIENT, create()), *answer("a", 2)[:-1], *ending], expected | {"duration_s": 2.1})


@pytest.mark.parametrize(("asked_at", "duration_s"), [(1, 1), (2.5, 0)])
def test_what_the_client_sends_after_the_servers_close_frame_lengthens_no_response(asked_at, duration_s):
    audio = repeated(event("input_audio_buffer.append", audio=sound(0.02)), 5, 3, 0.02)
    script = in_order((asked_at, CLIENT, ASK), (2, SERVER, Close(1011)))
    script = [session(), *script, *((at, CLIENT, message) for at, _, message in audio)]
    check(REALTIME, script, {"outcome": "truncated", "duration_s": duration_s})


def reported_counts(message):
    if usage := message.get("usageMetadata"):
        return usage["promptTokenCount"], usage["responseTokenCount"] + usage.get("thoughtsTokenCount", 0)
    if message.get("type") == "response.done":
        usage = message["response"]["usage"] or message["usage"]
        return usage["input_tokens"], usage["output_tokens"]
    return None


@each_field_case("websocket")
def test_a_recording_gives_one_record_a_response_with_the_providers_counts(file):
    messages = json.loads(file.read_text())["messages"]
    script = [(index, each["from"] == "client", each["data"]) for index, each in enumerate(messages)]
    counts = filter(None, (reported_counts(each["data"]) for each in messages))
    whole = {"outcome": "ok", "input_estimated": False, "output_estimated": False}
    expected = [whole | {"input_tokens": input, "output_tokens": output} for input, output in counts]
    records = check(LIVE if "gemini" in file.stem else REALTIME, script, *expected).records
    assert records and all(record.request_model and record.chunks for record in records)
    assert all((record.ttft_s is None) == (file.stem == "gemini-voice-detection") for record in records)
