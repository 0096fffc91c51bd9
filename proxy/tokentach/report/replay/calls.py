"""What was asked of the server: each first attempt, with its size and the prefix that it shares."""

import random
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from statistics import median_low

from tokentach.errors import UserError
from tokentach.record import Fingerprint, Record
from tokentach.records.log import Log
from tokentach.report import words
from tokentach.tasks.call import Call as LinkedCall
from tokentach.tasks.linker import Linker
from tokentach.tasks.task import Step


@dataclass(slots=True)
class Call:
    time: float
    conversation: str
    model: str
    family: Hashable  # calls of one family have the same model, tools and system prompt
    has_system_prompt: bool
    opens: bool  # no reply is in its history
    input_tokens: int = 0  # 0 until it is known
    output_tokens: int = 0
    cached_tokens: int | None = None
    from_previous: int | None = None  # the tokens that it shares with its conversation's previous call
    from_family: int = 0

    def take_sizes(self, record: Record, step: Step) -> None:
        self.input_tokens = record.input_tokens or self.input_tokens
        self.output_tokens = record.output_tokens or self.output_tokens
        self.cached_tokens, self.from_previous = record.cached_input_tokens, step.shared_tokens


def first_attempts(log: Log, seed: int) -> tuple[list[Call], list[str]]:
    """In order of time, and what a reader should know about them."""
    calls: list[Call] = []
    failed: dict[str, Call] = {}  # by conversation
    left_out: Counter[str] = Counter()
    linker = Linker(lambda _: None)
    for record in log.records():
        step = linker.add(LinkedCall.of(record))
        if step.retry or record.unmarked_retry:
            left_out["retries"] += 1
            call = failed.pop(step.conversation, None)  # its answer shows what the first attempt asked for
        elif record.outcome == "http_error" and record.failure_reason == "client_error":
            left_out["requests that were refused as invalid"] += 1
            continue
        else:
            calls.append(call := _call(record, step))
        if call:
            call.take_sizes(record, step)
            if record.outcome not in ("ok", None):
                failed[step.conversation] = call
    calls.sort(
        key=lambda call: (call.time, call.input_tokens, call.output_tokens)
    )  # whatever the source's order
    notes = [f"Left out {what}: {count:,}." for what, count in left_out.items()]
    notes += _borrow_sizes(calls, random.Random(seed))
    notes += _share_within_families(calls)
    if len(models := sorted({call.model for call in calls})) > 1:
        notes.append(f"The trace mixes {words.listed(models, 5)}. Choose one with --route and --model.")
    return calls, notes


def _call(record: Record, step: Step) -> Call:
    sent = record.fingerprint or Fingerprint()
    model = f"{record.route or 'unknown'} / {record.request_model or record.response_model or 'unknown'}"
    prefix = sent.tools, sent.system, sent.preamble
    family = model, prefix if any(prefix) else record.workload
    return Call(step.start, step.conversation, model, family, any(prefix), not (sent.turns or sent.stored))


def _borrow_sizes(calls: list[Call], chance: random.Random) -> Iterator[str]:
    """A request that got no answer was load all the same."""
    sized = [call for call in calls if call.input_tokens and call.output_tokens]
    if not sized:
        raise UserError("No first attempt in this period has token counts, so there is nothing to replay.")
    by_model = defaultdict(list)
    for call in sized:
        by_model[call.model].append(call)
    for call in calls:
        if not (call.input_tokens and call.output_tokens):
            donor = chance.choice(by_model.get(call.model, sized))
            call.output_tokens = call.output_tokens or donor.output_tokens
            if not call.input_tokens:
                call.input_tokens, call.cached_tokens = donor.input_tokens, donor.cached_tokens
    if borrowed := len(calls) - len(sized):
        yield f"Sizes are borrowed from other requests for {borrowed:,} without token counts."


def _share_within_families(calls: list[Call]) -> Iterator[str]:
    """The log holds no system prompt's length, but a conversation's first call shows it in its cache hits."""
    hits = defaultdict(list)
    for call in calls:
        if call.opens and call.cached_tokens and call.from_previous is None:
            hits[call.family].append(call.cached_tokens)
    usual = {family: median_low(each) for family, each in hits.items()}
    for call in calls:
        if call.opens and call.cached_tokens:
            call.from_family = call.cached_tokens
        elif call.has_system_prompt:
            call.from_family = usual.get(call.family, 0)
    if all(call.cached_tokens is None for call in calls):
        yield "The log has no cache counts, so conversations share no prefix with each other in the trace."
