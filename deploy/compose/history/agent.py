"""Invents an agent's calls, with the fingerprints by which the proxy links them into tasks."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from random import Random

from tokentach.config.schema import Price
from tokentach.record import Fingerprint

from .traffic import Conditions, Model, Request, answer

AGENT = Model("sim-agent", 0.4, 70, Price(input=2, output=8, cache_read=0.2), thinking_s=(0.5, 4))

_SECONDS_BETWEEN_TASKS = 150
_FIRST_PROMPT_TOKENS = 6000
_TOKENS_PER_STEP = 1500


def simulate_agent(
    conditions_at: Callable[[float], Conditions], start: float, end: float, route: str, breaks_from: float
) -> Iterator[Request]:
    """From `breaks_from` on, its system prompt has the time in it, so that no call is read from the cache."""
    random = Random(route)
    began = start
    while (began := began + random.expovariate(1 / _SECONDS_BETWEEN_TASKS)) < end:
        yield from _task(conditions_at(began), began, route, began >= breaks_from, random)


def _task(usual: Conditions, began: float, route: str, breaks: bool, random: Random) -> Iterator[Request]:
    name, calls = f"{began:.3f}", random.randint(3, 9)
    for number in range(calls):
        tokens = _FIRST_PROMPT_TOKENS + number * _TOKENS_PER_STEP
        conditions = replace(
            usual,
            median_prompt_tokens=tokens,
            prompt_spread=0,
            cached_share=1 - _TOKENS_PER_STEP / tokens if number and not breaks else 0,
            rejected_share=0,
            stopped_share=0,
            asks_for_reasoning=True,
            feature="agent",
        )
        request = answer(began, route, AGENT, conditions, random)
        request.record.reasoning = "hidden"
        request.record.fingerprint = Fingerprint(
            key="simulated",
            request=f"{name} request {number}",
            system=f"the time is {began}" if breaks else "always the same",
            history=f"{name} history {number}",
            turns=number,
            earlier=(f"{name} history {number - 1}",) if number else (),
            returned=(f"{name} call {number - 1}",) if number else (),
            has_results=number > 0,
            issued=f"{name} call {number}",
            asks_for_tools=number < calls - 1,
        )
        yield request
        began = request.ended + random.lognormvariate(0.3, 0.8)  # its tools run
