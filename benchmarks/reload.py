"""How long a reload with many prices holds up a stream: `python -m benchmarks.reload`. Takes about 20 s."""

import signal
import tempfile
from pathlib import Path
from statistics import median, quantiles
from time import perf_counter, sleep

import click

from tests.support.process import running_proxy
from tests.support.streams import CHAT, chat, chat_request
from tests.support.upstream import Client, Served, Upstream


def delays_ms(upstream, parts, until):
    """Sends a chunk every 2 ms, and times its way through the proxy."""
    delays = []
    while not until():
        sent_at = perf_counter()
        upstream.last.send_chunk(chat(" word"))
        next(parts)
        delays.append((perf_counter() - sent_at) * 1000)
        sleep(0.002)
    return delays


@click.command(help=__doc__)
@click.option("--prices", default=2500, show_default=True)
@click.option("--rounds", default=5, show_default=True)
def main(prices, rounds):
    table = {
        f"model-{number}": {"input": 1.25, "output": 10, "cache_read": 0.125} for number in range(prices)
    }
    with tempfile.TemporaryDirectory() as folder, Upstream() as upstream:
        upstream.script = Served.begin
        config = {"routes": {"up": upstream.route}, "prices": table}
        with running_proxy(Path(folder), config=config) as proxy, Client(proxy.port) as client:
            client.request(f"/up{CHAT}", chat_request()).status()
            parts, quiet, reloading, seconds = client.body_parts(), [], [], []
            for number in range(rounds):
                end = perf_counter() + 1
                quiet.append(delays_ms(upstream, parts, lambda end=end: perf_counter() > end))
                began = perf_counter()
                proxy.process.send_signal(signal.SIGHUP)

                def is_over(number=number, began=began):
                    assert perf_counter() - began < 60, "the reload did not end"
                    return proxy.stderr().count("Reloaded") > number

                reloading.append(delays_ms(upstream, parts, is_over))
                seconds.append(perf_counter() - began)
    print("| | Delay p50 | Delay p99 | Longest, median of the rounds |\n|---|---|---|---|")
    for name, by_round in (("No reload", quiet), (f"A reload of {median(seconds):.1f} s", reloading)):
        every = [delay for delays in by_round for delay in delays]
        figures = median(every), quantiles(every, n=100)[98], median(map(max, by_round))
        print(f"| {name} | " + " | ".join(f"{figure:.1f} ms" for figure in figures) + " |")


if __name__ == "__main__":
    main()
