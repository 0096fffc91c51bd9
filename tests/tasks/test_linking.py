"""Which calls make a conversation, and where its tasks begin and end."""

import json
import random

import pytest

from tests.support.agents import DIALECTS, Anthropic, Chat, Gemini, Responses, World
from tokentach.tasks.call import Call
from tokentach.tasks.linker import UNFINISHED_FOR_S, Linker
from tokentach.wire import hashes

each_dialect = pytest.mark.parametrize("dialect", DIALECTS)


@pytest.fixture
def change_key(monkeypatch):
    """As a restart does, or a move to a pod that has no shared key."""
    monkeypatch.delenv(hashes.KEY_VARIABLE, raising=False)
    return hashes._keyed.cache_clear


@each_dialect
def test_conversations_that_open_alike_stay_apart(dialect):
    world = World(dialect)
    a, b = world.agent("a").use_tool(), world.agent("b").use_tool()
    a.use_tool(), b.answer(), a.answer()
    b.say("Thanks. And the other one?").use_tool().answer()

    assert world.conversations() == ["a0 a1 a2", "b0 b1 b2 b3"]
    assert [[step.request_id for step in task.steps] for task in world.tasks()] == [
        ["a0", "a1", "a2"],
        ["b0", "b1"],
        ["b2", "b3"],
    ]
    assert world.breaks() == {}
    assert {task.ending for task in world.tasks()} == {"answer"}


@each_dialect
@pytest.mark.parametrize("what", ["model", "tools", "system", "history"])
def test_the_first_thing_that_changed_is_the_break(dialect, what):
    world = World(dialect)
    a, b = world.agent("a").use_tool().use_tool(), world.agent("b").use_tool().use_tool()
    changes = {
        "model": lambda: setattr(a, "model", "other"),
        "tools": a.tools.reverse,
        "system": lambda: setattr(a, "system", a.system + " It is 14:21."),
        "history": lambda: a.history.__setitem__(0, world.dialect.user("[trimmed]")),
    }
    for name in list(changes)[list(changes).index(what) :]:
        changes[name]()
    a.use_tool().answer(), b.answer()

    assert world.conversations() == ["a0 a1 a2 a3", "b0 b1 b2"]
    assert world.breaks() == {"a2": what}


@pytest.mark.parametrize("dialect", [Chat, Gemini])
@pytest.mark.parametrize("order", ["start", "end"])
def test_200_conversations_at_once_are_not_merged(dialect, order):
    world, rng = World(dialect), random.Random(1)
    agents = [world.agent(f"{number:03}-") for number in range(200)]
    for turn, act in enumerate(("use_tool", "use_tool", "answer")):
        for agent in agents:
            world.now = 10 * turn + rng.uniform(0, 4)
            getattr(agent, act)().record.duration_s += rng.uniform(0, 4)
    end = {id(record): float(record.time[17:-1]) + record.duration_s for record in world.records}
    world.records.sort(key=lambda record: record.time if order == "start" else end[id(record)])

    assert world.conversations() == [f"{n:03}-0 {n:03}-1 {n:03}-2" for n in range(200)]


def test_conversations_that_are_the_same_so_far_keep_their_lengths():
    world = World(Gemini)
    a, b = (world.agent(name).use_tool({"order": 1}) for name in "ab")
    a.use_tool().answer(), b.answer()

    assert sorted(len(task.steps) for task in world.tasks()) == [2, 3]


def test_a_server_that_gives_one_random_id_again_merges_nothing():
    world = World()
    world.dialect.call_id = lambda: "call_Q3YXKjjUlABVDf8vI3BGIoB7"
    a, b = world.agent("a", "One?").use_tool(), world.agent("b", "Two?").use_tool()
    a.use_tool().answer(), b.answer()

    assert world.conversations() == ["a0 a1 a2", "b0 b1"]


@pytest.mark.parametrize("headers", [{}, {"x_session_id": "s1"}])
def test_examples_in_a_prompt_are_no_conversation(headers):
    world = World()
    for name in "abc":
        agent = world.agent(name, "Great!", **headers)
        agent.history.append({"role": "assistant", "content": "positive"})
        agent.say(f"Review {name}").answer("positive")

    assert world.conversations() == ["a0", "b0", "c0"]


def test_a_reply_that_the_client_changed_links_only_if_one_call_fits():
    world = World()
    a, b, c = world.agent("a"), world.agent("b"), world.agent("c", "Something else")
    for agent in (a, b, c):
        agent.answer().history[-1]["content"] = "[shortened]"
    a.say("More").answer(), c.say("More").answer()

    assert world.conversations() == ["a0", "a1", "b0", "c0 c1"]


def test_a_call_whose_predecessor_is_missing_does_not_join_one_that_opened_alike():
    world = World()
    a, _ = world.agent("a").use_tool(), world.agent("b").use_tool()
    del world.records[0]
    a.answer()

    assert world.conversations() == ["a1", "b0"]
    assert not any(task.is_measured for task in world.tasks() if task.steps[0].request_id == "a1")


