"""Scripted Gemini Live connections give the defined figures."""

import pytest

from tests.support.websocket_scripts import (
    CLIENT,
    GENERATED,
    LIVE,
    SERVER,
    check,
    in_order,
    live_audio,
    live_content,
    live_end,
    repeated,
)

SETUP = (0, CLIENT, {"setup": {"model": "projects/p/locations/l/publishers/google/models/live"}})
TURN = {"clientContent": {"turnComplete": True}}
CALL = {"toolCall": {"functionCalls": [{"name": "weather", "args": {}}]}}
MICROPHONE = {"realtimeInput": {"audio": {"data": "AAAA"}}}
AUDIO_END = {"realtimeInput": {"audioStreamEnd": True}}


def spoken(start):
    return [
        *repeated(live_audio(0.2), 6, start, 0.1),
        (start + 0.5, SERVER, GENERATED),
        (start + 3, SERVER, live_end()),
    ]


class TestGeminiLive:
    @pytest.mark.parametrize(
        ("side", "message"),
        [
            (CLIENT, TURN),
            (CLIENT, {"client_content": {"turn_complete": True}}),
            (CLIENT, {"realtime_input": {"activityEnd": {}}}),
            (CLIENT, {"realtimeInput": {"text": "Hi"}}),
            (CLIENT, {"tool_response": {}}),
            (CLIENT, AUDIO_END),
            (SERVER, {"voiceActivity": {"type": "ACTIVITY_END"}}),
        ],
    )
    def test_a_turn_runs_from_its_start_to_the_end_of_generation(self, side, message):
        expected = {
            "request_model": "live",
            "operation": "generate_content",
            "outcome": "ok",
            "output_tokens": 21,
        }
        expected |= {"ttft_s": 0.5, "first_audio_s": 0.5, "duration_s": 1, "audio_s": 1.2, "audio_speed": 2}
        check(LIVE, [SETUP, (1, side, message), *spoken(1.5)], expected)

    @pytest.mark.parametrize("earlier", [{"clientContent": {"turnComplete": False}}, AUDIO_END])
    def test_where_nothing_marks_the_end_of_speech_there_is_no_ttft(self, earlier):
        script = [SETUP, (1, CLIENT, earlier), (2, CLIENT, MICROPHONE), *spoken(5)]
        check(LIVE, script, {"ttft_s": None, "first_audio_s": None, "audio_speed": 2})

    def test_the_speed_of_a_spoken_turn_is_estimated_from_its_transcript(self):
        words = repeated(live_content(outputTranscription={"text": " sea"}), 21, 1.5, 0.04)
        script = in_order(SETUP, (1, CLIENT, TURN), *words, *spoken(2))
        check(LIVE, script, {"ttft_s": 0.5, "first_audio_s": 1, "output_tps": 25, "speed_estimated": True})

    def test_every_part_of_a_message_adds_to_the_audio(self):
        message = live_audio(0.1, rate=16_000)
        message["serverContent"]["modelTurn"]["parts"] *= 3
        check(LIVE, [SETUP, (1, SERVER, message), (2, SERVER, live_end())], {"audio_s": 0.3})

    def test_a_tool_call_in_the_middle_of_a_text_does_not_slow_it(self):
        word = live_content(modelTurn={"parts": [{"text": " sea"}]})
        script = [SETUP, (1, CLIENT, TURN), *repeated(word, 10, 1.5, 0.04), (1.9, SERVER, CALL)]
        script += [(5, CLIENT, {"toolResponse": {}}), *repeated(word, 10, 6, 0.04), (7, SERVER, live_end())]
        check(LIVE, script, {"output_tps": 25})

    def test_thoughts_are_added_to_the_output(self):
        thought = live_content(modelTurn={"parts": [{"text": "Planning", "thought": True}]})
        script = [SETUP, (1, CLIENT, TURN), (1.2, SERVER, thought), (1.5, SERVER, live_audio(0.1))]
        script += [(2, SERVER, live_end(37, thoughtsTokenCount=28))]
        check(
            LIVE, script, {"ttft_s": 0.2, "first_answer_s": 0.5, "output_tokens": 65, "reasoning_tokens": 28}
        )

    def test_the_clock_stops_while_the_client_runs_a_tool(self):
        script = [
            SETUP,
            (1, CLIENT, TURN),
            (1.3, SERVER, CALL),
            (9, CLIENT, {"toolResponse": {}}),
            *spoken(9.4),
        ]
        check(LIVE, script, {"ttft_s": 0.3, "first_audio_s": 0.7, "duration_s": 1.2, "longest_stall_s": 0.1})

    def test_a_tool_call_with_its_own_ending_is_a_turn_of_its_own(self):
        script = [SETUP, (1, CLIENT, TURN), (1.3, SERVER, CALL), (1.4, CLIENT, {"toolResponse": {}})]
        check(LIVE, [*script, (1.5, SERVER, live_end(7)), *spoken(2)], {"output_tokens": 7}, {"ttft_s": 0.6})

    def test_talking_over_a_turn_cancels_it_only_while_it_is_generated(self):
        interruption = [(2, SERVER, live_content(interrupted=True)), (2.1, SERVER, live_end())]
        script = [SETUP, (1, CLIENT, TURN), (1.5, SERVER, live_audio(0.1))]
        check(
            LIVE, [*script, *interruption], {"outcome": "client_closed", "duration_s": 1, "output_tokens": 21}
        )
        check(LIVE, [*script, (1.6, SERVER, GENERATED), *interruption], {"outcome": "ok", "duration_s": 0.6})

    def test_a_turn_may_be_talked_over_before_its_first_output(self):
        script = [SETUP, (1, CLIENT, TURN), (2, SERVER, live_content(interrupted=True))]
        check(LIVE, [*script, (2.1, SERVER, live_end(0))], {"outcome": "client_closed", "duration_s": 1})

    def test_a_turn_that_is_generated_is_whole_even_if_the_connection_then_dies(self):
        script = [SETUP, (1, CLIENT, TURN), *spoken(1.5)[:-1]]
        check(LIVE, script, {"outcome": "ok", "duration_s": 1}, relayed="truncated")
