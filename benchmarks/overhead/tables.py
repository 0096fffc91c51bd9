"""The loads. Each table yields a row at a time: its name, and its figures by column."""

import asyncio
import gc
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from statistics import median

from benchmarks.overhead import proxies
from benchmarks.overhead.formats import CHAT, FORMATS
from benchmarks.overhead.load import check_records, drive, measurements_lost, percentile
from benchmarks.overhead.provider import Ask, Provider

_STREAMS = 200
_STREAM_S = 2.5
_TLS_SUFFIXES = {False: "", True: ", TLS"}
_PROMPT_SIZES = {"3 kB": 3000, "30 kB": 30_000, "300 kB": 300_000, "2 MB": 2_000_000}


@dataclass
class Bench:
    provider: Provider
    nginx: proxies.Target
    tokentach: proxies.Target
    quick: bool
    only: tuple[str, ...]

    def wants(self, row):
        return not self.only or any(word in row for word in self.only)

    @property
    def transports(self):
        """Whether to use TLS, and what that adds to a row's name. A quick run has no time for TLS."""
        return [(False, "")] if self.quick and not self.only else _TLS_SUFFIXES.items()

    async def side_by_side(self, ask, calls):
        """Both proxies are all but idle under one client, so they can share the time and the core."""
        return await asyncio.gather(
            *(drive(target, self.provider, ask, calls=calls) for target in (self.nginx, self.tokentach))
        )

    async def accuracy(self, run, target=None):
        found = await check_records(target or self.tokentach, self.provider, run)
        return {
            "ttft_error": percentile(found.ttft_errors_ms, 99),
            "speed_error": percentile(found.speed_errors_percent, 99),
            "lag": percentile(found.lags_ms, 50),
            "wrong": found.wrong,
        }

    async def fill_pool(self, target, tls=False):
        """So that no load pays for opening connections to the provider."""
        await drive(target, self.provider, Ask(tokens=10, tls=tls), _STREAMS, ramp_s=0.1)
        gc.collect()


def _per_chunk(nginx, ours):
    theirs, mine = (run.cpu_s / len(run.delays) * 1e6 for run in (nginx, ours))
    return {"nginx_us": theirs, "cpu_us": mine, "ratio": mine / theirs}


def _delays(run):
    return {f"delay_p{rank}": percentile(run.delays, rank) * 1e3 for rank in (50, 99)}


async def lone(bench):
    """One stream alone, 50 chunks a second: CPU per chunk"""
    for tls, suffix in _TLS_SUFFIXES.items():
        # Chat text, and the format that costs most under load
        for name in ("Chat text",) if bench.quick else ("Chat text", "Gemini"):
            if bench.wants(name + suffix):
                await bench.side_by_side(Ask(FORMATS[name], tokens=2, tls=tls), calls=1)
                nginx, ours = await bench.side_by_side(Ask(FORMATS[name], tokens=200, tls=tls), calls=1)
                yield name + suffix, _per_chunk(nginx, ours) | await bench.accuracy(ours)


async def requests(bench):
    """Requests of 0.8 s and 34 chunks, one after another: CPU per request"""
    calls = 3 if bench.quick else 5
    for tls, suffix in bench.transports:
        ratios = []
        await bench.side_by_side(Ask(tokens=2, usage=False, tls=tls), calls=1)
        for (size, prompt_bytes), usage in product(_PROMPT_SIZES.items(), (True, False)):
            if bench.wants(name := f"{size}, {'with' if usage else 'no'} usage{suffix}"):
                ask = Ask(tokens=34, prompt_bytes=prompt_bytes, usage=usage, tls=tls)
                nginx, ours = await bench.side_by_side(ask, calls)
                ratios.append(ours.cpu_s / nginx.cpu_s)
                cpu = {"nginx_ms": nginx.cpu_s / calls * 1e3, "cpu_ms": ours.cpu_s / calls * 1e3}
                yield name, cpu | {"ratio": ratios[-1]} | await bench.accuracy(ours)
        if ratios:
            yield f"**Median{suffix}**", {"ratio": median(ratios)}


