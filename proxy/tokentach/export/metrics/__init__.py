"""Turns records, and what happens to the proxy itself, into the series of the store."""

import platform
import threading
import time
from collections.abc import Hashable, Mapping
from functools import partial
from typing import Final, Literal, get_args

from tokentach import __version__
from tokentach.config.schema import LabelSettings, MetricsSettings
from tokentach.export.metrics import catalogue
from tokentach.export.metrics.labels import (
    OTHER,
    UNKNOWN,
    CardinalityLimit,
    ModelLimit,
    UserLabelLimit,
    clean_label,
)
from tokentach.export.metrics.model_series import FLAG, ModelSeries
from tokentach.export.metrics.process import PROCESS_METRICS, sample_own_usage, sample_process
from tokentach.export.metrics.store import Number, Scope, Store
from tokentach.export.sink import Finished
from tokentach.measure.gaps import Gaps
from tokentach.record import Record

Stage = Literal["request", "reply", "tokenizer", "export", "observer"]
Loss = Literal["log_line", "span", "inspection", "log_record", "metric_push"]

_MAX_STATUSES: Final = 32
_MAX_RATE_LIMITS: Final = 32
_LAG_SAMPLE_EVERY_S: Final = 0.1
_MAX_LAG_STEPS: Final = 100
_BLOCKED_AFTER_S: Final = 0.01


