"""What exporting costs: CPU for each record, memory, and the delay that it adds to a stream.

python -m benchmarks.export [records] [memory] [delay]
"""

import asyncio
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import psutil
from yarl import URL

from tests.support.otlp import running_collector
from tests.support.process import TOKENTACH, clean_environment, running_proxy
from tests.support.programs import background, vocabulary_file
from tests.support.streams import CHAT, as_json, chat, chat_end, chat_request
from tests.support.upstream import Client, Upstream, call
from tokentach.config.load import load_config
from tokentach.export.sink import Finished
from tokentach.export.telemetry import Telemetry
from tokentach.measure.gaps import Gaps
from tokentach.record import Record
from tokentach.serve.runtime import settle_memory

PUSHING = {"OTEL_METRICS_EXPORTER": "otlp", "OTEL_LOGS_EXPORTER": "otlp"}
SECONDS = 8
EVERY_S = 0.5  # between scrapes or pushes, far more often than in practice so that p99 is theirs
SCRAPER = f"""
import sys, time
from tests.support.process import fetch
while True:
    fetch(sys.argv[1], {{"Accept": "application/openmetrics-text"}})
    time.sleep({EVERY_S})
"""


CALLER = """
import sys, time
from tests.support.upstream import call
while True:
    call(int(sys.argv[1]), "/v1/embeddings", {"model": "m0", "input": "a"})
    time.sleep(0.01)
"""


def typical_record(number):
    names = {"route": "openai", "provider": "openai", "request_model": "m", "response_model": "m-2026"}
    kinds = {
        "operation": "chat",
        "dialect": "openai-chat",
        "outcome": "ok",
        "status": 200,
        "reasoning": "none",
    }
    flags = {"request_stream": True, "stream": True, "tools": False, "objective_met": True}
    ids = {"request_id": f"req_{number:032}", "response_id": f"chatcmpl-{number:029}"}
    counts = ("input_tokens", "output_tokens", "answer_chars", "chunks")
    figures = (
        *(
            "first_byte_s",
            "first_chunk_s",
            "first_output_s",
            "ttft_s",
            "first_answer_s",
            "duration_s",
            "lag_s",
        ),
        *("longest_stall_s", "longest_stall_at_s", "output_tps", "e2e_tps", "chars_per_s"),
    )
    return Record(
        time="2026-01-02T03:04:05.678Z",
        finish_reasons=["stop"],
        **names | kinds | flags | ids,
        **dict.fromkeys(counts, 200 + number % 700),
        **dict.fromkeys(figures, 0.3 + number % 97 / 50),
    )


async def cpu_per_record(environment, count, pause_s):
    """On the event loop and on the other threads, in microseconds."""
    telemetry = Telemetry(load_config(None, environment | {"TOKENTACH_REQUEST_LOG": os.devnull}))
    records, gaps, upstream = list(map(typical_record, range(count))), Gaps(), URL("https://llm.example")
    gaps.counts[2], gaps.total = 200, 4.0
    settle_memory()  # as `serve` does
    on_loop, others_before = 0, time.process_time() - time.thread_time()
    for number, record in enumerate(records):
        if pause_s or number % 32 == 0:
            time.sleep(pause_s or 0.01)
        time.thread_time()  # the first call after a pause is slow itself
        began = time.thread_time()
        if span := telemetry.span_ids({}, record):
            record.trace_id = f"{span.trace_id:032x}"
        finished = Finished(record, time.time_ns(), upstream, span, gaps)
        for sink in telemetry.sinks:
            sink(finished)
        on_loop += time.thread_time() - began
    await telemetry.flush(10)
    others = time.process_time() - time.thread_time() - others_before
    return f"{on_loop / count * 1e6:.0f} + {others / count * 1e6:.0f} µs"


def records(folder, collector):
    spans = {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.http_endpoint}
    print("| CPU a record, loop + other threads | Back to back | 30 ms apart |\n|---|---|---|")
    for name, environment in (
        ("Metrics and log", {}),
        ("With spans", spans),
        ("All pushed", spans | PUSHING),
    ):
        warm = asyncio.run(cpu_per_record(environment, 4096, 0))
        print(f"| {name} | {warm} | {asyncio.run(cpu_per_record(environment, 256, 0.03))} |")


def memory(folder, collector):
    cache = {"TIKTOKEN_CACHE_DIR": folder}
    command = [*TOKENTACH, "vocabulary", "--from", vocabulary_file()]
    subprocess.run(command, env=clean_environment(**cache), check=True, capture_output=True)
    http = PUSHING | {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.http_endpoint, "OTEL_BSP_SCHEDULE_DELAY": 50}
    http["OTEL_METRIC_EXPORT_INTERVAL"] = 100
    grpc = http | {
        "OTEL_EXPORTER_OTLP_ENDPOINT": collector.grpc_endpoint,
        "OTEL_EXPORTER_OTLP_PROTOCOL": "grpc",
    }
    print("| Resident memory | |\n|---|---|")
    for name, env in (
        ("No OTLP", {}),
        ("HTTP", http),
        ("gRPC", grpc),
        ("HTTP and the vocabulary", http | cache),
        ("gRPC and the vocabulary", grpc | cache),
    ):
        with Upstream() as upstream, running_proxy(folder, "--upstream", upstream.url, env=env) as proxy:
            upstream.script = lambda served: served.stream([chat("Hello"), chat_end(1)])
            for _ in range(50):
                call(proxy.port, CHAT, chat_request())
            time.sleep(0.5)
            print(f"| {name} | {psutil.Process(proxy.process.pid).memory_info().rss / 2**20:.0f} MiB |")


