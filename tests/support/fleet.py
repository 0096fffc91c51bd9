"""A small log that has all that a reduction must keep: peaks, a rare model, retries, failures and agents."""

import numpy as np

from tests.support.simulated_logs import START
from tokentach.record import format_time

CALLS = 6  # in each conversation


def fleet_records(hours=(300, 900, 3_000, 4_200, 1_200, 402)):
    random, records = np.random.default_rng(0), []
    for hour, count in enumerate(hours):
        for start in START + 3_600 * (hour + random.random(count // CALLS)):
            name = f"c{len(records)}"
            link = {"session_id": name} if len(records) % 4 else {"fingerprint": {"opening": name}}
            for call in range(CALLS):
                failed, ttft = random.random() < 0.05, random.lognormal(count / 3_000 - 1, 0.3)
                record = {
                    "v": 1,
                    "time": format_time(start + 40 * call),
                    "route": "r",
                    "request_model": "rare" if random.random() < 0.02 else "m",
                    "workload": "batch" if random.random() < 0.03 else "chat",
                    "labels": {"team": "a" if call % 2 else "b"},
                    "operation": "embeddings" if call == 0 and hour == 1 else "chat",
                    "retry": bool(random.random() < 0.1),
                    "outcome": "http_error" if failed else "ok",
                    "status": 503 if failed else 200,
                    "duration_s": round(ttft + 2, 6),
                    "request_id": f"{name}-{call}",
                }
                answer = {
                    "ttft_s": round(ttft, 6),
                    "input_tokens": int(random.integers(200, 4_000)),
                    "cached_input_tokens": 128 if call else None,
                    "output_tokens": int(random.integers(10, 300)),
                    "cost": 0.01,
                }
                records.append(record | link | ({} if failed else answer))
    return records


def assert_agree(sampled, whole):
    """Two JSON reports: counts and load are the same, and what comes from the sample is close."""
    assert [(each["model"], each["by"]) for each in sampled["groups"]] == [
        (each["model"], each["by"]) for each in whole["groups"]
    ]
    for name in ("records", "not_generation", "duplicates"):
        assert sampled["input"][name] == whole["input"][name]
    for ours, theirs in zip(sampled["groups"], whole["groups"], strict=True):
        assert (ours["verdict"], ours["context"]["requests"]) == (
            theirs["verdict"],
            theirs["context"]["requests"],
        )
        assert "come from a sample" in ours["warnings"][0]
        for key in ("start", "requests", "route_requests", "route_token_load"):
            assert ours["busy"][key] == theirs["busy"][key], key
        for key in ("ttft_p50_s", "cost", "throughput_tps", "concurrency"):
            assert abs(ours["busy"][key] / theirs["busy"][key] - 1) < 0.15, key
