"""How the OTLP/HTTP exporter reaches a collector: authorities, forward proxies and reused connections."""

import shutil
import ssl

import pytest
import requests.adapters
import trustme
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.trace import SpanContext
from urllib3.util.ssltransport import SSLTransport

from tests.support.process import free_port
from tests.support.spans import SpanReceiver
from tests.support.upstream import Upstream
from tokentach.config.otlp import read_otlp
from tokentach.export.otel.exporter import Exporter


def client_of(endpoint, **variables):
    environment = {"OTEL_EXPORTER_OTLP_ENDPOINT": endpoint, **variables}
    return Exporter(read_otlp(environment).traces.destination)


def lost(exporter, count=1):
    span = ReadableSpan("spans", SpanContext(1, 2, is_remote=False), resource=Resource({}))
    return exporter.send([span] * count, count)


@pytest.fixture(scope="module")
def tls(tmp_path_factory):
    """A server's context, and the file of its authority."""
    authority, path = trustme.CA(), tmp_path_factory.mktemp("tls") / "ca.pem"
    authority.cert_pem.write_to_path(path)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    return context, str(path)


@pytest.mark.parametrize("source", ["certifi", "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "nowhere"])
def test_the_collectors_authority_may_come_from(source, tls, monkeypatch):
    context, authority = tls
    variables = {source: authority}
    if source == "certifi":
        monkeypatch.setattr(requests.adapters, "DEFAULT_CA_BUNDLE_PATH", authority)
    elif source == "SSL_CERT_FILE":
        monkeypatch.setenv(source, authority)
    elif source == "nowhere":
        variables = {"OTEL_EXPORTER_OTLP_TIMEOUT": "200"}
    with SpanReceiver(tls=context) as collector:
        assert lost(client_of(collector.url, **variables)) == (source == "nowhere")


class ServerSideTls(SSLTransport):
    def __init__(self, connection, context):
        class Accepting:
            def wrap_bio(self, incoming, outgoing, server_hostname):
                return context.wrap_bio(incoming, outgoing, server_side=True)

        super().__init__(connection, Accepting())


@pytest.mark.parametrize("variable", ["HTTPS_PROXY", "ALL_PROXY"])
def test_tls_to_the_collector_inside_tls_to_the_proxy(variable, tls):
    context, authority = tls
    behind, seen = f"127.0.0.1:{free_port()}", []

    def tunnel_to_itself(served):
        served.send(b"HTTP/1.1 200 OK\r\n\r\n")
        inner, request = ServerSideTls(served.socket, context), b""
        while request.count(b"spans") < 5:
            request += inner.recv()
        seen.append((served.first_line.split()[:2], served.headers["proxy-authorization"], request))
        inner.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\n\x0a\x02\x08\x02")  # two are rejected

    with Upstream(context) as proxy:
        proxy.script = tunnel_to_itself
        variables = {variable: proxy.url.replace("//", "//me:pw@"), "REQUESTS_CA_BUNDLE": authority}
        assert lost(client_of(f"https://{behind}", **variables), 5) == 2
    [(opening, authorization, request)] = seen
    assert (opening, authorization) == (["CONNECT", behind], "Basic bWU6cHc=")
    assert request.startswith(b"POST /v1/traces ") and f"host: {behind}\r\n".encode() in request.lower()
    assert b"proxy-authorization" not in request.lower()


@pytest.mark.parametrize("secure", [False, True])
def test_a_connection_is_reused_until_the_collector_closes_it(secure, tls):
    context, authority = tls
    with SpanReceiver(tls=context if secure else None) as collector:
        client = client_of(collector.url, REQUESTS_CA_BUNDLE=authority)
        assert (lost(client), lost(client), len(collector.connections)) == (0, 0, 1)
        collector.forget()
        collector.script = collector.accept
        assert (lost(client), len(collector.bodies)) == (0, 3)


@pytest.mark.parametrize(
    "reply",
    [
        b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\n\x0a\x00\r\n0\r\n\r\n",
        b"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 2\r\n\r\n\x0a\x00",
        b"HTTP/1.1 204 No Content\r\n\r\n",
        b"HTTP/1.1 200 OK\r\nContent-Length: 70000\r\n\r\n" + b"x" * 70_000,
    ],
    ids=["chunked", "close", "empty", "long"],
)
def test_one_reply_is_not_taken_for_the_next(reply):
    with SpanReceiver() as collector:
        collector.script = lambda served: (served.read_body(), served.send(reply))
        client = client_of(collector.url)
        assert (lost(client), lost(client), len(collector.request_lines)) == (0, 0, 2)


def test_a_redirect_is_counted_as_a_loss():
    with SpanReceiver() as collector:
        collector.script = lambda served: served.reply(status=307)
        assert lost(client_of(collector.url), 3) == 3


@pytest.mark.parametrize("trusted", [True, False])
def test_a_tls_proxy_is_checked_on_the_way_to_a_plain_collector(trusted, tls):
    context, authority = tls
    with SpanReceiver(tls=context) as proxy:
        variables = {"HTTP_PROXY": proxy.url, "OTEL_EXPORTER_OTLP_TIMEOUT": "9" if trusted else "200"}
        variables |= {"REQUESTS_CA_BUNDLE": authority} if trusted else {}
        assert lost(client_of(f"http://127.0.0.1:{free_port()}", **variables)) == (not trusted)


def test_an_authority_that_appears_later_is_read(tls, tmp_path):
    context, authority = tls
    with SpanReceiver(tls=context) as collector:
        exporter = client_of(collector.url, OTEL_EXPORTER_OTLP_CERTIFICATE=str(tmp_path / "ca.pem"))
        assert lost(exporter) == 1
        shutil.copy(authority, tmp_path / "ca.pem")
        assert lost(exporter) == 0
