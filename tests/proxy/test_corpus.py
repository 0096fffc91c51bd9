"""Real recordings through the running proxy."""

import random

import pytest

from tests.support.corpus import Recording, each_recording
from tests.support.process import running_proxy
from tests.support.streams import split_randomly
from tests.support.upstream import call


@pytest.fixture(scope="module")
def proxy(shared_upstream, tmp_path_factory):
    with running_proxy(tmp_path_factory.mktemp("proxy"), "--upstream", shared_upstream.url) as proxy:
        yield proxy


@each_recording
def test_a_recording_passes_untouched_and_gives_its_values(name, proxy, upstream):
    recording = Recording(name)
    chunks = [chunk for _, chunk in split_randomly([(0, recording.body)], random.Random(name))]
    headers = recording.headers | {"x-request-id": name}
    upstream.script = lambda served: served.stream(chunks, recording.status, headers)

    request = recording.request
    reply = call(proxy.port, request["path"], request["body"], headers=request["headers"])

    assert (reply.status, reply.body) == (recording.status, recording.body)
    assert reply.headers == headers | {"transfer-encoding": "chunked"}
    assert upstream.request_lines == [f"POST {request['path']} HTTP/1.1"]
    recording.check(proxy.record(request_id=name))
