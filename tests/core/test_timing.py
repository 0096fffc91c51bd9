"""Scripted (time, bytes) streams give exactly the defined figures."""

import random

import pytest
from pytest import approx

from tests.support.streams import (
    DONE,
    MESSAGES,
    RESPONSES,
    anthropic_end,
    as_json,
    block_delta,
    block_start,
    chat,
    chat_end,
    chat_usage,
    measure,
    paced,
    split_bytewise,
    split_randomly,
    sse,
    typed,
)

TOKEN = " tok"


def figures(reads, *arguments, **options):
    """The record, which must be the same however each read is split."""
    record = measure(reads, *arguments, **options)
    for split in (split_bytewise(reads), split_randomly(reads, random.Random(0))):
        assert measure(split, *arguments, **options) == record
    return record


def count_words(text):
    return len(text.split())


def tool(name=None, arguments=None):
    return chat(tool_calls=[{"index": 0, "function": {"name": name, "arguments": arguments}}])


def responses_end(output, reasoning):
    usage = {
        "input_tokens": 9,
        "output_tokens": output,
        "output_tokens_details": {"reasoning_tokens": reasoning},
    }
    return typed("response.completed", response={"status": "completed", "usage": usage})


def test_a_role_chunk_a_comment_and_an_empty_delta_are_not_the_first_token():
    record = figures(
        [
            (0.01, chat("", role="assistant")),
            (0.5, b": wait\n\n" + chat("")),
            (1, chat("Hi")),
            (2, chat_end(1)),
        ]
    )
    assert (record.first_chunk_s, record.ttft_s, record.first_answer_s) == (0.01, 1, 1)


def test_an_event_takes_the_stamp_of_the_read_that_completed_it():
    event = chat("Hi")
    assert figures([(1, event[:-1]), (2, event[-1:]), (3, chat_end(1))]).ttft_s == 2


def test_a_reply_of_only_a_tool_call_has_a_ttft():
    record = figures(
        [(0.1, chat(role="assistant")), (0.7, tool("lookup", "")), (0.9, tool(None, "{}")), (1, chat_end(3))]
    )
    assert (record.ttft_s, record.first_answer_s, record.answer_chars) == (0.7, 0.7, 0)


def test_120_tokens_in_the_3_seconds_after_the_first_are_40_a_second():
    record = figures([*paced(chat(TOKEN), 121, 1, 0.025), (5, chat_end(121))])
    assert (record.output_tps, record.chars_per_s, record.e2e_tps) == (40, 160, 121 / 5)
    assert (record.chunks, record.speed_skipped, record.speed_estimated, record.reasoning) == (
        121,
        None,
        False,
        "none",
    )


@pytest.mark.parametrize("counted", [7, 8, 9])
def test_an_end_of_text_token_that_no_event_carried_is_not_timed(counted):
    assert figures([*paced(chat(TOKEN), 7, 1, 0.025), (2, chat_end(counted))]).output_tps == 40


def test_tokens_of_unequal_length_are_apportioned_by_events():
    reads = [(1, chat("Notwithstanding")), *paced(chat("a"), 20, 1.05, 0.05), (3, chat_end(21))]
    assert figures(reads).output_tps == 20


@pytest.mark.parametrize(
    "reads",
    [
        pytest.param([(1, chat(TOKEN * 50))], id="one chunk"),
        pytest.param([(1, chat(TOKEN * 25)), (2, chat(TOKEN * 25))], id="two reads"),
        pytest.param(paced(chat(TOKEN), 50, 8, 0.0005), id="released after a wait"),
        pytest.param(
            [(1, chat(TOKEN * 47)), *paced(chat(TOKEN), 3, 1.1, 0.1)], id="three tokens in the window"
        ),
    ],
)
def test_a_burst_has_a_ttft_and_no_speed(reads):
    record = figures([*reads, (10, chat_end(50))])
    assert (record.output_tps, record.chars_per_s, record.speed_skipped) == (None, None, "burst")
    assert (record.ttft_s, record.e2e_tps) == (reads[0][0], 5)


def test_hidden_reasoning_is_not_divided_by_the_time_of_the_answer():
    record = figures([*paced(chat(TOKEN), 41, 2, 0.025), (3.1, chat_end(1041, reasoning=1000))])
    assert (record.output_tps, record.reasoning, record.speed_estimated) == (40, "hidden", False)
    assert (record.output_tokens, record.e2e_tps) == (1041, approx(1041 / 3.1, abs=0.001))


def test_hidden_reasoning_with_no_count_is_found_out_by_the_text():
    record = figures([*paced(chat(TOKEN), 41, 2, 0.025), (3.1, chat_end(1041))])
    assert (record.output_tps, record.speed_estimated, record.output_estimated) == (40, True, False)


