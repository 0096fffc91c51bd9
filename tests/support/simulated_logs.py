"""Simulated request logs with a planted cause of slowness."""

from dataclasses import dataclass
from datetime import UTC, datetime

import msgspec
import numpy as np

from tokentach.record import Record, format_time
from tokentach.records.table import NUMBERS, Requests, Traits

START = datetime(2026, 3, 2, tzinfo=UTC).timestamp()
CAUSES = ("capacity", "heavier_requests", "not_your_load", "steady")

NOISES = {
    "student": lambda random, count: 0.3 * random.standard_t(3, count),
    "lognormal": lambda random, count: random.normal(0, 0.8, count),
    "pareto": lambda random, count: np.log(0.5 + random.pareto(1.5, count) / 2),
    "spikes": lambda random, count: random.normal(0, 0.25, count) + 2.5 * (random.random(count) < 0.08),
    "slight": lambda random, count: random.normal(0, 0.02, count),
}
SHAPES = {
    "linear": lambda busyness: busyness,
    "knee": lambda busyness: np.clip((busyness - 0.7) / 0.3, 0, 1),
    "queue": lambda busyness: (1 / (1 - 0.9 * busyness) - 1) / 9,
    "step": lambda busyness: (busyness > 0.5) * 1.0,
}


@dataclass(frozen=True)
class World:
    hours: int = 24
    quiet: int = 35  # requests an hour
    busy: int = 200
    pattern: str = "daily"  # or "scattered", "one_peak"
    effect: float = 2.0  # how many times slower the planted cause makes the worst hour
    shape: str = "linear"
    slows: tuple = ("ttft", "tps")
    share_slowed: float = 1.0
    slow_hours: float = 0.15  # the share of hours that the provider's trouble covers
    noise: str = "student"
    wander: float = 0.05  # hour-to-hour noise
    persistence: float = 0.0  # of that noise, from one hour to the next
    heavier: str = "prompts"  # or "mixture", "cache", "reasoning", "outputs"
    also_heavier: bool = False
    size_spread: float = 0.8
    streamed: bool = True
    fields: tuple = NUMBERS


WORLDS = {
    "The base case": World(),
    "Effect 1.5x": World(effect=1.5),
    "Effect 1.35x, 300 to 1,500 an hour": World(effect=1.35, quiet=300, busy=1_500, wander=0.03),
    "Effect 10x": World(effect=10),
    "Log-normal noise, sigma 0.8": World(noise="lognormal"),
    "Pareto noise, alpha 1.5": World(noise="pareto"),
    "8% of requests 12x slower": World(noise="spikes"),
    "Almost no noise": World(noise="slight", wander=0),
    "Wander 10%": World(wander=0.1),
    "Wander 10%, 300 to 1,500 an hour": World(wander=0.1, quiet=300, busy=1_500),
    "Wander 8% that persists": World(wander=0.08, persistence=0.7),
    "Wander 15%, effect 3x": World(wander=0.15, effect=3),
    "Wander 12%, effect 1.6x": World(wander=0.12, effect=1.6, quiet=100, busy=400),
    "2 hours, effect 3x": World(hours=2, effect=3, quiet=50),
    "3 hours, effect 3x": World(hours=3, effect=3, quiet=50),
    "6 hours": World(hours=6),
    "12 hours": World(hours=12),
    "A week, wander 10%": World(hours=168, wander=0.1),
    "Quiet hours of 10 requests": World(quiet=10),
    "One busy hour": World(pattern="one_peak", busy=400),
    "Busy hours scattered": World(pattern="scattered"),
    "Slow only past 70% of the peak": World(shape="knee"),
    "Slow as a queue is": World(shape="queue"),
    "Slow in a step; trouble in half the hours": World(shape="step", slow_hours=0.5),
    "Trouble in one hour": World(slow_hours=0, quiet=60),
    "TTFT alone slows": World(slows=("ttft",)),
    "TPS alone slows": World(slows=("tps",)),
    "A quarter of requests slow 5x": World(share_slowed=0.25, effect=5),
    "Heavier by a mix of two sizes": World(heavier="mixture"),
    "Heavier by cache misses": World(heavier="cache"),
    "Heavier by reasoning": World(heavier="reasoning"),
    "Sizes that barely overlap, effect 5x": World(size_spread=0.2, effect=5),
    "Capacity and heavier at once": World(also_heavier=True),
    "Unstreamed": World(streamed=False),
    "Unstreamed, longer outputs": World(streamed=False, heavier="outputs"),
    "Only TTFT and prompt size": World(fields=("ttft_s", "input_tokens")),
}


def _busyness(world, random):
    """From 0 to 1 for each hour."""
    hour = np.arange(world.hours)
    if world.pattern == "one_peak":
        return (hour == random.integers(world.hours)) * 1.0
    if world.pattern == "scattered" or world.hours < 12:
        return random.permutation(np.linspace(0, 1, world.hours))
    return (1 - np.cos((hour - 3) * 2 * np.pi / min(world.hours, 24))) / 2


def _wander(world, random):
    values = random.normal(0, world.wander, world.hours)
    for hour in range(1, world.hours):
        values[hour] = world.persistence * values[hour - 1] + (1 - world.persistence**2) ** 0.5 * values[hour]
    return values


