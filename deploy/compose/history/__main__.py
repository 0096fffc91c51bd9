"""Writes two days of a simulated service whose provider runs short of capacity every afternoon."""

import argparse
import math
import time
from pathlib import Path

from .scrapes import Proxy, write_openmetrics
from .traffic import Conditions, simulate

LABELS = {"job": "tokentach", "instance": "simulated-history", "workload": "simulated-history"}

_SCRAPE_SECONDS = 120
_PEAK_HOUR_UTC = 14.5


def conditions_at(moment: float) -> Conditions:
    busyness = (1 + math.cos(math.tau * (moment / 3600 - _PEAK_HOUR_UTC) / 24)) / 2
    strain = busyness**6
    return Conditions(
        requests_per_hour=300 + 1200 * busyness + 1500 * strain,
        start_slowdown=1 + 1.8 * strain,
        generation_slowdown=1 + 0.7 * strain,
        rejected_share=0.002 + 0.025 * strain**2,
        stalled_share=0.01 * strain,
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="history", description=__doc__)
    parser.add_argument("output", type=Path, help="the OpenMetrics file to write")
    parser.add_argument("--hours", type=int, default=48, help="how far back to begin (default: 48)")
    arguments = parser.parse_args()

    end = time.time()
    start = end - arguments.hours * 3600
    requests = list(simulate(conditions_at, start, end, route="demo"))
    write_openmetrics(arguments.output, [Proxy(LABELS, start, end, requests)], _SCRAPE_SECONDS)
    print(f"Simulated {len(requests):,} requests over {arguments.hours} hours.")


if __name__ == "__main__":
    main()
