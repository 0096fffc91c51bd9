"""The judge, on timed bytes: objectives, and overdue, unanswered and stalled requests."""

import pytest

from tests.support.streams import (
    MESSAGES,
    RESPONSES,
    anthropic_end,
    block_delta,
    block_start,
    chat,
    chat_end,
    chat_request,
    measure,
    paced,
    sse,
    typed,
)
from tests.support.websocket_scripts import (
    CLIENT,
    GENERATED,
    LIVE,
    REALTIME,
    SERVER,
    event,
    in_order,
    live_audio,
    live_content,
    live_end,
    measure_script,
    realtime_end,
    repeated,
)
from tokentach.config.schema import Objectives
from tokentach.measure.judgement import Judge
from tokentach.measure.usual_waits import UsualWaits, Wait
from tokentach.record import Record, format_time

OLD_DEFAULTS = Objectives(ttft_seconds=1, output_tps=20)
WITH_EFFORT = chat_request() | {"reasoning_effort": "high"}
JSON = {"content-type": "application/json"}
CALL = chat(tool_calls=[{"function": {"name": "search", "arguments": '{"q'}}])


def answer(wait, gap=0.02, tokens=40, usage=True, hidden=0, input=10):
    end = chat_end(tokens + hidden if usage else None, input=input, reasoning=hidden)
    return [*paced(chat(" word"), tokens, wait, gap), (wait + (tokens - 1) * gap, end)]


def judged(reads, *path, objectives=Objectives(), **options):  # noqa: B008
    return measure(reads, *path, objectives=objectives, **options)


def left(at, reads=(), *path, **options):
    return judged(list(reads), *path, relayed="client_closed", ended_at=at, **options)


def verdict(record):
    return record.failure_reason, record.objective_met


@pytest.mark.parametrize(
    ("reads", "met"),
    [
        (answer(4.9), True),
        (answer(9), False),
        (answer(24, input=100_000), True),
        (answer(26, input=100_000), False),
        (answer(60, hidden=600), True),
        (answer(60, hidden=500), False),
        (answer(1, gap=0.09), True),
        (answer(1, gap=0.11), False),
    ],
)
def test_the_default_objective_follows_the_work_asked(reads, met):
    assert judged(reads).objective_met is met


def test_cached_prompt_tokens_earn_no_time():
    usage = {
        "prompt_tokens": 100_000,
        "completion_tokens": 1,
        "prompt_tokens_details": {"cached_tokens": 99_000},
    }
    assert judged([(9, chat("a", finish="stop", usage=usage))]).objective_met is False


def test_thinking_that_the_usage_does_not_count_apart_earns_time():
    thought = [(1, block_start("thinking")), *paced(block_delta(text=" word"), 40, 30, 0.02)]
    for output, met in ((1040, True), (140, False)):
        reads = [*thought, (31, anthropic_end(output, input_tokens=9))]
        assert judged(reads, MESSAGES).objective_met is met


def test_an_objective_that_the_user_set_makes_no_allowance():
    assert judged(answer(1.1, hidden=600, input=100_000), objectives=OLD_DEFAULTS).objective_met is False
    assert judged(answer(0.9, gap=0.06), objectives=OLD_DEFAULTS).objective_met is False
    assert verdict(left(1.5, request=WITH_EFFORT, objectives=OLD_DEFAULTS)) == ("unanswered", False)


def test_a_long_wait_without_usage_misses_only_if_the_model_is_known_not_to_reason():
    judge = Judge()
    assert judged(answer(9, usage=False), judge=judge).objective_met is None
    assert judged(answer(1, usage=False), judge=judge).objective_met is True
    assert judged(answer(9, usage=False), judge=judge).objective_met is False
    assert judged(answer(9, usage=False), judge=judge, request=WITH_EFFORT).objective_met is None
    for wait, met in ((1, True), (40, None)):
        assert judged(answer(wait, usage=False), judge=judge, request=chat_request("o3")).objective_met is met


TWO_READS = [(0.5, chat(" word") * 10), (4.5, chat(" word") * 10 + chat_end(20))]
BROKEN = b'data: {"choices": oops\n\n'


@pytest.mark.parametrize(
    ("reads", "met"),
    [
        (TWO_READS, False),
        ([TWO_READS[0], (0.6, TWO_READS[1][1])], True),
        ([TWO_READS[0], (1.3, TWO_READS[1][1])], None),
        ([(0.5, CALL), (1.2, chat(tool_calls=[{"function": {"arguments": "x" * 40}}]) + chat_end(40))], None),
        ([(0.5, chat(" word") * 20 + chat_end(20))], True),
        (sorted([*answer(0.5, gap=0.2), (1, BROKEN)]), False),
        (sorted([*answer(0.5, gap=0.2, usage=False), (1, BROKEN)]), None),
        (sorted([*answer(0.5), (1, BROKEN)]), None),
        (sorted([*answer(0.5, gap=0.2), (0.1, BROKEN)]), False),
    ],
)
def test_a_miss_that_the_timing_proves_is_a_miss_and_the_unknown_is_null(reads, met):
    record = judged(reads, objectives=OLD_DEFAULTS)
    assert (record.output_tps, record.objective_met) == (None, met)


