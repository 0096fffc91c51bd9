"""A large batch of reads is parsed in steps, so that other streams can run in between."""

import pytest

from tests.support.streams import CHAT, chat, paced
from tokentach.measure.meter import Meter
from tokentach.wire.endpoints import find_endpoint
from tokentach.wire.reply import PAUSE_AFTER_BYTES


@pytest.mark.parametrize("event", [chat("word"), chat("word" * 200)], ids=["small", "large"])
def test_only_a_large_batch_is_parsed_in_steps_and_reading_can_stop_between_them(event):
    meter = Meter(find_endpoint("POST", CHAT), 1 << 20)
    meter.begin_reply(200, {"content-type": "text/event-stream"})
    small = (PAUSE_AFTER_BYTES - 1) // len(event)
    assert list(meter.feed_in_steps(paced(event, small, 0, 0.001))) == []
    assert meter.content.events == small

    steps = meter.feed_in_steps(paced(event, 10 * small, 10, 0.001))
    next(steps)
    meter.stop_reading()
    assert list(steps) == []
    assert 2 * small <= meter.content.events <= 3 * small
