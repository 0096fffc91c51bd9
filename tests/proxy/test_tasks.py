"""Agents through the running proxy: its log, its metrics, and `tokentach tasks`."""

import json
import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.support.agent_provider import CALLS_PER_TASK, AgentProvider
from tests.support.agents import Chat, World
from tests.support.corpus import FOLDER
from tests.support.process import running_proxy, wait_for
from tests.support.spans import SpanReceiver, attributes
from tests.support.task_list import conversations, run_tasks, tasks_in
from tests.support.upstream import SSE, call

AGENTS = Path(os.environ.get("AGENT_CAPTURES") or FOLDER.parent / "agents")
_NONE = pytest.param(None, marks=pytest.mark.skip(reason=f"no captures in {AGENTS}; set AGENT_CAPTURES"))
CAPTURES = [pytest.param(file, id=file.stem) for file in sorted(AGENTS.glob("*.jsonl"))] or [_NONE]


@pytest.fixture(scope="module")
def proxy(shared_upstream, tmp_path_factory):
    routes = {capture.id: shared_upstream.route for capture in CAPTURES if capture.id}
    with running_proxy(tmp_path_factory.mktemp("proxy"), config={"routes": routes}) as proxy:
        yield proxy


@pytest.mark.parametrize("file", CAPTURES)
def test_real_clients_calls_give_their_conversations_retries_and_breaks(file, proxy, upstream):
    calls, expected = list(map(json.loads, file.read_text().splitlines())), {}
    for number, made in enumerate(calls):
        headers = {"content-type": made["content_type"], "x-request-id": number}
        upstream.script = lambda peer: peer.stream([made["response"].encode()], made["status"], headers)  # noqa: B023
        path = f"/{file.stem}{made['path']}"
        call(proxy.port, path, made["request"].encode(), headers=dict(made["request_headers"]))
        broken = f"({made['cache_break']})" if made["cache_break"] else ""
        expected.setdefault(made["task"], []).append(f"{number}{'*' * made['retry']}{broken}")
    proxy.records(len(calls), route=file.stem)

    found = [
        each.replace(" |", "").split()
        for each in conversations(tasks_in(proxy.log_path, "--route", file.stem))
    ]
    if "ambiguous" in file.stem:
        assert sorted(map(len, found)) == sorted(map(len, expected.values()))
    else:
        assert sorted(found) == sorted(expected.values())


class LiveAgent:
    """A chat agent whose every text is a canary."""

    def __init__(self, upstream):
        self._upstream = upstream
        self.state = World().agent("CANARY", "CANARY asks")
        self.state.system, self.state.tools = "CANARY rules", ["CANARY_tool"]

    def call(self, proxy, *, tool, cached=0, status=200):
        dialect, state = Chat(), self.state
        call_id = dialect.call_id() if tool else None
        events, messages = dialect.reply("CANARY says", call_id, {"CANARY": 1}, 5_000, cached)

        def answer(peer):
            time.sleep(0.05)
            peer.stream(events, status, SSE | {"x-request-id": len(state.history)})

        self._upstream.script = answer
        call(proxy.port, f"/up{dialect.path}", state.body(), headers={"x-session-id": "s1"})
        if status == 200:
            state.history += messages + [dialect.result(call_id, "CANARY found")] * tool


@pytest.fixture
def collector():
    with SpanReceiver() as receiver:
        yield receiver


def test_a_task_reaches_the_metrics_and_spans_as_it_does_the_command(start_proxy, upstream, collector):
    proxy = start_proxy(prices={"m": {"input": 2, "output": 8, "cache_read": 0.5}}, env=collector.env).proxy
    agent, began = LiveAgent(upstream), time.monotonic()
    agent.call(proxy, tool=True)
    time.sleep(0.2)
    agent.call(proxy, tool=True, status=429)
    time.sleep(0.1)
    agent.call(proxy, tool=True, cached=4_992)
    proxy.records(3)
    assert proxy.metric("task_duration_seconds_count") == 0
    agent.state.system += " It is 14:21."
    agent.call(proxy, tool=False)
    took = time.monotonic() - began
    wait_for(lambda: proxy.metric("task_duration_seconds_count", model="m") == 1)
    proxy.records(4)

    [task] = tasks_in(proxy.log_path)
    assert conversations([task]) == ["1 3 3* 5(system)"]
    assert [record["unmarked_retry"] for record in proxy.records()] == [False, False, True, False]
    assert task["calls"][-1]["missed_cost"] == pytest.approx(5_000 * 1.5e-6)
    least = {"first_token": 0.15, "retries": 0.15, "outside": 0.1}
    assert all(task["time_s"][part] >= seconds - 0.005 for part, seconds in least.items())
    assert sum(task["time_s"].values()) == pytest.approx(task["duration_s"], abs=1e-5)
    assert task["duration_s"] <= took + 0.1
    for part, seconds in task["time_s"].items():
        assert proxy.metric("task_seconds_total", part=part) == pytest.approx(seconds, abs=1e-5)
    assert proxy.metric("cache_missed_tokens_total", cause="system") == 5_000
    assert proxy.metric("cache_missed_tokens_total") == 5_000
    said = [attributes(span) for span in collector.spans(4)]
    named = {(each["gen_ai.conversation.id"], each["tokentach.conversation"]) for each in said}
    assert named == {("s1", task["conversation"])}
    shown = [str(said)] + [run_tasks(proxy.log_path, "--format", form) for form in ("text", "json", "html")]
    assert "CANARY" not in "".join([*shown, proxy.log_path.read_text(), proxy.scrape(), proxy.stderr()])


def test_a_task_that_replicas_share_is_whole_in_their_logs_and_in_no_ones_metrics(tmp_path, upstream):
    settings = {"config": {"routes": {"up": upstream.route}}, "env": {"TOKENTACH_FINGERPRINT_KEY": "shared"}}
    with running_proxy(tmp_path / "a", **settings) as one, running_proxy(tmp_path / "b", **settings) as two:
        agent = LiveAgent(upstream)
        agent.call(two, tool=True)
        agent.state.tools.append("more")
        agent.call(one, tool=False)
        one.records(1), two.records(1)

        assert conversations(tasks_in(one.log_path, two.log_path)) == ["1 3(tools)"]
        assert [each.metric("task_duration_seconds_count") for each in (one, two)] == [0, 0]


def test_200_conversations_at_once_with_one_opening_and_no_ids_are_not_merged(start_proxy, upstream):
    proxy, upstream.script = start_proxy().proxy, AgentProvider()

    def converse(name):
        messages = [{"role": "system", "content": "Help."}, {"role": "user", "content": "Where is it?"}]
        for _ in range(CALLS_PER_TASK):
            body = {"model": "m", "stream": False, "messages": messages}
            reply = call(proxy.port, "/up/api/chat", body, headers={"x-agent": name})
            messages += [json.loads(reply.body)["message"], {"role": "tool", "content": "Found."}]

    names = [f"{number:03}-" for number in range(200)]
    with ThreadPoolExecutor(len(names)) as pool:
        list(pool.map(converse, names))
    proxy.records(CALLS_PER_TASK * len(names))

    assert conversations(tasks_in(proxy.log_path)) == [f"{name}0 {name}1 {name}2" for name in names]
    assert proxy.metric("task_duration_seconds_count") == len(names)
