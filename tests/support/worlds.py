"""Days in which the obvious explanation is wrong, each with a known truth.

A world is a function of a random generator and its own parameters, and gives a `Log`.
"""

import heapq
from dataclasses import dataclass, field, replace

import numpy as np

from tests.support.simulated_logs import START
from tests.support.simulated_servers import SERVERS, Traffic, at_utilisation, serve
from tokentach.record import format_time
from tokentach.records.table import NUMBERS, Requests, Traits

HOUR = 3_600
USUAL = {"route": "r", "request_model": "m", "outcome": "ok", "status": 200, "request_stream": True}


@dataclass
class Log:
    """A value of each field for each request. NaN and None are absent from a record."""

    time: np.ndarray  # seconds since START
    numbers: dict
    names: dict = field(default_factory=dict)
    truth: dict = field(default_factory=dict)

    def __len__(self):
        return len(self.time)

    def change(self, rows, **values):
        """Sets fields in some rows. An array has a value for every request of the log."""
        for name, value in values.items():
            if name in NUMBERS:
                self.numbers[name] = np.where(rows, value, self.numbers.get(name, np.nan))
            else:
                before = self.names.get(name, np.full(len(self), USUAL.get(name), object))
                self.names[name] = np.where(rows, np.asarray(value, object), before)
        return self

    def only(self, rows):
        numbers, names = (
            {key: each[rows] for key, each in part.items()} for part in (self.numbers, self.names)
        )
        return Log(self.time[rows], numbers, names, self.truth)

    def _fields(self):
        columns = [each.tolist() for each in self.names.values()]
        return list(zip(*columns, strict=True)) if columns else [()] * len(self)

    def as_table(self):
        positions = {}
        kind = np.array([positions.setdefault(each, len(positions)) for each in self._fields()])
        kinds = [Traits(**USUAL | dict(zip(self.names, each, strict=True))) for each in positions]
        unknown = {name: np.full(len(self), np.nan) for name in NUMBERS}
        return Requests(unknown | self.numbers | {"time": START + self.time}, kind, kinds)

    def as_dictionaries(self):
        columns = {name: each.tolist() for name, each in (self.numbers | self.names).items()}
        return [
            {"v": 1, "time": format_time(START + time), "request_id": f"req_{row}"}
            | USUAL
            | {
                name: each[row]
                for name, each in columns.items()
                if each[row] not in (None, "") and each[row] == each[row]
            }
            for row, time in enumerate(self.time.tolist())
        ]


def busyness(time, period_s=24 * HOUR):
    """From 0, an eighth of the way into each period, to 1."""
    return (1 - np.cos(2 * np.pi * (time / period_s - 1 / 8))) / 2


def arrivals(random, busy, hours=24, shape=busyness, quiet_share=0.2):
    """At random, at up to `busy` an hour."""
    time = np.sort(random.uniform(0, hours * HOUR, random.poisson(busy * hours)))
    time = time[random.random(len(time)) < quiet_share + (1 - quiet_share) * shape(time)]
    return sized(random, time)


def sized(random, time):
    return Traffic(time, *(np.ceil(random.lognormal(mean, 0.7, len(time))) + 5 for mean in (7, 5)))


