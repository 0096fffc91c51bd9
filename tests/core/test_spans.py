"""What a span says, and whose child it is."""

import asyncio
import os

import pytest
from multidict import CIMultiDict
from opentelemetry.proto.trace.v1.trace_pb2 import Status
from yarl import URL

from tests.support.process import running_proxy
from tests.support.spans import SpanReceiver, attributes
from tests.support.upstream import call
from tokentach.config.load import load_config
from tokentach.export.otel.span_attributes import span_attributes
from tokentach.export.sink import Finished, SpanIds
from tokentach.export.telemetry import Telemetry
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
RECORD = Record(time="", **ANSWERED)


def telemetry_for(**variables):
    return Telemetry(load_config(None, {"TOKENTACH_REQUEST_LOG": "off"} | variables))


@pytest.fixture
def send():
    def send(headers=CALLER, fields=None, **variables):
        with SpanReceiver() as collector:
            telemetry = telemetry_for(**{k: str(v) for k, v in (collector.env | variables).items()})
            record = Record(time="", **ANSWERED | (fields or {}))
            ids = telemetry.span_ids(headers, record)
            telemetry.sinks[-1](Finished(record, STARTED_NS, URL("https://llm.example"), ids))
            asyncio.run(telemetry.flush(10))
            return collector.spans(1)[0]

    return send


@pytest.mark.parametrize(
    ("fields", "status", "error"),
    [
        ({}, Status.STATUS_CODE_UNSET, None),
        ({"outcome": "unknown"}, Status.STATUS_CODE_UNSET, None),
        ({"outcome": "client_closed"}, Status.STATUS_CODE_UNSET, "client_closed"),
        ({"outcome": "client_closed", "unanswered": True}, Status.STATUS_CODE_ERROR, "client_closed"),
        ({"outcome": "client_closed", "stalled": True}, Status.STATUS_CODE_ERROR, "stalled"),
        ({"outcome": "http_error", "status": 429}, Status.STATUS_CODE_ERROR, "429"),
    ],
)
def test_a_span_is_an_error_if_its_request_failed(send, fields, status, error):
    span = send(fields=fields)
    assert (span.status.code, attributes(span).get("error.type")) == (status, error)


def test_only_the_clients_own_id_names_the_conversation():
    def said(**fields):
        found = span_attributes(Record(time="", **ANSWERED | fields), None)
        return {name: value for name, value in found.items() if value in ("abc", "123")}

    assert said(fingerprint={"history": "abc"}) == {}
    assert said(fingerprint={"history": "abc"}, session_id="123") == {"gen_ai.conversation.id": "123"}


def test_a_model_name_that_is_no_unicode_costs_no_batch(send):
    assert send(fields={"request_model": "m\udcff"}).name == "chat m?"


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


@pytest.mark.parametrize("variables", [{}, {"OTEL_LOGS_EXPORTER": "otlp"}], ids=["no SDK", "SDK"])
@pytest.mark.parametrize(
    ("traceparent", "found"),
    [
        (f"00-{TRACE}-{SPAN}-01", True),
        (f" 00-{TRACE}-{SPAN}-03 ", True),
        (f"01-{TRACE}-{SPAN}-01-later", True),
        (f"00-{TRACE}-{SPAN}-02", False),
        (f"00-{TRACE}-{SPAN}-01-later", False),
        (f"ff-{TRACE}-{SPAN}-01", False),
        (f"00-{TRACE.upper()}-{SPAN}-01", False),
        (f"00-{'0' * 32}-{SPAN}-01", False),
        (f"00-{TRACE}-{'0' * 16}-01", False),
        ("", False),
    ],
)
def test_without_spans_a_record_gets_the_callers_sampled_span(variables, traceparent, found):
    ids = telemetry_for(**variables).span_ids({"traceparent": traceparent}, RECORD)
    assert ids == (SpanIds(int(TRACE, 16), int(SPAN, 16)) if found else None)


def decide(headers, **variables):
    """Nothing is exported, so the endpoint is never called."""
    telemetry = telemetry_for(OTEL_EXPORTER_OTLP_ENDPOINT="http://127.0.0.1:1", **variables)
    ids = telemetry.span_ids(CIMultiDict(headers), RECORD)
    if ids is None:
        return "unsampled"
    return "child" if (ids.trace_id, ids.parent_span_id) == (int(TRACE, 16), int(SPAN, 16)) else "root"


B3_MULTI = {"X-B3-TraceId": TRACE, "X-B3-SpanId": SPAN}
XRAY = f"Root=1-{TRACE[:8]}-{TRACE[8:]}"


