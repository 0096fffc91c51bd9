"""A large request is read in steps, one request at a time, and gives what reading it at once would."""

import itertools

import pytest

from tests.support.streams import CHAT, as_json
from tokentach.measure.meter import Meter
from tokentach.observe import request_copy
from tokentach.observe.request_copy import InspectionBudget, RequestCopy
from tokentach.wire.endpoints import find_endpoint

LIMIT = 1 << 24
BODY = as_json({"model": "m", "messages": [{"role": "user", "content": "word " * 400}] * 320})


@pytest.fixture
def budget(monkeypatch):
    """Each look at the clock finds a step's time over."""
    monkeypatch.setattr(request_copy, "perf_counter", itertools.count().__next__)
    return InspectionBudget(LIMIT)


def new_meter():
    return Meter(find_endpoint("POST", CHAT), LIMIT)


def uploaded(budget):
    meter = new_meter()
    copy = RequestCopy(meter, budget, LIMIT, {}, report=pytest.fail, count_loss=pytest.fail)
    copy.add(BODY, done=True)
    return copy, meter


def assert_read_whole(meter):
    whole = new_meter()
    whole.read_request(BODY)
    assert whole.request.sent.fingerprint
    assert (meter.request, meter.prompt.tokens) == (whole.request, whole.prompt.tokens)


def test_requests_take_their_steps_one_after_another_and_are_charged_until_the_last(budget):
    (first, first_meter), (second, second_meter) = uploaded(budget), uploaded(budget)
    steps = 0
    while not first.read():
        steps += 1
        assert second_meter.request.model is None and budget.free_bytes == LIMIT - 2 * len(BODY)
        second.read()
    assert steps > 5
    while not second.read():
        pass
    assert_read_whole(first_meter)
    assert_read_whole(second_meter)
    assert budget.free_bytes == LIMIT


def test_a_half_read_request_that_gives_way_loses_nothing(budget):
    copy, meter = uploaded(budget)
    assert not copy.read()
    budget.make_room(LIMIT)
    assert budget.free_bytes == LIMIT and copy.read()
    assert_read_whole(meter)


def test_a_half_read_request_that_is_given_up_does_not_hold_up_the_next(budget):
    (first, _), (second, meter) = uploaded(budget), uploaded(budget)
    assert not first.read()
    first.release()
    assert any(second.read() for _ in range(100))
    assert_read_whole(meter)
