"""The plain-words reading of the two hours, as one PromQL query.

The query's one series has the evidence in its labels and a `Verdict` as its value. The first finding that
holds for any model wins, and names the model for which it is worst.
"""

from enum import Enum

from grafana_foundation_sdk.builders.dashboard import QueryVariable

from dashboards.generate.hours import BUSY, MINIMUM, QUIET
from dashboards.generate.promql import (
    BY_MODEL,
    DEMAND,
    FAILED,
    GENERATIONS,
    INPUT_TOKENS,
    OUTPUT_TPS,
    TTFT,
    Metric,
    labelled,
    ratio,
)
from dashboards.generate.variables import computed
from tokentach.record import PROMPT_SIZES

# The smallest ratio that counts as a change.
CHANGE = 1.25
# A percentile of few requests moves by chance, so a ratio must also pass exp(k * sqrt(1/n1 + 1/n2)).
# These k are 2.5 standard errors for log-normal values whose logarithm has a deviation of 0.5.
_P95_NOISE = 2.6
_MEDIAN_NOISE = 1.6
_MORE_FAILURES = 0.05
_FEWEST_FAILURES = 5

_BY_SIZE = f"{BY_MODEL}, prompt_size"
_SAME_MODEL = f"on ({BY_MODEL})"
_SIZED_TTFT = TTFT.where('prompt_size!="unknown"')


class Verdict(Enum):
    CAPACITY = 1, "Worse when busy: this points to capacity", "red"
    PROMPTS = 2, "Slower when busy because prompts are bigger, not for lack of capacity", "purple"
    EITHER = 3, "Slower when busy, with bigger prompts too: it may be either", "purple"
    UNCLEAR = 4, "Slower when busy, for no clear cause", "purple"
    NOT_LOAD = 5, "Worse in the busy hour, but its load was hardly higher: look elsewhere", "purple"
    NO_CHANGE = 6, "No clear slowdown when busy", "green"
    TOO_LITTLE = 7, "Too little data to compare", "text"

    def __init__(self, code: int, headline: str, colour: str) -> None:
        self.code = code
        self.headline = headline
        self.colour = colour


def _counts(histogram: Metric, by: str) -> list[str]:
    return [f"({hour.count(histogram.part('count'), by)} >= {MINIMUM} > 0)" for hour in (BUSY, QUIET)]


def _clear(change: str, histogram: Metric, by: str, noise: float) -> str:
    """`change` where both hours have enough requests and it is more than chance would give."""
    busy, quiet = _counts(histogram, by)
    return f"({change}) >= clamp_min(exp({noise} * sqrt(1 / {busy} + 1 / {quiet})), {CHANGE})"


def _slower_start(histogram: Metric, by: str) -> str:
    change = ratio(BUSY.quantile(0.95, histogram, by), QUIET.quantile(0.95, histogram, by))
    return _clear(change, histogram, by, _P95_NOISE)


def _slower_generation() -> str:
    change = ratio(QUIET.quantile(0.5, OUTPUT_TPS, BY_MODEL), BUSY.quantile(0.5, OUTPUT_TPS, BY_MODEL))
    return _clear(change, OUTPUT_TPS, BY_MODEL, _MEDIAN_NOISE)


def _more_failures() -> str:
    """The busy hour's failures, in percent."""
    busy, quiet = (hour.share(GENERATIONS, FAILED, BY_MODEL) for hour in (BUSY, QUIET))
    return (
        f"100 * (({busy}) >= 2 * ({quiet}) + {_MORE_FAILURES})"
        f" and {BUSY.count(GENERATIONS.where(FAILED), BY_MODEL)} >= {_FEWEST_FAILURES}"
        f" and {QUIET.count(GENERATIONS, BY_MODEL)} >= {MINIMUM}"
    )


def _bigger_prompts() -> str:
    busy, quiet = (hour.per_reply(INPUT_TOKENS, BY_MODEL) for hour in (BUSY, QUIET))
    return f"({ratio(busy, quiet)} >= {CHANGE})"


def _smallest_shared_size() -> str:
    """When prompts grow they grow within the wide size classes too, so only the smallest is a fair test."""
    busy, quiet = _counts(_SIZED_TTFT, _BY_SIZE)
    ranks = " or ".join(
        labelled(f"vector({rank})", "prompt_size", size) for rank, (size, _) in enumerate(PROMPT_SIZES)
    )
    return f"bottomk by ({BY_MODEL}) (1, 0 * ({busy} and {quiet}) + on (prompt_size) group_left () ({ranks}))"


