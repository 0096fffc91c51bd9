"""Histories that a dashboard can easily misread: hangs, batch jobs, short-lived pods and the like.

Each is a workload of its own name. Unless it says otherwise, hour 1 is quiet and hour 2 is busy.
"""

import csv
import gzip
import heapq
from dataclasses import replace
from random import Random

from deploy.compose.history.agent import simulate_agent
from deploy.compose.history.traffic import LARGE, SMALL, Conditions, Model, Request, simulate
from tests.support.planted import Run, Service, at, burst, quiet_then_busy
from tokentach.record import Record, format_time

HANG_BEGINS = at(0, 20)


def _brief(name, requests, minutes=40, scrape_seconds=30, runs=()):
    runs = runs or (Run("a", at(0, -1) + 7, at(0, minutes)),)
    return Service(name, Conditions(0), {}, runs=runs, extra=requests, scrape_seconds=scrape_seconds)


def _hang(name, per_hour, share, scrape_seconds):
    def conditions(moment):
        return Conditions(per_hour, hanging_share=share * (HANG_BEGINS <= moment < HANG_BEGINS + 8 * 60))

    return _brief(name, list(simulate(conditions, at(0), at(0, 40), name, [LARGE])), 40, scrape_seconds)


def six_routes(name, slow, seed=0, scale=1):
    """Route `r<n>` is quiet in hour n and busy in hour 5 - n. `slow` is three times slower in its busy hour.

    That route has little traffic, and `r0` has so little that its percentiles move by chance.
    """
    requests = []
    for number, usual in enumerate((45, 300, 200, 1500, 120, 400)):

        def conditions(moment, number=number, usual=usual):
            hour = (moment - at(0)) // 3600
            slowdown = 3 if (f"r{number}", hour) == (slow, 5 - number) else 1
            rate = scale * usual * {number: 0.8, 5 - number: 2}.get(hour, 1)
            return Conditions(rate, slowdown, slowdown, median_prompt_tokens=1500, prompt_spread=0.3)

        requests += simulate(conditions, at(0, -6), at(6), f"r{number}", [LARGE], 10 * seed + number)
    runs = (Run("a", at(0, -7), at(3, 20)), Run("b", at(3, 19) + 13, at(6, 7)))
    return Service(name, Conditions(0), {}, hours=6, runs=runs, extra=requests)


def _two_models():
    """The small model is not used in the route's busiest hour, so it has a busy hour of its own."""
    small = [
        each
        for hour, rate in ((0, 100), (1, 60), (3, 300))
        for each in burst("two-models", hour, rate, SMALL)
    ]
    return quiet_then_busy("two-models", small)


