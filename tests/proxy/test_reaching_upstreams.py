"""TLS, egress proxies, upstreams that cannot be reached, and requests that try to go elsewhere."""

import gc
import socket
import threading
import time
from base64 import b64encode
from contextlib import suppress
from types import SimpleNamespace

import pytest
from yarl import URL

from tests.support.process import free_port
from tests.support.streams import chat, chat_end
from tests.support.upstream import Client, Served, Upstream, call, secure_upstream
from tests.support.variants import RELAYS, with_patch
from tokentach.config.schema import Limits
from tokentach.relay.dialing import Dialer
from tokentach.relay.failures import Failure

EVENTS = [*(chat(f" {number}") for number in range(10)), chat_end(10)]

# The lookup fails inside the process, so that no name server is asked.
WITHOUT_DNS = with_patch("""
import socket, aiohttp
async def resolve(*arguments, **options): raise socket.gaierror(socket.EAI_NONAME, "unknown")
aiohttp.ThreadedResolver.resolve = aiohttp.AsyncResolver.resolve = resolve
""")


@pytest.fixture
def secure(tls_upstream):
    def script(served):
        served.begin()
        for event in (*EVENTS, b""):
            served.send_chunk(event)
            time.sleep(0.002)

    tls_upstream.script = script
    return tls_upstream


@pytest.mark.parametrize("relay", RELAYS)
def test_certificates_are_verified(start_proxy, secure, relay):
    routes = {
        "trusted": secure.route,
        "unknown": {"upstream": secure.url},
        "misnamed": secure.route | {"upstream": f"https://localhost:{secure.port}"},
    }
    caller = start_proxy(routes=routes, options={"command": RELAYS[relay]})
    assert [caller.call("trusted").body for _ in range(2)] == [b"".join(EVENTS)] * 2
    first, second = caller.records(2)
    assert first["connect_s"] > 0 and second["connect_s"] is None
    assert [caller.call(route).error["type"] for route in ("unknown", "misnamed")] == ["tls_certificate"] * 2
    assert len(secure.request_lines) == 2


def tunnel_to(port):
    def script(served):
        with socket.create_connection(("127.0.0.1", port)) as target:
            served.send_head("HTTP/1.1 200 OK", {})

            def downwards():
                with suppress(OSError):
                    while data := target.recv(65536):
                        served.send(data)

            threading.Thread(target=downwards, daemon=True).start()
            while data := served.file.read1():
                target.sendall(data)
            target.shutdown(socket.SHUT_RDWR)

    return script


@pytest.mark.parametrize(("no_proxy", "tunnels"), [("other.example", 1), ("other.example, 127.0.0.0/8", 0)])
def test_https_proxy_and_no_proxy(start_proxy, secure, no_proxy, tunnels):
    with Upstream() as egress:
        egress.script = tunnel_to(secure.port)
        env = {"HTTPS_PROXY": f"http://user:hidden@127.0.0.1:{egress.port}", "NO_PROXY": no_proxy}
        caller = start_proxy(routes={"up": secure.route}, env=env)
        assert [caller.call().body for _ in range(2)] == [b"".join(EVENTS)] * 2
        assert egress.request_lines == [f"CONNECT 127.0.0.1:{secure.port} HTTP/1.1"] * tunnels
        assert all("proxy-authorization" in connection.headers for connection in egress.connections)
    assert "proxy-authorization" not in secure.last.headers
    assert "hidden" not in caller.proxy.stderr()


def test_an_egress_proxy_that_is_itself_reached_over_tls(start_proxy, secure, tmp_path):
    with secure_upstream(tmp_path) as egress:
        egress.script = tunnel_to(secure.port)
        env = {"HTTPS_PROXY": egress.url, "SSL_CERT_FILE": egress.route["ca_file"]}
        caller = start_proxy(routes={"up": secure.route}, env=env)
        assert [caller.call().body for _ in range(2)] == [b"".join(EVENTS)] * 2
        assert egress.request_lines == [f"CONNECT 127.0.0.1:{secure.port} HTTP/1.1"]


def test_plain_http_asks_the_egress_proxy_for_the_whole_url(start_proxy, upstream):
    with Upstream() as egress:
        caller = start_proxy(env={"HTTP_PROXY": f"http://user:p%40ss@127.0.0.1:{egress.port}"})
        assert call(caller.proxy.port, "/up/x?y", method="GET").status == 200
        assert (egress.request_lines, upstream.request_lines) == ([f"GET {upstream.url}/x?y HTTP/1.1"], [])
        assert egress.last.headers["proxy-authorization"] == f"Basic {b64encode(b'user:p@ss').decode()}"


