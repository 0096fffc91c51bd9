"""What the proxy costs beside nginx, as CPU of all threads: `make bench`.

Needs Linux, apt, two cores and an otherwise idle machine. Fails if a record is wrong or missing.
"""

import compileall
import gc
import os
import resource
from collections import defaultdict
from pathlib import Path
from statistics import median

import click
import uvloop

import tokentach
from benchmarks.overhead import proxies
from benchmarks.overhead.load import measurements_lost
from benchmarks.overhead.provider import running_provider
from benchmarks.overhead.tables import TABLES, Bench, sizing

_SLOW = ("layers", "sizing")
COLUMNS = {
    "nginx_us": ("nginx", "{:.1f} µs"),
    "nginx_ms": ("nginx", "{:.2f} ms"),
    "cpu_us": ("CPU", "{:.1f} µs"),
    "cpu_ms": ("CPU", "{:.2f} ms"),
    "millicores": ("CPU", "{:.0f}m"),
    "ratio": ("Times nginx", "{:.2f}"),
    "per_s": ("Requests", "{:,.0f}/s"),
    "delay_p50": ("Delay p50", "{:,.2f} ms"),
    "delay_p99": ("Delay p99", "{:,.2f} ms"),
    "memory": ("Memory", "{:.0f} MiB"),
    "peak": ("Peak memory", "{:.0f} MiB"),
    "ttft_error": ("TTFT error p99", "{:.2f} ms"),
    "speed_error": ("Speed error p99", "{:.3f}%"),
    "lag": ("`lag_s` p50", "{:.1f} ms"),
    "wrong": ("Wrong records", "{:.0f}"),
    "failed": ("Failed requests", "{:.0f}"),
    "lost": ("Measurements lost", "{:.0f}"),
}


def print_table(title, rounds_by_row):
    def cell(rounds, key):
        values = [figures[key] for figures in rounds if figures.get(key) is not None]
        summary = sum if key in ("wrong", "lost") else median
        return COLUMNS[key][1].format(summary(values)) if values else ""

    keys = [key for key in COLUMNS if any(cell(rounds, key) for rounds in rounds_by_row.values())]
    print(f"\n{title}\n")
    print("| | " + " | ".join(COLUMNS[key][0] for key in keys) + " |\n" + "|---" * (len(keys) + 1) + "|")
    for name, rounds in rounds_by_row.items():
        print(f"| {name} | " + " | ".join(cell(rounds, key) for key in keys) + " |", flush=True)


async def run_tables(tables, rounds, quick, only):
    """Returns how many records were wrong and how many measurements were lost."""
    wrong = 0
    async with (
        running_provider() as provider,
        proxies.running(proxies.nginx, provider) as nginx,
        proxies.running(proxies.tokentach, provider) as ours,
    ):
        bench = Bench(provider, nginx, ours, quick, only)
        for table in tables:
            rounds_by_row = defaultdict(list)
            for _ in range(1 if table is sizing else rounds):
                async for name, figures in table(bench):
                    rounds_by_row[name].append(figures)
                    wrong += figures.get("wrong", 0)
            print_table(table.__doc__, rounds_by_row)
        return wrong, await measurements_lost(ours)


@click.command(help=__doc__)
@click.argument("tables", nargs=-1, type=click.Choice(list(TABLES)))
@click.option("--quick", is_flag=True, help="One round, little over TLS, and no layers or sizing.")
@click.option("--rounds", type=int, help="The tables show medians.  [default: 3]")
@click.option("--only", multiple=True, help="Run only the rows whose name holds this.")
def main(tables, quick, rounds, only):
    os.sched_setaffinity(0, {proxies.LOAD_CORE})
    _, ceiling = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (ceiling, ceiling))
    compileall.compile_dir(Path(tokentach.__file__).parent, quiet=1)  # as installing it would
    gc.disable()  # its pauses would show as delay, so it runs between the loads
    chosen = [TABLES[name] for name in tables or TABLES if tables or not (quick and name in _SLOW)]
    wrong, lost = uvloop.run(run_tables(chosen, rounds or (1 if quick else 3), quick, only))
    if wrong or lost:
        raise click.ClickException(f"{wrong} records were wrong, and {lost:.0f} measurements were lost.")


if __name__ == "__main__":
    main()