def _jobs():
    """Every 20 minutes a pod serves 40 requests and is scraped once. Some begin just before the hour."""
    runs, requests = [], []
    for number in range(12):
        began = at(0, 20 * number) - 80
        runs.append(Run(f"{number:02}", began, began + 121))
        conditions = Conditions(
            60 * (40, 20, 80, 40)[number // 3], 3 if number // 3 == 2 else 1, stopped_share=0
        )
        requests += simulate(lambda _, now=conditions: now, began, began + 60, "jobs", [LARGE], number)
    return Service("jobs", Conditions(0), {}, runs=tuple(runs), extra=requests)


def _unpriced():
    return _brief(
        "unpriced",
        [*burst("unpriced", 0, 300, SMALL, 20), *burst("unpriced", 0, 900, replace(LARGE, price=None), 20)],
        20,
    )


def _unjudged(name, **fields):
    """A healthy model that thinks, and fails 1 in 50. `fields` take away what its answers are judged by."""
    thinker = Model("sim-thinker", 0.4, 60, thinking_s=(20, 30))
    requests = burst(name, 0, 4000, thinker, 15, asks_for_reasoning=True, stopped_share=0)
    for number, request in enumerate(requests):
        fails = number % 50 == 0 and request.began < at(0, 8)
        for field, value in (fields | {"outcome": "http_error", "status": 503} if fails else fields).items():
            setattr(request.record, field, value)
    return _brief(name, requests, 15)


def _unstreamed(name, per_hour):
    """Three times slower when busy, beside a streamed model that is not."""
    slow = {"start_slowdown": 3, "generation_slowdown": 3}
    unstreamed = [
        request
        for hour, rate in enumerate(per_hour)
        for request in burst(name, hour, rate, LARGE, streamed=False, **(slow if hour == 2 else {}))
    ]
    return Service(name, Conditions(60), {}, models=(SMALL,), extra=unstreamed)


def _cron_job():
    """A pod every 15 minutes, which lives for 100 seconds. Its runs are larger and slower in hour 2."""
    runs, requests = [], []
    for quarter in range(16):
        hour = quarter // 4
        began = at(0, 15 * quarter + 1)
        runs.append(Run(f"{quarter:02}", began - 5, began + 95))
        conditions = Conditions(60 * (20, 12, 50, 20)[hour], start_slowdown=3 if hour == 2 else 1)
        requests += simulate(lambda _, now=conditions: now, began, began + 60, "cron-job", [LARGE], quarter)
    return Service("cron-job", Conditions(0), {}, runs=tuple(runs), extra=requests, scrape_seconds=45)


def short_lived_pods(name, pods, seconds_apart, lifetime, scrape_seconds, model):
    """Each pod serves one request, which is already counted at its first scrape."""
    runs, requests = [], []
    for number in range(pods):
        began = at(0, 1) + number * seconds_apart
        [request] = simulate(lambda _: Conditions(60), at(0), at(0, 1), name, [model], number)
        requests.append(replace(request, began=began + 0.5))
        runs.append(Run(f"28f9c7d5b6-{number:05}", began, began + lifetime, serves_for=1))
    return Service(name, Conditions(0), {}, runs=tuple(runs), extra=requests, scrape_seconds=scrape_seconds)


def two_hundred_pods():
    return short_lived_pods("two-hundred-pods", 200, 54, 70, 60, LARGE)


def _everything():
    """Some of every kind of request, so that no panel is empty."""
    usual = Conditions(
        300,
        rejected_share=0.02,
        cached_share=0.3,
        rate_limit_left=0.6,
        reports_queue_time=True,
        feature="chat",
    )
    others = [
        *simulate_agent(lambda _: Conditions(0), at(2), at(4), "everything", breaks_from=at(3)),
        *(request for hour in range(4) for request in burst("everything", hour, 100, LARGE, streamed=False)),
        *burst(
            "everything",
            1,
            600,
            LARGE,
            hanging_share=0.2,
            give_up_after_s=15,
            frozen_share=0.2,
            generation_slowdown=4,
            stalled_share=0.3,
            feature="search",
        ),
    ]
    return Service("everything", usual, {}, extra=others, without=())


def through_a_server(name, arrivals, hours, slots):
    """`arrivals` holds (second, prompt tokens, output tokens). Requests queue for one of `slots`."""
    free_at, requests = [0.0] * slots, []
    for second, prompt_tokens, output_tokens in sorted(arrivals):
        began = at(0) + second
        ttft = max(heapq.heappop(free_at) - began, 0) + 0.2 + prompt_tokens / 5000
        duration = ttft + output_tokens / 40
        heapq.heappush(free_at, began + duration)
        record = Record(
            time=format_time(began),
            route=name,
            provider="simulated",
            operation="chat",
            request_model=LARGE.name,
            request_stream=True,
            stream=True,
            status=200,
            outcome="ok",
            input_tokens=prompt_tokens,
            output_tokens=output_tokens,
            first_byte_s=0.05,
            ttft_s=ttft,
            duration_s=duration,
            output_tps=40.0,
        )
        requests.append(Request(began, record, prompt_tokens))
    return Service(name, Conditions(0), {}, hours=hours, extra=requests)


def _long_requests():
    """Hour 3 has the most requests, but short ones. The few long requests of hour 2 fill the server."""
    random = Random(1)
    arrivals = [
        (3600 * (hour + random.random()), round(prompt * size), round(output * size))
        for hour, (count, prompt, output) in enumerate(
            ((600, 600, 100), (300, 600, 100), (500, 3000, 900), (2000, 400, 40))
        )
        for size in (random.lognormvariate(0, 0.4) for _ in range(count))
    ]
    return through_a_server("long-requests", arrivals, 4, slots=4)


def recorded_traffic(path, day, slots):
    """One day of a trace with the columns second, prompt_tokens and output_tokens."""
    with gzip.open(path, "rt") as file:
        rows = [
            (float(row["second"]) - day * 86_400, int(row["prompt_tokens"]), int(row["output_tokens"]))
            for row in csv.DictReader(file)
        ]
    return through_a_server("recorded", [row for row in rows if 0 <= row[0] < 86_400], 24, slots)


def services():
    usual, busy = Conditions(600), {"requests_per_hour": 2000}
    quiet = {"requests_per_hour": 400}
    thinker = Model("sim-thinker", 0.4, 60, thinking_s=(20, 30))
    listed = (
        _hang("hang", 1200, 0.9, 30),
        _hang("sparse-hang", 120, 1, 60),
        _hang("partial-hang", 1200, 0.2, 15),
        Service(
            "outage",
            usual,
            {1: quiet, 2: busy} | {hour: {"hanging_share": 1, "give_up_after_s": 60} for hour in (3, 4)},
            hours=6,
        ),
        quiet_then_busy("giving-up", hanging_share=0.37, give_up_after_s=10),
        six_routes("six-routes", slow="r4"),
        _two_models(),
        _jobs(),
        _brief("thinking", burst("thinking", 0, 300, thinker, 40, asks_for_reasoning=True)),
        Service(
            "two-days",
            Conditions(0),
            {hour: {"requests_per_hour": rate} for hour, rate in {0: 100, 1: 60, 24: 300, 25: 120}.items()},
            hours=26,
            runs=(Run("a", at(0, -7), at(2, 7)), Run("b", at(24, -7), at(26, 7))),
        ),
        _unpriced(),
        _unjudged("no-usage", reasoning_tokens=None),
        _unjudged("unread", outcome="unknown", ttft_s=None, output_tps=None, speed_skipped="unreadable"),
        _long_requests(),
        _unstreamed("unstreamed", (600, 400, 2000, 600)),
        quiet_then_busy(
            "bad-key",
            burst("bad-key", 2.5, 2000, LARGE, minutes=10, rejected_share=1, rejected_status=401),
        ),
        _cron_job(),
        _brief(
            "fresh", burst("fresh", 1 / 3, 600, LARGE, minutes=20), runs=(Run("a", at(0, 19), at(0, 40)),)
        ),
        short_lived_pods("forty-pods", 40, 10, 1800, 120, Model("sim-slow", 12, 55)),
        _brief("rate-limit", burst("rate-limit", 0, 600, LARGE, minutes=20, rate_limit_left=0.04), 20),
    )
    return {service.name: service for service in (*listed, _everything())}
