"""Invents the requests that a service sends, and how its provider answers them."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from random import Random

from tokentach.config.schema import Objectives, Price
from tokentach.measure.cost import fill_cost
from tokentach.measure.evidence import Delivery, Progress, Silence
from tokentach.measure.judgement import Judge
from tokentach.record import Record, format_time
from tokentach.wire.billing import Bill, Billed

PROVIDER = "simulated"

OBJECTIVES = Objectives(ttft_seconds=1, output_tps=20, reply_seconds=30)
_PROMPT_TOKENS_PER_S = 25_000
_FEWEST_TOKENS_FOR_A_SPEED = 12


@dataclass(frozen=True)
class Model:
    name: str
    idle_ttft_s: float
    idle_tokens_per_s: float
    price: Price | None = None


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
    stalled_share: float = 0
    median_output_tokens: float = 90
    prompt_spread: float = 1  # the deviation of the logarithm of a prompt's size
    streamed: bool = True
    rejected_status: int = 429
    hanging_share: float = 0
    give_up_after_s: float = 600  # how long a caller waits for a request that hangs
    cached_share: float = 0
    rate_limit_left: float | None = None
    reports_queue_time: bool = False
    feature: str | None = None  # the value of the label `feature`


@dataclass(frozen=True)
class Request:
    began: float
    record: Record

    @property
    def ended(self) -> float:
        return self.began + (self.record.duration_s or 0)

    @property
    def overdue(self) -> tuple[float, float] | None:
        """From when until when it was past its objective with no content."""
        record = self.record
        limit = (OBJECTIVES.ttft_seconds if record.request_stream else OBJECTIVES.reply_seconds) or math.inf
        waited = record.ttft_s or record.duration_s or 0
        return (self.began + limit, self.began + waited) if waited > limit else None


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
                record = _answer(model, conditions, random)
                record.time, record.route, record.retry = format_time(began), route, retry
                judge(record)
                _fill_cost(record, model)
                yield Request(began, record)
                if record.status != 429:
                    break
                began += 1


def judge(record: Record) -> None:
    progress = Progress(bool(record.request_stream), None if record.status else Silence.BEFORE_CONTENT)
    Judge().conclude(record, OBJECTIVES, progress, Delivery(), record.duration_s or 0)


def _fill_cost(record: Record, model: Model) -> None:
    if model.price and record.input_tokens and record.output_tokens:
        tokens = Billed(record.input_tokens, record.output_tokens, record.cached_input_tokens or 0)
        fill_cost(record, Bill(parts=[tokens]), {model.name: model.price})


def _answer(model: Model, conditions: Conditions, random: Random) -> Record:
    record = Record(
        time="",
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
    if random.random() < conditions.rejected_share:
        record.status = conditions.rejected_status
        record.outcome, record.speed_skipped = "http_error", "incomplete"
        record.duration_s = record.first_byte_s
        return record

    if conditions.hanging_share and random.random() < conditions.hanging_share:
        record.status = record.first_byte_s = record.rate_limit_remaining = None
        record.outcome, record.speed_skipped = "client_closed", "incomplete"
        record.duration_s = conditions.give_up_after_s
        return record
    _generate(record, model, conditions, random)
    return record


def _generate(record: Record, model: Model, conditions: Conditions, random: Random) -> None:
    size = random.lognormvariate(0, conditions.prompt_spread)
    record.input_tokens = prompt_tokens = round(conditions.median_prompt_tokens * size)
    record.stream, record.response_model = conditions.streamed, model.name
    record.cached_input_tokens = round(prompt_tokens * conditions.cached_share)
    record.output_tokens = tokens = math.ceil(conditions.median_output_tokens * random.lognormvariate(0, 0.9))
    record.output_estimated = random.random() < 0.02
    idle_ttft = model.idle_ttft_s + prompt_tokens / _PROMPT_TOKENS_PER_S
    ttft = idle_ttft * conditions.start_slowdown * random.lognormvariate(0, 0.25)
    gap = conditions.generation_slowdown / model.idle_tokens_per_s * random.lognormvariate(0, 0.15)
    stall = random.uniform(2, 7) if random.random() < conditions.stalled_share else 0
    generating = tokens * gap + stall
    record.duration_s = ttft + generating
    if conditions.reports_queue_time:
        record.server_queue_s = ttft * (1 - 0.95 / conditions.start_slowdown)
    if not conditions.streamed:
        record.first_byte_s, record.speed_skipped = record.duration_s, "not_streamed"
        record.e2e_tps = tokens / record.duration_s
        return
    record.ttft_s = record.first_answer_s = ttft
    record.longest_stall_s = stall + 3 * gap

    if random.random() < 0.005 * conditions.start_slowdown:
        record.outcome, record.speed_skipped = "client_closed", "incomplete"
        return
    record.e2e_tps = tokens / record.duration_s
    if tokens < _FEWEST_TOKENS_FOR_A_SPEED:
        record.speed_skipped = "burst"
    else:
        record.output_tps = tokens / generating
        record.chars_per_s = 4.2 * record.output_tps
