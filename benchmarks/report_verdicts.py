"""How often `tokentach report` names the planted cause, over many kinds of simulated log.

The first table has plain causes under many kinds of noise. The second has worlds in which the obvious
explanation is wrong. The report was tuned on `--part tuning`; the default has other seeds and variants.

python -m benchmarks.report_verdicts [--runs 100] [--part tuning|held-out] [--only causes|worlds] [WORD...]
"""

import argparse
import os
from collections import Counter

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

from tests.support.simulated_logs import CAUSES, WORLDS, as_table, simulate
from tests.support.world_checks import CHECKS, judged, said
from tokentach.report.build import analyse
from tokentach.report.options import Options

FIRST_SEED = {"tuning": 0, "held-out": 1_000}


def causes(wanted, seeds, _part):
    print(f"| Right, of {len(seeds)} | {' | '.join(CAUSES)} | Said instead |\n{'|---' * 6}|")
    totals = Counter()
    for name in filter(wanted, WORLDS):
        right, instead = {}, []
        for cause in CAUSES:
            logs = (as_table(simulate(cause, seed, WORLDS[name])) for seed in seeds)
            verdicts = Counter(next(analyse(log, Options())).verdict for log in logs)
            right[cause] = verdicts.pop(cause, 0)
            instead += [f"{cause}: {count} {verdict}" for verdict, count in verdicts.most_common()]
        totals.update(right)
        print(f"| {name} | {' | '.join(map(str, right.values()))} | {', '.join(instead)} |", flush=True)
    print(f"| All | {' | '.join(str(totals[cause]) for cause in CAUSES)} | |\n")


def worlds(wanted, seeds, part):
    print(f"| World | Variant | Right, of {len(seeds)} | Said |\n{'|---' * 4}|")
    for name in filter(wanted, CHECKS):
        check = CHECKS[name]
        for variant in check.tuning if part == "tuning" else check.held_out:
            right, answers = 0, Counter()
            for seed in seeds:
                log = check.log(variant, seed)
                group = judged(log)
                right += check.is_right(group, log.truth)
                answers[said(group)] += 1
            settings = ", ".join(f"{key}={value}" for key, value in variant.items())
            listed = ", ".join(f"{count} {answer}" for answer, count in answers.most_common())
            print(f"| {name} | {settings} | {right} | {listed} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("words", nargs="*", help="run only the logs whose names hold one of these")
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--part", choices=FIRST_SEED, default="held-out")
    parser.add_argument("--first-seed", type=int, help="instead of the part's own")
    parser.add_argument("--only", choices=["causes", "worlds"])
    arguments = parser.parse_intermixed_args()
    first = FIRST_SEED[arguments.part] if arguments.first_seed is None else arguments.first_seed

    def wanted(name):
        return not arguments.words or any(word in name for word in arguments.words)

    for table in (causes, worlds):
        if arguments.only in (None, table.__name__):
            table(wanted, range(first, first + arguments.runs), arguments.part)


if __name__ == "__main__":
    main()
