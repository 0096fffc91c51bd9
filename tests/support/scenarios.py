"""Request logs of traffic that a simulated server has served, under a known truth."""

from dataclasses import dataclass

import numpy as np

from tests.support.simulated_logs import START
from tests.support.simulated_servers import Traffic, alone, at_utilisation, multiplied, serve
from tokentach.record import format_time
from tokentach.records.table import NUMBERS, Requests, Traits

NO_CAUSE = {("steady", None), ("heavier_requests", None)}
OURS = {("capacity", "your_traffic")}
# The right answers, as (verdict, caused_by). Real hours differ in size, so `heavier_requests` can be true.
TRUTHS = {
    "no contention": NO_CAUSE,
    "own server at 50%": OURS,
    "own server at 90%": OURS,
    "own server at 120%": OURS,
    "provider's peak": {("capacity", "other_traffic")},
    "incident": {("not_your_load", None)},
    "no answers for two hours": {("not_your_load", None)},
    "callers give up": OURS,
    "rate limit": OURS,
    "throttled proxy": NO_CAUSE,
}
UTILISATION = {
    "own server at 50%": 0.5,
    "own server at 90%": 0.9,
    "own server at 120%": 1.2,
    "callers give up": 1.3,
}
OK, GAVE_UP, LIMITED = range(3)


def daily_traffic(seed, hours=12, quiet=150, busy=500):
    """Random arrivals whose rate rises and falls once."""
    random = np.random.default_rng(seed)
    rate = quiet + (busy - quiet) * np.sin(np.pi * (np.arange(hours) + 0.5) / hours) ** 4
    hour = np.repeat(np.arange(hours), random.poisson(rate))
    time = np.sort(hour + random.random(len(hour))) * 3_600
    return Traffic(time, *(np.ceil(random.lognormal(mean, 0.7, len(time))) + 1 for mean in (6.5, 4.8)))


@dataclass
class Served:
    traffic: Traffic
    ttft: np.ndarray
    duration: np.ndarray
    ending: np.ndarray  # OK, GAVE_UP or LIMITED
    met: np.ndarray
    lag: np.ndarray

    def _columns(self, streamed):
        ok = self.ending == OK
        prompt, output = (np.where(ok, tokens, np.nan) for tokens in self.traffic[1:])
        columns = {"input_tokens": prompt, "output_tokens": output, "duration_s": self.duration}
        columns |= {"e2e_tps": output / self.duration, "lag_s": self.lag}
        if streamed:
            speed = np.where(output > 4, (output - 1) / np.maximum(self.duration - self.ttft, 1e-6), np.nan)
            columns |= {"ttft_s": np.where(ok, self.ttft, np.nan), "output_tps": speed}
        return columns

    def _fields(self, streamed):
        """For each ending, without and with the objective met."""
        endings = [("ok", 200), ("client_closed", None), ("http_error", 429)]
        return [
            {"route": "r", "request_model": "m", "outcome": outcome, "status": status, "objective_met": met}
            | {"request_stream": streamed, "stream": streamed and outcome == "ok"}
            | {"unanswered": outcome == "client_closed"}
            for outcome, status in endings
            for met in (False, True)
        ]

    def as_table(self, streamed=True):
        columns = {name: np.full(len(self.met), np.nan) for name in NUMBERS} | self._columns(streamed)
        kinds = [Traits(**fields) for fields in self._fields(streamed)]
        return Requests(columns | {"time": START + self.traffic.time}, 2 * self.ending + self.met, kinds)

    def as_dictionaries(self, streamed=True, **more):
        fields, columns = self._fields(streamed), self._columns(streamed)
        return [
            {"v": 1, "time": format_time(START + time)}
            | fields[2 * self.ending[row] + self.met[row]]
            | {name: float(column[row]) for name, column in columns.items() if not np.isnan(column[row])}
            | more
            for row, time in enumerate(self.traffic.time)
        ]


