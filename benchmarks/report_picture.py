"""Draws the pictures in docs/images of `report` and `compare`, from simulated logs. It needs Chromium.

python -m benchmarks.report_picture [FOLDER]
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from tests.support.process import TOKENTACH
from tests.support.scenarios import Scenario
from tests.support.simulated_servers import Server, Traffic

FIELDS = {"route": "vllm", "request_model": "sim-large", "provider": "simulated", "instance": "chat-api-0"}


def two_days():
    """Many short chats by day, and a few long summaries each evening."""
    random, hours = np.random.default_rng(0), np.arange(48)
    rate = 1_500 + 5_000 * np.sin(np.pi * (hours - 1) / 24) ** 4 * np.where(hours < 24, 0.85, 1)
    hour = np.repeat(hours, random.poisson(rate))
    time = np.sort(hour + random.random(len(hour))) * 3_600
    heavier = np.where(np.isin(time // 3_600 % 24, (15, 16)), 1.5, 1)
    return Traffic(
        time, *(np.ceil(heavier * random.lognormal(mean, 0.6, len(time))) + 4 for mean in (6.7, 5))
    )


def picture(folder, name, records, arguments, height, target):
    log, page = folder / f"{name}.jsonl", folder / f"{name}.html"
    log.write_text("".join(json.dumps(record) + "\n" for record in records))
    subprocess.run([*TOKENTACH, name, log.name, *arguments, "--output", page], check=True, cwd=folder)
    browser = ["chromium", "--headless", "--no-sandbox", "--hide-scrollbars", f"--user-data-dir={folder}"]
    view = [f"--window-size=1200,{height}", f"--screenshot={target / name}.png", page.as_uri()]
    subprocess.run(browser + view, check=True, capture_output=True, timeout=120)


def main():
    target = Path(sys.argv[1] if sys.argv[1:] else "docs/images").resolve()
    server = Server(16, step_growth=0.12, prefill_cost=0.015, prefill_share=0.6)
    records = Scenario("own server at 90%", server, two_days()).served().as_dictionaries(**FIELDS)
    with tempfile.TemporaryDirectory() as folder:
        picture(Path(folder), "report", records, [], 1_180, target)
        for record in records[len(records) // 2 :]:
            record["duration_s"] += 0.4 * record["ttft_s"]
            record["ttft_s"] *= 1.4
        picture(Path(folder), "compare", records, ["--at", records[len(records) // 2]["time"]], 702, target)


if __name__ == "__main__":
    main()