def test_retrieved_context_that_leaves_the_history_is_a_break():
    world = World()
    a = world.agent("a", "Context: ... Question: why?").answer("Because of a long reason. " * 5)
    a.history[0] = world.dialect.user("why?")
    a.say("Context: ... Question: and then?").answer()

    assert world.breaks() == {"a1": "history"}


def test_text_added_from_a_stop_sequence_is_ignored():
    world = World()
    a, b = world.agent("a"), world.agent("b")
    for agent in (a, b):
        agent.more_fields = {"stop": ["</code>"]}
        agent.answer().history[-1]["content"] += "\n</code> Calling tools"
    a.say("Observation: 1").answer(), b.say("Observation: 2").answer()

    assert world.conversations() == ["a0 a1", "b0 b1"]


@pytest.mark.parametrize("field", ["previous_response_id", "conversation"])
def test_a_stored_history_is_no_break(field):
    world = World(Responses)
    a = world.agent("a")
    a.history.insert(0, {"role": "developer", "content": "Be brief."})
    if field == "conversation":
        a.more_fields = {field: {"id": "conv_1"}}
    for act in (a.use_tool, a.use_tool, a.answer):
        act()
        a.history = a.history[-1:]
        if field != "conversation":
            a.more_fields = {field: a.record.response_id}
        a.system += "!" * (a.calls == 2)

    assert [len(task.steps) for task in world.tasks()] == [3]
    assert world.breaks() == {"a2": "system"}


def test_items_sent_back_as_references_link():
    world = World(Responses)
    a, b = world.agent("a").use_tool(), world.agent("b").use_tool()
    for agent in (a, b):
        agent.history[1:-1] = [{"type": "item_reference", "id": item["id"]} for item in agent.history[1:-1]]
        agent.answer()

    assert (world.conversations(), world.breaks()) == (["a0 a1", "b0 b1"], {})


def test_parallel_calls_sent_back_one_by_one_are_no_break():
    world = World(Responses)
    a = world.agent("a").use_tool()
    for number in range(5):
        call = {"type": "function_call", "call_id": f"c{number}", "name": "look", "arguments": "{}"}
        a.history[-2:-2] = [call, world.dialect.result(f"c{number}", "ok")]
    a.answer()

    assert (world.conversations(), world.breaks()) == (["a0 a1"], {})


def test_a_changed_image_is_a_break():
    world = World(Anthropic)
    image = {"type": "image", "source": {"type": "base64", "data": "AAAA"}}
    a = world.agent("a", [image, {"type": "text", "text": "What is this?"}]).use_tool().use_tool()
    image["source"]["data"] = "BBBB"
    a.answer()

    assert world.breaks() == {"a2": "history"}


@pytest.mark.parametrize(
    ("headers", "expected"),
    [({"session_id": "s1", "thread_id": "t1"}, ["a0 a1 a2 a3"]), ({}, ["a0 a1", "a2 a3"])],
)
def test_only_a_session_id_carries_a_conversation_over_compaction(headers, expected):
    world = World()
    a = world.agent("a", **headers).use_tool().use_tool()
    a.history = [world.dialect.user("Summary so far: ...")]
    a.use_tool().answer()

    assert world.conversations() == expected
    assert world.breaks() == ({"a2": "history"} if headers else {})


def test_any_session_id_carries_a_conversation_whose_turns_were_rewritten():
    world = World()
    a = world.agent("a", x_session_id="s1").use_tool().answer()
    a.history = [world.dialect.user("What did we do?"), {"role": "assistant", "content": "A summary."}]
    a.say("Go on.").answer()

    assert (world.conversations(), world.breaks()) == (["a0 a1 a2"], {"a2": "history"})


@each_dialect
@pytest.mark.parametrize("examples", [0, 1])
def test_conversations_that_share_a_session_id_stay_apart(dialect, examples):
    world = World(dialect)
    example = World(dialect).agent("x", "An example").answer().history * examples
    a, b, c = (world.agent(name, f"Task {name}", helicone_session_id="batch") for name in "abc")
    for agent in (a, b, c):
        agent.history[:0] = example
    a.use_tool().use_tool(), b.use_tool(), a.answer(), b.answer(), c.answer()

    assert (world.conversations(), world.breaks()) == (["a0 a1 a2", "b0 b1", "c0"], {})


def test_a_sessions_side_calls_and_sub_agents_are_conversations_of_their_own():
    world, session = World(Anthropic), {"x_claude_code_session_id": "s1"}
    a = world.agent("a", **session).use_tool().use_tool()
    for name in ("t", "u"):
        title = world.agent(name, f"Title for {name}?", **session)
        title.system, title.tools = "You write titles.", []
        title.answer()
    world.agent("s", "Search.", x_claude_code_agent_id="sub", **session).use_tool().answer()
    a.answer()

    assert world.conversations() == ["a0 a1 a2", "s0 s1", "t0", "u0"]


def test_random_ids_link_across_keys_and_no_break_is_made_up(change_key):
    world = World()
    a = world.agent("a").use_tool(cached=0)
    change_key()
    a.answer(cached=0)

    step = world.steps()["a1"]
    assert world.conversations() == ["a0 a1"]
    assert (step.cache_break, step.miss_cause, step.missed_tokens) == (None, None, 5_000)


