"""How often `tokentach compare` raises a false alarm, misses a change, or passes one through its gate.

Each log is compared twice: as it is, and with one side 1.5 times slower. The gate is --fail-if 'ttft>1.2'.
Then a scripted agent is made worse in each of seven ways, and the part that moved must be named.
The command was tuned on `--part tuning`; the default has other seeds and variants.

python -m benchmarks.compare [--runs 100] [--part tuning|held-out] [--only requests|tasks] [WORD...]
"""

import argparse
import json
import os
import random
import tempfile
from collections import Counter

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

from tests.support.changes import CHANGES
from tests.support.scripted_agent import REGRESSIONS, two_runs
from tokentach.records.reading import read_logs
from tokentach.report.compare.build import build_comparison
from tokentach.report.compare.gate import exit_status
from tokentach.report.compare.model import MEASURES
from tokentach.report.compare.ratios import is_clear
from tokentach.report.options import Options, parse_moment

FIRST_SEED = {"tuning": 0, "held-out": 1_000}
FACTOR = 1.5
COUNTS = (
    *("Refused", "False alarm", "Interval misses", "Gate passes", "Gate fails falsely"),
    *("Found", "Called no difference", "Gate fails", "Gate passes falsely"),
)

AGENTS = {
    "tuning": [{"count": 10}],
    "held-out": [{"count": 10}, {"count": 10, "noise": 0.45, "together": True}, {"count": 60, "noise": 0.45}],
}


def print_row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def requests(wanted, seeds, part):
    print_row(f"Of {len(seeds)}", "Variant", *COUNTS)
    print("|---" * (len(COUNTS) + 2) + "|")
    totals = Counter()
    for name in filter(wanted, CHANGES):
        change = CHANGES[name]
        for variant in change.tuning if part == "tuning" else change.held_out:
            counts = Counter()
            for seed in seeds:
                equal, slower = (change.compared(variant, seed, each, "ttft>1.2") for each in (1, FACTOR))
                [same], [changed] = equal.comparisons, slower.comparisons
                found = (
                    not same.comparable,
                    any(is_clear(getattr(same, each.key)) for each in MEASURES),
                    bool(same.ttft) and not same.ttft.low <= 1 <= same.ttft.high,
                    exit_status(equal) == 0,
                    exit_status(equal) == 3,
                    any(is_clear(each) and each.value > 1 for each in (changed.ttft, changed.duration)),
                    "no clear difference" in changed.summary,
                    exit_status(slower) == 3,
                    exit_status(slower) == 0,
                )
                counts.update(dict(zip(COUNTS, map(int, found), strict=True)))
            totals.update(counts, logs=len(seeds))
            settings = ", ".join(f"{key}={value}" for key, value in variant.items())
            print_row(name, settings, *(counts[each] for each in COUNTS))
    print_row(f"All {totals['logs']:,}", "", *(totals[each] for each in COUNTS))
    print()


def parts_named(seed, regression, variant):
    log, at = two_runs(random.Random(f"{seed} {regression}"), regression=regression, **variant)
    options = Options(by="version") if variant.get("together") else Options()
    with tempfile.NamedTemporaryFile("w") as file:
        print(*map(json.dumps, log), sep="\n", file=file, flush=True)
        read = read_logs([file.name], options, conversations=True)
    sides = (None, "old") if options.by else (parse_moment("--at", at, options.timezone), None)
    [found] = build_comparison(read, options, *sides).comparisons
    return [move.part for move in found.tasks.moved] or ["duration"] * is_clear(found.task_duration)


def tasks(wanted, seeds, part):
    print_row("Agent", "Regression", f"Named first, of {len(seeds)}", "Also named")
    print("|---" * 4 + "|")
    for variant in AGENTS[part]:
        for regression in filter(wanted, ["none", *REGRESSIONS]):
            found = [parts_named(seed, regression, variant) or ["none"] for seed in seeds]
            others = Counter(name for names in found for name in names if name not in (regression, "none"))
            print_row(
                ", ".join(f"{key}={value}" for key, value in variant.items()),
                regression,
                sum(names[0] == regression for names in found),
                ", ".join(f"{count} {name}" for name, count in others.most_common()),
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("words", nargs="*", help="run only the logs whose names hold one of these")
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--part", choices=FIRST_SEED, default="held-out")
    parser.add_argument("--only", choices=["requests", "tasks"])
    arguments = parser.parse_intermixed_args()
    first = FIRST_SEED[arguments.part]

    def wanted(name):
        return not arguments.words or any(word in name for word in arguments.words)

    for table in (requests, tasks):
        if arguments.only in (None, table.__name__):
            table(wanted, range(first, first + arguments.runs), arguments.part)


if __name__ == "__main__":
    main()