def test_reasoning_streamed_in_full_counts():
    thinking, answer = paced(chat(reasoning_content=TOKEN), 60, 1, 0.02), paced(chat(TOKEN), 41, 2.2, 0.02)
    record = figures([*thinking, *answer, (4, chat_end(101, reasoning=60))])
    assert (record.output_tps, record.reasoning, record.ttft_s, record.first_answer_s) == (50, "full", 1, 2.2)
    assert record.answer_chars == 41 * 4


def test_reasoning_inside_think_tags_counts():
    reads = [(1, chat("<think>")), *paced(chat(TOKEN), 100, 1.02, 0.02), (4, chat_end(101, reasoning=60))]
    record = figures(reads)
    assert (record.output_tps, record.reasoning) == (50, "full")


def test_reasoning_text_under_a_byte_a_token_is_a_summary():
    reads = [
        *paced(chat(reasoning=TOKEN), 5, 0.5, 0.3),
        *paced(chat(TOKEN), 41, 5, 0.025),
        (7, chat_end(1041, reasoning=1000)),
    ]
    record = figures(reads)
    assert (record.output_tps, record.reasoning, record.longest_stall_s) == (40, "summary", 0.025)


def test_a_responses_summary_is_left_out():
    summary = paced(typed("response.reasoning_summary_text.delta", delta=TOKEN * 30), 10, 1, 0.2)
    answer = paced(typed("response.output_text.delta", delta=TOKEN), 41, 6, 0.025)
    record = figures([*summary, *answer, (8, responses_end(341, 300))], RESPONSES)
    assert (record.output_tps, record.reasoning, record.ttft_s, record.first_answer_s) == (
        40,
        "summary",
        1,
        6,
    )
    assert not record.speed_estimated


@pytest.mark.parametrize(
    ("details", "estimated"), [({"output_tokens_details": {"thinking_tokens": 20}}, False), ({}, True)]
)
def test_anthropic_thinking_is_left_out(details, estimated):
    thinking = [(0.5, block_start("thinking")), *paced(block_delta(thinking=TOKEN * 3), 5, 1, 0.3)]
    reads = [*thinking, *paced(block_delta(text=TOKEN), 41, 4, 0.025), (6, anthropic_end(61, **details))]
    record = figures(reads, MESSAGES)
    assert (record.output_tps, record.reasoning, record.speed_estimated) == (40, "summary", estimated)


def test_redacted_thinking_in_mid_answer_is_a_pause():
    reads = [
        *paced(block_delta(text=TOKEN), 21, 1, 0.025),
        (3, block_start("redacted_thinking", data="opaque")),
        *paced(block_delta(text=TOKEN), 21, 5, 0.025),
        (6, anthropic_end(60)),
    ]
    record = figures(reads, MESSAGES)
    assert (record.output_tps, record.reasoning, record.speed_estimated) == (40, "hidden", True)
    assert record.longest_stall_s == 0.025


def test_a_large_first_chunk_is_left_out():
    assert (
        figures(
            [(1, chat(TOKEN * 39)), *paced(chat(TOKEN * 5), 20, 1.05, 0.05), (3, chat_end(139))]
        ).output_tps
        == 100
    )


def test_four_tokens_a_chunk():
    assert figures([*paced(chat(TOKEN * 4), 26, 1, 0.08), (4, chat_end(104))]).output_tps == 50


@pytest.mark.parametrize("spacing", [0, 0.0003, 0.0015])
def test_a_content_filter_that_releases_blocks_of_100_tokens(spacing):
    blocks = [read for block in range(4) for read in paced(chat(TOKEN), 100, 2 + 2 * block, spacing)]
    assert figures([*blocks, (9, chat_end(400))]).output_tps == 50


def test_a_fast_steady_stream_is_not_taken_for_a_block():
    assert figures([*paced(chat(TOKEN), 300, 1, 0.001), (2, chat_end(300))]).output_tps == 1000


@pytest.mark.parametrize(
    ("path", "text", "search", "end"),
    [
        (MESSAGES, block_delta(text=TOKEN), block_start("web_search_tool_result"), anthropic_end(82)),
        (
            RESPONSES,
            typed("response.output_text.delta", delta=TOKEN),
            typed("response.output_item.added", item={"type": "web_search_call"}),
            responses_end(82, 0),
        ),
    ],
    ids=["anthropic", "responses"],
)
def test_a_web_search_in_mid_answer_is_neither_generation_nor_a_stall(path, text, search, end):
    record = figures([*paced(text, 41, 1, 0.025), (5, search), *paced(text, 41, 8, 0.025), (10, end)], path)
    assert (record.output_tps, record.longest_stall_s) == (40, 0.025)


def test_two_choices_of_different_lengths():
    reads = sorted([*paced(chat(TOKEN), 21, 1, 0.025), *paced(chat(TOKEN, index=1), 81, 1.01, 0.025)])
    record = figures([*reads, (4, chat(index=1, finish="length") + chat_end(102))])
    assert (record.output_tps, record.finish_reasons) == (40, ["stop", "length"])


