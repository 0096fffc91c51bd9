"""Times every query of the busy-against-quiet dashboard on a real Prometheus.

python -m benchmarks.dashboards [--keep FOLDER] [--verbose]
"""

import argparse
import math
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from deploy.compose.history.scrapes import Proxy, write_openmetrics
from deploy.compose.history.traffic import Conditions, simulate
from tests.support.grafana import View, panels
from tests.support.prometheus import backfill, running_prometheus

TARGET_SECONDS = 5
RUNS = 3
BROWSER_CONNECTIONS = 6
SCRAPE_SECONDS = 300
END = 1_767_225_600  # 2026-01-01 00:00 UTC


@dataclass(frozen=True)
class Fleet:
    pods: int
    days: int

    @property
    def start(self):
        return END - self.days * 86_400


FLEETS = (Fleet(pods=40, days=1), Fleet(pods=3, days=7))


def conditions_at(moment):
    """For one pod. Prompts fill all four classes, which gives the most series."""
    busyness = (1 - math.cos(math.tau * moment / 86_400)) / 2
    return Conditions(100 + 200 * busyness, median_prompt_tokens=4000, rejected_share=0.01)


def proxies(fleet):
    for number in range(fleet.pods):
        labels = {"job": "tokentach", "namespace": "shop", "workload": "chat"}
        labels |= {"pod": f"chat-{number}", "instance": f"10.0.0.{number}:9642"}
        started = fleet.start - 3600 + number
        yield Proxy(labels, started, END, list(simulate(conditions_at, started, END, "llm", seed=number)))


def prepare(fleet, folder):
    if (folder / "data").exists():
        return
    print(f"Simulating {fleet.days} day(s) of {fleet.pods} pods...", file=sys.stderr)
    folder.mkdir(parents=True, exist_ok=True)
    write_openmetrics(folder / "history.txt", proxies(fleet), SCRAPE_SECONDS)
    backfill(folder / "history.txt", folder / "loading")
    (folder / "loading").rename(folder / "data")
    (folder / "history.txt").unlink()


def open_dashboard(prometheus, fleet, panels_at_once=1):
    """Seconds in all, and for each variable and panel."""
    began = time.perf_counter()
    view = View(prometheus, "busy-vs-quiet", fleet.start, END)
    with ThreadPoolExecutor(panels_at_once) as pool:
        results = list(pool.map(view.run, panels(view.dashboard)))
    assert all(map(all, results)), "a query found nothing, so its time means nothing"
    return time.perf_counter() - began, view.seconds


def measure(fleet, folder, major, verbose):
    with running_prometheus(folder, {}, major) as prometheus:
        version = prometheus.api("status/buildinfo")["version"]
        [(_, series)] = prometheus.query('count({job="tokentach"})', END)
        runs = [open_dashboard(prometheus, fleet) for _ in range(RUNS)]
        together = [open_dashboard(prometheus, fleet, BROWSER_CONNECTIONS)[0] for _ in range(RUNS)]
    totals = [total for total, _ in runs]
    median = statistics.median(totals)
    print(
        f"{fleet.pods:>2} pods, {fleet.days} day(s), {series:>6,.0f} series, Prometheus {version}:"
        f" {median:.1f} s in turn (median of {', '.join(f'{total:.1f}' for total in totals)}),"
        f" {statistics.median(together):.1f} s with {BROWSER_CONNECTIONS} panels at once"
    )
    if verbose:
        for name, seconds in runs[-1][1].items():
            print(f"    {seconds:5.2f} s  {name}")
    return median


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="keep the history here for the next run")
    parser.add_argument("--verbose", action="store_true", help="show each panel's time")
    arguments = parser.parse_args()
    times = []
    with tempfile.TemporaryDirectory() as scratch:
        for fleet in FLEETS:
            folder = (arguments.keep or Path(scratch)) / f"{fleet.pods}-pods"
            prepare(fleet, folder)
            times += [measure(fleet, folder, major, arguments.verbose) for major in (2, 3)]
    if max(times) > TARGET_SECONDS:
        sys.exit(f"Over the target of {TARGET_SECONDS} s.")


if __name__ == "__main__":
    main()
