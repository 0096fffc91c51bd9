"""`tokentach run`, as typed."""

import io
import json
import os
import pty
import resource
import signal
import subprocess
import sys

import pytest
from msgspec.structs import replace

from tests.support.agents import World
from tests.support.process import TOKENTACH, clean_environment
from tests.support.streams import chat, chat_end
from tokentach.config.load import load_config
from tokentach.config.sdks import BASE_URL_VARIABLES
from tokentach.errors import UserError
from tokentach.run.base_urls import BaseUrls
from tokentach.run.summary import write_summary

NOWHERE = {"OPENAI_BASE_URL": "http://127.0.0.1:1/v1"}
AGENT = """
import json, os, sys, urllib.request
messages = [{"role": "user", "content": sys.stdin.read()}]
for _ in range(2):
    body = json.dumps({"model": "m", "stream": True, "messages": messages}).encode()
    urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body).read()
print("done")
sys.exit(7)
"""
COUNTS_SIGNALS = """
import signal, sys, time
seen = []
signal.signal(signal.SIGINT, lambda *_: seen.append(1))
print("ready", flush=True)
while not seen: time.sleep(0.01)
time.sleep(0.5)
sys.exit(len(seen))
"""


def environment(**variables):
    return {k: v for k, v in clean_environment().items() if k not in BASE_URL_VARIABLES} | variables


def start(code, *flags, env=NOWHERE, **options):
    command = [*TOKENTACH, "run", *flags, "--", sys.executable, "-c", code]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen(command, env=environment(**env), text=True, **pipes | options)


def planned(variables, *providers, **settings):
    config = load_config(None, variables, [((key,), value, key) for key, value in settings.items()])
    urls = BaseUrls(config, variables, providers)
    return urls.environment("http://127.0.0.1:9"), urls


@pytest.mark.parametrize("by", ["variable", "provider"])
def test_a_command_is_measured_and_its_input_output_and_status_are_its_own(upstream, tmp_path, by):
    upstream.script = lambda served: served.stream([chat("Hello"), chat_end(30, input=500)])
    flags, env = ["--request-log", tmp_path / "log"], {"OPENAI_BASE_URL": f"{upstream.url}/v1"}
    if by == "provider":
        flags, env = [*flags, "--route", f"own={upstream.url}", "--provider", "own"], {}
    process = start(AGENT, *flags, env=env)
    output, summary = process.communicate("a private question")
    assert (output, process.returncode) == ("done\n", 7)
    assert upstream.request_lines == ["POST /v1/chat/completions HTTP/1.1"] * 2
    assert json.loads(upstream.last.body)["messages"][0]["content"] == "a private question"
    row = next(line.split() for line in summary.splitlines() if " m " in line)
    assert (row[2:4], row[-3:-1]) == (["2", "0"], ["1,000", "60"])
    assert "The median task took" in summary and "private" not in summary
    assert len((tmp_path / "log").read_text().splitlines()) == 2


def test_a_signal_reaches_the_command_and_its_death_is_ours():
    process = start("import time; print('ready', flush=True); time.sleep(30)")
    assert process.stdout.readline() == "ready\n"
    process.terminate()
    assert "no call" in process.communicate()[1]
    assert process.returncode == -signal.SIGTERM


def test_ctrl_c_at_a_terminal_reaches_the_command_once():
    keyboard, terminal = pty.openpty()
    name = os.ttyname(terminal)
    process = start(COUNTS_SIGNALS, start_new_session=True, preexec_fn=lambda: os.open(name, os.O_RDWR))
    assert process.stdout.readline() == "ready\n"
    os.write(keyboard, b"\x03")
    process.communicate()
    os.close(keyboard), os.close(terminal)
    assert process.returncode == 1


def test_the_command_keeps_its_limit_on_open_files():
    limits = (256, resource.getrlimit(resource.RLIMIT_NOFILE)[1])
    process = start(
        "import resource; print(resource.getrlimit(resource.RLIMIT_NOFILE))",
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, limits),
    )
    assert process.communicate()[0] == f"{limits}\n"


def test_embeddings_are_calls_and_no_tasks():
    answer, shown = World().agent("a").answer().record, io.StringIO()
    write_summary(
        [replace(answer, operation="embeddings", fingerprint=None, output_tokens=None), answer], shown
    )
    assert "1 task in 1 conversation, with 1 call.\n" in shown.getvalue()
    assert shown.getvalue().splitlines()[2].split()[-3:-1] == ["10,000", "9"]


def test_a_missing_command_exits_as_in_a_shell():
    command = [*TOKENTACH, "run", "no-such-command", "--help"]
    result = subprocess.run(command, env=environment(**NOWHERE), capture_output=True, text=True)
    assert (result.returncode, "cannot run no-such-command" in result.stderr) == (127, True)


def test_with_nothing_to_route_it_says_what_to_pass():
    with pytest.raises(UserError, match=r"(?s)holds credentials.*--provider openai"):
        planned({"OPENAI_BASE_URL": "http://user:secret@host/v1"})


def test_each_variable_leads_to_the_server_that_it_named():
    variables = {
        "ANTHROPIC_BASE_URL": "https://api.anthropic.com",
        "OPENAI_API_BASE_URLS": "http://a:1/v1; http://b/x",
        "OLLAMA_HOST": "gpu",
    }
    values, urls = planned(variables, "gemini")
    assert values == {
        "ANTHROPIC_BASE_URL": "http://127.0.0.1:9/anthropic",
        "OPENAI_API_BASE_URLS": "http://127.0.0.1:9/a-1/v1; http://127.0.0.1:9/b/x",
        "OLLAMA_HOST": "http://127.0.0.1:9/gpu-11434",
        "GOOGLE_GEMINI_BASE_URL": "http://127.0.0.1:9/gemini",
    }
    upstreams = [str(urls.config.routes[name].upstream) for name in ("a-1", "b", "gpu-11434")]
    assert upstreams == ["http://a:1", "http://b", "http://gpu:11434"]


@pytest.mark.parametrize("variable", ["OPENAI_BASE_URL", "OPENAI_API_BASE", "AZURE_OPENAI_ENDPOINT"])
def test_a_provider_never_replaces_a_private_url(variable):
    values, urls = planned({variable: "http://private/v1"}, "openai")
    assert values == {variable: "http://127.0.0.1:9/private/v1"}
    assert "keeps its own server" in urls.notes[0]


def test_one_upstream_takes_no_other_servers_traffic():
    variables = {"OPENAI_BASE_URL": "http://a/v1", "ANTHROPIC_BASE_URL": "http://b"}
    assert planned(variables, upstream="http://a")[0] == variables | {
        "OPENAI_BASE_URL": "http://127.0.0.1:9/v1"
    }


def test_the_way_to_the_proxy_is_exempt_from_an_egress_proxy_and_the_way_on_is_not():
    values, urls = planned(
        {"OPENAI_BASE_URL": "http://a", "ALL_PROXY": "http://egress:3128", "NO_PROXY": "x"}
    )
    assert values["NO_PROXY"] == values["no_proxy"] == "x,127.0.0.1"
    assert urls.config.routes["a"].egress_proxy.host == "egress"
