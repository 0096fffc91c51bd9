"""One run of load through one proxy, and its figures."""

import asyncio
import json
from dataclasses import dataclass, field
from time import perf_counter

import aiohttp
import numpy as np

from benchmarks.overhead.clients import Client

_RECORDS_WITHIN_S = 10
_LOSSES = ("tokentach_dropped_total", "tokentach_observer_errors_total")


@dataclass
class Run:
    cpu_s: float = 0
    seconds: float = 0
    failed: int = 0
    call_ids: list = field(default_factory=list)
    delays: list = field(default_factory=list)  # of each chunk


@dataclass
class Accuracy:
    """How far records are from the truth: the client's time of asking and the provider's times of sending."""

    ttft_errors_ms: list = field(default_factory=list)
    speed_errors_percent: list = field(default_factory=list)
    lags_ms: list = field(default_factory=list)
    wrong: int = 0  # records that are missing, or have a wrong outcome or count, or lack a figure


def percentile(values, rank):
    return float(np.percentile(values, rank)) if len(values) else None


async def drive(target, provider, ask, clients=1, calls=1, ramp_s=0.0):
    """Each client makes its calls one after another. The clients begin evenly over `ramp_s`."""
    run = Run()
    connected = [await Client.connect(target, provider, ask, run.delays) for _ in range(clients)]

    async def make_calls(number, client):
        await asyncio.sleep(ramp_s * number / clients)
        try:
            for _ in range(calls):
                run.call_ids.append(await client.call())
        except ConnectionError:
            run.failed += 1

    await asyncio.sleep(0.02)
    began, cpu_before = perf_counter(), target.cpu_seconds()
    async with asyncio.timeout(120):
        await asyncio.gather(*(make_calls(*each) for each in enumerate(connected)))
    run.seconds = perf_counter() - began
    await asyncio.sleep(0.1)  # a record is made a little after its request has ended
    run.cpu_s = target.cpu_seconds() - cpu_before
    for client in connected:
        client.transport.close()
    return run


async def check_records(target, provider, run):
    records, deadline = {}, perf_counter() + _RECORDS_WITHIN_S
    while True:
        for record in map(json.loads, target.new_log_lines()):
            records[record["request_id"] or record["response_id"]] = record
        if records.keys() >= set(run.call_ids) or perf_counter() > deadline:
            break
        await asyncio.sleep(0.02)
    accuracy = Accuracy(wrong=run.failed)
    for call_id in run.call_ids:
        _compare(records.get(call_id), provider.calls.pop(call_id), accuracy)
    return accuracy


def _compare(record, call, accuracy):
    if not (record and record["outcome"] == "ok" and record["input_tokens"] and record["fingerprint"]):
        accuracy.wrong += 1
    elif call.ask.tokens:
        timed = call.sent_at[round(call.ask.tokens * call.ask.form.untimed_share) :]
        accuracy.lags_ms.append(record["lag_s"] * 1e3)
        accuracy.ttft_errors_ms.append(abs(record["ttft_s"] - (call.sent_at[0] - call.asked_at)) * 1e3)
        if speed := record["output_tps"]:
            accuracy.speed_errors_percent.append(
                abs(speed * (timed[-1] - timed[0]) / (len(timed) - 1) - 1) * 100
            )
        has_speed = speed or record["speed_skipped"] == "proxy_lag"
        accuracy.wrong += not (has_speed and record["output_tokens"] == record["chunks"] == call.ask.tokens)


async def measurements_lost(target):
    """Spans, log lines and inspections dropped, and faults in measuring, since the proxy started."""
    async with aiohttp.request("GET", f"http://127.0.0.1:{target.admin_port}/metrics") as reply:
        lines = (await reply.text()).splitlines()
    return sum(float(line.split()[-1]) for line in lines if line.startswith(_LOSSES))