def _slower_at_same_size() -> str:
    slower = _slower_start(_SIZED_TTFT, _BY_SIZE)
    any_size_unless_bigger = f"{_counts(_SIZED_TTFT, _BY_SIZE)[0]} unless {_SAME_MODEL} {_bigger_prompts()}"
    return f"{slower} and ({_smallest_shared_size()} or {any_size_unless_bigger})"


def _explained_by_prompts() -> str:
    busy, quiet = (hour.mean(_SIZED_TTFT, _BY_SIZE) for hour in (BUSY, QUIET))
    return (
        f"{ratio(busy, quiet)} < {CHANGE} and {_smallest_shared_size()} and {_SAME_MODEL} {_bigger_prompts()}"
    )


def _slower_on_average() -> str:
    """Stands in for the test at equal size where no class has enough requests, as in a small service."""
    busy, quiet = (hour.mean(TTFT, BY_MODEL) for hour in (BUSY, QUIET))
    return f"{ratio(busy, quiet)} >= {CHANGE} and on () (vector($load_rose) == 1)"


def _finding(amount: str, sentence: str) -> str:
    """The model with the largest amount, if any has one. `sentence` has $1 for the amount."""
    # count_values() is PromQL's one way to turn a value into text.
    worst = f'count_values by ({BY_MODEL}) ("amount", round(topk(1, {amount}), 0.1))'
    worded = f'label_replace({worst}, "finding", "{sentence}", "amount", "(.*)")'
    named = f'label_join({worded}, "subject", " on ", "model", "route")'
    return f'label_join({named}, "evidence", ": ", "subject", "finding")'


def _first_of(*expressions: str) -> str:
    return "\nor on ()\n".join(f"({expression})" for expression in expressions)


def _explained(finding: str, causes: list[tuple[Verdict, str]], otherwise: Verdict) -> str:
    """The first of `causes` that holds for the finding's model is the verdict."""
    any_model = f"last_over_time({BUSY.over(GENERATIONS)})"
    no_more_load = f"{any_model} and on () (vector($load_rose) == 0)"
    verdicts = "\nor ".join(
        f"{verdict.code} * group by ({BY_MODEL}) ({models})"
        for verdict, models in [*causes, (Verdict.NOT_LOAD, no_more_load), (otherwise, any_model)]
    )
    return f"({finding}) * {_SAME_MODEL} group_left () ({verdicts})"


def _plain(verdict: Verdict, sentence: str, condition: str = "vector(1)") -> str:
    return labelled(f"{verdict.code} * group({condition})", "evidence", sentence)


def variable() -> QueryVariable:
    """1 if the busy hour had clearly more load than the quiet one."""
    rose = f"{BUSY.total(DEMAND)} >= bool {CHANGE} * {QUIET.total(DEMAND)}"
    return computed("load_rose", f"{rose} or vector(0)")


def query() -> str:
    same_size = _finding(
        _slower_at_same_size(),
        "p95 time to first token is $1 times that of the quiet hour, in the same class of prompt size.",
    )
    generation = _finding(
        _slower_generation(), "the median stream generates $1 times more slowly than in the quiet hour."
    )
    failures = _finding(
        _more_failures(), "$1% of requests failed in the busy hour, far more than in the quiet hour."
    )
    all_sizes = _finding(
        _slower_start(TTFT, BY_MODEL),
        "p95 time to first token is $1 times that of the quiet hour, over all prompt sizes together.",
    )
    either = (Verdict.EITHER, _bigger_prompts())
    return _first_of(
        _plain(
            Verdict.TOO_LITTLE,
            f"The time range needs two whole clock hours with {MINIMUM} or more requests."
            " Widen it, or lower the minimum.",
            "vector($busy_end * $quiet_end) == 0",
        ),
        _plain(
            Verdict.TOO_LITTLE,
            "The busy hour and the quiet hour are the same hour. Choose another for one of them.",
            "vector($busy_end) == $quiet_end",
        ),
        _explained(_first_of(same_size, generation), [either], Verdict.CAPACITY),
        _explained(failures, [], Verdict.CAPACITY),
        _explained(
            all_sizes,
            [(Verdict.PROMPTS, _explained_by_prompts()), either, (Verdict.CAPACITY, _slower_on_average())],
            Verdict.UNCLEAR,
        ),
        _plain(
            Verdict.NO_CHANGE,
            "No model with enough streams in both hours starts later, generates more slowly"
            " or fails more by a clear margin.",
            " and ".join(_counts(TTFT, BY_MODEL)),
        ),
        _plain(
            Verdict.TOO_LITTLE,
            f"No model has {MINIMUM} or more streamed requests in both hours."
            " Lower the minimum, or choose other hours.",
        ),
    )