def fill_to_the_cap(proxy, upstream):
    """Every label set that the default caps allow, each with every prompt size and a whole reply."""

    def paced(served, input_tokens):
        served.begin()
        for _ in range(4):
            served.send_chunk(chat(" tok tok"))
            time.sleep(0.025)
        served.send_chunk(chat_end(8, input=input_tokens))
        served.send_chunk(b"")

    sets = [(f"m{number % 33}", {"x-feature": number // 33}) for number in range(33 * 3)]
    for input_tokens in (10, 2000, 10_000, 50_000):
        upstream.script = lambda served, input_tokens=input_tokens: paced(served, input_tokens)
        for client in [Client(proxy.port).request(CHAT, chat_request(m), headers=h) for m, h in sets]:
            with client:
                client.status(), client.read_body()
    whole = as_json({"choices": [], "usage": {"prompt_tokens": 1, "completion_tokens": 1}})
    upstream.script = lambda served: served.reply(whole)
    for model, headers in sets:
        call(proxy.port, CHAT, {"model": model}, headers=headers)
    return sum(not line.startswith("#") for line in proxy.scrape().splitlines())


def stamped(served):
    if "embeddings" in served.first_line:
        served.reply(as_json({"data": [{"embedding": [1]}], "usage": {"prompt_tokens": 1}}))
        return
    served.begin()
    for _ in range(SECONDS * 500):
        time.sleep(0.002)
        served.send_chunk(b": %d\n\n" % time.perf_counter_ns())
    served.send_chunk(b"")


def chunk_delays(proxy):
    with Client(proxy.port) as client:
        client.request(CHAT, chat_request()).status()
        return [
            (time.perf_counter_ns() - int(stamp)) / 1e6
            for part in client.body_parts()
            for stamp in part.split()[1::2]
        ]


def delay(folder, collector):
    push = {"OTEL_METRICS_EXPORTER": "otlp", "OTEL_METRIC_EXPORT_INTERVAL": EVERY_S * 1000}
    push["OTEL_EXPORTER_OTLP_METRICS_ENDPOINT"] = f"{collector.http_endpoint}/v1/metrics"
    spans = {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.http_endpoint, "OTEL_LOGS_EXPORTER": "otlp"}
    grpc = spans | {
        "OTEL_EXPORTER_OTLP_ENDPOINT": collector.grpc_endpoint,
        "OTEL_EXPORTER_OTLP_PROTOCOL": "grpc",
    }
    config = {"labels": {"feature": {"header": "x-feature"}}}
    print("| Meanwhile | Series | Chunk delay, p50 | p99 | p99.9 | Proxy CPU |\n|---|---|---|---|---|---|")
    for name, env in (
        ("Nothing", {}),
        ("Scrapes", {}),
        ("Pushes", push),
        ("Calls", {}),
        ("Calls, with spans and logs", spans),
        ("Calls, with both over gRPC", grpc),
    ):
        with ExitStack() as stack:
            upstream = stack.enter_context(Upstream())
            proxy = stack.enter_context(
                running_proxy(folder, "--upstream", upstream.url, config=config, env=env)
            )
            series = fill_to_the_cap(proxy, upstream)
            upstream.script = stamped
            if name == "Scrapes":
                scraper = [sys.executable, "-c", SCRAPER, f"{proxy.admin_url}/metrics"]
                stack.enter_context(background(scraper, folder / "scraper.log"))
            if name.startswith("Calls"):  # about 80 a second, so that a full batch leaves every 1.6 s
                stack.enter_context(
                    background([sys.executable, "-c", CALLER, proxy.port], folder / "caller.log")
                )
            time.sleep(1)
            process = psutil.Process(proxy.process.pid)
            cpu_before = sum(process.cpu_times()[:2])
            cuts = statistics.quantiles(chunk_delays(proxy), n=1000)
            cpu = sum(process.cpu_times()[:2]) - cpu_before
            assert "Cannot send" not in proxy.stderr()
        figures = " | ".join(f"{cuts[index]:.2f} ms" for index in (499, 989, 998))
        print(f"| {name} | {series:,} | {figures} | {cpu:.1f} s |")


def main():
    parts = {"records": records, "memory": memory, "delay": delay}
    with tempfile.TemporaryDirectory() as scratch, running_collector(Path(scratch), "none") as collector:
        for name in sys.argv[1:] or parts:
            parts[name](Path(scratch), collector)
            print()


if __name__ == "__main__":
    main()
