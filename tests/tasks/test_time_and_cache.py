"""The parts of a task's time, and what its calls missed of the cache."""

import pytest
from msgspec.structs import asdict, replace

from tests.support.agents import EPOCH, Anthropic, Chat, Gemini, Responses, World, measure_call
from tests.support.streams import MESSAGES, RESPONSES, as_json, chat_request
from tokentach.record import format_time


def split(*calls):
    """Each call is its start and the fields of its record. All but the last ask for a tool."""
    world = World()
    agent = world.agent("a")
    for _ in calls[1:]:
        agent.use_tool()
    agent.answer()
    world.records = [
        replace(record, time=format_time(EPOCH + start), **{"output_tps": None} | fields)
        for record, (start, fields) in zip(world.records, calls, strict=True)
    ]
    [task] = world.tasks()
    parts = {name: round(seconds, 3) for name, seconds in asdict(task.time_s).items() if seconds}
    assert sum(parts.values()) == pytest.approx(task.duration_s)
    return parts, any(step.reasoning_estimated for step in task.steps)


def test_each_part_is_where_it_belongs():
    shown = {"ttft_s": 1, "first_answer_s": 3, "duration_s": 7, "reasoning": "full", "reasoning_tokens": 999}
    parts, estimated = split((0, shown | {"output_tps": 10}), (15, {"stream": False, "duration_s": 16}))

    assert parts == {"first_token": 1, "reasoning": 2, "writing": 4, "outside": 8, "whole_replies": 16}
    assert not estimated


def test_a_stream_is_still_one_if_a_log_shipper_took_that_field():
    call = {"stream": None, "request_stream": True, "ttft_s": 1, "first_answer_s": 1, "duration_s": 5}
    assert split((0, call))[0] == {"first_token": 1, "writing": 4}


def test_hidden_reasoning_is_estimated_at_the_latest_speed_and_never_exceeds_the_wait():
    hidden = {"ttft_s": 5, "first_answer_s": 5, "duration_s": 6, "reasoning": "hidden"}
    parts, estimated = split(
        (0, hidden | {"reasoning_tokens": 200, "output_tps": 50}),
        (6, hidden | {"reasoning_tokens": 100}),
        (12, hidden | {"reasoning_tokens": 9_000}),
    )

    assert parts == {"first_token": 1 + 3 + 0, "reasoning": 4 + 2 + 5, "writing": 3}
    assert estimated


def test_calls_that_overlap_count_once():
    parts, _ = split((0, {"ttft_s": 1, "duration_s": 5}), (4, {"ttft_s": 2, "duration_s": 3}))

    assert parts == {"first_token": 2, "writing": 5}


@pytest.mark.parametrize(
    ("before", "tokens", "cached", "new_system", "missed", "cause"),
    [
        (5_000, 5_400, 4_992, False, 0, None),  # rounded to blocks
        (5_000, 5_400, 0, False, 5_000, "unchanged"),
        (5_000, 5_400, 2_048, False, 2_952, "unchanged"),
        (5_000, 5_400, None, False, None, None),
        (5_000, 5_400, 1_024, True, 3_976, "system"),
        (5_000, 5_400, 4_992, True, 0, None),
        (5_000, 2_000, 0, True, 2_000, "system"),  # no more than it sent
        (600, 900, 0, False, 0, None),  # too short to be cached
    ],
)
@pytest.mark.parametrize("dialect", [Chat, Anthropic])
def test_missed_tokens(dialect, before, tokens, cached, new_system, missed, cause):
    world = World(dialect)
    agent = world.agent("a").use_tool(tokens=before, cached=0)
    agent.system += "!" * new_system
    agent.answer(tokens=tokens, cached=cached).record.cache_miss_price = 2e-6

    first, second = world.steps().values()
    assert first.missed_tokens is None
    assert (second.missed_tokens, second.miss_cause) == (missed, cause)
    assert second.missed_cost == (None if missed is None else pytest.approx(missed * 2e-6))


def test_a_count_that_adds_up_the_providers_own_tool_rounds_shows_no_miss():
    searched = {"content": [{"type": "web_search_tool_result"}, {"type": "text", "text": "Found."}]}
    told = measure_call(MESSAGES, {}, as_json(chat_request()), 200, "application/json", [as_json(searched)])
    world = World(Anthropic)
    agent = world.agent("a").answer(tokens=30_000, cached=0)
    agent.record.fingerprint.ran_tools = told.fingerprint.ran_tools
    agent.say("More").answer(tokens=12_000, cached=9_000)

    assert world.steps()["a1"].missed_tokens is None


def test_gemini_leaving_out_its_count_is_zero_only_once_it_has_given_one():
    world = World(Gemini)
    world.agent("a").use_tool().use_tool().use_tool(cached=5_000).answer()

    assert [step.missed_tokens for step in world.steps().values()] == [None, None, 0, 5_000]


def test_a_miss_with_no_change_shows_the_idle_time_and_the_backend():
    world = World()
    agent = world.agent("a").answer(cached=0)
    world.now += 400
    agent.say("More").answer(cached=0)
    world.records[0].backend, world.records[1].backend = "east", "west"

    step = world.steps()["a1"]
    assert (step.miss_cause, step.idle_s, step.backend_changed) == ("unchanged", 401, True)


def test_another_route_is_another_backend():
    world = World()
    world.agent("a").use_tool(cached=0).answer(cached=0).record.route = "fallback"

    assert world.steps()["a1"].backend_changed


def test_a_retry_bears_the_miss_of_the_break_that_its_failed_call_had():
    world = World()
    agent = world.agent("a").use_tool(cached=0)
    agent.tools.reverse()
    agent.fail().answer(cached=0)

    assert world.breaks() == {"a1": "tools"}
    assert [step.miss_cause for step in world.steps().values()] == [None, None, "tools"]


@pytest.mark.parametrize(
    ("dialect", "path", "reply", "expected"),
    [
        (
            Anthropic,
            MESSAGES,
            {
                "diagnostics": {
                    "cache_miss_reason": {"type": "tools_changed", "cache_missed_input_tokens": 70}
                }
            },
            ("tools", "tools", "tools_changed", 70),
        ),
        (
            Anthropic,
            MESSAGES,
            {"diagnostics": {"cache_miss_reason": {"type": "unavailable"}}},
            (None, "unchanged", None, 5_000),
        ),
        (
            Responses,
            RESPONSES,
            {"prompt_cache_diagnostics": {"reason": "verbosity_changed", "cache_missed_tokens": 70}},
            (None, "unchanged", "verbosity_changed", 70),
        ),
    ],
)
def test_the_providers_own_diagnosis_wins(dialect, path, reply, expected):
    told = measure_call(path, {}, as_json(chat_request()), 200, "application/json", [as_json(reply)])
    world = World(dialect)
    record = world.agent("a").use_tool(cached=0).answer(cached=0).record
    record.cache_miss_reason, record.cache_missed_tokens = told.cache_miss_reason, told.cache_missed_tokens

    step = world.steps()["a1"]
    assert (step.cache_break, step.miss_cause, step.diagnosis, step.missed_tokens) == expected
