"""Red means suffering, and suffering is red, with default settings. benchmarks/alerts.py tries more rates."""

import pytest

from tests.support import planted
from tests.support.health import KINDS, History, alert_moments, red_moments, seconds_to_notice, with_faults
from tests.support.prometheus import backfill, running_prometheus

DAY = 24 * 60
HEALTHY = [
    History(tuple(KINDS), 1, DAY, pods=1, scrape_seconds=120),
    *(History((name,), 10, 45, pods=1, scrape_seconds=60) for name in KINDS),
    History(tuple(KINDS), 500, 6),
]
FAULTY = with_faults(10, together=("stop",))


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory):
    folder = tmp_path_factory.mktemp("health")
    planted.write_history(folder / "history.txt", (each.service() for each in (*HEALTHY, *FAULTY)))
    backfill(folder / "history.txt", folder / "data")
    (folder / "history.txt").unlink()
    with running_prometheus(folder, {}) as server:
        yield server


@pytest.mark.parametrize("history", HEALTHY, ids=lambda each: each.name)
def test_healthy_traffic_has_no_red_tile_and_no_alert(prometheus, history):
    [(_, served)] = prometheus.query(
        f'sum(tokentach_requests_total{{workload="{history.name}"}})', history.end
    )
    assert served > 0
    assert red_moments(prometheus, history) == {}
    assert alert_moments(prometheus, history) == {}


@pytest.mark.parametrize("history", FAULTY, ids=lambda each: each.name)
def test_a_fault_is_red_and_critical_within_four_minutes(prometheus, history):
    for seconds in seconds_to_notice(prometheus, history):
        assert 0 < seconds <= history.deadline - history.fault_begins