def drift(random, time, spread, persistence, step_s=HOUR):
    """An autoregression of log slowness, as a factor. `persistence` is from one hour to the next."""
    kept = persistence ** (step_s / HOUR)
    values = random.normal(0, spread, int(time.max() // step_s) + 2)
    for index in range(1, len(values)):
        values[index] = kept * values[index - 1] + (1 - kept**2) ** 0.5 * values[index]
    return np.exp(values[(time // step_s).astype(int)])


def timed(traffic, ttft, generating_s):
    tps = (traffic.output - 1) / generating_s
    numbers = {"input_tokens": traffic.prompt, "output_tokens": traffic.output, "ttft_s": ttft}
    log = Log(traffic.time, numbers | {"output_tps": tps, "duration_s": ttft + generating_s})
    return log.change(True, objective_met=(ttft < 5) & (tps > 10))


def hosted(random, traffic, slowdown=1.0, cached=0.0, thinking=0.0, noise=0.3):
    """A provider so large that our own requests never slow it."""
    count = len(traffic.time)
    slowdown = slowdown * drift(random, traffic.time, 0.03, 0)
    token_s = slowdown * random.lognormal(0, noise / 2, count) / 60
    ttft = (0.3 + (traffic.prompt - 0.95 * cached) / 6_000) * slowdown * random.lognormal(0, noise, count)
    return timed(traffic, ttft + thinking * token_s, (traffic.output - 1) * token_s)


def own_server(random, traffic, utilisation, design="chunked prefill", window_s=HOUR):
    first, last = serve(at_utilisation(SERVERS[design], traffic, window_s, utilisation), traffic)
    noise = random.lognormal(0, 0.1, (2, len(first)))
    return timed(traffic, first * noise[0], (last - first) * noise[1])


def deploy(random, busy=600, factor=2.0, hours=24):
    """Everything is slower from some moment on, and no field says so."""
    traffic, at = arrivals(random, busy, hours), random.uniform(0.15, 0.85) * hours * HOUR
    log = hosted(random, traffic, np.where(traffic.time >= at, factor, 1))
    return replace(log, truth={"time": START + at})


def deploy_on_own_server(random, busy=1_000, factor=2.0, utilisation=0.3):
    traffic, at = arrivals(random, busy), random.uniform(0.25, 0.75) * 24 * HOUR
    server, after = at_utilisation(SERVERS["chunked prefill"], traffic, HOUR, utilisation), traffic.time >= at
    slower = replace(server, step_s=server.step_s * factor)
    first, last = np.hstack([serve(server, traffic.only(~after)), serve(slower, traffic.only(after))])
    return replace(timed(traffic, first, last - first), truth={"time": START + at})


def _left_early(random, log, share, duration_of):
    rows = random.random(len(log)) < share
    ttft, written = log.numbers["ttft_s"], random.uniform(0.05, 0.9, len(log))
    sent_s = ttft + written * (log.numbers["duration_s"] - ttft)
    tokens = np.ceil(written * log.numbers["output_tokens"])
    log.change(rows, outcome="client_closed", output_tps=np.nan, objective_met=None)
    return log.change(rows, output_tokens=tokens, duration_s=duration_of(sent_s)), rows


def frozen(random, busy=600, share=0.28, timeout_s=60, marked=False):
    """At the peak, streams freeze and their callers leave. Only a `marked` log has the field `stalled`."""
    log = hosted(random, arrivals(random, busy))
    log, rows = _left_early(
        random, log, share * (busyness(log.time) > 0.85), lambda sent_s: sent_s + timeout_s
    )
    return log.change(True, stalled=rows) if marked else log


def stop_pressed(random, busy=600, share=0.28, noise=0.3):
    """At the peak, users stop healthy streams."""
    log = hosted(random, arrivals(random, busy), noise=noise)
    return _left_early(random, log, share * (busyness(log.time) > 0.85), lambda sent_s: sent_s + 0.05)[0]


def slow_replica(random, busy=600, factor=3.5, hours=24, replicas=6, named_by="backend"):
    """One replica is slower for so many hours. Without `named_by`, the log does not say who served what."""
    traffic, since = arrivals(random, busy), random.uniform(0, 24 - hours) * HOUR
    replica = random.integers(replicas, size=len(traffic.time))
    slow = (replica == 1) & (traffic.time >= since) & (traffic.time < since + hours * HOUR)
    log = hosted(random, traffic, np.where(slow, factor, 1))
    log.change(True, instance=np.char.add("app-", random.integers(3, size=len(log)).astype(str)))
    if named_by:
        log.change(True, **{named_by: np.char.add("replica-", replica.astype(str))})
    return replace(log, truth={"field": named_by, "value": "replica-1"})


def own_replicas(random, busy=2_000, utilisation=0.8, factor=1.0, replicas=4):
    """Our own replicas, chosen at random, of which one takes `factor` times as long for all its work."""
    traffic = arrivals(random, busy)
    replica = random.integers(replicas, size=len(traffic.time))
    server = at_utilisation(SERVERS["chunked prefill"], traffic.only(replica == 0), HOUR, utilisation)
    first, last = np.empty((2, len(replica)))
    for each in range(replicas):
        its = replace(server, step_s=server.step_s * (factor if each == 1 else 1))
        first[replica == each], last[replica == each] = serve(its, traffic.only(replica == each))
    log = timed(traffic, first, last - first).change(
        True, backend=np.char.add("replica-", replica.astype(str))
    )
    return replace(log, truth={"field": "backend", "value": "replica-1"})


def drifting(random, busy=600, spread=0.3, persistence=0.8, peak=1.0, hours=24, step_s=600):
    """A provider whose speed drifts at random, and which is `peak` times slower at our peak."""
    traffic = arrivals(random, busy, hours)
    slowdown = drift(random, traffic.time, spread, persistence, step_s) * peak ** busyness(traffic.time)
    return hosted(random, traffic, slowdown)


def agents(random, busy=60, turns=20, refused=0.05, quota=None, think_s=3):
    """Tasks of many calls, which end at their first 429. `quota` is a share of the peak's calls."""
    waiting = [(time, random.geometric(1 / turns)) for time in arrivals(random, busy).time.tolist()]
    rate = (quota or 0) * busy * turns / HOUR
    level, before, calls = 60 * rate, 0, []
    while waiting:
        now, left = heapq.heappop(waiting)
        level, before = min(60 * rate, level + (now - before) * rate), now
        ttft, generating_s = random.lognormal(0, 0.3), 4 * random.lognormal(0, 0.15)
        failed = random.random() < refused or bool(quota and level < 1)
        calls.append((now, ttft, generating_s, failed))
        level -= not failed
        if left > 1 and not failed:
            heapq.heappush(waiting, (now + ttft + generating_s + random.exponential(think_s), left - 1))
    time, ttft, generating_s, failed = np.array(calls).T
    log = timed(sized(random, time)._replace(output=np.full(len(time), 200.0)), ttft, generating_s)
    absent = dict.fromkeys(("ttft_s", "output_tps", "input_tokens", "output_tokens"), np.nan)
    return log.change(
        failed == 1, outcome="http_error", status=429, objective_met=False, duration_s=0.05, **absent
    )


def _office_day(ramp_s, opens_s):
    return lambda time: np.clip(
        np.minimum((time % 86_400 - opens_s) / ramp_s, (22 - time % 86_400 / HOUR) / 5), 0, 1
    )


def autoscaler(random, busy=4_000, lag_s=1_200, ramp_s=2 * HOUR, target=0.7, hours=24):
    """Slots follow the load of `lag_s` ago, and requests queue for a free one."""
    shape = _office_day(ramp_s, random.uniform(6, 8) * HOUR)
    traffic = arrivals(random, busy, hours, shape, quiet_share=0.15)
    first, generating_s = 0.2 + traffic.prompt / 6_000, traffic.output / 25
    needed = busy / HOUR * np.mean(first + generating_s) * (0.15 + 0.85 * shape(traffic.time - lag_s))
    slots = np.ceil(needed / target + 1).astype(int)
    ends, starts, start = [], [], 0
    for time, serving_s in zip(traffic.time.tolist(), (first + generating_s).tolist(), strict=True):
        start = max(start, time)
        while len(ends) >= slots[min(np.searchsorted(traffic.time, start), len(slots) - 1)]:
            start = max(start, heapq.heappop(ends))
        heapq.heappush(ends, start + serving_s)
        starts.append(start)
    noise = random.lognormal(0, [[0.25], [0.1]], (2, len(first)))
    return timed(traffic, starts - traffic.time + first * noise[0], generating_s * noise[1])


def ramp_alone(random, busy=4_000, factor=3.0, minutes=60):
    """The same day at a hosted provider, whose trouble has nothing to do with the ramp."""
    traffic = arrivals(random, busy, 24, _office_day(2 * HOUR, 7 * HOUR), quiet_share=0.15)
    since = random.uniform(0, 23) * HOUR
    return hosted(
        random, traffic, np.where((traffic.time >= since) & (traffic.time < since + 60 * minutes), factor, 1)
    )


def evicted(random, busy=600, usual=0.96, at_peak=0.63, whole=True):
    """Long prompts, whose cache hits fall at the peak: each misses `whole`, or all miss a part."""
    traffic = arrivals(random, busy)
    traffic = traffic._replace(prompt=20 * traffic.prompt)
    hits = usual - (usual - at_peak) * np.clip(2.5 * busyness(traffic.time) - 1.3, 0, 1)
    share = (
        0.98 * (random.random(len(hits)) < hits / 0.98) if whole else random.beta(20 * hits, 20 * (1 - hits))
    )
    cached = np.floor(share * traffic.prompt)
    return hosted(random, traffic, cached=cached).change(True, cached_input_tokens=cached)


def hidden_thinking(random, busy=600, factor=3.0, slower=1.0, reasoning="none"):
    """Thinking is `factor` times longer at the peak, and the usage counts it as output like any other."""
    traffic = arrivals(random, busy)
    thinking = np.ceil(random.lognormal(5, 0.6, len(traffic.time)) * factor ** busyness(traffic.time))
    log = hosted(random, traffic, slower ** busyness(traffic.time), thinking=thinking)
    # The proxy estimates the visible tokens from their text.
    estimated = log.numbers["output_tps"] * random.lognormal(0, 0.05, len(log))
    return log.change(
        True, output_tokens=traffic.output + thinking, output_tps=estimated, reasoning=reasoning
    )


def partial(random, busy=2_500, utilisation=0.9, kept=0.2, of="rows", design="chunked prefill"):
    """Our own full server, in a log that has lost most of its "rows" or "pods"."""
    log = own_server(random, arrivals(random, busy), utilisation, design)
    pod, in_flight = random.integers(10, size=len(log)), np.zeros(len(log))
    for each in range(10):
        start, end = log.time[pod == each], np.sort((log.time + log.numbers["duration_s"])[pod == each])
        in_flight[pod == each] = 1 + np.arange(len(start)) - np.searchsorted(end, start)
    log.change(True, instance=np.char.add("app-", pod.astype(str)), in_flight=in_flight)
    return log.only(random.random(len(log)) < kept if of == "rows" else pod < 10 * kept)


def short(random, minutes=30, per_minute=200, cause="own server", cycles=1):
    """A log that begins at any time, with `cycles` swings from quiet to busy and back."""
    span_s = 60 * minutes

    def shape(time):
        return busyness(time, span_s / cycles)

    traffic = arrivals(random, 60 * per_minute, minutes / 60, shape)
    if cause == "own server":
        log = own_server(random, traffic, 0.8, window_s=span_s / cycles / 8)
    else:
        trouble = {
            "provider's peak": shape(traffic.time),
            "incident": traffic.time < span_s / cycles / 5,
            None: 0,
        }
        log = hosted(random, traffic, 2.5 ** trouble[cause])
    return replace(log, time=log.time + random.uniform(0, HOUR))


def demo(random, seconds=180, cycle_s=60, evenness=1):
    """As `tokentach demo` until its hang: short swings, and two models on one server."""
    time = [0.0]
    while time[-1] < seconds:
        time.append(
            time[-1] + random.gamma(evenness) / evenness / (6 - 4 * np.cos(2 * np.pi * time[-1] / cycle_s))
        )
    count = len(time)
    traffic = Traffic(
        np.array(time), np.ceil(random.lognormal(6.5, 0.9, count)), random.integers(40, 121, count) * 1.0
    )
    large = random.random(count) < 0.5
    wait = (np.where(large, 0.35, 0.15) + traffic.prompt / 25_000) * random.lognormal(0, 0.2, count)
    work = traffic.output / np.where(large, 55, 110) * random.lognormal(0, 0.1, count)
    ttft, end, left = np.zeros(count), np.zeros(count), {}
    upcoming = list(range(count))[::-1]
    for now in np.arange(0, seconds + 60, 0.02).tolist():
        slowdown = 1 + max(len(left) - 1, 0) / 20
        while upcoming and time[upcoming[-1]] <= now:
            row = upcoming.pop()
            ttft[row], left[row] = wait[row] * slowdown, work[row]
        for row in [row for row in left if now >= time[row] + ttft[row]]:
            left[row] -= 0.02 / slowdown
            if left[row] <= 0:
                end[row] = now
                del left[row]
    log = timed(traffic, ttft, end - traffic.time - ttft).change(large, request_model="large")
    return replace(log, time=log.time + random.uniform(0, HOUR))