def test_content_hashes_depend_on_the_key(change_key, monkeypatch):
    def hashes_under(key):
        monkeypatch.setenv(hashes.KEY_VARIABLE, key)
        change_key()
        made = World(Gemini).agent("a").use_tool().answer().record.fingerprint
        return {made.request, made.tools, made.system, made.history, made.reply, *made.earlier, *made.echoed}

    assert hashes_under("one") == hashes_under("one\n")
    assert not hashes_under("one") & hashes_under("two")
    assert not hashes_under("") & hashes_under("")


def test_a_second_continuation_starts_a_conversation():
    world = World()
    a = world.agent("a").use_tool()
    fork = world.agent("f")
    fork.history = list(a.history)
    a.answer(), fork.answer()

    assert world.conversations() == ["a0 a1", "f0"]


@pytest.mark.parametrize("dialect", [Chat, Gemini])
def test_unmarked_retries_are_found(dialect):
    world = World(dialect)
    world.agent("a").fail().use_tool().fail().fail().answer()

    [task] = world.tasks()
    assert [step.retry for step in task.steps] == [False, True, False, True, True]
    assert task.time_s.retries == pytest.approx(6)


def test_a_first_attempt_is_no_retry_of_another_callers_failure():
    world = World()
    a = world.agent("a").fail(x_stainless_retry_count="0")
    world.agent("b").answer(x_stainless_retry_count="0")
    a.answer(x_stainless_retry_count="1")

    assert world.conversations() == ["a0 a1", "b0"]


@pytest.mark.parametrize(("apart_s", "expected"), [(0, ["a0 r0", "b0"]), (60, ["a0", "b0 r0"])])
def test_a_retry_repeats_the_first_of_like_failures_unless_that_was_given_up(apart_s, expected):
    world = World()
    world.agent("a").fail(x_stainless_retry_count="0")
    world.now += apart_s
    world.agent("b").fail(x_stainless_retry_count="0")
    world.agent("r").answer(x_stainless_retry_count="1")

    assert world.conversations() == expected


def test_an_applications_own_retry_is_found_though_its_sdk_counts_from_zero():
    world = World()
    world.agent("a", x_stainless_retry_count="0").use_tool().fail().answer()

    assert [step.retry for step in world.steps().values()] == [False, False, True]


def test_a_load_tests_one_request_is_no_retry():
    world = World()
    for number in range(20):
        agent = world.agent(f"{number}-")
        agent.fail() if number > 5 and number % 2 else agent.answer()

    assert not any(step.retry for step in world.steps().values())


@pytest.mark.parametrize("later", [-1.5, 300])
def test_a_call_during_a_failure_or_long_after_it_is_no_retry(later):
    world = World()
    world.agent("a").fail()
    world.now += later
    world.agent("b").answer()

    assert world.conversations() == ["a0", "b0"]


def test_a_user_who_interrupts_starts_a_task():
    world = World()
    a = world.agent("a").use_tool()
    a.history.pop()
    world.now += 100
    a.say("Stop, do this instead.").answer()

    assert world.conversations() == ["a0 a1"]
    assert [(task.ending, task.duration_s) for task in world.tasks()] == [("tools", 1), ("answer", 1)]


def test_a_task_ends_at_its_answer_or_after_a_long_silence():
    world, ended = World(), []
    world.agent("a").answer(), world.agent("b").use_tool()
    linker = Linker(ended.append)
    for record in world.records:
        linker.add(Call.of(record))
    linker.expire(ended[0].end + UNFINISHED_FOR_S - 10)
    assert [task.ending for task in ended] == ["answer"]

    linker.expire(ended[0].end + UNFINISHED_FOR_S + 10)
    assert [(task.ending, task.duration_s) for task in ended] == [("answer", 1), ("tools", 1)]


def test_memory_is_bounded_and_no_call_is_lost():
    world, ended = World(), []
    for number in range(100):
        world.agent(f"a{number}", str(number)).answer(), world.agent(f"b{number}").use_tool()
    linker = Linker(ended.append, capacity=10)
    for record in world.records:
        linker.add(Call.of(record))

    assert len({id(each) for alike in linker._candidates._by_key.values() for each in alike}) <= 20
    assert not any(task.is_measured for task in ended if task.steps[0].request_id.startswith("b"))
    linker.finish()
    assert len(ended) == 200


def test_a_call_without_a_fingerprint_is_a_task_of_its_own():
    world = World()
    world.agent("a").use_tool().answer()
    for record in world.records:
        record.fingerprint = None

    assert [len(task.steps) for task in world.tasks()] == [1, 1]


def test_half_an_emoji_in_a_result_does_not_cost_the_link():
    world = World()
    a = world.agent("a").use_tool()
    a.history[-1]["content"] = json.loads('"cut \\ud83d"')
    a.use_tool().answer()

    assert (world.conversations(), world.breaks()) == (["a0 a1 a2"], {})
