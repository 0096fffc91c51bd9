"""Real agent frameworks, with reasoning items, a 429 and a clock in one agent's system prompt."""

import subprocess
from pathlib import Path

import pytest

from tests.support import node
from tests.support.agent_provider import AgentProvider
from tests.support.process import clean_environment, running_proxy
from tests.support.task_list import conversations, tasks_in

SCRIPTS = Path(__file__).with_name("scripts")
EXPECTED = ["a0 a1! a1* a2 | a3 a4 a5", "b0 b1 b2 | b3 b4(system) b5"]


@pytest.fixture
def proxy(tmp_path, upstream):
    upstream.script = AgentProvider(fail_once=[("a", 1)])
    with running_proxy(tmp_path, "--upstream", upstream.url) as proxy:
        yield proxy


def linked(proxy):
    proxy.records(13)
    return conversations(tasks_in(proxy.log_path))


@pytest.mark.parametrize("mode", ["chat", "history", "stored"])
def test_openai_agents(proxy, python_frameworks, mode):
    command = [python_frameworks, SCRIPTS / "agents_tasks.py", f"{proxy.url}/v1", mode]
    subprocess.run(command, env=clean_environment(), check=True, timeout=90)

    assert linked(proxy) == EXPECTED


@pytest.mark.parametrize("api", ["anthropic", "references", "encrypted"])
def test_vercel_which_does_not_mark_its_retries(proxy, node_frameworks, api):
    node.run(node_frameworks, SCRIPTS / "vercel_tasks.mjs", f"{proxy.url}/v1", api, env={})

    assert linked(proxy) == EXPECTED
    assert proxy.record(unmarked_retry=True)["request_id"] == "a1"
