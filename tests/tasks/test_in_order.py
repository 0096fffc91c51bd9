"""The order in which the proxy's records reach the linker."""

from types import SimpleNamespace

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
def scheduler(clock, timers):
    """Its steps last a second."""
    queue = SimpleNamespace(add=timers.append)
    return SimpleNamespace(next_step=queue, next_slow_tick=queue, deadline=lambda: clock[0] + 1)


@pytest.fixture
def calls(clock, scheduler):
    """`first` ends at 1 s and is slow to read. `next` began after that, and `beside` before."""
    sent = []
    order = in_order.InOrder(sent.append, scheduler)
    for clock[0], call in enumerate(("first", "next", "beside"), 1):
        order.note_end(call, clock[0])
    order.send("next", started_at=1.01)
    order.send("beside", started_at=0)
    return order, sent


def test_a_call_waits_only_for_those_that_it_may_continue(calls):
    order, sent = calls
    order.send("first", started_at=0)

    assert sent == ["beside", "first", "next"]


def test_an_end_that_is_learnt_late_takes_its_true_place(calls):
    order, sent = calls
    order.note_end("found late", 1.005)
    order.send("first", started_at=0)
    assert sent == ["beside", "first"]
    order.send("found late", started_at=0)

    assert sent == ["beside", "first", "found late", "next"]


def test_a_call_that_turns_out_to_end_later_holds_up_the_earlier_ones_no_more(calls):
    order, sent = calls
    order.move("first", 1.5)
    assert sent == ["beside"]
    order.move("first", 2.5)

    assert sent == ["beside", "next"]


def test_an_end_that_is_learnt_very_late_is_still_waited_for(calls, clock):
    order, sent = calls
    order.send("first", started_at=0)
    clock[0] = 60
    order.note_end("spoken", 30)
    order.send_last("connection")
    order.send("spoken", started_at=0)

    assert sent[-2:] == ["spoken", "connection"]


def test_what_is_sent_last_waits_for_all_that_have_ended(calls):
    order, sent = calls
    order.send_last("connection")
    order.send("first", started_at=0)

    assert sent == ["beside", "first", "next", "connection"]


def test_records_that_waited_together_are_sent_in_steps(clock, timers, scheduler):
    sent = []

    def send_slowly(call):
        clock[0] += 0.6
        sent.append(call)

    order = in_order.InOrder(send_slowly, scheduler)
    order.note_end("slow", 0)
    for call in range(5):
        order.send_last(call)
    timers.clear()
    order.drop("slow")
    assert sent == [0, 1]
    while timers:
        timers.pop()()

    assert sent == [0, 1, 2, 3, 4]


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