@pytest.mark.parametrize(
    ("propagators", "headers", "decision"),
    [
        ("", CALLER, "child"),
        ("misspelt", CALLER, "child"),
        ("tracecontext,baggage", CALLER | {"tracestate": "a=1,no good", "baggage": "a=1"}, "child"),
        ("b3", {"b3": f"{TRACE}-{SPAN}"}, "child"),
        ("b3", {"b3": f"{TRACE}-{SPAN}-0-{'1' * 16}"}, "unsampled"),
        ("b3", B3_MULTI | {"X-B3-Sampled": "1"}, "child"),
        ("b3", CALLER, "root"),
        ("b3multi", B3_MULTI, "child"),
        ("b3multi", B3_MULTI | {"X-B3-Sampled": "0"}, "unsampled"),
        ("jaeger", {"uber-trace-id": f"{TRACE[1:]}:{SPAN}:0:1"}, "child"),
        ("jaeger", {"uber-trace-id": f"{TRACE}%3A{SPAN}%3A0%3A1"}, "child"),
        ("jaeger", {"uber-trace-id": f"ff{TRACE}:-1:0:1"}, "root"),
        ("xray", {"x-amzn-trace-id": f"{XRAY};Parent={SPAN};Sampled=1"}, "child"),
        ("xray", {"x-amzn-trace-id": XRAY}, "root"),
        ("None", CALLER, "root"),
    ],
)
def test_propagators(propagators, headers, decision):
    assert decide(headers, OTEL_PROPAGATORS=propagators) == decision


@pytest.mark.parametrize(
    ("sampler", "argument", "alone", "called"),
    [
        ("ALWAYS_OFF", "0.5", "unsampled", "unsampled"),
        ("always_on", "", "root", "child"),
        ("parentbased_always_on", "", "root", "child"),
        ("parentbased_always_off", "", "unsampled", "child"),
        ("parentbased_traceidratio", "0", "unsampled", "child"),
        ("traceidratio", "0", "unsampled", "unsampled"),
        ("traceidratio", "7", "root", "child"),
        ("jaeger_remote", "", "root", "child"),
    ],
)
def test_samplers(sampler, argument, alone, called):
    variables = {"OTEL_TRACES_SAMPLER": sampler, "OTEL_TRACES_SAMPLER_ARG": argument}
    assert (decide({}, **variables), decide(CALLER, **variables)) == (alone, called)


PLUG_INS = """
import requests
from opentelemetry.sdk.resources import Resource, ResourceDetector
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF, ALWAYS_ON

class AllBut:
    def __init__(self, model):
        self.model = model.lower()

    def should_sample(self, context, trace_id, name, kind, attributes):
        sampler = ALWAYS_OFF if attributes["gen_ai.request.model"] == self.model else ALWAYS_ON
        return sampler.should_sample(context, trace_id, name)

class Sevens(RandomIdGenerator):
    def generate_trace_id(self):
        return 7

class Rack(ResourceDetector):
    def detect(self):
        return Resource({"rack": "r1"})

def signed():
    session = requests.Session()
    session.auth = ("plug", "in")
    return session
"""
ENTRY_POINTS = """
[opentelemetry_traces_sampler]
all_but = plug_ins:AllBut
[opentelemetry_id_generator]
sevens = plug_ins:Sevens
[opentelemetry_resource_detector]
rack = plug_ins:Rack
[opentelemetry_otlp_credential_provider]
signed = plug_ins:signed
"""


@pytest.fixture
def plug_ins(tmp_path, monkeypatch):
    (tmp_path / "plug_ins.py").write_text(PLUG_INS)
    (info := tmp_path / "plug_ins-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: plug-ins\nVersion: 1\n")
    (info / "entry_points.txt").write_text(ENTRY_POINTS)
    monkeypatch.syspath_prepend(os.fspath(tmp_path))


def test_an_installed_id_generator_detector_and_credential_provider_are_used(plug_ins, tmp_path):
    env = {
        "PYTHONPATH": os.pathsep.join(filter(None, (str(tmp_path), os.environ.get("PYTHONPATH")))),
        "OTEL_PYTHON_ID_GENERATOR": "sevens",
        "OTEL_EXPERIMENTAL_RESOURCE_DETECTORS": "rack",
        "OTEL_PYTHON_EXPORTER_OTLP_HTTP_CREDENTIAL_PROVIDER": "signed",
    }
    with (
        SpanReceiver() as collector,
        running_proxy(tmp_path, "--route", f"up={collector.url}", env=collector.env | env) as proxy,
    ):
        call(proxy.port, "/no-such-route", {})
        [span] = collector.spans(1)
    assert int.from_bytes(span.trace_id) == 7
    assert attributes(collector.resource_spans()[0].resource)["rack"] == "r1"
    assert collector.received[0][1]["authorization"] == "Basic cGx1Zzppbg=="


def test_an_installed_sampler_is_used_unless_it_fails_to_load(plug_ins):
    models = ("Modèle", "other", "")  # with no argument, it raises
    decisions = [decide({}, OTEL_TRACES_SAMPLER="all_but", OTEL_TRACES_SAMPLER_ARG=each) for each in models]
    assert decisions == ["unsampled", "root", "root"]
