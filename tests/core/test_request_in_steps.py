"""A large request is read in steps, one request at a time, and gives what reading it at once would."""

import gzip
import tracemalloc
from math import inf

import pytest

from tests.support.streams import CHAT, as_json, sse
from tokentach.measure.meter import Meter
from tokentach.observe.request_copy import InspectionBudget, RequestCopy
from tokentach.wire.endpoints import find_endpoint

LIMIT = 1 << 24
ONE_STEP = 0  # a deadline that has passed
BODY = as_json({"model": "m", "messages": [{"role": "user", "content": "word " * 400}] * 320})


@pytest.fixture
def budget():
    return InspectionBudget(LIMIT)


def new_meter():
    return Meter(find_endpoint("POST", CHAT), LIMIT)


def uploaded(budget, *, may_wait=False):
    meter = new_meter()
    copy = RequestCopy(meter, budget, LIMIT, {}, report=pytest.fail, count_loss=pytest.fail)
    copy.add(BODY, done=True)
    if not may_wait:
        copy.stop_waiting()
    return copy, meter


def assert_read_whole(meter):
    whole = new_meter()
    whole.read_request(BODY)
    assert whole.request.sent.fingerprint
    assert (meter.request, meter.prompt.tokens) == (whole.request, whole.prompt.tokens)


def test_requests_take_their_steps_one_after_another_and_are_charged_until_the_last(budget):
    (first, first_meter), (second, second_meter) = uploaded(budget), uploaded(budget)
    steps = 0
    while not first.read(ONE_STEP):
        steps += 1
        assert second_meter.request.model is None and budget.free_bytes == LIMIT - 2 * len(BODY)
        second.read(ONE_STEP)
    assert steps > 5
    while not second.read(ONE_STEP):
        pass
    assert_read_whole(first_meter)
    assert_read_whole(second_meter)
    assert budget.free_bytes == LIMIT


def test_a_half_read_request_that_gives_way_loses_nothing(budget):
    copy, meter = uploaded(budget)
    assert not copy.read(ONE_STEP)
    budget.make_room(LIMIT)
    assert budget.free_bytes == LIMIT and copy.read(ONE_STEP)
    assert_read_whole(meter)


def test_a_half_read_request_that_is_given_up_does_not_hold_up_the_next(budget):
    (first, _), (second, meter) = uploaded(budget), uploaded(budget)
    assert not first.read(ONE_STEP)
    first.release()
    assert any(second.read(ONE_STEP) for _ in range(100))
    assert_read_whole(meter)


@pytest.mark.parametrize("has_usage", [True, False])
def test_a_prompt_is_estimated_only_if_its_usage_has_not_come_by_the_end_of_the_wait(budget, has_usage):
    (copy, meter), (other, other_meter) = uploaded(budget, may_wait=True), uploaded(budget)
    assert any(copy.read(ONE_STEP) for _ in range(100))
    assert meter.request.sent.fingerprint and meter.prompt is None
    assert other.read(inf) and budget.free_bytes == LIMIT - len(BODY)
    assert_read_whole(other_meter)

    meter.begin_reply(200, {"content-type": "text/event-stream"})
    meter.feed(1, sse({"choices": [], "usage": {"prompt_tokens": 7} if has_usage else None}))
    copy.stop_waiting()
    assert copy.read(inf) and budget.free_bytes == LIMIT
    assert (meter.prompt and meter.prompt.tokens) == (None if has_usage else other_meter.prompt.tokens)


def test_waiting_prompts_keep_to_an_eighth_of_the_budget_and_give_way_without_loss(budget):
    meters = []
    for _ in range(20):
        copy, meter = uploaded(budget, may_wait=True)
        assert copy.read(inf)
        meters.append(meter)
    assert sum(meter.prompt is None for meter in meters) == LIMIT // 8 // len(BODY) == 3
    budget.make_room(LIMIT)
    assert budget.free_bytes == LIMIT
    for meter in meters:
        assert_read_whole(meter)


@pytest.mark.parametrize(
    ("body", "headers"),
    [(gzip.compress(BODY), {"content-encoding": "gzip"}), (BODY.replace(b'"m"', b'"\xff"'), {})],
    ids=["inflated", "repaired"],
)
def test_a_waiting_prompt_keeps_no_copy_that_the_budget_does_not_count(budget, body, headers):
    meter = new_meter()
    copy = RequestCopy(meter, budget, LIMIT, headers, report=pytest.fail, count_loss=pytest.fail)
    copy.add(body, done=True)
    tracemalloc.start()
    try:
        assert copy.read(inf) and meter.prompt is None
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held < len(BODY) / 2
    copy.stop_waiting()
    assert copy.read(inf) and meter.prompt.tokens == pytest.approx(320 * 2000 / 4, rel=0.01)