@pytest.mark.parametrize(("relayed", "outcome"), [("ok", "truncated"), ("client_closed", "client_closed")])
def test_an_answer_is_not_whole_until_every_choice_asked_for_has_finished(relayed, outcome):
    reads = [(1, chat(TOKEN, finish="stop"))]
    assert [figures(reads, request={"n": n}, relayed=relayed).outcome for n in (1, 2)] == ["ok", outcome]


def test_usage_repeated_in_every_chunk_is_not_added_up():
    reads = [(1 + index * 0.025, chat(TOKEN, usage=chat_usage(index + 1))) for index in range(41)]
    record = figures([*reads, (3, chat_end())])
    assert (record.output_tps, record.output_tokens, record.input_tokens) == (40, 41, 10)


def test_without_usage_the_joined_text_is_counted_and_marked():
    halves = paced(chat(" wo") + chat("rd"), 41, 1, 0.025)
    record = figures([*halves, (3, chat_end())], count_tokens=count_words)
    assert (record.output_tps, record.output_tokens, record.input_tokens) == (40, 41, 2)
    assert record.speed_estimated and record.output_estimated and record.input_estimated


def test_audio_data_counts_for_ttft_only():
    transcript = paced(chat(audio={"transcript": TOKEN}), 41, 2, 0.025)
    record = figures([(1, chat(audio={"data": "AAAA" * 500})), *transcript, (9, chat_end(80))])
    assert (record.ttft_s, record.output_tps, record.speed_estimated, record.answer_chars) == (1, 40, True, 0)


def test_the_longest_stall_and_when_it_began():
    record = figures(
        [
            *paced(chat(TOKEN), 5, 3, 0.1),
            (4, b": ping\n\n"),
            *paced(chat(TOKEN), 5, 5.4, 0.1),
            (20, chat_end(10)),
        ]
    )
    assert (record.longest_stall_s, record.longest_stall_at_s) == (2, 3.4)


def test_a_gap_inside_a_tool_call_is_no_stall():
    reads = [
        (1, chat("Well")),
        (1.1, tool("write")),
        (9, tool(None, '{"a":')),
        (14, tool(None, "1}")),
        (15, chat_end(8)),
    ]
    assert figures(reads).longest_stall_s == approx(0.1)


def test_a_stream_without_content_has_no_ttft():
    record = figures([(1, chat("", role="assistant")), (4, chat_end(64, reasoning=64))])
    assert (record.ttft_s, record.output_tps, record.speed_skipped, record.e2e_tps) == (
        None,
        None,
        "no_content",
        16,
    )


@pytest.mark.parametrize(
    ("tail", "relayed", "outcome"),
    [
        (b"", "ok", "truncated"),
        (b'data: {"choi', "ok", "truncated"),
        (b"", "truncated", "truncated"),
        (b"", "client_closed", "client_closed"),
        (sse({"error": {"type": "overloaded"}}) + DONE, "ok", "provider_error"),
    ],
)
def test_a_stream_that_fails_keeps_its_ttft_and_tokens_but_has_no_speed(tail, relayed, outcome):
    record = figures([*paced(chat(TOKEN), 40, 1, 0.025), (3, tail + b" ")], relayed=relayed)
    assert (record.outcome, record.ttft_s, record.output_tokens, record.output_estimated) == (
        outcome,
        1,
        40,
        True,
    )
    assert (record.output_tps, record.e2e_tps, record.speed_skipped) == (None, None, "incomplete")


@pytest.mark.parametrize(
    ("path", "start", "text"),
    [
        (
            MESSAGES,
            typed("message_start", message={"usage": {"input_tokens": 5, "output_tokens": 25}}),
            block_delta(text=TOKEN),
        ),
        (
            "/v1/chat/completions",
            chat(usage=chat_usage(0, input=0)),
            chat(TOKEN, usage=chat_usage(0, input=0)),
        ),
    ],
    ids=["placeholder at the start", "zeros in every chunk"],
)
def test_a_count_that_came_before_the_text_is_not_taken_for_it(path, start, text):
    record = figures([(0.5, start), *paced(text, 10, 1, 0.025)], path, relayed="truncated")
    assert (record.output_tokens, record.output_estimated) == (10, True)
    assert record.input_tokens > 0


def test_a_slow_client_leaves_no_speed_and_no_stall():
    record = figures([*paced(chat(TOKEN), 41, 1, 0.5), (30, chat_end(41))], slow_client=True)
    assert record.e2e_tps is None
    assert (record.ttft_s, record.output_tps, record.longest_stall_s, record.speed_skipped) == (
        1,
        None,
        None,
        "slow_client",
    )


def test_an_unstreamed_reply_has_only_the_end_to_end_speed():
    body = b"\n \n" + as_json({"choices": [{"message": {"content": "Hello"}}], "usage": chat_usage(50)})
    record = figures([(2, body)], headers={"content-type": "application/json"})
    assert (record.stream, record.ttft_s, record.speed_skipped, record.e2e_tps) == (
        False,
        None,
        "not_streamed",
        25,
    )