class Scenario:
    def __init__(self, truth, design, traffic, window_s=3_600, seed=0):
        self.truth, self.traffic, self.window_s, self.seed = truth, traffic, window_s, seed
        self.server = at_utilisation(design, traffic, window_s, UTILISATION.get(truth, 0.3))
        first, last = alone(self.server, traffic)
        self._usual_ttft = np.median(first)
        self._ttft_limit = 2 * np.quantile(first, 0.99) + 0.3 * np.mean(last)
        self._timeout_s = 2 * self._ttft_limit

    def served(self, traffic=None):
        traffic = traffic or self.traffic
        random = np.random.default_rng([self.seed, list(TRUTHS).index(self.truth)])
        count, window = len(traffic.time), (traffic.time // self.window_s).astype(int)
        timeout_s = (
            self._timeout_s if self.truth in ("callers give up", "no answers for two hours") else np.inf
        )
        if self.truth in UTILISATION:
            first, last = serve(self.server, traffic, timeout_s)
        else:
            first, last = alone(self.server, traffic)
        with np.errstate(invalid="ignore"):
            generating = np.nan_to_num(last - first)

        def noise(spread):
            return random.lognormal(0, spread, count) * random.lognormal(0, 0.03, window[-1] + 1)[window]

        slowdown, lag = self._slowdown(traffic, window, random), random.uniform(0.001, 0.004, count)
        first = (first + 0.2 * self._usual_ttft * random.lognormal(0, 0.7, count)) * noise(0.15) * slowdown
        generating *= noise(0.08) * np.minimum(slowdown, 10)
        if self.truth == "throttled proxy":
            delay = 4 * self._usual_ttft * _busyness(traffic, window) ** 2 * random.exponential(1, count)
            first, generating = (
                first + delay * random.random(count),
                generating + delay * random.random(count),
            )
            lag += delay
        ending = np.where(first > timeout_s, GAVE_UP, OK)
        if self.truth == "rate limit":
            ending[_over_quota(traffic, window, self.window_s)] = LIMITED
        duration = np.select([ending == GAVE_UP, ending == LIMITED], [timeout_s, 0.05], first + generating)
        fast = (traffic.output <= 4) | (generating <= 4 * self.server.step_s * (traffic.output - 1))
        return Served(
            traffic, first, duration, ending, (ending == OK) & (first <= self._ttft_limit) & fast, lag
        )

    def _slowdown(self, traffic, window, random):
        if self.truth == "provider's peak":
            # The provider's load follows ours from hour to hour, but knows nothing of our single requests.
            return 1 + random.uniform(0.8, 2) * _busyness(traffic, window, smooth_s=self.window_s)
        if self.truth in ("incident", "no answers for two hours"):
            # An incident in the very busiest hours cannot be told from a provider's peak.
            loads = np.bincount(window), np.bincount(window, traffic.prompt + 5 * traffic.output)
            usable = np.all([load < np.sort(load)[-3] for load in loads], axis=0) & (loads[0] >= 30)
            start = random.choice(np.flatnonzero(usable[:-1] & usable[1:]))
            factor = random.uniform(1.8, 4) if self.truth == "incident" else 1e6
            return np.where((window == start) | (window == start + 1), factor, 1)
        return np.ones(len(window))

    def true_headroom(self):
        """By bisection: the traffic is really multiplied, and served again.

        Thinned traffic is drawn several times, or the worst hour would just be the unluckiest small sample.
        """
        low, high, random = 0.1, 2.4, np.random.default_rng(self.seed)
        size = int(self.traffic.time[-1] // self.window_s) + 1
        for _ in range(5):
            factor = (low * high) ** 0.5
            counts, met = np.zeros((2, size))
            for _ in range(max(round(1 / factor), 1)):
                more = multiplied(self.traffic, factor, self.window_s / 6, random)
                window = (more.time // self.window_s).astype(int)
                counts += np.bincount(window, minlength=size)
                met += np.bincount(window, self.served(more).met, size)
            held = (met >= 0.95 * counts)[counts >= 30].all()
            low, high = (factor, high) if held else (low, factor)
        return (low * high) ** 0.5

    def true_slowdown(self):
        """In the worst window, against an empty server: of the typical request, or the slowest tenth."""
        (first, last), (best_first, best_last) = (
            serve(self.server, self.traffic),
            alone(self.server, self.traffic),
        )
        network_s = 0.2 * self._usual_ttft
        ratios = (
            (first + network_s) / (best_first + network_s),
            (last - first + 1e-9) / (best_last - best_first + 1e-9),
        )
        window = self.traffic.time // self.window_s
        return max(np.quantile(ratio[window == each], 0.9) for ratio in ratios for each in np.unique(window))


def _busyness(traffic, window, smooth_s=None):
    """From 0 in the window with fewest requests to 1 in that with most."""
    counts = np.bincount(window)
    usual = counts[:-1][counts[:-1] >= 30]
    level = np.clip((counts - usual.min()) / np.ptp(usual), 0, 1)
    return (
        np.interp(traffic.time / smooth_s - 0.5, np.arange(len(level)), level) if smooth_s else level[window]
    )


def _over_quota(traffic, window, window_s):
    """A token bucket that refills at three quarters of the heaviest window's rate."""
    tokens = traffic.prompt + traffic.output
    rate = 0.75 * np.bincount(window, tokens).max() / window_s
    level = size = max(60 * rate, tokens.max())
    refused = np.zeros(len(tokens), dtype=bool)
    for row, (gap, wanted) in enumerate(
        zip(np.diff(traffic.time, prepend=0).tolist(), tokens.tolist(), strict=True)
    ):
        level = min(size, level + gap * rate)
        refused[row] = wanted > level
        level -= 0 if refused[row] else wanted
    return refused
