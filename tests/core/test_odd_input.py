"""Encodings, odd framing and wrong types cost as little of the record as they can."""

import gzip
import zlib

import brotli
import pytest

from tests.support.streams import (
    DONE,
    as_json,
    chat,
    chat_end,
    chat_request,
    measure,
    paced,
    split_bytewise,
    sse,
)
from tokentach.wire.encodings import zstd

STREAM = chat("Hello") + chat(" there") + chat_end(2)
SSE = {"content-type": "text/event-stream"}
JSON = {"content-type": "application/json"}

ENCODINGS = [
    ("gzip", gzip.compress),
    ("gzip", lambda data: gzip.compress(data[:50]) + gzip.compress(data[50:])),
    ("deflate", zlib.compress),
    ("deflate", lambda data: zlib.compress(data, wbits=-15)),
    ("br", lambda data: brotli.compress(data, quality=1)),
    ("zstd", zstd.compress),
    ("zstd", lambda data: zstd.compress(data[:50]) + zstd.compress(data[50:])),
    ("GZIP, br", lambda data: brotli.compress(gzip.compress(data))),
]


@pytest.mark.parametrize(("name", "compress"), ENCODINGS)
def test_a_compressed_stream_reads_as_the_plain_one(name, compress):
    plain = chat("long " * 40_000) + STREAM
    reads = [(1, compress(plain))]
    for split in (reads, split_bytewise(reads)):
        assert measure(split, headers=SSE | {"content-encoding": name}) == measure([(1, plain)])


@pytest.mark.parametrize(("name", "compress"), ENCODINGS)
def test_inflating_stops_at_the_bound(name, compress):
    reads = [(1, compress(chat("a") * 100_000 + chat_end(7)))]
    record = measure(reads, headers=SSE | {"content-encoding": name}, max_bytes=100_000)
    assert (record.outcome, record.output_tokens, record.speed_skipped) == ("unknown", None, "unreadable")


def test_the_bound_is_no_limit_on_a_long_stream_that_compresses_as_text_does():
    plain = b"".join(chat(f" {number * 7919}") for number in range(2000)) + chat_end(7)
    record = measure([(1, gzip.compress(plain))], headers=SSE | {"content-encoding": "gzip"}, max_bytes=1000)
    assert (record.chunks, record.output_tokens) == (2000, 7)


def test_each_flush_of_a_gzipped_stream_has_its_own_time():
    compressor = zlib.compressobj(wbits=31)
    plain = [*paced(chat(" tok"), 41, 1, 0.025), (3, chat_end(41))]
    reads = [(at, compressor.compress(data) + compressor.flush(zlib.Z_SYNC_FLUSH)) for at, data in plain]
    assert measure(reads, headers=SSE | {"content-encoding": "gzip"}) == measure(plain)


@pytest.mark.parametrize("encoding", ["gzip", "br", "zstd", "unheard-of"])
def test_what_cannot_be_inflated_is_unknown_and_not_a_failure(encoding):
    record = measure([(1, b"\xff" * 100)], headers=SSE | {"content-encoding": encoding})
    assert (record.outcome, record.ttft_s, record.answer_chars, record.output_tokens) == (
        "unknown",
        None,
        None,
        None,
    )


@pytest.mark.parametrize(
    "stream",
    [
        pytest.param(STREAM.replace(b"\n", b"\r\n"), id="CRLF"),
        pytest.param(STREAM.replace(b"\n", b"\r"), id="CR"),
        pytest.param(b":\r:\r" + STREAM.replace(b"data: {", b"data: {\r\ndata: "), id="mixed endings"),
        pytest.param(STREAM.replace(b"data: ", b"data:"), id="no space"),
        pytest.param(STREAM.replace(b"\n\n", b"\n\n\n"), id="extra blank lines"),
        pytest.param(STREAM.replace(b"data: {", b"id: 1\n: note\ndata: {\ndata: "), id="several lines"),
        pytest.param(b"\xef\xbb\xbf" + STREAM, id="BOM"),
        pytest.param(STREAM.removesuffix(DONE), id="no DONE"),
        pytest.param(STREAM.removesuffix(b"\n\n" + DONE), id="no last blank line"),
        pytest.param(
            STREAM.replace(b'"usage": null', b'"novel": [{"x": 1}], "logprobs": {"p":-Infinity}'),
            id="unknown fields",
        ),
        pytest.param(STREAM + b"data: bye\n\ndata: []\n\nevent: novel\ndata: {}\n\n", id="unknown events"),
    ],
)
@pytest.mark.parametrize("content_type", ["text/event-stream", "text/plain"])
def test_every_spelling_of_an_event_stream(stream, content_type):
    for reads in ([(1, stream)], split_bytewise([(1, stream)])):
        assert measure(reads, headers={"content-type": content_type}) == measure([(1, STREAM)])


def test_a_whole_reply_that_is_labelled_as_a_stream():
    record = measure([(1, b'{"choices":[{"message":{"content":"Hi"}}]}')])
    assert (record.stream, record.outcome, record.answer_chars) == (False, "ok", 2)


def test_a_whole_reply_that_stops_halfway_is_truncated():
    assert measure([(1, b'{"choices":[{"message":{"content":"H')], headers=JSON).outcome == "truncated"


def test_a_web_page_is_no_success():
    record = measure([(1, b"<html>Sign in</html>")], headers={"content-type": "text/html"})
    assert (record.outcome, record.error_type, record.input_tokens) == ("provider_error", "not_json", None)


