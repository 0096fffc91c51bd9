"""What a span says, and that our encoder says it exactly as OpenTelemetry's SDK would."""

import os

import pytest
from hypothesis import given
from hypothesis import strategies as st
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from opentelemetry.sdk.trace.sampling import TraceIdRatioBased
from yarl import URL

from tests.support.spans import SpanReceiver, attributes
from tokentach.config.otlp import read_otlp
from tokentach.export.otel import spans
from tokentach.export.otel.protobuf import rejected_count
from tokentach.export.otel.span_attributes import span_attributes
from tokentach.export.otel.trace_context import Parent, Propagators, new_span_ids
from tokentach.export.sink import Finished
from tokentach.record import Record

STARTED_NS = 1_790_000_000 * 10**9
TRACE, SPAN = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
CALLER = {"traceparent": f"00-{TRACE}-{SPAN}-01"}
ANSWERED = {
    "outcome": "ok",
    "operation": "chat",
    "request_model": "modèle",
    "finish_reasons": ["stop", "length"],
    "input_tokens": 0,
    "output_tokens": 120,
    "ttft_s": 0.0,
    "first_answer_s": 0.5,
    "longest_stall_s": 0.25,
    "longest_stall_at_s": 1.0,
    "duration_s": 3.0,
}


@pytest.mark.parametrize("rejected", [0, 1, 127, 128, 100_000])
@pytest.mark.parametrize("message", ["", "too old " * 40])
def test_a_partial_success_is_read(rejected, message):
    response = ExportTraceServiceResponse(
        partial_success={"rejected_spans": rejected, "error_message": message}
    )
    assert rejected_count(response.SerializeToString()) == rejected


@pytest.mark.parametrize("response", [b"", b"{}", b"\n", b"\n<html>", b"\n\x02\x08"])
def test_a_response_that_is_no_protobuf_rejects_nothing(response):
    assert rejected_count(response) == 0


@pytest.fixture
def send(monkeypatch):
    def send(headers=CALLER, **variables):
        lost = []
        with SpanReceiver() as collector:
            for name, value in (collector.env | variables | {"no_proxy": "*"}).items():
                monkeypatch.setenv(name, str(value))
            sender = spans.SpanSink(read_otlp(os.environ).traces, {}, lost.append)
            ids = sender.new_ids(Propagators(["tracecontext"]).parent(headers))
            sender.export(Finished(Record(time="", **ANSWERED), STARTED_NS, URL("https://llm.example"), ids))
            sender.flush(10)
            assert not lost
            return collector.spans(1)[0]

    return send


def test_a_span_continues_the_callers_trace(send):
    span = send(CALLER | {"tracestate": "a=1, b@c=2"})
    assert (span.trace_id.hex(), span.parent_span_id.hex(), span.trace_state) == (TRACE, SPAN, "a=1,b@c=2")
    assert (span.name, span.end_time_unix_nano - STARTED_NS) == ("chat modèle", 3 * 10**9)
    assert attributes(span)["gen_ai.usage.input_tokens"] == 0
    assert attributes(span.events[2]) == {"duration_s": 0.25}


def test_the_standard_limits_apply(send):
    span = send(
        OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT=3, OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT=7, OTEL_SPAN_EVENT_COUNT_LIMIT=1
    )
    assert attributes(span)["gen_ai.response.finish_reasons"] == ["sto", "len"]
    assert (len(span.attributes), len(span.events), span.dropped_events_count) == (7, 1, 2)
    assert (
        span.dropped_attributes_count
        == len(span_attributes(Record(time="", **ANSWERED), URL("http://a"))) - 7
    )


@pytest.mark.parametrize(
    ("fields", "name", "value"),
    [
        (
            {"stream": True, "first_chunk_s": 0.013, "first_output_s": 1.01},
            "response.time_to_first_chunk",
            1.01,
        ),
        ({"stream": True, "first_chunk_s": 0.013}, "response.time_to_first_chunk", None),
        ({"first_output_s": 1.01}, "response.time_to_first_chunk", None),
        ({"request_stream": True}, "request.stream", True),
        ({"request_stream": False}, "request.stream", None),
        ({"provider": "mistral_ai"}, "provider.name", "mistral"),
        ({"outcome": "truncated", "finish_reasons": None}, "response.finish_reasons", ["error"]),
        ({"outcome": "client_closed"}, "response.finish_reasons", ["stop", "length"]),
        ({"input_tokens": 70, "billed_input_tokens": 5}, "usage.input_tokens", 5),
        ({"output_estimated": True}, "usage.output_tokens", None),
    ],
)
def test_spans_follow_the_conventions(fields, name, value):
    assert span_attributes(Record(time="", **ANSWERED | fields), None).get(f"gen_ai.{name}") == value


def test_mappings_become_one_attribute_a_key():
    fields = {"conditions": {"gpu": "H100"}, "labels": {"team": "a"}, "rate_limit_remaining": {"tokens": 0.5}}
    assert {
        "tokentach.conditions.gpu": "H100",
        "tokentach.labels.team": "a",
        "tokentach.rate_limit_remaining.tokens": 0.5,
    }.items() <= span_attributes(Record(time="", **ANSWERED | fields), None).items()


@pytest.mark.parametrize(
    ("propagator", "headers", "sampled"),
    [
        ("tracecontext", CALLER, True),
        ("tracecontext", {"traceparent": f"00-{TRACE}-{SPAN}-02"}, False),
        ("tracecontext", {"traceparent": f"01-{TRACE}-{SPAN}-01-later"}, True),
        ("tracecontext", CALLER | {"tracestate": "a=1,no good"}, True),
        ("tracecontext", {"traceparent": f"00-{TRACE}-{SPAN}-01-later"}, None),
        ("tracecontext", {"traceparent": f"ff-{TRACE}-{SPAN}-01"}, None),
        ("tracecontext", {"traceparent": f"00-{'0' * 32}-{SPAN}-01"}, None),
        ("b3", {"b3": f"{TRACE}-{SPAN}"}, True),
        ("b3", {"b3": f"{TRACE}-{SPAN}-0-{'1' * 16}"}, False),
        ("b3", {"b3": "0"}, None),
        ("b3", CALLER, None),
        ("b3multi", {"x-b3-traceid": TRACE, "x-b3-spanid": SPAN, "x-b3-sampled": "1"}, True),
        ("b3multi", {"x-b3-traceid": TRACE, "x-b3-spanid": SPAN, "x-b3-sampled": "0"}, False),
        ("jaeger", {"uber-trace-id": f"{TRACE[1:]}%3A{SPAN}%3A0%3A1"}, True),
        ("xray", {"x-amzn-trace-id": f"Root=1-{TRACE[:8]}-{TRACE[8:]};Parent={SPAN};Sampled=0"}, False),
        ("xray", {"x-amzn-trace-id": f"Root=1-{TRACE[:8]}-{TRACE[8:]}"}, None),
        ("none", CALLER, None),
    ],
)
def test_propagators(propagator, headers, sampled):
    expected = None if sampled is None else Parent(int(TRACE, 16), int(SPAN, 16), sampled)
    assert Propagators([propagator]).parent(headers) == expected


@given(st.integers(1, 2**128 - 1), st.sampled_from([0, 0.01, 0.5, 1]))
def test_sampling_by_ratio_agrees_with_the_sdk(trace_id, ratio):
    ours = new_span_ids(Parent(trace_id, 1, True), follow_parent=False, sample_ratio=ratio)
    assert bool(ours) == TraceIdRatioBased(ratio).should_sample(None, trace_id, "").decision.is_sampled()
