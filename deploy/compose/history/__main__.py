"""Writes two days of a simulated service whose provider runs short of capacity every afternoon.

It has three features. A few hours before the end its provider hangs once, and a release breaks its agent's
prompt cache.
"""

import argparse
import math
import time
from dataclasses import replace
from pathlib import Path

from .agent import simulate_agent
from .scrapes import Proxy, write_openmetrics
from .traffic import LARGE, SMALL, Conditions, Request, simulate

LABELS = {"job": "tokentach", "instance": "simulated-history", "workload": "simulated-history"}

_SCRAPE_SECONDS = 120
_PEAK_HOUR_UTC = 14.5
_HANG_BEGINS_BEFORE_END_S = 2.5 * 3600
_CACHE_BREAKS_BEFORE_END_S = 3 * 3600
_HANG_S = 8 * 60


def conditions_at(moment: float) -> Conditions:
    busyness = (1 + math.cos(math.tau * (moment / 3600 - _PEAK_HOUR_UTC) / 24)) / 2
    strain = busyness**6
    return Conditions(
        requests_per_hour=300 + 1200 * busyness + 1500 * strain,
        start_slowdown=1 + 1.8 * strain,
        generation_slowdown=1 + 0.7 * strain,
        rejected_share=0.002 + 0.025 * strain**2,
        stalled_share=0.01 * strain,
        rate_limit_left=0.9 - 0.75 * strain,
        reports_queue_time=True,
    )


def _requests(start: float, end: float) -> list[Request]:
    def chat(moment: float) -> Conditions:
        hangs = 0 <= moment - (end - _HANG_BEGINS_BEFORE_END_S) < _HANG_S
        usual = conditions_at(moment)
        return replace(
            usual,
            requests_per_hour=0.6 * usual.requests_per_hour,
            feature="chat",
            cached_share=0.5,
            hanging_share=0.9 if hangs else 0,
            give_up_after_s=300,
        )

    def search(moment: float) -> Conditions:
        usual = conditions_at(moment)
        return replace(
            usual,
            requests_per_hour=0.4 * usual.requests_per_hour,
            feature="search",
            median_prompt_tokens=2000,
        )

    return [
        *simulate(chat, start, end, "demo", [LARGE]),
        *simulate(search, start, end, "demo", [SMALL], seed=1),
        *simulate_agent(conditions_at, start, end, "demo", end - _CACHE_BREAKS_BEFORE_END_S),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(prog="history", description=__doc__)
    parser.add_argument("output", type=Path, help="the OpenMetrics file to write")
    parser.add_argument("--hours", type=int, default=48, help="how far back to begin (default: 48)")
    arguments = parser.parse_args()

    end = time.time()
    start = end - arguments.hours * 3600
    requests = _requests(start, end)
    write_openmetrics(arguments.output, [Proxy(LABELS, start, end, requests)], _SCRAPE_SECONDS)
    print(f"Simulated {len(requests):,} requests over {arguments.hours} hours.")


if __name__ == "__main__":
    main()