@pytest.mark.parametrize(
    ("script", "said"),
    [(lambda served: served.reply(b"", 407), "status 407"), (Served.close, "did not open")],
)
def test_an_egress_proxy_that_opens_no_tunnel(start_proxy, secure, script, said):
    with Upstream() as egress:
        egress.script = script
        reply = start_proxy(routes={"up": secure.route}, env={"HTTPS_PROXY": egress.url}).call()
    assert (reply.status, reply.error["type"], said in reply.error["message"]) == (502, "egress_proxy", True)


def test_a_connection_past_its_greatest_age_is_not_reused(start_proxy, upstream):
    caller = start_proxy(limits={"connection_age_seconds": 1})
    deadline = time.monotonic() + 1.5
    while time.monotonic() < deadline:
        assert caller.call().status == 200
        time.sleep(0.02)
    assert 2 <= len(upstream.connections) < len(upstream.request_lines)


def test_an_unreachable_upstream_gets_a_502_that_names_route_and_cause(start_proxy):
    routes = {
        "closed": {"upstream": f"http://127.0.0.1:{free_port()}"},
        "unnamed": {"upstream": "http://localhost:1"},
    }
    caller = start_proxy(routes=routes, options={"command": WITHOUT_DNS})
    for route, error_type, cause in (("closed", "connection_refused", "refused"), ("unnamed", "dns", "DNS")):
        reply = caller.call(route)
        assert (reply.status, reply.error["type"]) == (502, error_type)
        assert f"route '{route}'" in reply.error["message"] and cause in reply.error["message"]
        record = caller.proxy.record(route=route)
        assert (record["outcome"], record["request_model"], record["objective_met"]) == (
            "unreachable",
            caller.model,
            False,
        )


def test_nothing_goes_anywhere_but_the_routes_upstream(shared_proxy, upstream):
    with Upstream() as other:
        host = f"127.0.0.1:{other.port}"
        for method, target in (("GET", f"http://{host}/up/x"), ("CONNECT", host), ("OPTIONS", "*")):
            assert call(shared_proxy.port, target, method=method, headers={"Host": host}).status == 400
        assert upstream.request_lines == []
        for rest in (f"//{host}/x", f"/@{host}/x", f"/\\{host}", "/x"):
            assert call(shared_proxy.port, f"/up{rest}", method="GET", headers={"Host": host}).status == 200
            assert upstream.request_lines[-1] == f"GET {rest} HTTP/1.1"
        assert other.connections == []


@pytest.mark.parametrize(
    "rest",
    [
        "/..",
        "/../x",
        "/a/../../x",
        "/%2e%2E/x",
        "/.%2e%2fx",
        "/%252e%252e/x",
        "/..\\x",
        "/..;/x",
        "//../x",
        "/./../x",
        "/a%2fb/../../x",
    ],
)
def test_no_path_leads_out_of_the_base_path(shared_proxy, upstream, rest):
    reply = call(shared_proxy.port, f"/based{rest}", method="GET")
    assert (reply.status, reply.error["type"], upstream.request_lines) == (400, "bad_target", [])


@pytest.mark.parametrize("headers", [b"X: %b\r\n" % (b"x" * 70_000), b"X: 1\r\n" * 300], ids=["long", "many"])
def test_oversized_headers_are_refused(shared_proxy, upstream, headers):
    with Client(shared_proxy.port) as client:
        client.send(b"GET /up/x HTTP/1.1\r\nHost: proxy\r\n%b\r\n" % headers)
        assert (client.status(), client.headers["x-tokentach-error"], upstream.request_lines) == (
            400,
            "bad_request",
            [],
        )


async def test_refused_connections_leave_nothing_for_the_garbage_collector():
    dialer = Dialer(Limits())
    route = SimpleNamespace(upstream=URL(f"http://127.0.0.1:{free_port()}"), egress_proxy=None)
    gc.collect()
    gc.disable()
    try:
        for _ in range(100):
            with suppress(Failure):
                await dialer.dial(route, pytest.fail)
        assert gc.collect() < 500  # other threads may leave a little, and a cycle would be 50 each time
    finally:
        gc.enable()
        await dialer.close()
