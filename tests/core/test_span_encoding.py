"""Our encoder of spans says exactly what the SDK's would."""

import socket

import pytest
from opentelemetry.exporter.otlp.proto.common import trace_encoder
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from yarl import URL

from tests.support.spans import SpanReceiver, attributes
from tokentach.export import spans
from tokentach.export.span_encoding import encode_spans
from tokentach.record import Record

STARTED_NS = 1_790_000_000 * 10**9
CALLER = {"traceparent": "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"}
ANSWERED = {
    "outcome": "ok",
    "operation": "chat",
    "request_model": "modèle",
    "conditions": {"gpu": "H100", "note": ""},
    "finish_reasons": ["stop", "length"],
    "input_tokens": 0,
    "output_tokens": 120,
    "ttft_s": 0.0,
    "first_answer_s": 0.5,
    "longest_stall_s": 0.25,
    "longest_stall_at_s": 1.0,
    "duration_s": 3.0,
}
REQUESTS = [
    (ANSWERED, {}),
    (ANSWERED, CALLER),
    (ANSWERED | {"finish_reasons": []}, CALLER | {"tracestate": "a=1,b=2"}),
    ({"outcome": "unreachable", "status": 502, "error_type": "dns"}, {"traceparent": "nonsense"}),
    ({"outcome": "client_closed"}, {}),
]


def send_all():
    lost = []
    sender = spans.Spans("http/protobuf", "pod-1", lost.append)
    for fields, headers in REQUESTS * 2:
        sender.send(Record(time="", **fields), STARTED_NS, headers, URL("https://llm.example"))
    sender.flush(10)
    assert not lost


@pytest.fixture
def finished_spans(monkeypatch):
    def finish():
        exporter = InMemorySpanExporter()
        monkeypatch.setattr(spans, "_exporter", lambda protocol: exporter)
        send_all()
        return exporter.get_finished_spans()

    return finish


def test_the_encoders_agree(finished_spans):
    finished = finished_spans()
    assert len(finished) == 2 * len(REQUESTS)
    assert encode_spans(finished) == trace_encoder.encode_spans(finished)


def test_the_standard_limits_apply(finished_spans, monkeypatch):
    monkeypatch.setenv("OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT", "3")
    monkeypatch.setenv("OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT", "5")
    monkeypatch.setenv("OTEL_SPAN_EVENT_COUNT_LIMIT", "1")
    finished = finished_spans()
    request = encode_spans(finished)
    assert request == trace_encoder.encode_spans(finished)
    span = request.resource_spans[0].scope_spans[0].spans[1]
    assert attributes(span)["gen_ai.response.finish_reasons"] == ["sto", "len"]
    assert (len(span.attributes), len(span.events)) == (5, 1)
    assert span.dropped_attributes_count > 0


def test_the_sdks_exporter_takes_our_encoder(monkeypatch):
    encoded = []
    monkeypatch.setattr(spans, "encode_spans", lambda batch: encoded.extend(batch) or encode_spans(batch))
    with SpanReceiver() as collector:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url)
        send_all()
        assert len(collector.spans(2 * len(REQUESTS))) == len(encoded)


@pytest.mark.parametrize(
    ("word", "expected"), [("none", "NoCompression"), ("", "NoCompression"), ("gzip", "Gzip")]
)
def test_the_standard_words_for_compression_work_over_grpc(monkeypatch, word, expected):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", "http://127.0.0.1:9")  # nothing is sent
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_COMPRESSION", word)
    exporter = spans._exporter("grpc")
    exporter.shutdown()
    assert exporter._compression.name == expected


def test_the_sdks_messages_quote_neither_a_key_nor_a_callers_header(monkeypatch, caplog):
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        endpoint = f"http://127.0.0.1:{refusing.getsockname()[1]}/v1/traces?key=hunter2"
        monkeypatch.setenv("no_proxy", "*")
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", endpoint)
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "Authorization: Bearer hunter2")
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "2")
        sender = spans.Spans("http/protobuf", "pod-1", lambda lost: None)
        sender.send(Record(time="", outcome="ok"), STARTED_NS, CALLER | {"tracestate": "hunter2"}, None)
        sender.flush(10)
    assert "OTEL_EXPORTER_OTLP_HEADERS is not name=value" in caplog.text
    assert "/v1/traces" in caplog.text
    assert "hunter2" not in caplog.text
