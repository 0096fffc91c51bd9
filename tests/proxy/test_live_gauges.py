"""Measuring is put off and done in steps, but a request is overdue or stalled neither falsely nor late."""

import time

from tests.support.process import wait_for
from tests.support.streams import CHAT, as_json, chat, chat_end, chat_request
from tests.support.upstream import Client
from tests.support.variants import with_patch

TELLS_OF_TICKS = with_patch("""
import sys
from tokentach.observe.generation import Generation
tick = Generation._tick
Generation._tick = lambda self: (print("tick", file=sys.stderr, flush=True), tick(self))
""")
SHORT_DEFAULT_OBJECTIVE = with_patch("""
from tokentach.measure import judgement
judgement.FIRST_CONTENT_S = 0.6
""")


def test_a_slow_upload_is_no_silence_of_the_provider(start_proxy, upstream):
    caller = start_proxy(objectives={"ttft_seconds": 1.5}, options={"command": TELLS_OF_TICKS})
    bodies, body = [], as_json(chat_request(caller.model))
    upstream.script = lambda served: (bodies.append(served.read_body()), served.wait_until_closed())
    with Client(caller.proxy.port) as client:
        client.request(f"/up{CHAT}", body[:-1], headers={"Content-Length": len(body)})
        time.sleep(1.6)
        assert "tick" not in caller.proxy.stderr()  # it could not catch up, and so would run without end
        client.send(body[-1:])
        wait_for(lambda: bodies)
    record = caller.record()
    assert (record["outcome"], record["unanswered"]) == ("client_closed", False)


def test_content_that_takes_many_steps_to_parse_is_no_stall(start_proxy, upstream):
    caller, stalled = start_proxy(objectives={"stall_seconds": 0.7}), []

    def script(served):
        served.begin()
        began = time.perf_counter()
        while time.perf_counter() - began < 2:
            served.send_chunk(chat(" word"))
            stalled.append(caller.proxy.metric("requests_stalled"))
            time.sleep(0.005)
        served.send_chunk(chat_end())
        served.send_chunk(b"")

    upstream.script = script
    assert caller.call().status == 200
    assert (max(stalled), caller.record()["chunks"]) == (0, len(stalled))


def test_an_image_does_not_pass_for_a_long_prompt_that_excuses_a_hang(start_proxy, upstream):
    caller = start_proxy(options={"command": SHORT_DEFAULT_OBJECTIVE})
    upstream.script = lambda served: (served.read_body(), served.wait_until_closed())
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 2_000_000}}
    request = chat_request(caller.model) | {
        "messages": [{"role": "user", "content": [image, {"text": "Hi"}]}]
    }
    with Client(caller.proxy.port).request(f"/up{CHAT}", request):
        wait_for(lambda: caller.proxy.metric("requests_overdue", model=caller.model) == 1)
    assert caller.record()["unanswered"]
