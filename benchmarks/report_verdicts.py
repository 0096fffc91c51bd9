"""How often `tokentach report` names the planted cause, over many kinds of simulated log.

python -m benchmarks.report_verdicts [--runs 100] [--first-seed 0] [WORD...]
"""

import argparse
import os
from collections import Counter

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

from tests.support.simulated_logs import CAUSES, WORLDS, as_table, simulate
from tokentach.report.build import analyse
from tokentach.report.options import Options


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="run only the logs whose names hold one of these")
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--first-seed", type=int, default=0)
    arguments = parser.parse_args()
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.runs)

    print(f"| Right, of {arguments.runs} | {' | '.join(CAUSES)} | Said instead |\n{'|---' * 6}|")
    for name, world in WORLDS.items():
        if arguments.words and not any(word in name for word in arguments.words):
            continue
        right, instead = [], []
        for cause in CAUSES:
            logs = (as_table(simulate(cause, seed, world)) for seed in seeds)
            said = Counter(next(analyse(log, Options())).verdict for log in logs)
            right.append(str(said.pop(cause, 0)))
            instead += [f"{cause}: {count} {verdict}" for verdict, count in said.most_common()]
        print(f"| {name} | {' | '.join(right)} | {', '.join(instead)} |", flush=True)


if __name__ == "__main__":
    main()