class Metrics:
    """For use on the event loop. Only `count_error` and `count_dropped` may be called from any thread."""

    def __init__(
        self,
        settings: MetricsSettings,
        labels: Mapping[str, LabelSettings] | None = None,
        *,
        exponential: bool = False,
    ) -> None:
        self.store = Store((*catalogue.METRICS, *PROCESS_METRICS.values()), settings, exponential=exponential)
        self._model_limit = ModelLimit(settings.max_models)
        self._label_limit = UserLabelLimit(labels or {}, settings.max_label_sets)
        self._statuses = CardinalityLimit(_MAX_STATUSES)
        self._rate_limits = CardinalityLimit(_MAX_RATE_LIMITS)
        self._routes: dict[Hashable, Scope] = {}
        self._models: dict[Hashable, ModelSeries] = {}
        self._started: dict[Hashable, Number] = {}  # counted before a request goes upstream, so kept at hand
        self._process = Scope(self.store, {})
        self._lock = threading.Lock()
        self._unsampled_s = 0.0
        self._start_process_series()

    def _start_process_series(self) -> None:
        series = self._process.series
        for stage in get_args(Stage):
            series(catalogue.OBSERVER_ERRORS, stage=stage)
        for loss in get_args(Loss):
            series(catalogue.DROPPED, what=loss)
        for result in ("success", "failure"):
            series(catalogue.RELOADS, result=result)
        series(catalogue.LOOP_LAG)
        series(catalogue.LOOP_BLOCKED)
        series(catalogue.MEMORY_PRESSURE)
        series(catalogue.RELOAD_SUCCESSFUL).value = 1
        series(catalogue.START_TIME).value = time.time()
        series(catalogue.BUILD_INFO, version=__version__, python=platform.python_version()).value = 1
        self.store.before_reading.append(partial(sample_process, self._process))

    def report_own_usage(self) -> None:
        """For a running proxy. A simulation would report its own CPU and memory as the proxy's."""
        self.store.before_reading.append(partial(sample_own_usage, self._process))

    def count_error(self, stage: Stage) -> None:
        with self._lock:
            self._process.series(catalogue.OBSERVER_ERRORS, stage=stage).value += 1

    def count_dropped(self, what: Loss, amount: int = 1) -> None:
        with self._lock:
            self._process.series(catalogue.DROPPED, what=what).value += amount

    def set_memory_pressure(self, level: int) -> None:
        self._process.series(catalogue.MEMORY_PRESSURE).value = level

    def note_reload(self, ok: bool) -> None:
        self._process.series(catalogue.RELOAD_SUCCESSFUL).value = int(ok)
        self._process.series(catalogue.RELOADS, result="success" if ok else "failure").value += 1

    def observe_lag(self, seconds: float, interval_s: float = _LAG_SAMPLE_EVERY_S) -> None:
        """Takes one probe of the event loop: a timer set for `interval_s` that ran `seconds` late.

        The histogram gets a sample for every 100 ms that passed, however often the loop is probed. A pause
        of 1 s thus counts as the ten timers that it would have delayed, by 1 s, 0.9 s and so on.
        """
        if seconds > _BLOCKED_AFTER_S:
            self._process.series(catalogue.LOOP_BLOCKED).value += seconds - _BLOCKED_AFTER_S
        self._unsampled_s += interval_s + seconds
        if self._unsampled_s < _LAG_SAMPLE_EVERY_S:
            return
        samples = int(self._unsampled_s / _LAG_SAMPLE_EVERY_S)
        self._unsampled_s -= samples * _LAG_SAMPLE_EVERY_S
        lag = self._process.series(catalogue.LOOP_LAG)
        step = samples // _MAX_LAG_STEPS + 1  # a machine that slept for hours must not cause a new pause
        for sample in range(0, samples, step):
            lag.observe(max(seconds - sample * _LAG_SAMPLE_EVERY_S, 0), count=min(step, samples - sample))

    def count_started(self, record: Record) -> None:
        key = (record.provider, record.route, record.operation, record.retry)
        if key not in self._started:
            provider, route, operation, retry = key
            scope = self._route(provider, route)
            self._started[key] = scope.series(catalogue.STARTED, operation=operation, retry=FLAG[retry])
        self._started[key].value += 1

    def set_in_flight(self, provider: str, route: str, count: int) -> None:
        self._route(provider, route).series(catalogue.IN_FLIGHT).value = count

    def series(
        self,
        provider: str | None,
        route: str | None,
        model: str | None,
        upstream_status: int | None,
        labels: Mapping[str, str] | None = None,
        *,
        waiting: bool = False,
    ) -> ModelSeries:
        """`waiting` says that the provider has kept the request waiting, rather than never received it."""
        name = clean_label(model)
        if model and not self._model_limit.admit((route, name), upstream_status, waiting=waiting):
            name = OTHER
        user_labels = self._label_limit.admit((route, name), labels or {})
        key = (provider, route, name, user_labels)
        series = self._models.get(key)
        if series is None:
            shared = {**self._route(provider, route).labels, "model": name, **dict(user_labels)}
            series = self._models[key] = ModelSeries(Scope(self.store, shared))
            if model:
                series.start_at_zero()
        return series

    def series_of(self, record: Record) -> ModelSeries:
        """Also for a request in flight, once it is overdue or has a reply. It has no `duration_s` yet."""
        from_upstream = record.first_byte_s is not None or record.status == 101
        status = record.status if from_upstream else None
        waiting = record.unanswered or record.duration_s is None
        return self.series(
            record.provider, record.route, record.request_model, status, record.labels, waiting=waiting
        )

    def export(self, finished: Finished) -> None:
        self.add_record(finished.record, finished.gaps, finished.tokens_counted_live, finished.ended_ns / 1e9)

    def add_record(
        self,
        record: Record,
        gaps: Gaps | None = None,
        tokens_counted_live: int = 0,
        ended_at: float | None = None,
    ) -> None:
        """`tokens_counted_live` is what the output counter was given while the stream ran.

        `ended_at` is a Unix time, and by default now.
        """
        ended_at = ended_at or time.time()
        series = self.series_of(record)
        series.add_record(record, self._status(record.status), gaps, tokens_counted_live, ended_at)
        if record.connect_s is not None:
            self._route(record.provider, record.route).series(catalogue.CONNECT).observe(record.connect_s)
        if record.resent:
            self._route(record.provider, record.route).series(catalogue.RESENT).value += 1
        if record.rate_limit_remaining:
            # The reading dates from the reply's head. A long stream ends after replies that know better.
            read_at = ended_at - max((record.duration_s or 0) - (record.first_byte_s or 0), 0)
            self._set_rate_limits(record, series.labels["model"], read_at)

    def _route(self, provider: str | None, route: str | None) -> Scope:
        scope = self._routes.get((provider, route))
        if scope is None:
            labels = {"provider": provider or UNKNOWN, "route": route or UNKNOWN}
            scope = self._routes[provider, route] = Scope(self.store, labels)
        return scope

    def _status(self, status: int | None) -> str:
        if not status:
            return "none"
        return str(status) if self._statuses.admit(status) else f"{status // 100}xx"

    def _set_rate_limits(self, record: Record, model: str, read_at: float) -> None:
        scope = self._route(record.provider, record.route)
        for limit, share in (record.rate_limit_remaining or {}).items():
            if self._rate_limits.admit(limit):
                gauge = scope.series(catalogue.RATE_LIMIT_REMAINING, model=model, limit=limit)
                if read_at >= gauge.read_at:
                    gauge.value, gauge.read_at = share, read_at
