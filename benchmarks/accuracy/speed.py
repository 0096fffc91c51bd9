"""AIPerf -> proxy -> llama.cpp: three clocks time each request, and are compared request by request."""

import json
import tempfile
from pathlib import Path
from statistics import median
from typing import NamedTuple

import openai

from benchmarks.accuracy.table import print_table
from tests.support.llama import MODEL, running_llama, tokenizer_folder
from tests.support.process import clean_environment, running_proxy
from tests.support.programs import from_pypi, run

TARGET_PERCENT, TARGET_MS = 2, 2
COUNTRIES = ("France", "Japan", "Italy", "Spain", "Egypt", "Kenya", "Peru", "Norway", "Cuba", "Poland")


class Request(NamedTuple):
    record: dict  # the proxy's
    timings: dict  # llama.cpp's
    aiperf: dict | None

    @property
    def llama_tps(self):
        """llama.cpp's clock starts at the first token, so it spans one token fewer than it counts."""
        return (self.timings["predicted_n"] - 1) / self.timings["predicted_ms"] * 1000

    def percent_above(self, tps):
        return (self.record["output_tps"] / tps - 1) * 100

    @property
    def ttft_ms_above_aiperf(self):
        return self.record["ttft_s"] * 1000 - self.aiperf["time_to_first_token"]


# A name, a unit, the largest median of the absolute differences that meets the target, and the difference.
COMPARISONS = (
    ("Output TPS against llama.cpp, N-1 tokens", "%", TARGET_PERCENT, lambda r: r.percent_above(r.llama_tps)),
    (
        "Output TPS against llama.cpp's `predicted_per_second`",
        "%",
        None,
        lambda r: r.percent_above(r.timings["predicted_per_second"]),
    ),
    (
        "Output TPS against AIPerf",
        "%",
        TARGET_PERCENT,
        lambda r: r.percent_above(r.aiperf["output_token_throughput_per_user"]),
    ),
    ("TTFT against AIPerf", " ms", TARGET_MS, lambda r: r.ttft_ms_above_aiperf),
    (
        "TTFT against AIPerf, less its time to connect and send",
        " ms",
        None,
        lambda r: (
            r.ttft_ms_above_aiperf + r.aiperf["http_req_connection_overhead"] + r.aiperf["http_req_sending"]
        ),
    ),
)


def read_lines(path):
    """AIPerf's lines by request, without those of the warm-up."""
    lines = map(json.loads, path.read_text().splitlines())
    return {
        line["metadata"]["x_request_id"]: line
        for line in lines
        if line["metadata"]["benchmark_phase"] == "profiling"
    }


def measure(proxy, streams, count, folder):
    # Lengths vary so that the streams drift apart, and one's prompt interrupts the others' answers.
    # Without a request rate, AIPerf keeps a core busy while it waits for a stream to end.
    options = f"""
        --model {MODEL} --url {proxy.url} --endpoint-type chat --streaming --use-server-token-count
        --concurrency {streams} --request-count {count} --warmup-request-count {streams}
        --isl 16 --osl 40 --osl-stddev 8 --extra-inputs ignore_eos:true --random-seed 1
        --request-rate 10 --workers-max 1 --record-processors 1 --export-level raw
        --ui none --no-gpu-telemetry --no-server-metrics
    """.split()
    aiperf = from_pypi("aiperf", "aiperf==0.13.0") / "aiperf"
    paths = ("--tokenizer", tokenizer_folder(), "--artifact-dir", folder)
    run(aiperf, "profile", *options, *paths, cwd=folder.parent, env=clean_environment(), timeout=600)

    results, requests = read_lines(folder / "profile_export.jsonl"), []
    for key, raw in read_lines(folder / "profile_export_raw.jsonl").items():
        payloads = [packet["value"] for response in raw["responses"] for packet in response["packets"]]
        last = json.loads(next(payload for payload in payloads if '"timings"' in payload))
        metrics = {name: metric["value"] for name, metric in results[key]["metrics"].items()}
        requests.append(Request(proxy.record(response_id=last["id"]), last["timings"], metrics))
    assert len(requests) == count, f"only {len(requests)} requests completed"
    return requests


def measure_short_replies(proxy):
    """These end by themselves, so their count includes an end-of-text token that no chunk carries."""
    requests = []
    with openai.OpenAI(base_url=f"{proxy.url}/v1", api_key="dummy-key") as client:
        for country in COUNTRIES:
            messages = [{"role": "user", "content": f"What is the capital of {country}?"}]
            *_, last = client.chat.completions.create(
                model=MODEL, messages=messages, max_tokens=24, temperature=0, stream=True
            )
            requests.append(Request(proxy.record(response_id=last.id), last.timings, aiperf=None))
    return requests


def describe_load(name, requests):
    def middle(field):
        return median(request.record[field] for request in requests)

    tokens, tps, ttft_s = middle("output_tokens"), middle("output_tps"), middle("ttft_s")
    return name, len(requests), f"{tokens:.0f}", f"{tps:.1f}", f"{ttft_s * 1000:.0f} ms"


def main():
    with (
        tempfile.TemporaryDirectory() as name,
        running_llama(folder := Path(name)) as upstream,
        running_proxy(folder, "--upstream", upstream) as proxy,
    ):
        loads = {
            "1 stream": measure(proxy, streams=1, count=16, folder=folder / "one"),
            "4 streams": measure(proxy, streams=4, count=16, folder=folder / "four"),
            "Short replies": measure_short_replies(proxy),
        }
    heading = ("Load", "Requests", "Output tokens", "Output TPS", "TTFT")
    print_table("The loads (medians)", heading, [describe_load(*load) for load in loads.items()])

    rows, misses = [], []
    for name, unit, target, difference in COMPARISONS:
        for load, requests in loads.items():
            if "AIPerf" in name and requests[0].aiperf is None:
                continue
            differences = [difference(request) for request in requests]
            middle, worst, within = median(differences), max(differences, key=abs), ""
            if target is not None:
                within = f"{sum(abs(size) <= target for size in differences)} of {len(requests)}"
                if median(map(abs, differences)) > target:
                    misses.append(f"{name}, {load}: the median difference is above {target}{unit}")
            rows.append((name, load, f"{middle:+.2f}{unit}", f"{worst:+.2f}{unit}", within))
    heading = ("Comparison", "Load", "Median", "Worst", f"Within {TARGET_PERCENT}% or {TARGET_MS} ms")
    print_table("The proxy's figure minus the other's", heading, rows)
    return misses
