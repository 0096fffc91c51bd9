"""The CPU and memory from which the sidecar's requests and limits are taken.

python -m benchmarks.sidecar
"""

import asyncio
import json
import subprocess
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import aiohttp
import psutil

from tests.support.gated import TOKENS, chat_request, gated_provider
from tests.support.otlp import running_collector
from tests.support.process import TOKENTACH, clean_environment, running_proxy
from tests.support.programs import vocabulary_file

SECONDS = 10


class Load(NamedTuple):
    streams: int
    prompt_bytes: int = 8_000


LOADS = [Load(0), Load(10), Load(100), Load(1000), Load(20, 10_000_000)]


async def keep_streaming(client, url, body, delay, deadline):
    await asyncio.sleep(delay)
    finished = 0
    while time.monotonic() < deadline:
        async with client.post(url, data=body, headers={"Content-Type": "application/json"}) as reply:
            assert (await reply.read()).endswith(b"[DONE]\n\n")
        finished += 1
    return finished


async def measure(load, folder, env):
    request = chat_request("token")
    request["messages"].append({"role": "user", "content": "word " * (load.prompt_bytes // 5)})
    body = json.dumps(request).encode()
    async with (
        gated_provider() as provider,
        aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as client,
    ):
        provider.gate.set()
        with running_proxy(folder, "--route", f"mock={provider.url}", env=env) as proxy:
            process, url = psutil.Process(proxy.process.pid), f"{proxy.url}/mock/v1/chat/completions"
            started, cpu_before = time.monotonic(), sum(process.cpu_times()[:2])
            callers = (
                keep_streaming(client, url, body, index / load.streams, started + SECONDS)
                for index in range(load.streams)
            )
            *counts, _ = await asyncio.gather(*callers, asyncio.sleep(SECONDS))
            elapsed = time.monotonic() - started
            cores = (sum(process.cpu_times()[:2]) - cpu_before) / elapsed
            peak = proxy.peak_mib()
            at_once = max((record["in_flight"] for record in proxy.records(sum(counts))), default=0)
    print(
        f"| {at_once:,} | {load.prompt_bytes // 1000:,} kB | {sum(counts) * TOKENS / elapsed:,.0f} "
        f"| {cores * 1000:.0f}m | {peak:.0f} MiB |"
    )


async def main():
    with tempfile.TemporaryDirectory() as scratch, running_collector(Path(scratch)) as collector:
        env = {"TIKTOKEN_CACHE_DIR": scratch, "OTEL_EXPORTER_OTLP_ENDPOINT": collector.http_endpoint}
        subprocess.run(
            [*TOKENTACH, "vocabulary", "--from", vocabulary_file()], env=clean_environment(**env), check=True
        )
        print(
            "| Most streams at once | Prompt | Tokens a second | CPU | Peak memory |\n|---|---|---|---|---|"
        )
        for index, load in enumerate(LOADS):
            await measure(load, Path(scratch) / str(index), env)


if __name__ == "__main__":
    asyncio.run(main())