def test_a_slow_client_leaves_the_speed_unjudged():
    assert judged(answer(1, gap=0.5), slow_client=True).objective_met is None


@pytest.mark.parametrize("relayed", ["client_closed", "timeout", "truncated"])
def test_a_stream_that_ends_frozen_is_stalled(relayed):
    reads = [*paced(chat("a"), 5, 1, 0.02), (9, b": ping\n\n"), (14, chat(""))]
    record = judged(reads, relayed=relayed, ended_at=16.08)
    assert (verdict(record), record.stalled, record.unanswered) == (("stalled", False), True, False)
    assert (record.longest_stall_s, record.longest_stall_at_s) == (15, 1.08)


def test_stop_on_a_live_stream_is_no_failure():
    record = left(3, paced(chat("a"), 5, 1, 0.02))
    assert (verdict(record), record.longest_stall_s) == ((None, None), 1.92)


def test_the_stall_limit_is_the_users_to_set_and_the_proxys_lag_is_not_counted():
    quick = Objectives(stall_seconds=1)
    assert left(3, [(1, chat("a"))], objectives=quick).stalled
    assert not left(3, [(1, chat("a"))], objectives=quick, lag_s=1.5).stalled


@pytest.mark.parametrize("last", [chat(finish="stop"), BROKEN], ids=["whole", "unreadable"])
def test_silence_is_no_stall_where_nothing_more_may_be_owed(last):
    assert not left(60, [(1, chat("a")), (2, last)]).stalled


def test_a_pause_in_a_tool_call_has_the_allowance_that_healthy_answers_needed():
    judge = Judge()
    assert left(14, [(1, CALL)], judge=judge).stalled
    assert not left(4, [(1, CALL)], objectives=Objectives(stall_seconds=1)).stalled
    arguments = chat(tool_calls=[{"function": {"arguments": "word " * 250}}])
    held_back = [(1, CALL), *paced(arguments, 4, 31, 0.1), (32, chat_end(1000))]
    assert judged(held_back, judge=judge).objective_met
    assert [left(at, [(1, CALL)], judge=judge).stalled for at in (25, 35)] == [False, True]
    assert left(14, [(1, chat("a"))], judge=judge).stalled


def test_a_pause_after_a_summary_of_reasoning_is_allowed_for():
    summary = [(2, typed("response.reasoning_summary_text.delta", delta="Planning"))]
    assert [left(at, summary, RESPONSES).stalled for at in (100, 400)] == [False, True]


def test_stop_while_the_model_thinks_as_usual_is_no_failure():
    judge = Judge()
    assert verdict(left(20, judge=judge)) == ("unanswered", False)
    judged(answer(60, hidden=900), judge=judge)
    assert verdict(left(50, judge=judge)) == (None, None)
    assert verdict(left(41, paced(chat("a"), 5, 40.9, 0.02), judge=judge)) == (None, None)
    assert verdict(left(70, judge=judge)) == ("unanswered", False)
    assert verdict(left(20, judge=judge, request=chat_request("another"))) == ("unanswered", False)


def test_a_sick_server_teaches_nothing():
    judge = Judge()
    for reads in (answer(60), answer(60, usage=False), answer(60, gap=1, hidden=900)):
        judged(reads, judge=judge)
    assert left(6, judge=judge).unanswered


@pytest.mark.parametrize(
    ("fields", "says_reasoning"),
    [
        ({"reasoning_effort": "low"}, True),
        ({"reasoning": {"effort": "high"}}, True),
        ({"thinking": {"type": "adaptive"}}, True),
        ({"generationConfig": {"thinkingConfig": {"thinkingBudget": 1024, "includeThoughts": False}}}, True),
        ({"additionalModelRequestFields": {"thinking": {"type": "enabled"}}}, True),
        ({"model": "openai/gpt-5"}, True),
        ({"model": "gpt-5", "reasoning_effort": "none"}, False),
        ({"reasoning": {"effort": "none"}}, False),
        ({"reasoning": None, "thinking": {"type": "disabled"}}, False),
        ({"generationConfig": {"thinkingConfig": {"thinkingBudget": 0}}}, False),
    ],
)
def test_before_the_first_answer_a_request_that_says_it_is_reasoning_is_allowed_for(fields, says_reasoning):
    assert left(100, request=chat_request() | fields).unanswered is not says_reasoning


def test_the_allowance_for_reasoning_ends_with_the_first_answer_that_reasoned():
    judge, thinking = Judge(), [(1, typed("response.output_item.added", item={"type": "reasoning"}))]
    judged(answer(1), judge=judge)
    assert not left(100, thinking, RESPONSES, judge=judge).unanswered
    judged(answer(30, hidden=900), judge=judge)
    assert left(100, thinking, RESPONSES, judge=judge).unanswered
    assert left(100, judge=judge, request=WITH_EFFORT).unanswered


def test_without_usage_answers_shorten_the_allowance_for_reasoning_and_never_lengthen_it():
    options = {"judge": Judge(), "request": WITH_EFFORT}
    for wait in (40, 400):
        assert judged(answer(wait, usage=False), **options).objective_met is None
        assert [left(at, **options).unanswered for at in (30, 50)] == [False, True]


