"""Plays healthy and faulty traffic at many rates through the proxy's judge, into a real Prometheus.

python -m benchmarks.alerts [--seeds N] [--hours N] [--rates PER_MINUTE...]
"""

import argparse
import math
import statistics
import sys
import tempfile
from collections import defaultdict
from contextlib import contextmanager
from pathlib import Path

from tests.support import incidents, planted
from tests.support.grafana import View
from tests.support.health import KINDS, History, alert_moments, red_moments, seconds_to_notice, with_faults
from tests.support.prometheus import backfill, running_prometheus

RATES = (1, 10, 100, 3000)
FEWEST_TO_NOTICE = 10  # requests a minute
# A day at the highest rates would take hours to simulate, so a history ends at about this many requests.
MOST_REQUESTS = 60_000
# Each kind has the whole rate when they run together, which above this takes too long.
MOST_TOGETHER = 100


@contextmanager
def holding(services):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        planted.write_history(folder / "history.txt", services)
        backfill(folder / "history.txt", folder / "data")
        with running_prometheus(folder, {}) as prometheus:
            yield prometheus


def healthy(rate, hours, seed):
    """The number of histories with a false alarm."""
    minutes = min(hours * 60, MOST_REQUESTS // rate)
    histories = [History((name,), rate, minutes, seed=seed) for name in KINDS]
    histories.append(History(tuple(KINDS), min(rate, 3000 // len(KINDS)), minutes, seed=seed))
    alarms = 0
    for history in histories:
        with holding([history.service()]) as prometheus:
            found = red_moments(prometheus, history) | alert_moments(prometheus, history)
        alarms += bool(found)
        for name, moments in found.items():
            print(f"    {history.name}: {name}, first after {(moments[0] - planted.START) / 60:.1f} min")
    print(
        f"{rate}/min, healthy for {minutes} min: {alarms} of {len(histories)} had red or an alert", flush=True
    )
    return alarms


def faulty(rate, seeds):
    """The number of faults that were noticed late, or before they began."""
    together = tuple(KINDS) if rate <= MOST_TOGETHER else ()
    seconds, late = defaultdict(list), 0
    for seed in range(seeds):
        histories = with_faults(rate, seed, together)
        with holding(each.service() for each in histories) as prometheus:
            for history in histories:
                noticed = seconds_to_notice(prometheus, history)
                seconds[history.fault].append(max(noticed) - KINDS[history.kinds[0]].usual_wait_s)
                if not all(0 < each <= history.deadline - history.fault_begins for each in noticed):
                    print(f"    {history.name}: red after {noticed[0]} s, critical after {noticed[1]} s")
                    late += 1
    for fault, times in seconds.items():
        print(
            f"{rate}/min, {fault}: red and critical a median of {statistics.median(times):.0f} s, and at most"
            f" {max(times):.0f} s, after the usual wait ({len(times)} histories)",
            flush=True,
        )
    return late


def slow_route(seeds):
    """The number of fleets whose slow route was not the first row, with its ratios within 15%."""
    services = [incidents.six_routes(f"fleet-{seed}", "r4", seed, scale=5) for seed in range(seeds)]
    errors = []
    with holding(services) as prometheus:
        for service in services:
            view = View(prometheus, "busy-vs-quiet", planted.at(-18), planted.at(6, 5), workload=service.name)
            route, row = next(iter(view.table("Worst first", "route").items()))
            ratios = (row["TTFT \N{MULTIPLICATION SIGN}"], 1 / row["Tok/s \N{MULTIPLICATION SIGN}"])
            errors.append(max(abs(each / 3 - 1) for each in ratios) if route == "r4" else math.inf)
    print(f"One slow route of six: its ratios were off by at most {max(errors):.0%} ({seeds} fleets)")
    return sum(error > 0.15 for error in errors)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--hours", type=int, default=24, help="of healthy traffic (default: 24)")
    parser.add_argument("--rates", type=int, nargs="+", default=RATES, metavar="PER_MINUTE")
    arguments = parser.parse_args()
    wrong = slow_route(5 * arguments.seeds)
    for rate in arguments.rates:
        wrong += sum(healthy(rate, arguments.hours, seed) for seed in range(arguments.seeds))
        wrong += faulty(rate, arguments.seeds) if rate >= FEWEST_TO_NOTICE else 0
    if wrong:
        sys.exit(f"{wrong} histories were misjudged.")


if __name__ == "__main__":
    main()
