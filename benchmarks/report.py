"""Time and peak memory of `tokentach report` on a million records.

It fails past 10 s or 512 MiB. `benchmarks.fleet` has longer logs.

python -m benchmarks.report [--records 1000000]
"""

import argparse
import gzip
import json
import os
import shutil
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from pathlib import Path

import psutil

from tests.support.process import TOKENTACH

MOST_SECONDS = 10
MOST_MIB = 512
NEWER_FIELDS = {
    # A field that no record has takes no memory, so these are set as they are in a real log.
    **dict.fromkeys(("first_byte_s", "first_chunk_s", "first_output_s", "longest_stall_at_s"), 0.25),
    **dict.fromkeys(("cache_write_input_tokens", "answer_chars", "chunks"), 100),
    "longest_stall_s": 0.05,
    "connect_s": 0.01,
    "lag_s": 0.005,
    "upstream": "vllm.ml.svc:8000",
    "workload": "chat-api",
    "labels": {"feature": "chat"},
    "rate_limit_remaining": {"requests": 0.9, "tokens": 0.6},
}
CASES = (
    ("File", "plain.jsonl", "json"),
    ("File", "plain.jsonl", "html"),
    ("Standard input, with kubectl's prefixes", "kubectl.log", "text"),
    ("gzip", "plain.jsonl.gz", "text"),
)
PREFIX = b"[pod/chat-api-7d9f8b6c5d-x2k4q/tokentach] 2026-03-02T00:00:00.123456789Z "


def write_logs(folder, records):
    """A week of one model, which is the most that one verdict can be asked to hold."""
    from tests.support.simulated_logs import World, as_records, simulate, write_log

    mean = records / 168 * 1.01 + 10
    world = World(hours=168, quiet=round(mean * 0.2), busy=round(mean * 1.8), heavier="cache")
    columns = {name: column[:records] for name, column in simulate("capacity", 0, world).items()}
    plain = write_log(folder / "plain.jsonl", as_records(columns, **NEWER_FIELDS))
    with plain.open("rb") as lines, (folder / "kubectl.log").open("wb") as prefixed:
        prefixed.writelines(PREFIX + line for line in lines)
    with plain.open("rb") as lines, gzip.open(folder / "plain.jsonl.gz", "wb", compresslevel=1) as packed:
        shutil.copyfileobj(lines, packed)


def resident_bytes(process):
    with suppress(psutil.Error):
        return sum(each.memory_info().rss for each in (process, *process.children()))
    return 0


def measure(*arguments, stdin=None):
    """Seconds on the clock, seconds of CPU, and the peak resident MiB of the command with its workers."""
    started, peak = time.perf_counter(), 0
    process = psutil.Popen([*TOKENTACH, "report", *map(str, arguments)], stdin=stdin)
    while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
        peak = max(peak, resident_bytes(process))
        time.sleep(0.1)
    _, status, usage = ended
    if status:
        sys.exit("tokentach report failed")
    # Sampling can miss a short peak; the kernel's figure cannot, but is that of one process.
    peak = max(peak, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024))
    return time.perf_counter() - started, usage.ru_utime + usage.ru_stime, peak / 2**20


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=1_000_000)
    parser.add_argument("--folder", type=Path, help="keep the logs here, and use those that it already has")
    arguments = parser.parse_args()
    records = arguments.records
    with tempfile.TemporaryDirectory() as name:
        folder = arguments.folder or Path(name)
        # In a process of its own, because a child's peak memory starts from its parent's.
        with ProcessPoolExecutor(1) as pool:
            if not (folder / "plain.jsonl").exists():
                pool.submit(write_logs, folder, records).result()
        print(f"{records:,} records, {(folder / 'plain.jsonl').stat().st_size / 2**20:,.0f} MiB\n")
        print("| Input | Output | Seconds | CPU seconds | Peak MiB |\n|---|---|---|---|---|")
        missed = False
        for label, log, form in CASES:
            with (folder / log).open("rb") as stdin:
                source = "-" if log == "kubectl.log" else folder / log
                seconds, cpu, mib = measure(
                    source, "--format", form, "-o", folder / f"report.{form}", stdin=stdin
                )
            print(f"| {label} | {form} | {seconds:.1f} | {cpu:.1f} | {mib:.0f} |", flush=True)
            missed |= seconds > MOST_SECONDS or mib > MOST_MIB
        report = json.loads((folder / "report.json").read_text())
    if (report["input"]["records"], report["groups"][0]["verdict"]) != (records, "capacity"):
        sys.exit("The report is wrong: it lost records or missed the planted cause.")
    if missed:
        sys.exit(f"Over the target of {MOST_SECONDS} s and {MOST_MIB} MiB.")


if __name__ == "__main__":
    main()
