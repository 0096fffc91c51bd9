"""Outcomes, and what the proxy's own delay takes out of a record."""

import asyncio
import os
import signal
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest

from tokentach.measure.lag_discount import discount_lag
from tokentach.measure.outcome import Cause, relayed_outcome
from tokentach.record import Record
from tokentach.resources import loop_lag
from tokentach.resources.loop_lag import LagMonitor
from tokentach.resources.pauses import PauseAccount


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


class Simulation:
    """A monitor with a request in flight, whose clock, timer and kernel account the test moves."""

    def __init__(self, monkeypatch, has_account=True):
        self.now = self.held_s = self.due = 0.0
        self._has_account = has_account
        account = SimpleNamespace(open=lambda: None, so_far=self._so_far, restart=self._restart)
        self._restarted_at = 0.0
        monkeypatch.setattr(loop_lag, "perf_counter", lambda: self.now)
        monkeypatch.setattr(loop_lag, "PauseAccount", lambda: account)
        monkeypatch.setattr(loop_lag, "asyncio", SimpleNamespace(get_running_loop=lambda: self))
        self.monitor = LagMonitor(lambda lateness, interval: None)
        self.monitor.start()
        self.run(0.15)
        self.monitor.watch_closely(self.now)

    def call_later(self, seconds, callback):
        self.due, self._callback = self.now + seconds, callback
        return SimpleNamespace(cancel=lambda: None)

    def run(self, seconds, load=0.01):
        """Returns how often the timer ran."""
        probes = 0
        for _ in range(round(seconds * 1000)):
            self.now, self.held_s = self.now + 0.001, self.held_s + 0.001 * load
            if self.now >= self.due:
                probes += 1
                self._callback()
        return probes

    def pause(self, seconds, in_account=True):
        self.now, self.held_s = self.now + seconds, self.held_s + seconds * in_account

    def _so_far(self, now):
        return self.held_s if self._has_account else now - self._restarted_at

    def _restart(self, now):
        held_s, self.held_s, self._restarted_at = self._so_far(now), 0, now
        return held_s


@pytest.mark.parametrize(
    ("load", "has_account", "probes"),
    [(0.01, True, range(19, 22)), (0.6, True, range(200, 251)), (0.01, False, range(200, 251))],
)
def test_the_timer_runs_seldom_only_where_that_leaves_the_bound_as_tight(
    monkeypatch, load, has_account, probes
):
    simulation = Simulation(monkeypatch, has_account)
    simulation.run(0.2, load)
    since = simulation.now
    assert simulation.run(1, load) in probes
    assert simulation.monitor.worst_since(since) <= 0.0061


def test_a_request_that_finds_the_proxy_idle_starts_with_a_tight_bound_even_without_an_account(monkeypatch):
    simulation = Simulation(monkeypatch, has_account=False)
    since = simulation.now
    simulation.run(0.2)
    assert simulation.monitor.worst_since(since) <= 0.0061


@pytest.mark.parametrize(
    ("pause_s", "in_account"), [(0.008, True), (0.03, True), (0.3, True), (0.075, False)]
)
def test_a_pause_is_within_the_bound_wherever_it_falls_between_two_runs(monkeypatch, pause_s, in_account):
    for offset_ms in range(52):
        simulation = Simulation(monkeypatch)
        simulation.run(0.2 + offset_ms / 1000)
        began, monitor = simulation.now, simulation.monitor
        simulation.pause(pause_s, in_account)
        ended, while_it_lasts = simulation.now, monitor.worst_since(simulation.now)
        simulation.run(0.2)
        for bound in (while_it_lasts, monitor.worst_since(began), monitor.worst_between(ended, ended)):
            assert pause_s - 1e-9 <= bound <= pause_s + (0.006 if in_account else 0.056)


def test_after_a_long_pause_the_next_is_measured_exactly(monkeypatch):
    simulation = Simulation(monkeypatch)
    simulation.pause(0.2, in_account=False)
    simulation.run(1)
    began = simulation.now
    simulation.pause(0.015, in_account=False)
    simulation.run(0.1)
    assert 0.015 <= simulation.monitor.worst_since(began) <= 0.021


def compute(seconds):
    until = time.perf_counter() + seconds
    while time.perf_counter() < until:
        pass


def be_continued(seconds):
    time.sleep(seconds)
    signal.raise_signal(signal.SIGCONT)


def share_a_core(seconds):
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    with subprocess.Popen(["sh", "-c", "while :; do :; done"]) as rival:
        try:
            compute(seconds)
        finally:
            rival.kill()
            os.sched_setaffinity(0, cores)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux keeps the account")
@pytest.mark.parametrize("hold_up", [compute, share_a_core, be_continued])
def test_the_kernel_accounts_for_a_hold_up_and_not_for_sleep(hold_up):
    account = PauseAccount()
    account.open()
    account.restart(time.perf_counter())
    hold_up(0.1)
    assert account.restart(began := time.perf_counter()) >= 0.08  # a virtual machine's host may take the rest
    time.sleep(0.1)
    now = time.perf_counter()
    assert account.so_far(now) <= now - began - 0.08
    account.close()
