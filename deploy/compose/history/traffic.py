"""Invents the requests that a service sends, and how its provider answers them."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from random import Random

from tokentach.config.schema import Price
from tokentach.measure.cost import fill_cost
from tokentach.measure.evidence import Delivery, Progress, Silence
from tokentach.record import Record, format_time
from tokentach.wire.billing import Bill, Billed

PROVIDER = "simulated"

_PROMPT_TOKENS_PER_S = 25_000
_FEWEST_TOKENS_FOR_A_SPEED = 12


@dataclass(frozen=True)
class Model:
    name: str
    idle_ttft_s: float
    idle_tokens_per_s: float
    price: Price | None = None
    thinking_s: tuple[float, float] = (0, 0)  # the least and the most time of its hidden reasoning


SMALL = Model("sim-small", 0.15, 110, Price(input=0.1, output=0.4))
LARGE = Model("sim-large", 0.35, 55, Price(input=1, output=4))


@dataclass(frozen=True)
class Conditions:
    """What things are like at one moment."""

    requests_per_hour: float
    start_slowdown: float = 1
    generation_slowdown: float = 1
    median_prompt_tokens: float = 700
    rejected_share: float = 0
    stalled_share: float = 0  # streams that pause for some seconds, and go on
    median_output_tokens: float = 90
    prompt_spread: float = 1  # the deviation of the logarithm of a prompt's size
    streamed: bool = True
    rejected_status: int = 429
    hanging_share: float = 0
    frozen_share: float = 0  # streams that go silent for good
    give_up_after_s: float = 600  # how long a caller waits for a request that hangs or has frozen
    stopped_share: float = 0.005  # callers who press Stop, at any moment of a healthy request
    output_spread: float = 0.9
    asks_for_reasoning: bool = False
    cached_share: float = 0
    rate_limit_left: float | None = None
    reports_queue_time: bool = False
    feature: str | None = None  # the value of the label `feature`


@dataclass(frozen=True)
class Request:
    """Its record is not judged yet: that depends on what the proxy that serves it has seen before."""

    began: float
    record: Record
    prompt_tokens: int = 0
    says_reasoning: bool = False
    frozen_at_s: float = math.inf

    @property
    def ended(self) -> float:
        return self.began + (self.record.duration_s or 0)

    def progress(self, after_s: float) -> Progress:
        """What the proxy would know of it by then."""
        record = self.record
        silence, since = Silence.BEFORE_CONTENT, 0.0
        if record.ttft_s is not None and after_s >= record.ttft_s:
            silence, since = Silence.BETWEEN_CONTENT, min(after_s, self.frozen_at_s)
        is_owed = record.outcome != "http_error"
        stream = bool(record.request_stream)
        return Progress(stream, silence if is_owed else None, since, self.prompt_tokens, self.says_reasoning)

    @property
    def delivery(self) -> Delivery:
        return Delivery(hidden_tokens=self.record.reasoning_tokens if self.record.outcome == "ok" else None)


def simulate(
    conditions_at: Callable[[float], Conditions],
    start: float,
    end: float,
    route: str,
    models: Sequence[Model] = (SMALL, LARGE),
    seed: int = 0,
) -> Iterator[Request]:
    """In no particular order. A request that gets a 429 is retried once, as SDKs do."""
    random = Random(seed)
    due = 0.0
    for minute in range(math.ceil(start), math.floor(end), 60):
        conditions = conditions_at(minute)
        due += conditions.requests_per_hour / 60
        count, due = divmod(due, 1)
        for _ in range(int(count)):
            began, model = minute + random.uniform(0, 60), random.choice(models)
            for retry in (False, True):
                request = answer(began, route, model, conditions, random)
                request.record.retry = retry
                yield request
                if request.record.status != 429:
                    break
                began += 1


def answer(began: float, route: str, model: Model, conditions: Conditions, random: Random) -> Request:
    record = Record(
        time=format_time(began),
        route=route,
        provider=PROVIDER,
        operation="chat",
        request_model=model.name,
        request_stream=conditions.streamed,
        labels={"feature": conditions.feature} if conditions.feature else {},
        status=200,
        outcome="ok",
        first_byte_s=0.05,
        resent=random.random() < 0.001,
        connect_s=random.lognormvariate(-3.5, 0.3) if random.random() < 0.05 else None,
    )
    if conditions.rate_limit_left is not None:
        record.rate_limit_remaining = {"tokens": conditions.rate_limit_left}
    prompt_tokens = round(
        conditions.median_prompt_tokens * random.lognormvariate(0, conditions.prompt_spread)
    )
    frozen_at_s = math.inf
    if random.random() < conditions.rejected_share:
        record.status = conditions.rejected_status
        record.outcome, record.speed_skipped = "http_error", "incomplete"
        record.duration_s = record.first_byte_s
    else:
        _generate(record, prompt_tokens, model, conditions, random)
        if random.random() < conditions.hanging_share:
            record.ttft_s = None
            _leave(record, conditions.give_up_after_s)
        elif record.ttft_s is not None and random.random() < conditions.frozen_share:
            frozen_at_s = random.uniform(record.ttft_s, record.duration_s or 0)
            _leave(record, frozen_at_s + conditions.give_up_after_s)
        elif random.random() < conditions.stopped_share:
            _leave(record, random.uniform(0, record.duration_s or 0))
    if model.price and record.input_tokens and record.output_tokens:
        tokens = Billed(record.input_tokens, record.output_tokens, record.cached_input_tokens or 0)
        fill_cost(record, Bill(parts=[tokens]), {model.name: model.price})
    return Request(began, record, prompt_tokens, conditions.asks_for_reasoning, frozen_at_s)


def _leave(record: Record, after_s: float) -> None:
    record.outcome, record.speed_skipped, record.duration_s = "client_closed", "incomplete", after_s
    record.output_tps = record.e2e_tps = record.chars_per_s = record.reasoning_tokens = None
    if record.ttft_s is None or after_s < record.ttft_s:
        record.status = record.first_byte_s = record.rate_limit_remaining = record.server_queue_s = None
        record.ttft_s = record.first_answer_s = record.longest_stall_s = record.response_model = None
        record.input_tokens = record.cached_input_tokens = record.output_tokens = None


def _generate(
    record: Record, prompt_tokens: int, model: Model, conditions: Conditions, random: Random
) -> None:
    record.stream, record.response_model = conditions.streamed, model.name
    record.input_tokens = prompt_tokens
    record.cached_input_tokens = round(prompt_tokens * conditions.cached_share)
    tokens = math.ceil(conditions.median_output_tokens * random.lognormvariate(0, conditions.output_spread))
    record.reasoning_tokens = round(random.uniform(*model.thinking_s) * model.idle_tokens_per_s)
    record.output_tokens = tokens + record.reasoning_tokens
    record.output_estimated = random.random() < 0.02
    idle_ttft = model.idle_ttft_s + prompt_tokens / _PROMPT_TOKENS_PER_S
    ttft = idle_ttft * conditions.start_slowdown * random.lognormvariate(0, 0.25)
    if conditions.reports_queue_time:
        record.server_queue_s = ttft * (1 - 0.95 / conditions.start_slowdown)
    ttft += record.reasoning_tokens * conditions.generation_slowdown / model.idle_tokens_per_s
    gap = conditions.generation_slowdown / model.idle_tokens_per_s * random.lognormvariate(0, 0.15)
    stall = random.uniform(2, 7) if random.random() < conditions.stalled_share else 0
    generating = tokens * gap + stall
    record.duration_s = ttft + generating
    record.e2e_tps = record.output_tokens / record.duration_s
    if not conditions.streamed:
        record.first_byte_s, record.speed_skipped = record.duration_s, "not_streamed"
        return
    record.ttft_s = record.first_answer_s = ttft
    record.longest_stall_s = stall + 3 * gap
    if tokens < _FEWEST_TOKENS_FOR_A_SPEED:
        record.speed_skipped = "burst"
    else:
        record.output_tps = tokens / generating
        record.chars_per_s = 4.2 * record.output_tps
