"""Small logs for `tokentach compare`, and ways to run it."""

import json

import numpy as np
from click.testing import CliRunner

from tests.support.simulated_logs import START
from tokentach.cli import main
from tokentach.record import format_time

NOON = "2026-03-02T12:00"


def side(seed, hours, rate=lambda hour: 80, slower=1, prompt=1_000, failing=0, **fields):
    """TTFT grows with the prompt and with the hour's rate."""
    random, log = np.random.default_rng(seed), []
    for hour in hours:
        for second in random.uniform(0, 3_600, rate(hour)):
            tokens, output = (int(size * random.lognormal(0, 0.7)) + 5 for size in (prompt, 200))
            ttft = slower * (0.2 + tokens / 3_000) * (1 + rate(hour) / 200) * random.lognormal(0, 0.2)
            tps = 60 / slower * random.lognormal(0, 0.1)
            result = {"outcome": "ok", "input_tokens": tokens, "output_tokens": output, "ttft_s": ttft}
            result |= {"output_tps": tps, "chars_per_s": 4 * tps, "duration_s": ttft + output / tps}
            result |= {"cost": (tokens + 4 * output) / 1e6}
            if random.random() < failing:
                result = {"outcome": "http_error", "status": 500}
            log.append(
                {"v": 1, "time": format_time(START + hour * 3_600 + second), "route": "r"} | result | fields
            )
    return log


def run(log, *arguments):
    text = "\n".join(map(json.dumps, log))
    return CliRunner().invoke(main, ["compare", "-", *arguments], input=text, catch_exceptions=False)


def compare(log, *arguments):
    result = run(log, "--format", "json", *arguments)
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)
