"""What the running proxy sends over OTLP, and what it does with odd variables and a collector that fails."""

import json
import socket
import ssl
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from select import select
from tempfile import TemporaryDirectory

import grpc
import pytest
import trustme
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as trace_service
from opentelemetry.proto.collector.trace.v1.trace_service_pb2_grpc import add_TraceServiceServicer_to_server

from tests.support.process import free_port, wait_for
from tests.support.spans import SpanReceiver, attributes, points
from tests.support.streams import CHAT, chat, chat_end, chat_request
from tests.support.upstream import Upstream, call

TRACE, PARENT = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
TRACED = {"traceparent": f"00-{TRACE}-{PARENT}-01"}


@pytest.fixture
def collector():
    with SpanReceiver() as receiver:
        yield receiver


@pytest.fixture(autouse=True)
def answering(upstream):
    upstream.script = lambda served: served.stream([chat("Hello there!"), chat_end(3)])


def ask(proxy, count=1, headers=None):
    for _ in range(count):
        assert call(proxy.port, f"/up{CHAT}", chat_request("m"), headers=headers).status == 200


def test_a_short_job_loses_nothing(start_proxy, collector):
    env = collector.env_for_all | {"OTEL_BSP_SCHEDULE_DELAY": 60_000, "OTEL_BLRP_SCHEDULE_DELAY": 60_000}
    proxy = start_proxy(env=env, workload="nightly", namespace="batch", instance="nightly-x1").proxy
    ask(proxy, 5, TRACED)
    assert not collector.received
    assert proxy.stop() == 0

    pod = {"namespace": "batch", "workload": "nightly", "pod": "nightly-x1"}
    [finished] = points(collector.metrics(), "tokentach_requests_total", model="m", **pod)
    [standard] = points(collector.metrics(), "gen_ai.client.inference.duration")
    assert finished.as_double == standard.count == 5
    spans, logs = collector.spans(5), collector.log_records(5)
    assert [json.loads(log.body.string_value) for log in logs] == proxy.records(5)
    assert [(log.trace_id.hex(), log.span_id) for log in logs] == [(TRACE, span.span_id) for span in spans]
    assert {
        "service.name": "nightly-tokentach",
        "tokentach.workload": "nightly",
        "k8s.namespace.name": "batch",
        "k8s.pod.name": "nightly-x1",
    }.items() <= attributes(collector.resource_spans()[0].resource).items()


def test_without_spans_a_record_is_tied_to_the_callers_span(start_proxy, collector):
    env = collector.env_for_all | {"OTEL_TRACES_EXPORTER": "none", "OTEL_METRIC_EXPORT_INTERVAL": 50}
    ask(start_proxy(env=env | {"OTEL_BLRP_SCHEDULE_DELAY": 50}, request_log="off").proxy, headers=TRACED)
    [log] = collector.log_records(1)
    assert (log.trace_id.hex(), log.span_id.hex()) == (TRACE, PARENT)
    wait_for(lambda: len(points(collector.metrics(), "tokentach_requests_total")) >= 2, what="two pushes")
    assert not collector.resource_spans()
    assert points(collector.metrics(), "tokentach_process_cpu_seconds_total")[0].as_double > 0


def test_unexpected_values_are_warned_of_and_spans_still_arrive(start_proxy, collector):
    odd = {
        "OTEL_EXPORTER_OTLP_PROTOCOL": "http/json",
        "OTEL_EXPORTER_OTLP_COMPRESSION": "zstd",
        "OTEL_EXPORTER_OTLP_TIMEOUT": "10s",
        "OTEL_EXPORTER_OTLP_HEADERS": "Authorization: Bearer hunter2,a=hunter2%0D%0Ab",
        "OTEL_EXPORTER_OTLP_LOGS_ENDPOINT": "collector:4318",
        "OTEL_METRICS_EXPORTER": "statsd",
        "OTEL_TRACES_SAMPLER": "xray",
        "OTEL_PROPAGATORS": "B3,ottrace",
        "OTEL_BSP_MAX_QUEUE_SIZE": "0",
        "OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT": "lots",
        "OTEL_RESOURCE_ATTRIBUTES": "team=a%20b,oops",
    }
    proxy = start_proxy(env=collector.env | odd | {"OTEL_SERVICE_NAME": "chat"}).proxy
    ask(proxy, headers={"B3": f"{TRACE}-{PARENT}-1", "traceparent": f"00-{'1' * 32}-{'2' * 16}-00"})
    [span] = collector.spans(1)
    assert (span.trace_id.hex(), span.parent_span_id.hex()) == (TRACE, PARENT)
    resource = attributes(collector.resource_spans()[0].resource)
    assert (resource["team"], resource["service.name"]) == ("a b", "chat")
    assert [name for name in odd if name not in proxy.stderr()] == []
    assert "hunter2" not in proxy.stderr()


