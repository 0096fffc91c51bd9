"""The order in which the proxy's records reach the linker."""

import pytest

from tokentach.observe import in_order


@pytest.fixture
def clock(monkeypatch):
    now = [0]
    monkeypatch.setattr(in_order, "perf_counter", lambda: now[0])
    return now


@pytest.fixture
def timers():
    return []


@pytest.fixture
def calls(clock, timers):
    """`first` ends at 1 s and is slow to read. `next` began after that, and `beside` before."""
    sent = []
    order = in_order.InOrder(sent.append, timers.append)
    for clock[0], call in enumerate(("first", "next", "beside"), 1):
        order.note_end(call)
    order.send("next", started_at=1.01)
    order.send("beside", started_at=0)
    return order, sent


def test_a_call_waits_only_for_those_that_it_may_continue(calls):
    order, sent = calls
    order.send("first", started_at=0)

    assert sent == ["beside", "first", "next"]


def test_a_record_that_is_given_up_holds_up_nothing(calls):
    order, sent = calls
    order.drop("first")

    assert sent == ["beside", "next"]


def test_a_record_that_is_lost_holds_up_the_others_only_for_a_while(calls, clock, timers):
    _, sent = calls
    while timers and clock[0] < 60:
        clock[0] += 1
        timers.pop()()

    assert (sent, timers) == (["beside", "next"], [])


def test_a_proxy_that_stops_loses_no_record_for_the_sake_of_order(calls):
    order, sent = calls
    order.stop_waiting()
    order.send("first", started_at=0)

    assert sent == ["beside", "next", "first"]
