"""The docs' loop, with the real AIPerf: export a log, replay it through the proxy, and read the report."""

import json
import shutil
import subprocess
import threading
import time
from random import Random

import pytest

from tests.support.process import clean_environment, run_tokentach, running_proxy
from tests.support.programs import from_pypi, vocabulary_file
from tests.support.scripted_agent import Habits, run_tasks
from tests.support.streams import DONE, sse
from tests.support.upstream import Upstream
from tokentach.record import format_time

SLOTS, SERVING_S = 4, 1
LIMIT = SLOTS / SERVING_S  # requests a second
RATE, TTFT_S = 2.5, 3
VOCABULARY_IN_CACHE = "fb374d419588a4632f3f557e76b4b70aebbca790"  # tiktoken's name for o200k_base


def chunk(delta, finish=None):
    choice = {"index": 0, "delta": delta, "finish_reason": finish}
    return sse({"object": "chat.completion.chunk", "model": "m", "choices": [choice]})


def replay(folder, log, scale):
    """The trace, the requests that the server got, and the proxy's records."""
    slots, bodies = threading.Semaphore(SLOTS), []

    def serve(peer):
        peer.begin()
        bodies.append(json.loads(peer.body))
        with slots:
            peer.send_chunk(chunk({"content": "Hello"}))
            time.sleep(SERVING_S)
        peer.send_chunk(chunk({}, "stop") + DONE)
        peer.send_chunk(b"")

    aiperf = from_pypi("aiperf", "aiperf==0.13.0") / "aiperf"
    folder.mkdir()
    shutil.copy(vocabulary_file(), folder / VOCABULARY_IN_CACHE)
    trace = folder / "trace.jsonl"
    exported = run_tokentach("export", log, "--format", "mooncake", "--scale", scale, "--output", trace)
    assert exported.returncode == 0, exported.stderr
    rows = [json.loads(line) for line in trace.read_text().splitlines()]
    config = {"objectives": {"ttft_seconds": TTFT_S}}
    with Upstream() as upstream, running_proxy(folder, "--upstream", upstream.url, config=config) as proxy:
        upstream.script = serve
        options = f"""
            --url {proxy.url} --model m --endpoint-type chat --streaming --custom-dataset-type mooncake_trace
            --workers-max 1 --record-processors 1 --tokenizer builtin
            --ui none --no-gpu-telemetry --no-server-metrics
        """.split()
        command = [aiperf, "profile", *options, "--input-file", trace, "--artifact-dir", folder / "aiperf"]
        environment = clean_environment(TIKTOKEN_CACHE_DIR=folder, HF_HUB_OFFLINE=1)
        ran = subprocess.run(
            command, cwd=folder, env=environment, capture_output=True, text=True, timeout=300
        )
        assert ran.returncode == 0, ran.stdout + ran.stderr
        assert len(proxy.records(len(rows))) == len(rows)
    report = run_tokentach("report", proxy.log_path, "--format", "json", "--window", "31d")
    return rows, bodies, json.loads(report.stdout)["groups"][0]["busy"]


def test_replays_bracket_the_limit_of_the_server(tmp_path):
    records = run_tasks(Random(0), 4, habits=Habits(tool_calls=(3, 3)))
    for number, record in enumerate(records):
        record |= {"time": format_time(1_772_442_000 + number / RATE), "duration_s": 0.1}
    (log := tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, records)))

    rows, bodies, hour = replay(tmp_path / "once", log, 1)
    assert RATE < LIMIT < 3 * RATE
    assert hour["objective_met_share"] == 1
    assert replay(tmp_path / "thrice", log, 3)[2]["objective_met_share"] < 0.95

    results = (tmp_path / "once" / "aiperf" / "profile_export.jsonl").read_text().splitlines()
    sent = sorted(json.loads(line)["metrics"]["input_sequence_length"]["value"] for line in results)
    assert sent == pytest.approx(sorted(record["input_tokens"] for record in records), rel=0.02)
    assert sorted(body["max_completion_tokens"] for body in bodies) == sorted(
        row["output_length"] for row in rows
    )
    prompts = [body["messages"][0]["content"] for body in bodies]
    system_prompt = prompts[0][: int(0.9 * min(map(len, prompts)))]
    assert all(each.startswith(system_prompt) for each in prompts)
    assert len(set(prompts)) == len(records)