def _sizes(world, random, weight):
    """`weight` is how far, from 0 to 1, each request's hour leans towards heavy requests."""
    count = len(weight)
    prompt = 1_200 * random.lognormal(0, world.size_spread, count)
    output = 200 * random.lognormal(0, world.size_spread * 0.7, count)
    cached, reasoning = np.zeros(count), np.zeros(count)
    if world.heavier == "prompts":
        prompt *= 1 + (world.effect - 1) * 2.25 * weight
        output *= 1 if world.streamed else 1 + (world.effect - 1) * weight
    elif world.heavier == "mixture":
        prompt *= np.where(random.random(count) < 0.05 + 0.45 * weight, 15, 1)
    elif world.heavier == "cache":
        prompt *= 5
        cached = np.where(random.random(count) < 0.85 - 0.7 * weight, 0.95 * prompt, 0)
    elif world.heavier == "reasoning":
        reasoning = (random.random(count) < 0.1 + 0.6 * weight) * random.lognormal(5.5, 0.7, count)
    elif world.heavier == "outputs":
        output *= 1 + (world.effect - 1) * weight
    return (np.round(tokens) for tokens in (prompt + 1, cached, output + 5, reasoning))


def simulate(cause, seed, world):
    """The numeric columns of a log."""
    random = np.random.default_rng([seed, CAUSES.index(cause)])
    busyness = _busyness(world, random)
    counts = random.poisson(world.quiet + (world.busy - world.quiet) * busyness)
    hour = np.repeat(np.arange(world.hours), counts)
    count = len(hour)

    trouble = np.zeros(world.hours)
    if cause == "capacity":
        trouble = SHAPES[world.shape](busyness)
    elif cause == "not_your_load":
        calm = np.flatnonzero(busyness <= 0.6)
        trouble[random.choice(calm, max(round(world.slow_hours * world.hours), 1), replace=False)] = 1
    if world.share_slowed < 1:
        slowed = 1 + (world.effect - 1) * (random.random(count) < world.share_slowed * trouble[hour])
    else:
        slowed = 1 + (world.effect - 1) * trouble[hour]

    heavy = cause == "heavier_requests" or (world.also_heavier and cause == "capacity")
    prompt, cached, output, reasoning = _sizes(world, random, busyness[hour] * heavy)

    def luck(part, scale):
        noise = scale * NOISES[world.noise](random, count) + _wander(world, random)[hour]
        return np.exp(noise.clip(-6, 6)) * (slowed if part in world.slows else 1)

    ttft = (0.25 + (prompt - 0.9 * cached) / 6_000 + reasoning / 150) * luck("ttft", 1)
    tps = 70 / (1 + prompt / 200_000) / luck("tps", 0.5)
    duration = ttft + output / tps
    time = START + np.sort(hour + random.random(count)) * 3_600
    columns = {
        "input_tokens": prompt,
        "cached_input_tokens": cached,
        "output_tokens": output + reasoning,
        "reasoning_tokens": reasoning,
        "duration_s": duration,
        "e2e_tps": (output + reasoning) / duration,
        "in_flight": 1.0 + np.arange(count) - np.searchsorted(np.sort(time + duration), time),
        "cost": (prompt * 0.15 + (output + reasoning) * 0.6) / 1e6,
    }
    if world.streamed:
        columns |= {"ttft_s": ttft, "first_answer_s": ttft, "output_tps": tps, "chars_per_s": tps * 4.2}
    return {"time": time} | {name: columns[name] for name in world.fields if name in columns}


def as_table(columns):
    """What reading these requests from a log would give, without the time that takes."""
    count = len(columns["time"])
    unknown = {name: np.full(count, np.nan) for name in NUMBERS}
    kinds = [Traits(route="r", request_model="m")]
    return Requests(unknown | columns, np.zeros(count, dtype=np.int64), kinds)


def as_records(columns, pods=3, **fields):
    """Whole records, as the proxy writes them."""
    whole = {name for name in columns if name.endswith("_tokens")} | {"in_flight"}
    streamed = "ttft_s" in columns
    for number, values in enumerate(zip(*(column.tolist() for column in columns.values()), strict=True)):
        row = dict(zip(columns, values, strict=True))
        time = format_time(row.pop("time"))
        row = {name: int(value) if name in whole else round(value, 6) for name, value in row.items()}
        usual = {
            "instance": f"chat-api-{number % pods}",
            "route": "demo",
            "provider": "simulated",
            "conditions": {"simulated": "true"},
            "operation": "chat",
            "dialect": "openai-chat",
            "request_model": "sim-large",
            "response_model": "sim-large-2026-01-15",
            "service_tier": "default",
            "stream": streamed,
            "tools": number % 5 == 0,
            "reasoning": "hidden" if row.get("reasoning_tokens") else "none",
            "status": 200,
            "outcome": "ok",
            "finish_reasons": ["stop"],
            "speed_skipped": None if streamed else "not_streamed",
            "objective_met": row["ttft_s"] <= 1 and row.get("output_tps", 20) >= 20 if streamed else None,
            "request_id": f"req_{number:032x}",
            "response_id": f"chatcmpl-{number:029x}",
            "trace_id": f"{number:032x}",
        }
        yield Record(time=time, **usual | row | fields)


def write_log(path, records):
    encoder = msgspec.json.Encoder()
    with path.open("wb") as log:
        log.writelines(encoder.encode(record) + b"\n" for record in records)
    return path


def hour_of(hour, count, minutes=(0, 60), **fields):
    """Plain records at even intervals. A field that is a function is given the index of each."""
    begin, end = (START + hour * 3_600 + minute * 60 for minute in minutes)
    usual = {"route": "r", "request_model": "m", "outcome": "ok", "ttft_s": 0.5, "output_tps": 50}
    return [
        {"v": 1, "time": format_time(begin + (end - begin) * (index + 0.5) / count)}
        | {name: value(index) if callable(value) else value for name, value in (usual | fields).items()}
        for index in range(count)
    ]


def as_dictionaries(columns, **fields):
    return [msgspec.to_builtins(record) for record in as_records(columns, **fields)]
