"""Counts a fleet's series and times the comparison's queries, with classic and with native histograms.

python -m benchmarks.dashboards [--keep FOLDER] [--scrape-seconds N] [--verbose] [STORE...]
"""

import argparse
import math
import statistics
import sys
import tempfile
import time
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from pathlib import Path

from deploy.compose.history.scrapes import Proxy, openmetrics_lines
from deploy.compose.history.traffic import Conditions, simulate
from tests.support import native_histograms
from tests.support.grafana import View, panels
from tests.support.prometheus import backfill, running_prometheus

TARGET_SECONDS = 3
RUNS = 3
NATIVE_STORES = ("custom-buckets", "exponential")
STORES = ("prometheus2", "prometheus3", *NATIVE_STORES)
NEIGHBOURS = 2000
MODELS = 2
ROUTES = 6
END = 1_767_225_600  # 2026-01-01 00:00 UTC


@dataclass(frozen=True)
class Fleet:
    pods: int
    days: int
    scrape_seconds: int = 300

    @property
    def start(self):
        return END - self.days * 86_400


FLEETS = (Fleet(pods=40, days=1), Fleet(pods=3, days=7))


def conditions_at(route, moment):
    """For one pod. Prompts fill all four classes, which gives the most series.

    The routes peak all round the clock, which is the worst case: the table must then read the whole day.
    """
    busyness = (1 - math.cos(math.tau * (moment / 86_400 + route / ROUTES))) / 2
    return Conditions(100 + 200 * busyness, median_prompt_tokens=4000, rejected_share=0.01)


def proxies(fleet):
    for number in range(fleet.pods):
        labels = {"job": "tokentach", "namespace": "shop", "workload": "chat"}
        labels |= {"pod": f"chat-{number}", "instance": f"10.0.0.{number}:9642"}
        started, route = fleet.start - 3600 + number, number % ROUTES
        requests = simulate(partial(conditions_at, route), started, END, f"route-{route}", seed=number)
        yield Proxy(labels, started, END, list(requests))


def neighbours(fleet):
    """Other programs in the cluster, with the standard process metrics that a careless query would read."""
    for number in range(NEIGHBOURS):
        labels = (
            f'{{job="other",namespace="team-{number % 50}",pod="other-{number}",instance="n{number}:80"}}'
        )
        for name in ("start_time_seconds", "cpu_seconds_total", "resident_memory_bytes"):
            yield "".join(f"process_{name}{labels} 1 {now}\n" for now in range(END - 86_400, END, 300))


def prepare(fleet, folder):
    """Blocks of classic histograms."""
    if (folder / "data").exists():
        return
    print(f"Simulating {fleet.days} day(s) of {fleet.pods} pods...", file=sys.stderr)
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "history.txt").open("w") as file:
        for proxy in proxies(fleet):
            file.writelines(openmetrics_lines(proxy, fleet.scrape_seconds))
        file.writelines(neighbours(fleet))
        file.write("# EOF\n")
    backfill(folder / "history.txt", folder / "loading")
    (folder / "loading").rename(folder / "data")
    (folder / "history.txt").unlink()


def prepare_native(fleet, folder, exponential):
    if (folder / "data").exists():
        return
    with running_prometheus(folder / "loading", {}, 3, native_histograms.FLAGS) as prometheus:
        histories = ((proxy, fleet.scrape_seconds) for proxy in proxies(fleet))
        native_histograms.write_history(prometheus, histories, exponential=exponential)
    (folder / "loading/data").rename(folder / "data")


def open_dashboard(prometheus, name, start):
    """Seconds until it has loaded, and those of each query."""
    began = time.perf_counter()
    view = View(prometheus, name, start, END)
    results = {panel["title"]: view.run(panel) for panel in panels(view.dashboard)}
    loaded = time.perf_counter() - began
    [verdicts, *_] = results[view.panel("Worst first")["title"]]
    assert verdicts, "the table is empty, so its time means nothing"
    assert all(points[END] > 0 for _, points in verdicts), "a model was not compared"
    return loaded, view.seconds


def measure(fleet, folder, store, verbose):
    """The seconds that the comparison takes to load."""
    native = store in NATIVE_STORES
    major, flags = (3, native_histograms.FLAGS) if native else (int(store[-1]), ())
    comparison = "native/busy-vs-quiet" if native else "busy-vs-quiet"
    with running_prometheus(folder, {}, major, flags) as prometheus:
        version = prometheus.api("status/buildinfo")["version"]
        [(_, series)] = prometheus.query('count({job="tokentach"})', END)
        [(_, of_models)] = prometheus.query('count({job="tokentach", model!=""})', END)
        runs = [open_dashboard(prometheus, comparison, fleet.start) for _ in range(RUNS)]
    loaded, by_query = zip(*runs, strict=True)
    median = statistics.median(loaded)
    print(
        f"{fleet.pods} pods, {fleet.days} day(s), {store} ({version}): {series:,.0f} series,"
        f" {of_models / fleet.pods / MODELS:.0f} for a model in a pod. The comparison loads in {median:.1f} s"
        f" (median of {', '.join(f'{each:.1f}' for each in loaded)}).",
        flush=True,
    )
    if verbose:
        for name, seconds in by_query[-1].items():
            print(f"    {seconds:5.2f} s  {name}")
    return median


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("stores", nargs="*", metavar="STORE", default=STORES, help=f"of {', '.join(STORES)}")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="keep the history here for the next run")
    parser.add_argument("--verbose", action="store_true", help="show each panel's time")
    parser.add_argument("--scrape-seconds", type=int, default=300, metavar="N", help="(default: 300)")
    arguments = parser.parse_args()
    fleets = [replace(fleet, scrape_seconds=arguments.scrape_seconds) for fleet in FLEETS]
    if unknown := set(arguments.stores) - set(STORES):
        parser.error(f"no such store: {', '.join(sorted(unknown))}")
    times = []
    with tempfile.TemporaryDirectory() as scratch:
        for fleet, store in product(fleets, arguments.stores):
            folder = (arguments.keep or Path(scratch)) / f"{fleet.pods}-pods-every-{fleet.scrape_seconds}s"
            if store in NATIVE_STORES:
                prepare_native(fleet, folder := folder / store, store == "exponential")
            else:
                prepare(fleet, folder)
            times.append(measure(fleet, folder, store, arguments.verbose))
    if max(times) > TARGET_SECONDS:
        sys.exit(f"Over the target of {TARGET_SECONDS} s.")


if __name__ == "__main__":
    main()