def test_an_event_named_error_is_one_whatever_it_holds():
    record = measure([(1, chat("a") + b"event: error\ndata: upstream fell over\n\n")])
    assert (record.outcome, record.error_type) == ("provider_error", None)


@pytest.mark.parametrize(
    ("ending", "error_type"),
    [
        (
            b'{\r\n  "error": {\r\n    "code": 503,\r\n    "status": "UNAVAILABLE"\r\n  }\r\n}\r\n',
            "UNAVAILABLE",
        ),
        (b'error: {"code":500,"message":"Full","type":"server_error"}\n\n' + DONE, "server_error"),
        (b"error: it fell over\n\n" + DONE, None),
        (chat(finish="error") + DONE, None),
    ],
    ids=["bare JSON", "error field", "error field of text", "finish reason"],
)
def test_other_ways_in_which_a_stream_reports_an_error(ending, error_type):
    reads = [(1, chat("a")), (2, ending)]
    for record in (measure(reads), measure(split_bytewise(reads))):
        assert (record.outcome, record.error_type, record.ttft_s) == ("provider_error", error_type, 1)


def test_an_error_type_that_is_a_sentence_is_not_kept():
    body = as_json({"error": {"type": "Incorrect key sk-secret given"}})
    assert measure([(1, body)], status=401, headers=JSON).error_type is None


@pytest.mark.parametrize("count", [-5, 10**12, 10**400, 2.5, "many", True, [1], {"a": 1}])
def test_a_count_that_cannot_be_one_costs_only_itself(count):
    usage = {"prompt_tokens": 7, "completion_tokens": count}
    record = measure([(1, chat("Hello there!", finish="stop", usage=usage))])
    assert (record.input_tokens, record.input_estimated, record.answer_chars) == (7, False, 12)
    assert (record.output_tokens, record.output_estimated) == (3, True)


def test_fields_of_the_wrong_type_cost_only_themselves():
    choices = [7, {"index": "x", "delta": {"content": "Hi", "tool_calls": "none"}, "finish_reason": {}}]
    record = measure([(1, sse({"model": 4, "id": "r1", "choices": choices, "usage": []}) + DONE)])
    assert (record.ttft_s, record.answer_chars, record.response_id, record.response_model) == (
        1,
        2,
        "r1",
        None,
    )


@pytest.mark.parametrize("text", [rb"a\ud800b", b"a\xffb", rb"\\\ud83d\ude00\udc00"])
def test_half_a_character_is_one_character(text):
    assert (
        measure([(1, b'data: {"choices":[{"delta":{"content":"%b"}}]}\n\n' % text + DONE)]).answer_chars == 3
    )


@pytest.mark.parametrize(
    "event",
    [
        chat("x" * 300_000),
        b'data: {"a":%b}\n\n' % (b"[" * 100_000 + b"]" * 100_000),
        b'data: {"choices": oops}\n\n',
    ],
    ids=["too large", "too deep", "not JSON"],
)
def test_an_unreadable_event_costs_what_depends_on_it(event):
    text, end = paced(chat(" tok"), 41, 2, 0.025), (4, chat_end(50))
    later = measure([*text, (3.5, event), end], max_bytes=250_000)
    assert (later.outcome, later.ttft_s, later.output_tokens) == ("ok", 2, 50)
    assert (later.output_tps, later.answer_chars, later.speed_skipped) == (None, None, "unreadable")
    assert measure([(1, event), *text, end], max_bytes=250_000).ttft_s is None
    # Only if nothing follows it can it have been the ending.
    outcomes = [
        measure(reads, max_bytes=250_000).outcome for reads in ([(1, event), *text], [*text, (4, event)])
    ]
    was_skimmed = len(event) > 250_000  # which shows that it was more text
    assert outcomes == ["truncated", "truncated" if was_skimmed else "unknown"]


@pytest.mark.parametrize(
    ("request_body", "tools"),
    [
        ({"tools": []}, False),
        ({"tools": None}, False),
        ({"tools": [{"type": "web_search"}]}, True),
        ({"functions": [{}]}, True),
    ],
)
def test_whether_tools_were_offered(request_body, tools):
    assert measure([(1, STREAM)], request=request_body).tools is tools


def test_a_long_prompt_is_estimated_from_a_bounded_sample():
    counted = []

    def count_words(text):
        counted.append(len(text))
        return len(text.split())

    request = chat_request(prompt="four word long text " * 50_000)
    record = measure([(1, chat("Hi") + DONE)], request=request, count_tokens=count_words)
    assert record.input_tokens == pytest.approx(200_000, rel=0.01)
    assert sum(counted) < 40_000


def test_an_image_is_not_counted_as_text():
    parts = [
        {"type": "text", "text": "What is this?..."},
        {"type": "image_url", "image_url": {"url": "A" * 9000}},
    ]
    assert measure([(1, chat("Hi") + DONE)], request=chat_request(prompt=parts)).input_tokens == 4


def test_geminis_instructions_count_in_either_spelling():
    for key in ("systemInstruction", "system_instruction"):
        request = {key: {"parts": [{"text": "Be brief, please"}]}}
        assert measure([(1, DONE)], "/models/m:streamGenerateContent", request=request).input_tokens == 4


@pytest.mark.parametrize(
    "held",
    [
        {"previous_response_id": "r1"},
        {"prompt": {"id": "p1"}},
        {"cachedContent": "c"},
        {"cached_content": "c"},
    ],
)
def test_a_prompt_that_the_provider_holds_is_not_estimated(held):
    request = {"input": "And then?", **held}
    assert measure([(1, DONE)], "/v1/responses", request=request).input_tokens is None
