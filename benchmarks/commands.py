"""How long each command keeps its user waiting, on a tiny input and on a large one.

python -m benchmarks.commands
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from benchmarks.tasks import write_log
from tests.support.process import TOKENTACH, clean_environment, run_tokentach, running_proxy
from tests.support.programs import vocabulary_file
from tests.support.streams import chat, chat_end
from tests.support.upstream import Upstream

APP = Path(__file__).parents[1] / "tests" / "kubernetes" / "manifests" / "app.yaml"
CALLER = """
import os, sys, urllib.request
for _ in range(int(sys.argv[1])):
    urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", b'{"model":"m"}').read()
"""


def timed(*command, **variables):
    began = time.perf_counter()
    subprocess.run(
        list(map(str, command)), env=clean_environment(**variables), capture_output=True, check=True
    )
    return time.perf_counter() - began


def serve(folder, prices):
    config = {"upstream": "http://127.0.0.1:1", "prices": {f"m{n}": {"input": 1} for n in range(prices)}}
    began = time.perf_counter()
    with running_proxy(folder, config=config, env={"TIKTOKEN_CACHE_DIR": folder}):
        return time.perf_counter() - began


def run(folder, calls):
    """What it adds to the command's own time."""
    with Upstream() as upstream:
        upstream.script = lambda served: served.stream([chat("a"), chat_end(1)])
        variables = {"OPENAI_BASE_URL": f"{upstream.url}/v1", "TIKTOKEN_CACHE_DIR": folder}
        command = (sys.executable, "-c", CALLER, calls)
        return timed(*TOKENTACH, "run", "--", *command, **variables) - timed(*command, **variables)


def inject(folder, workloads):
    (manifest := folder / "app.yaml").write_text("\n---\n".join([APP.read_text()] * workloads))
    return timed(*TOKENTACH, "inject", manifest, "--image", "tokentach:1")


def reading(command):
    def read(folder, records):
        if not (log := folder / f"{records}.jsonl").exists():
            write_log(log, records)
        lines = log.read_bytes().splitlines()
        flags = ("--at", json.loads(lines[len(lines) // 2])["time"]) if command == "compare" else ()
        return timed(*TOKENTACH, command, log, *flags)

    return read


CASES = (
    ("serve, until ready", serve, "prices", (1, 2_500)),
    ("run, added", run, "calls", (1, 1_000)),
    ("inject", inject, "workloads", (1, 200)),
    *((name, reading(name), "records", (300, 100_000)) for name in ("report", "compare", "tasks", "export")),
)


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        run_tokentach("vocabulary", "--from", vocabulary_file(), TIKTOKEN_CACHE_DIR=folder).check_returncode()
        for title, case, unit, sizes in CASES:
            cells = (
                f"{size:,} {unit}: {median(case(folder, size) for _ in range(3)):.2f} s" for size in sizes
            )
            print(f"| {title} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