def test_a_long_prompt_is_not_overdue_while_it_is_read():
    request = chat_request(prompt="word" * 100_000)
    assert [left(at, request=request).unanswered for at in (20, 30)] == [False, True]


def test_unstreamed_calls_follow_the_same_idea():
    options = {"judge": Judge(), "request": chat_request(stream=False), "headers": JSON}
    assert [left(at, **options).unanswered for at in (20, 35)] == [False, True]
    for tokens, unanswered in ((50, True), (2000, False)):
        body = sse({"choices": [{"message": {"content": "a"}}], "usage": {"completion_tokens": tokens}})
        assert judged([(40, body.removeprefix(b"data: "))], **options).objective_met is None
        assert left(35, **options).unanswered is unanswered
    assert verdict(left(45, **options)) == ("unanswered", None)


@pytest.mark.parametrize(
    ("options", "met"),
    [
        *(({"status": status}, False) for status in (408, 429, 500, 529)),
        *(({"status": status}, None) for status in (307, 400, 401, 499)),
        *(({"relayed": outcome}, False) for outcome in ("truncated", "timeout", "unreachable")),
        *(({"relayed": outcome}, None) for outcome in ("refused", "shutdown", "client_closed")),
    ],
)
def test_only_the_providers_failures_miss_the_objective(options, met):
    assert judged([], ended_at=0.5, **options).objective_met is met


@pytest.mark.parametrize(
    ("reads", "lag", "met"),
    [(answer(1.3), 0.31, None), (answer(1.3), 0.29, False), (answer(0.5, 1 / 19), 0.2, None)],
)
def test_a_miss_that_the_proxys_lag_could_explain_is_null(reads, lag, met):
    assert judged(reads, objectives=OLD_DEFAULTS, lag_s=lag).objective_met is met


@pytest.mark.parametrize(("seconds_apart", "forgotten_by"), [(0.1, 19_000), (600, 401)])
def test_a_long_wait_is_forgotten_only_after_both_time_and_many_answers(seconds_apart, forgotten_by):
    waits, longest = UsualWaits(), []
    for number in range(forgotten_by):
        record = Record(time=format_time(number * seconds_apart), outcome="ok")
        waits.add(record, Wait.FIRST_CONTENT, 1 if number else 90, reasoned=False)
        longest.append(waits.longest(record, Wait.FIRST_CONTENT, reasoning_only=False))
    assert (longest[forgotten_by * 3 // 4], longest[-1]) == (90, 1)


@pytest.mark.parametrize("usage", [42, None])
@pytest.mark.parametrize(("gap", "met"), [(0.5, True), (20, False)])
def test_a_freeze_before_a_tool_call_is_a_miss_although_the_speed_leaves_it_out(gap, met, usage):
    arguments = chat(tool_calls=[{"function": {"arguments": "word"}}])
    reads = [*paced(chat(" word"), 15, 1, 0.02), (1.3 + gap, CALL), *paced(arguments, 12, 1.32 + gap, 0.02)]
    record = judged([*reads, (2 + gap, chat_end(usage))])
    assert (record.output_tps > 40, record.objective_met) == (True, met)


ASK_LIVE = (0, CLIENT, {"clientContent": {"turnComplete": True}})
ASK_REALTIME = [
    (0, CLIENT, event("response.create")),
    (0, SERVER, event("response.created", response={"id": "a"})),
]


@pytest.mark.parametrize(
    ("path", "script", "cancelled", "reason"),
    [
        (REALTIME, ASK_REALTIME, realtime_end("a", status="cancelled"), "unanswered"),
        (
            REALTIME,
            [*ASK_REALTIME, (1, SERVER, event("response.output_text.delta", delta="a"))],
            realtime_end("a", status="cancelled"),
            "stalled",
        ),
        (LIVE, [ASK_LIVE, (1, SERVER, live_audio(0.1))], live_content(interrupted=True), "stalled"),
    ],
)
def test_cancelling_a_silent_response_is_like_leaving_it(path, script, cancelled, reason):
    for at, expected in ((2, (None, None)), (16, (reason, False))):
        [record] = measure_script(path, [*script, (at, SERVER, cancelled)], objectives=Objectives()).records
        assert verdict(record) == expected


@pytest.mark.parametrize(
    ("audio_s", "words", "objectives", "met"),
    [(0.3, 12, Objectives(), True), (0.1, 0, Objectives(), False), (0.3, 12, OLD_DEFAULTS, False)],
)
def test_by_default_a_voice_has_to_keep_up_with_being_played(audio_s, words, objectives, met):
    word = live_content(outputTranscription={"text": " word"})
    speech = in_order(*repeated(live_audio(audio_s), 12, 0.5, 0.3), *repeated(word, words, 0.5, 0.3))
    script = [ASK_LIVE, *speech, (4, SERVER, GENERATED), (4, SERVER, live_end())]
    assert measure_script(LIVE, script, objectives=objectives).records[0].objective_met is met
