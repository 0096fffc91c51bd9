"""Histories that a dashboard can easily misread: hangs, batch jobs, short-lived pods and the like.

Each is a workload of its own name. Unless it says otherwise, hour 1 is quiet and hour 2 is busy.
"""

import csv
import gzip
import heapq
from dataclasses import replace
from random import Random

from deploy.compose.history.traffic import (
    LARGE,
    SMALL,
    Conditions,
    Model,
    Request,
    judge,
    simulate,
)
from tests.support.planted import Run, Service, at, burst, quiet_then_busy
from tokentach.export import catalogue
from tokentach.record import Record, format_time

HANG_BEGINS = at(0, 20)
THINKER = Model("sim-thinker", 25, 60)
SLOW_THINKER = Model("sim-slow-thinker", 100, 60)
# Left out to keep the history small.
_NOT_READ = (catalogue.FIRST_ANSWER, catalogue.E2E_TPS, catalogue.CHARS_PER_S, catalogue.LOOP_LAG)
_ADDED_AFTER_0_1_0 = (
    catalogue.UNANSWERED_WAIT,
    catalogue.FAILED,
    catalogue.OVERDUE,
    catalogue.START_TIME,
    catalogue.LOOP_BLOCKED,
    catalogue.MEMORY_PRESSURE,
    catalogue.RELOAD_SUCCESSFUL,
    catalogue.RELOADS,
)


def _brief(name, requests, minutes=40, scrape_seconds=30, runs=()):
    runs = runs or (Run("a", at(0, -1) + 7, at(0, minutes)),)
    return Service(name, Conditions(0), {}, runs=runs, extra=requests, scrape_seconds=scrape_seconds)


def _hang(name, per_hour, share, scrape_seconds):
    def conditions(moment):
        return Conditions(per_hour, hanging_share=share * (HANG_BEGINS <= moment < HANG_BEGINS + 8 * 60))

    return _brief(name, list(simulate(conditions, at(0), at(0, 40), name, [LARGE])), 40, scrape_seconds)


def _reasoning(name, model, scrape_seconds):
    """Steady, then idle, then everything at once, beside a quick model."""
    steady = burst(name, 0, 600, model, minutes=20)
    sudden = burst(name, 25 / 60, 6000, model, minutes=1)
    return _brief(name, [*steady, *sudden, *burst(name, 0, 300, SMALL, minutes=40)], 40, scrape_seconds)


def _batches():
    """A slow model is called in runs, with long pauses between them. The third run gets no answer."""
    runs = [
        *burst("batches", 0, 600, SLOW_THINKER, minutes=1),
        *burst("batches", 18 / 60, 600, SLOW_THINKER, minutes=1),
        *burst("batches", 38 / 60, 600, SLOW_THINKER, minutes=1, hanging_share=1, give_up_after_s=1200),
    ]
    return _brief("batches", runs, 55, 60)


def _two_routes():
    """The batch route has the most traffic, in hour 0. The other route is five times slower in hour 2."""
    batch = [
        request
        for hour, per_hour in enumerate((5000, 100, 100, 100))
        for request in burst("batch", hour, per_hour, SMALL)
    ]
    return quiet_then_busy("two-routes", batch, start_slowdown=5, requests_per_hour=1200)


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
        requests.append(Request(began + 0.5, request.record))
        runs.append(Run(f"28f9c7d5b6-{number:05}", began, began + lifetime, serves_for=1))
    return Service(name, Conditions(0), {}, runs=tuple(runs), extra=requests, scrape_seconds=scrape_seconds)


def two_hundred_pods():
    service = short_lived_pods("two-hundred-pods", 200, 54, 70, 60, LARGE)
    service.without = _NOT_READ
    return service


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
        *(request for hour in range(4) for request in burst("everything", hour, 100, LARGE, streamed=False)),
        *burst(
            "everything",
            1,
            600,
            LARGE,
            hanging_share=0.2,
            give_up_after_s=8,
            stalled_share=0.3,
            feature="search",
        ),
    ]
    return Service("everything", usual, {}, extra=others)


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
        judge(record)
        requests.append(Request(began, record))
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
    within_class = {"median_prompt_tokens": 1500, "prompt_spread": 0.15}
    listed = (
        _hang("hang", 1200, 0.9, 30),
        _hang("sparse-hang", 120, 1, 60),
        _brief("slow-neighbour", burst("sparse-hang", 0, 600, replace(SLOW_THINKER, name=LARGE.name), 30)),
        _hang("partial-hang", 1200, 0.4, 15),
        _reasoning("reasoning", THINKER, 15),
        _reasoning("rarely-scraped", THINKER, 120),
        _reasoning("long-reasoning", SLOW_THINKER, 30),
        _batches(),
        Service(
            "outage",
            usual,
            {1: quiet, 2: busy} | {hour: {"hanging_share": 1, "give_up_after_s": 60} for hour in (3, 4)},
            hours=6,
        ),
        quiet_then_busy("giving-up", hanging_share=0.37, give_up_after_s=10),
        _two_routes(),
        _long_requests(),
        _unstreamed("unstreamed", (600, 400, 2000, 600)),
        _unstreamed("mostly-uncompared", (40, 10, 2000, 40)),
        Service("quiet-incident", usual, {1: quiet | {"start_slowdown": 5}, 2: busy}),
        Service("third-hour", usual, {1: quiet, 2: busy, 3: {"start_slowdown": 5}}),
        quiet_then_busy(
            "bad-key",
            burst("bad-key", 2.5, 2000, LARGE, minutes=10, rejected_share=1, rejected_status=401),
        ),
        Service(
            "within-class",
            replace(usual, **within_class),
            {1: quiet, 2: busy | {"median_prompt_tokens": 6000}},
            models=(SMALL,),
        ),
        _cron_job(),
        _brief(
            "fresh", burst("fresh", 1 / 3, 600, LARGE, minutes=20), runs=(Run("a", at(0, 19), at(0, 40)),)
        ),
        short_lived_pods("forty-pods", 40, 10, 1800, 120, Model("sim-slow", 12, 55)),
        _brief("rate-limit", burst("rate-limit", 0, 600, LARGE, minutes=20, rate_limit_left=0.04), 20),
        replace(quiet_then_busy("old-version", start_slowdown=3), without=_ADDED_AFTER_0_1_0),
    )
    for service in listed:
        service.without += _NOT_READ
    return {service.name: service for service in (*listed, _everything())}
