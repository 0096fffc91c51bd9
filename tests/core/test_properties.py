"""Whatever the bytes, the parsers do not raise, and the record does not depend on how they were split."""

import gzip
import json
from contextlib import suppress
from itertools import pairwise

import msgspec
from hypothesis import given
from hypothesis import strategies as st

from tests.core.test_dialects import FIXTURES
from tests.support.streams import as_json, measure, sse
from tokentach.measure.meter import Meter
from tokentach.wire.decoding import Unreadable
from tokentach.wire.endpoints import find_endpoint

fixtures = st.sampled_from(list(FIXTURES.values()))
cuts = st.lists(st.integers(0, 2000), max_size=12)
scraps = st.binary(max_size=8) | st.sampled_from(
    [b"\n", b"\r", b"\r\n", b"\n\n", b'"', b"\\", b"{", b"}", b"data:", b"\\ud800"]
)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["text", "type", "content"]), inner)
    ),
    max_leaves=5,
)


def split(data, positions):
    edges = sorted({0, len(data), *(position % (len(data) + 1) for position in positions)})
    return [(1, data[start:end]) for start, end in pairwise(edges)]


def check(body, positions, fixture, status=200, **headers):
    options = {
        "headers": {"content-type": fixture.content_type, **headers},
        "status": status,
        "max_bytes": 400,
    }
    record = measure([(1, body)], fixture.path, **options)
    assert measure(split(body, positions) or [(1, b"")], fixture.path, **options) == record
    msgspec.json.encode(record)


@given(
    fixtures,
    st.lists(st.tuples(st.integers(0, 2000), st.integers(0, 6), scraps), max_size=5),
    cuts,
    st.booleans(),
)
def test_a_damaged_stream(fixture, edits, positions, compressed):
    body = bytearray(fixture.opening + fixture.content * 2 + fixture.ending)
    for position, length, scrap in edits:
        position %= len(body)
        body[position : position + length] = scrap
    if compressed:
        check(gzip.compress(body), positions, fixture, **{"content-encoding": "gzip"})
    else:
        check(bytes(body), positions, fixture)


@given(
    fixtures,
    st.lists(scraps).map(b"".join),
    cuts,
    st.sampled_from([200, 429]),
    st.sampled_from(["", "gzip", "br", "zstd"]),
)
def test_any_bytes(fixture, body, positions, status, encoding):
    check(body, positions, fixture, status, **{"content-encoding": encoding})


@given(fixtures, st.data(), values, cuts)
def test_any_value_in_any_field(fixture, data, value, positions):
    reply = parent = json.loads(as_json(fixture.whole))
    while True:
        key = data.draw(st.sampled_from(list(parent) if isinstance(parent, dict) else range(len(parent))))
        if not (isinstance(parent[key], dict | list) and parent[key] and data.draw(st.booleans())):
            break
        parent = parent[key]
    parent[key] = value
    check(as_json(reply), positions, fixture._replace(content_type="application/json"))
    check(sse(reply), positions, fixture._replace(content_type="text/event-stream"))


@given(
    st.dictionaries(st.sampled_from(["model", "stream", "tools", "messages", "input"]), values).map(as_json)
    | st.binary()
)
def test_any_request_is_read_or_called_unreadable(body):
    meter = Meter(find_endpoint("POST", "/v1/chat/completions"), 1000)
    with suppress(Unreadable):
        meter.read_request(body)
    assert (meter.request.model or "").isprintable()
