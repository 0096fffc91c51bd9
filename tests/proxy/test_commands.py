"""The commands, as typed."""

import json
import re
import socket
from statistics import median

import pytest

from tests.support.process import run_tokentach
from tests.support.streams import chat, chat_end
from tokentach.errors import UserError
from tokentach.observe.vocabulary import cache_path, download

ANY_PORTS = ("--listen", "127.0.0.1:0", "--admin-listen", "127.0.0.1:0")


def test_check_prints_each_route_and_its_variable(tmp_path):
    (tmp_path / "c.yaml").write_text("routes: {vllm: {upstream: 'http://vllm.ml.svc:8000/'}}")
    result = run_tokentach(
        "check", "--route", "local=http://localhost:1", TOKENTACH_CONFIG=tmp_path / "c.yaml"
    )
    assert result.returncode == 0
    for route in ("openai", "vllm", "local"):
        assert f"export OPENAI_BASE_URL=http://127.0.0.1:8642/{route}/v1 " in result.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("check", "--config", "absent.yaml"), "absent.yaml: cannot read the configuration: No such file"),
        (
            ("serve", "--upstream", "localhost:8000"),
            "--upstream: upstream: expected a URL that starts with the scheme",
        ),
        (
            ("serve", "--request-log", "absent/log", *ANY_PORTS),
            "request_log: cannot write to absent/log: No such file",
        ),
        (("vocabulary", "--from", __file__), "is not the o200k_base vocabulary"),
    ],
)
def test_a_mistake_is_one_line_and_no_traceback(arguments, message):
    result = run_tokentach(*arguments)
    assert (result.returncode, result.stdout, len(result.stderr.splitlines())) == (1, "", 1)
    assert message in result.stderr


@pytest.mark.parametrize(("command", "flag"), [("serve", "--listen"), ("demo", "--admin-listen")])
def test_a_port_in_use_is_named(command, flag):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        result = run_tokentach(command, *ANY_PORTS, flag, address)
    assert (result.returncode, len(result.stderr.splitlines())) == (1, 1)
    assert (
        f"cannot listen on {address}: the port is already in use. Choose another with {flag}" in result.stderr
    )


@pytest.mark.parametrize(("tokenizer", "hints"), [(True, 1), (False, 0)])
def test_serve_never_downloads_and_says_once_how_to_do_better(
    start_proxy, upstream, tmp_path, tokenizer, hints
):
    (tmp_path / cache_path().name).write_text("damaged")
    upstream.script = lambda served: served.stream([chat("Hello there!"), chat_end()])
    # A download would have to go through this egress proxy, which is the test's own server.
    env = {"TIKTOKEN_CACHE_DIR": tmp_path, "HTTPS_PROXY": upstream.url}
    caller = start_proxy(tokenizer=tokenizer, env=env)
    caller.call(), caller.call()
    assert [(record["output_tokens"], record["output_estimated"]) for record in caller.records(2)] == [
        (3, True)
    ] * 2
    assert (caller.proxy.stderr().count("tokentach vocabulary"), len(upstream.request_lines)) == (hints, 2)


def test_a_download_that_fails_names_the_offline_way(upstream):
    upstream.script = lambda served: served.reply(b"words")
    assert download(upstream.url) == b"words"
    upstream.script = lambda served: served.reply(status=403)
    with pytest.raises(UserError, match="--from FILE"):
        download(upstream.url)


def test_the_demo_shows_moving_figures_and_says_that_it_is_simulated(tmp_path):
    log = tmp_path / "demo.jsonl"
    result = run_tokentach("demo", *ANY_PORTS, "--duration", 7, "--cycle", 10, "--request-log", log)
    assert result.returncode == 0
    assert "simulated" in result.stdout.splitlines()[0]
    assert len(set(re.findall(r"[\d.]+ s +\d+ tokens/s +[1-9]\d* tokens/s", result.stdout))) >= 2

    records = [json.loads(line) for line in log.read_text().splitlines()]
    assert {(record["outcome"], record["provider"]) for record in records} == {("ok", "simulated")}
    by_load = sorted(
        (record["in_flight"], record["output_tps"])
        for record in records
        if record["request_model"] == "sim-small" and record["output_tps"]
    )
    assert median(speed for _, speed in by_load[:3]) > median(
        speed for _, speed in by_load[len(by_load) // 2 :]
    )