@pytest.fixture(scope="module")
def mutual_tls(tmp_path_factory):
    """The collector's certificate and its authority, and the variables that give the proxy its own."""
    authority, folder = trustme.CA(), tmp_path_factory.mktemp("tls")
    client = authority.issue_cert("proxy.example")
    files = {
        "CERTIFICATE": authority.cert_pem,
        "CLIENT_CERTIFICATE": client.cert_chain_pems[0],
        "CLIENT_KEY": client.private_key_pem,
    }
    for name, pem in files.items():
        pem.write_to_path(folder / name)
    env = {f"OTEL_EXPORTER_OTLP_{name}": folder / name for name in files}
    env |= {"OTEL_EXPORTER_OTLP_HEADERS": "Api-Key=a%20b", "OTEL_EXPORTER_OTLP_COMPRESSION": "GZIP"}
    return authority, authority.issue_cert("127.0.0.1"), env


def test_http_with_client_certificates_headers_and_compression_through_a_proxy(start_proxy, mutual_tls):
    authority, certificate, env = mutual_tls
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.verify_mode = ssl.CERT_REQUIRED
    authority.configure_trust(context)
    certificate.configure_cert(context)
    with SpanReceiver() as collector:

        def tunnel_to_itself(served):
            if not served.first_line.startswith("CONNECT"):
                return collector.accept(served)
            tunnels.append((served.first_line.split()[1], served.headers["proxy-authorization"]))
            served.send(b"HTTP/1.1 200 OK\r\n\r\n")
            served.file.close()
            return served.__init__(context.wrap_socket(served.socket, server_side=True))

        collector.script, tunnels, behind = tunnel_to_itself, [], f"127.0.0.1:{free_port()}"
        env = collector.env | env | {"OTEL_EXPORTER_OTLP_ENDPOINT": f"https://{behind}/otlp"}
        ask(start_proxy(env=env | {"HTTPS_PROXY": collector.url.replace("//", "//me:pw@")}).proxy)
        assert collector.spans(1)[0].name == "chat m"
    [(path, headers, _)] = collector.received
    assert (path, headers["api-key"], headers["content-encoding"]) == ("/otlp/v1/traces", "a b", "gzip")
    assert tunnels == [(behind, "Basic bWU6cHc=")]


class GrpcReceiver:
    """It takes one request, and refuses those that follow."""

    def __init__(self, address, credentials=None):
        self.received = []
        self.server = grpc.server(ThreadPoolExecutor(1))
        add_TraceServiceServicer_to_server(self, self.server)
        add = partial(self.server.add_secure_port, server_credentials=credentials)
        self.port = (add if credentials else self.server.add_insecure_port)(address)

    def Export(self, request, context):
        if self.received:
            context.abort(grpc.StatusCode.UNAUTHENTICATED, "hunter2")
        span = request.resource_spans[0].scope_spans[0].spans[0]
        self.received.append((span.name, dict(context.invocation_metadata()).get("api-key")))
        return trace_service.ExportTraceServiceResponse()

    def __enter__(self):
        self.server.start()
        return self

    def __exit__(self, *error):
        self.server.stop(0)


GRPC = {"OTEL_EXPORTER_OTLP_PROTOCOL": "gRPC", "OTEL_BSP_SCHEDULE_DELAY": 50}


