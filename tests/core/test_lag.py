"""Outcomes, and what the proxy's own delay takes out of a record."""

import asyncio
import time

import pytest

from tokentach.measure.lag_discount import discount_lag
from tokentach.measure.outcome import Cause, relayed_outcome
from tokentach.record import Record
from tokentach.resources.loop_lag import LagMonitor


def stream(**fields):
    usual = {
        "outcome": "ok",
        "status": 200,
        "ttft_s": 0.5,
        "duration_s": 5.5,
        "output_tps": 50,
        "lag_s": 0.005,
    }
    return Record(time="", operation="chat", stream=True, request_stream=True, **usual | fields)


@pytest.mark.parametrize(
    ("lag", "skipped"), [(0.005, None), (0.45, None), (0.46, "proxy_lag"), (9, "proxy_lag")]
)
def test_a_speed_goes_if_the_lag_could_have_changed_it_by_over_a_tenth(lag, skipped):
    record = stream(lag_s=lag, chars_per_s=200)
    discount_lag(record, 5, lag, lambda: lag)
    assert (record.speed_skipped, record.output_tps, record.chars_per_s) == (
        (skipped, None, None) if skipped else (None, 50, 200)
    )


@pytest.mark.parametrize(
    ("lag", "at_ends", "kept"), [(0.09, 0.005, True), (0.09, 0.03, False), (0.1, 0.005, False)]
)
def test_only_a_short_delay_between_the_windows_ends_leaves_the_speed(lag, at_ends, kept):
    record = stream(lag_s=lag)
    discount_lag(record, 0.3, lag, lambda: at_ends)
    assert record.output_tps == (50 if kept else None)


@pytest.mark.parametrize(("lag", "reason"), [(0.005, "burst"), (0.5, "proxy_lag")])
def test_a_burst_after_a_pause_is_the_proxys(lag, reason):
    record = stream(lag_s=lag, output_tps=None, speed_skipped="burst")
    discount_lag(record, None, lag, lambda: lag)
    assert record.speed_skipped == reason


@pytest.mark.parametrize(("lag", "stall", "kept"), [(0.005, 0.02, True), (0.1, 0.9, False), (0.1, 1.1, True)])
def test_a_stall_goes_if_a_noticeable_lag_explains_a_tenth_of_it(lag, stall, kept):
    record = stream(lag_s=lag, longest_stall_s=stall, longest_stall_at_s=1)
    discount_lag(record, 5, lag, lambda: lag)
    assert (record.longest_stall_s, record.longest_stall_at_s) == ((stall, 1) if kept else (None, None))


@pytest.mark.parametrize(
    ("cause", "status", "measured", "outcome"),
    [
        (Cause.COMPLETE, 307, True, "http_error"),
        (Cause.COMPLETE, 307, False, "ok"),
        (Cause.CLIENT_LEFT, 400, False, "http_error"),
        (Cause.CLIENT_LEFT, 200, True, "client_closed"),
        (Cause.UPSTREAM_BROKE_OFF, 101, False, "truncated"),
    ],
)
def test_the_outcome_as_the_relay_saw_it(cause, status, measured, outcome):
    assert relayed_outcome(cause, status, measured=measured) == outcome


@pytest.mark.parametrize("busy", [True, False])
async def test_the_monitor_knows_of_a_pause_while_it_lasts_and_afterwards(busy):
    monitor = LagMonitor(lambda lateness, interval: None)
    monitor.start()
    if busy:
        monitor.watch_closely(time.perf_counter())
    before = time.perf_counter()
    time.sleep(0.5)
    assert monitor.lost_s() >= 0.39 and monitor.worst_since(time.perf_counter()) >= 0.39
    await asyncio.sleep(0.05)
    assert 0.5 <= monitor.worst_since(before) <= time.perf_counter() - before + 0.01
    assert monitor.worst_since(time.perf_counter()) < 0.5
    assert monitor.worst_between(before - 9, before - 8) < 0.01
    assert monitor.worst_between(before + 0.5, before + 0.5) >= 0.5
    monitor.stop()


async def test_an_event_that_is_handled_one_turn_after_a_pause_may_date_from_it():
    earliest = []
    monitor = LagMonitor(lambda lateness, interval: earliest.append(monitor.earliest_now()))
    monitor.start()
    monitor.watch_closely(before := time.perf_counter())
    earliest.clear()
    time.sleep(0.5)
    while len(earliest) < 3:
        await asyncio.sleep(0.001)
    monitor.stop()
    assert earliest[0] < before + 0.25 and earliest[1] < before + 0.25 < earliest[2]
