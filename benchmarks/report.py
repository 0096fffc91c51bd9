"""Time and peak memory of `tokentach report` on a million records. Fails past 10 s or 500 MiB.

python -m benchmarks.report [--records 1000000]
"""

import argparse
import gzip
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from tests.support.process import TOKENTACH

MOST_SECONDS = 10
MOST_MIB = 500
PREFIX = b"[pod/chat-api-7d9f8b6c5d-x2k4q/tokentach] 2026-03-02T00:00:00.123456789Z "


def write_logs(folder, records):
    """A week of one model, which is the most that one verdict can be asked to hold."""
    from tests.support.simulated_logs import World, as_records, simulate, write_log

    mean = records / 168 * 1.01 + 10
    world = World(hours=168, quiet=round(mean * 0.2), busy=round(mean * 1.8), heavier="cache")
    columns = {name: column[:records] for name, column in simulate("capacity", 0, world).items()}
    plain = write_log(folder / "plain.jsonl", as_records(columns))
    with plain.open("rb") as lines, (folder / "kubectl.log").open("wb") as prefixed:
        prefixed.writelines(PREFIX + line for line in lines)
    with plain.open("rb") as lines, gzip.open(folder / "plain.jsonl.gz", "wb", compresslevel=1) as packed:
        shutil.copyfileobj(lines, packed)


def measure(*arguments):
    """Seconds on the clock, seconds of CPU, and peak resident MiB."""
    started = time.perf_counter()
    process = subprocess.Popen([*TOKENTACH, "report", *map(str, arguments)])
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit("tokentach report failed")
    peak_mib = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return time.perf_counter() - started, usage.ru_utime + usage.ru_stime, peak_mib


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=1_000_000)
    records = parser.parse_args().records
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        # In a process of its own, because a child's peak memory starts from its parent's.
        with ProcessPoolExecutor(1) as pool:
            pool.submit(write_logs, folder, records).result()
        print(f"{records:,} records, {(folder / 'plain.jsonl').stat().st_size / 2**20:,.0f} MiB\n")
        print("| Input | Output | Seconds | CPU seconds | Peak MiB |\n|---|---|---|---|---|")
        missed = False
        for label, log, form in (
            ("Plain", "plain.jsonl", "json"),
            ("Plain", "plain.jsonl", "html"),
            ("kubectl prefixes", "kubectl.log", "text"),
            ("gzip", "plain.jsonl.gz", "text"),
        ):
            seconds, cpu, mib = measure(folder / log, "--format", form, "--output", folder / f"report.{form}")
            print(f"| {label} | {form} | {seconds:.1f} | {cpu:.1f} | {mib:.0f} |", flush=True)
            missed |= seconds > MOST_SECONDS or mib > MOST_MIB
        report = json.loads((folder / "report.json").read_text())
    if (report["input"]["records"], report["groups"][0]["verdict"]) != (records, "capacity"):
        sys.exit("The report is wrong: it lost records or missed the planted cause.")
    if missed:
        sys.exit(f"Over the target of {MOST_SECONDS} s and {MOST_MIB} MiB.")


if __name__ == "__main__":
    main()