def test_grpc_with_client_certificates_headers_and_compression_through_a_proxy(start_proxy, mutual_tls):
    authority, certificate, env = mutual_tls
    identity = [(certificate.private_key_pem.bytes(), certificate.cert_chain_pems[0].bytes())]
    credentials = grpc.ssl_server_credentials(identity, authority.cert_pem.bytes(), require_client_auth=True)
    tunnels = []

    def tunnel(served):
        tunnels.append((served.first_line.split()[1], served.headers["proxy-authorization"]))
        served.send(b"HTTP/1.1 200 OK\r\n\r\n")
        with socket.create_connection(("127.0.0.1", collector.port)) as onward:
            other = {served.socket: onward, onward: served.socket}
            while (ready := select(list(other), [], [], 30)[0]) and (data := ready[0].recv(65536)):
                other[ready[0]].sendall(data)

    with GrpcReceiver("127.0.0.1:0", credentials) as collector, Upstream() as egress:
        egress.script, endpoint = tunnel, f"127.0.0.1:{collector.port}"
        env = env | GRPC | {"OTEL_EXPORTER_OTLP_ENDPOINT": endpoint}
        proxy = start_proxy(env=env | {"HTTPS_PROXY": egress.url.replace("//", "//me:p%40w@")}).proxy
        ask(proxy)
        wait_for(lambda: collector.received == [("chat m", "a b")], what="the span")
        ask(proxy)
        wait_for(lambda: "UNAUTHENTICATED" in proxy.stderr() and proxy.metric("dropped_total", what="span"))
    assert tunnels == [(endpoint, "Basic bWU6cEB3")] and "hunter2" not in proxy.stderr()


def test_grpc_over_a_unix_socket_with_unexpected_values(start_proxy):
    odd = {"HEADERS": "api-key=hunter2%0A!", "COMPRESSION": "zstd", "TRACES_TIMEOUT": "10s", "INSECURE": "y"}
    with TemporaryDirectory() as folder, GrpcReceiver(endpoint := f"unix://{folder}/s") as collector:
        env = {f"OTEL_EXPORTER_OTLP_{name}": value for name, value in (odd | {"ENDPOINT": endpoint}).items()}
        proxy = start_proxy(env=env | GRPC).proxy
        ask(proxy)
        wait_for(lambda: collector.received == [("chat m", None)], what="the span")
    assert "hunter2" not in proxy.stderr()


def test_a_busy_collector_is_tried_again_and_a_refusal_is_counted(start_proxy, collector):
    statuses = iter([503, 200, 401])

    def script(served):
        status = next(statuses)
        return collector.accept(served) if status == 200 else served.reply(b"hunter2", status)

    collector.script = script
    endpoint = collector.url.replace("//", "//me:hunter2@") + "/v1/traces?key=hunter2"
    proxy = start_proxy(env=collector.env | {"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": endpoint}).proxy
    ask(proxy)
    assert (len(collector.spans(1)), proxy.metric("dropped_total")) == (1, 0)
    [(path, headers, _)] = collector.received
    assert (path, headers["authorization"]) == ("/v1/traces?key=hunter2", "Basic bWU6aHVudGVyMg==")
    ask(proxy)
    wait_for(
        lambda: "Cannot send traces" in proxy.stderr() and proxy.metric("dropped_total", what="span") == 1
    )
    assert "status 401" in proxy.stderr() and "hunter2" not in proxy.stderr()


def test_the_timeout_is_in_milliseconds(start_proxy, collector):
    collector.script = lambda served: served.wait_until_closed()
    proxy = start_proxy(env=collector.env | {"OTEL_EXPORTER_OTLP_TIMEOUT": 200}).proxy
    ask(proxy)
    wait_for(lambda: proxy.metric("dropped_total", what="span") == 1, what="the export to time out")


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="needs /proc")
def test_sending_over_http_does_not_load_grpc(start_proxy, collector):
    proxy = start_proxy(env=collector.env_for_all).proxy
    ask(proxy)
    collector.spans(1)
    libraries = Path(f"/proc/{proxy.process.pid}/maps").read_text()
    assert "_upb" in libraries and "cygrpc" not in libraries


def test_with_no_endpoint_a_record_has_the_callers_trace_and_the_sdk_is_not_imported(start_proxy):
    proxy = start_proxy(env={"PYTHONPROFILEIMPORTTIME": 1}).proxy
    for flags in ("01", "00"):
        ask(proxy, headers={"TraceParent": f"00-{TRACE}-{PARENT}-{flags}"})
    assert [record["trace_id"] for record in proxy.records(2)] == [TRACE, None]
    assert "msgspec" in proxy.stderr() and "opentelemetry" not in proxy.stderr()
