"""Reads --fail-if. The command imports this at once, so it needs only the standard library."""

import re
from typing import Final, NamedTuple

_HIGHER_IS_WORSE: Final = (
    *("ttft", "ttft_p95", "duration", "duration_p95"),
    *("failures", "cost", "task_duration", "task_cost"),
)
_LOWER_IS_WORSE: Final = ("output_tps", "chars_per_s")
_FORM: Final = re.compile(r"([a-z][\w-]*)\s*([<>])=?\s*(\d+\.?\d*|\.\d+)\s*[x\u00d7]?")


class Condition(NamedTuple):
    measure: str  # a field of `Comparison`
    above: bool
    limit: float

    def __str__(self) -> str:
        return f"{self.measure}{'>' if self.above else '<'}{self.limit:g}"


def parse_condition(text: str) -> Condition:
    """Raises ValueError with a message for the user."""
    if not (found := _FORM.fullmatch(text.strip().strip("'\"").lower())):
        raise ValueError(
            f"{text!r} is not a measure, > or <, and a ratio to the baseline, such as 'ttft>1.2' for 20% "
            "slower. Put it in quotes, or the shell takes > for a file, and give each its own --fail-if."
        )
    name = found[1].replace("-", "_")
    condition = Condition("output_tps" if name == "tps" else name, found[2] == ">", float(found[3]))
    if condition.measure not in (measures := (*_HIGHER_IS_WORSE, *_LOWER_IS_WORSE)):
        raise ValueError(f"{found[1]!r} is no measure. Choose from: {', '.join(measures)}.")
    if condition.above != (condition.measure in _HIGHER_IS_WORSE):
        meant = Condition(condition.measure, not condition.above, 0.8 if condition.above else 1.2)
        raise ValueError(f"'{condition}' would fail on an improvement and pass a regression. Try '{meant}'.")
    if condition.measure == "failures" and condition.limit < 1:
        raise ValueError(
            f"The limit in '{condition}' is a ratio to the baseline and no share. Try 'failures>2'."
        )
    if not condition.limit:
        raise ValueError(f"The limit in '{condition}' is a ratio to the baseline, so it must be above 0.")
    return condition
