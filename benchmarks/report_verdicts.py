"""How often `tokentach report` names the planted cause, over many kinds of simulated log.

python -m benchmarks.report_verdicts [--runs 100] [--first-seed 0] [WORD...]
"""

import argparse
import os
from collections import Counter

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

from tests.support.simulated_logs import CAUSES, World, as_table, simulate
from tokentach.report.build import analyse
from tokentach.report.options import Options

WORLDS = {
    "The base case": World(),
    "Effect 1.5x": World(effect=1.5),
    "Effect 1.35x, 300 to 1,500 an hour": World(effect=1.35, quiet=300, busy=1_500, wander=0.03),
    "Effect 10x": World(effect=10),
    "Log-normal noise, sigma 0.8": World(noise="lognormal"),
    "Pareto noise, alpha 1.5": World(noise="pareto"),
    "8% of requests 12x slower": World(noise="spikes"),
    "Almost no noise": World(noise="slight", wander=0),
    "Wander 10%": World(wander=0.1),
    "Wander 10%, 300 to 1,500 an hour": World(wander=0.1, quiet=300, busy=1_500),
    "Wander 8% that persists": World(wander=0.08, persistence=0.7),
    "Wander 15%, effect 3x": World(wander=0.15, effect=3),
    "Wander 12%, effect 1.6x": World(wander=0.12, effect=1.6, quiet=100, busy=400),
    "2 hours, effect 3x": World(hours=2, effect=3, quiet=50),
    "3 hours, effect 3x": World(hours=3, effect=3, quiet=50),
    "6 hours": World(hours=6),
    "12 hours": World(hours=12),
    "A week, wander 10%": World(hours=168, wander=0.1),
    "Quiet hours of 10 requests": World(quiet=10),
    "One busy hour": World(pattern="one_peak", busy=400),
    "Busy hours scattered": World(pattern="scattered"),
    "Slow only past 70% of the peak": World(shape="knee"),
    "Slow as a queue is": World(shape="queue"),
    "Slow in a step; trouble in half the hours": World(shape="step", slow_hours=0.5),
    "Trouble in one hour": World(slow_hours=0, quiet=60),
    "TTFT alone slows": World(slows=("ttft",)),
    "TPS alone slows": World(slows=("tps",)),
    "A quarter of requests slow 5x": World(share_slowed=0.25, effect=5),
    "Heavier by a mix of two sizes": World(heavier="mixture"),
    "Heavier by cache misses": World(heavier="cache"),
    "Heavier by reasoning": World(heavier="reasoning"),
    "Sizes that barely overlap, effect 5x": World(size_spread=0.2, effect=5),
    "Capacity and heavier at once": World(also_heavier=True),
    "Unstreamed": World(streamed=False),
    "Unstreamed, longer outputs": World(streamed=False, heavier="outputs"),
    "Only TTFT and prompt size": World(fields=("ttft_s", "input_tokens")),
}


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