async def formats(bench):
    """200 streams of 120 chunks, begun within 0.4 s: CPU per chunk"""
    for tls, suffix in _TLS_SUFFIXES.items():
        names = ["Chat text"] if tls and bench.quick and not bench.only else FORMATS
        baselines, ratios = {}, []
        for name in (name for name in names if bench.wants(name + suffix)):
            if not baselines:
                for target in (bench.nginx, bench.tokentach):
                    await bench.fill_pool(target, tls)
            form = FORMATS[name]
            load = (bench.provider, Ask(form, tls=tls), _STREAMS, 1, 0.4)
            cpu_before = bench.tokentach.cpu_seconds()
            if form.family not in baselines:
                baselines[form.family] = await drive(bench.nginx, *load)
            # Spans leave every few seconds, so those of the row before may have left during nginx's turn.
            meanwhile_s = bench.tokentach.cpu_seconds() - cpu_before
            ours = await drive(bench.tokentach, *load)
            ours.cpu_s += meanwhile_s
            figures = _per_chunk(baselines[form.family], ours)
            ratios += [] if form.is_websocket else [figures["ratio"]]
            yield name + suffix, figures | await bench.accuracy(ours)
        if len(ratios) > 1:
            yield f"**Median over HTTP{suffix}**", {"ratio": median(ratios)}


async def layers(bench):
    """Where the CPU goes, for 200 chat streams: each row adds to the one before"""
    async with (
        proxies.running(proxies.bare_relay, bench.provider) as bare,
        proxies.running(partial(proxies.tokentach, spans=False), bench.provider) as without_spans,
    ):
        rows = {
            "Copying bytes in Python": (bare, CHAT),
            "Relaying HTTP, with a record from the heads": (without_spans, replace(CHAT, path="/v1/unknown")),
            "Reading the request and every event": (without_spans, CHAT),
            "A span": (bench.tokentach, CHAT),
        }

        async def load(target, form):
            await bench.fill_pool(target)
            # So many that most spans leave in whole batches before the end.
            return await drive(target, bench.provider, Ask(form), _STREAMS, 3, 0.4)

        nginx = await load(bench.nginx, CHAT)
        for name, (target, form) in rows.items():
            if bench.wants(name):
                yield name, _per_chunk(nginx, await load(target, form))


async def delay(bench):
    """200 chat streams that begin and end evenly: each chunk's delay"""
    async with proxies.running(proxies.envoy, bench.provider) as envoy:
        targets = {"nginx": bench.nginx, "Envoy": envoy, "tokentach": bench.tokentach}
        for (tls, suffix), (proxy, target) in product(bench.transports, targets.items()):
            if bench.wants(name := proxy + suffix):
                await bench.fill_pool(target, tls)
                run = await drive(target, bench.provider, Ask(tls=tls), _STREAMS, 2, _STREAM_S)
                # In the first and the last quarter of the chunks, streams are still joining or leaving.
                steady = replace(run, delays=run.delays[len(run.delays) // 4 : -len(run.delays) // 4])
                figures = {"cpu_us": run.cpu_s / len(run.delays) * 1e6} | _delays(steady)
                yield name, figures | (await bench.accuracy(run) if target.admin_port else {})


async def sizing(bench):
    """What a new proxy needs, with TLS to the provider"""
    streams = Ask(prompt_bytes=8000, tls=True)
    loads = {
        "5 streams": (replace(streams, tokens=250), 5, 1, 0.1),
        "100 streams": (replace(streams, tokens=250), 100, 1, 0.4),
        "400 streams": (replace(streams, tokens=250), 400, 1, 1),
        "600 streams begun at once, 800 kB prompts": (replace(streams, prompt_bytes=800_000), 600),
        "300 uploads of 3 MB at a time": (replace(streams, tokens=0, prompt_bytes=3_000_000), 300),
        "20 uploads of 10 MB at a time": (replace(streams, tokens=0, prompt_bytes=10_000_000), 20, 3),
        "32 clients, unstreamed, back to back": (replace(streams, tokens=0, prompt_bytes=2000), 32, 150),
    }
    for name, load in loads.items():
        if bench.wants(name):
            async with proxies.running(proxies.tokentach, bench.provider) as target:
                run = await drive(target, bench.provider, *load)
                figures = {
                    "millicores": run.cpu_s / run.seconds * 1e3,
                    "per_s": None if run.delays else len(run.call_ids) / run.seconds,
                    "memory": target.resident_mib(),
                    "peak": target.peak_mib(),
                    "failed": run.failed,
                    "lost": await measurements_lost(target),
                }
            yield name, figures | (_delays(run) if run.delays else {})


TABLES = {table.__name__: table for table in (lone, requests, formats, layers, delay, sizing)}
