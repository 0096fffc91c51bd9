"""The exporter's thread pauses between items, unless that would lose some."""

import threading
from types import SimpleNamespace

from tests.support.process import wait_for
from tokentach.export.otel.batch_queue import BatchQueue
from tokentach.export.otel.paced_batch import PacedBatch


def test_a_batch_is_paced_only_while_no_other_waits_and_the_process_goes_on(monkeypatch):
    happened, taken, may_send = [], [], threading.Event()
    clock = SimpleNamespace(sleep=lambda seconds: happened.append("pause"))
    monkeypatch.setattr("tokentach.export.otel.paced_batch.time", clock)

    def send(batch):
        taken.append(batch)
        may_send.wait(10)
        for item in PacedBatch(batch, str, queue.is_urgent):
            happened.append(item)
        return 0

    queue = BatchQueue(SimpleNamespace(delay_s=60, max_queue=100, max_batch=3), send, happened.append)
    for item in range(6):
        queue.put(item)
        if item == 2:
            wait_for(lambda: taken)
    may_send.set()
    wait_for(lambda: "5" in happened)
    queue.put(6)
    queue.put(7)
    queue.flush(10)
    assert happened == ["0", "1", "2", "3", "pause", "4", "pause", "5", "6", "7"]
