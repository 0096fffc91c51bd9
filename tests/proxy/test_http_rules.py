"""The corners of RFC 9110 and 9112."""

import gzip
import ssl
import threading
import time

import pytest
import trustme

from tests.support.process import wait_for
from tests.support.streams import CHAT, chat, chat_end, chat_request
from tests.support.upstream import SSE, Client, call

CONFIG = {"labels": {"user": {"header": "X-User", "strip": True}, "team": {"baggage": "team", "strip": True}}}
CHUNKED = {"transfer-encoding": "chunked"}


@pytest.mark.parametrize("garbage", [b"zz\r\n", b"3\r\nabcd\r\n", b"3\r\nabcxx0\r\n\r\n", b"-1\r\n"])
def test_a_bad_chunk_in_mid_upload_is_a_400_at_once(shared_proxy, upstream, garbage):
    cut = []
    upstream.script = lambda served: cut.append(served.read_until_cut())
    with Client(shared_proxy.port) as client:
        client.request("/up/v1/files", headers=CHUNKED).send_chunk(b"half")
        wait_for(lambda: upstream.request_lines)
        client.send(garbage)
        assert (client.status(), client.headers["x-tokentach-error"]) == (400, "bad_request")
        client.wait_until_closed()
    assert wait_for(lambda: cut)


@pytest.mark.parametrize(("answered_early", "status"), [(False, 400), (True, 413)])
def test_a_client_that_sends_on_after_a_bad_chunk_still_gets_its_reply(
    shared_proxy, upstream, answered_early, status
):
    """Most clients read only once they have sent it all. Closing on their unread bytes would reset them."""

    def script(served):
        if answered_early:
            served.send_head("HTTP/1.1 413 Early", {"Content-Length": 0})
        served.wait_until_closed()

    upstream.script = script
    with Client(shared_proxy.port) as client:
        client.request("/up/v1/files", headers=CHUNKED).send_chunk(b"half")
        wait_for(lambda: client.file.peek(1) if answered_early else upstream.request_lines)
        client.send(b"zz\r\n" + bytes(16 * 1024 * 1024))  # more than the sockets' buffers hold
        assert client.status() == status
        client.read_body()
        assert client.file.read() == b""


@pytest.mark.parametrize("split", [None, 70], ids=["at once", "split"])
@pytest.mark.parametrize("name", ["User-Agent", "Content-Type", "ETag", "X-Other"])
def test_a_repeated_header_passes_as_it_was_sent(shared_proxy, upstream, name, split):
    sent = [(name, "a"), (name.lower(), "caf\xe9"), ("X-Last", "1")]
    lines = "".join(f"{name}: {value}\r\n" for name, value in sent)
    head = f"GET /up/x HTTP/1.1\r\nHost: proxy\r\n{lines}\r\n".encode("latin-1")
    with Client(shared_proxy.port) as client:
        client.send(head[:split])
        if split:
            time.sleep(0.02)
            client.send(head[split:])
        assert (client.status(), client.read_body()) == (200, b"{}")
    assert upstream.last.header_list[1:] == sent


@pytest.mark.parametrize(
    "headers",
    [
        b"Content-Length: 1\r\nContent-Length: 2\r\n",
        b"Content-Length: 3\r\nTransfer-Encoding: chunked\r\n",
        b"Transfer-Encoding: chunked, gzip\r\n",
        b"Content-Length: +3\r\n",
        b"Host: second\r\n",
        b"X-Folded: a\r\n b\r\n",
        b"X-Bare: a\nX-Injected: b\r\n",
        b"User-Agent: a\r\nUser-Agent: b\r\nContent-Length : 3\r\n",
    ],
)
def test_a_request_whose_framing_is_in_doubt_is_refused(shared_proxy, upstream, headers):
    with Client(shared_proxy.port) as client:
        client.send(b"POST /up/x HTTP/1.1\r\nHost: proxy\r\n%b\r\n0\r\n\r\n" % headers)
        assert (client.status(), client.headers["connection"], upstream.request_lines) == (400, "close", [])


CHUNKS = b"2\r\nok\r\n0\r\n\r\n"


@pytest.mark.parametrize(
    ("framing", "body"),
    [
        (b"Content-Length: 2\r\nContent-Length: 2", b"ok"),
        (b"Content-Length: 2, 02", b"ok"),
        (b"Content-Length : 2", b"ok"),
        (b"content-length\t:\t2\t", b"ok"),
        (b"Content-Length:\r\n 2", b"ok"),
        (b"Content-Length\x0b: 2", b"ok"),
        (b"Transfer-Encoding: identity\r\nContent-Length: 2", b"ok"),
        (b"Transfer-Encoding:\r\nContent-Length: 2", b"ok"),
        (b"Content-Length: 99\r\nTransfer-Encoding: chunked", CHUNKS),
        (b"Transfer-Encoding: chunked\r\nContent-Length: 1", CHUNKS),
        (b"Transfer-Encoding: chunked\t", CHUNKS),
        (b"Transfer-Encoding : Chunked,", CHUNKS),
        (b"Transfer-Encoding: identity\r\nTransfer-Encoding:\r\n\tchunked", CHUNKS),
        (b"Transfer-Encoding: chunked", b"2 \nok\n0\n\n"),
    ],
)
def test_an_oddly_framed_reply_is_relayed_with_one_framing(shared_proxy, upstream, framing, body):
    def script(served):
        served.send(b"HTTP/1.1 200 OK\r\nServer: a\r\n%b\r\nServer : b\r\n" % framing)
        time.sleep(0.005)
        served.send(b"\r\n" + body)

    upstream.script = script
    with Client(shared_proxy.port) as client:
        client.socket.settimeout(10)
        for _ in range(2):
            assert (client.request("/up/x").status(), client.read_body()) == (200, b"ok")
            assert client.headers.keys() - {"server"} in ({"content-length"}, {"transfer-encoding"})
            assert len(client.header_list) == 3
    contradicts_itself = b"Content-Length" in framing and b"Transfer-Encoding" in framing
    assert len(upstream.connections) == 1 + contradicts_itself


@pytest.mark.parametrize(
    "framing",
    [
        b"Content-Length: 2\r\nContent-Length: 3",
        b"Content-Length: 2\r\nContent-Length : 3",
        b"Content-Length: +2",
        b"Content-Length:",
        b"Transfer-Encoding: chunked, gzip",
        b"Transfer-Encoding: chunked\r\nTransfer-Encoding: chunked",
        b"Transfer-Encoding: chunked;a=b",
        b'Transfer-Encoding: "chunked"',
        b"Transfer-Encoding: gzip\r\nContent-Length: 2",
    ],
)
def test_a_reply_whose_end_is_in_doubt_is_a_502(shared_proxy, upstream, framing):
    upstream.script = lambda served: served.send(b"HTTP/1.1 200 OK\r\n%b\r\n\r\n%b" % (framing, CHUNKS))
    with Client(shared_proxy.port) as client:
        assert (client.request("/up/x").status(), client.headers["x-tokentach-error"]) == (
            502,
            "bad_response",
        )


@pytest.mark.parametrize("label", [b"chunked\t", b"Chunked ", b"\tchunked"])
def test_an_oddly_labelled_upload_is_relayed_whole_or_refused(shared_proxy, upstream, label):
    with Client(shared_proxy.port) as client:
        client.send(
            b"POST /up/x HTTP/1.1\r\nHost: proxy\r\nTransfer-Encoding: %b\r\n\r\n%b" % (label, CHUNKS)
        )
        assert (client.status(), [each.body for each in upstream.connections]) in ((200, [b"ok"]), (400, []))


def test_another_protocol_is_turned_away_without_waiting_for_a_blank_line(shared_proxy):
    with Client(shared_proxy.port) as client:
        client.send(b"\x16\x03\x01\x02\x00")
        assert client.status() == 400


def test_a_transfer_coding_keeps_its_label_both_ways_and_is_measured(caller, upstream):
    label = {"Transfer-Encoding": "gzip, chunked"}
    request = gzip.compress(b'{"model": "%b", "stream": true}' % caller.model.encode())
    reply = gzip.compress(chat("a") + chat_end(7))

    def script(served):
        served.headers |= CHUNKED
        served.body = served.read_body()
        served.send_head("HTTP/1.1 200 OK", SSE | label)
        served.send_chunk(reply)
        served.send_chunk(b"")

    upstream.script = script
    with Client(caller.proxy.port) as client:
        client.request(f"/up{CHAT}", headers=label).send_chunk(request)
        client.send_chunk(b"")
        assert (client.status(), client.headers["transfer-encoding"]) == (200, "gzip, chunked")
        client.headers |= CHUNKED
        assert client.read_body() == reply
    assert (dict(upstream.last.header_list)["Transfer-Encoding"], upstream.last.body) == (
        "gzip, chunked",
        request,
    )
    assert (caller.record()["outcome"], caller.record()["output_tokens"]) == ("ok", 7)


def test_an_http_1_0_client_is_not_sent_100_continue(shared_proxy, upstream):
    with Client(shared_proxy.port) as client:
        client.send(b"POST /up/x HTTP/1.0\r\nExpect: 100-continue\r\nContent-Length: 2\r\n\r\n")
        wait_for(lambda: upstream.request_lines)
        client.send(b"{}")
        assert client.status() == 200


def test_interim_replies_are_not_taken_for_the_final_one(shared_proxy, upstream):
    interim = b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n"
    upstream.script = lambda served: (served.send(interim), served.reply(b"final"))
    assert [call(shared_proxy.port, "/up/x", b"{}").body for _ in range(2)] == [b"final"] * 2
    assert len(upstream.connections) == 1


def test_our_own_error_to_a_head_request_has_no_body(shared_proxy, upstream):
    with Client(shared_proxy.port) as client:
        assert client.request("/none", method="HEAD").status() == 404
        assert client.request("/up/x", method="GET").status() == 200


@pytest.mark.parametrize(
    ("baggage", "left"), [("team=a", None), ("x=1, team = a;p ,y=2", "x=1,y=2"), ("teams=1", "teams=1")]
)
def test_a_label_strips_only_its_own_header_or_baggage_member(shared_proxy, upstream, baggage, left):
    headers = {"x-user": "ada", "X-Other": "1", "baggage": baggage}
    assert call(shared_proxy.port, "/up/x", method="GET", headers=headers).status == 200
    received = upstream.last.headers
    assert (received.get("x-user"), received["x-other"], received.get("baggage")) == (None, "1", left)


def test_a_tls_listener_takes_large_bodies_and_survives_plain_text(start_proxy, upstream, tmp_path):
    authority, trust = trustme.CA(), ssl.create_default_context()
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "tls.pem")
    authority.configure_trust(trust)
    caller = start_proxy(tls={"cert_file": str(tmp_path / "tls.pem")})
    with Client(caller.proxy.port) as plain:
        plain.request("/up/x").wait_until_closed()
    events = [chat("x" * 3_000_000), chat_end(1)]
    upstream.script = lambda served: served.stream(events)
    with Client(caller.proxy.port, tls=trust) as client:
        for _ in range(2):
            assert client.request(f"/up{CHAT}", chat_request(caller.model, "y" * 3_000_000)).status() == 200
            assert client.read_body() == b"".join(events)
        assert not client.socket.session.has_ticket  # one can make a threaded client lose its request
    assert [record["outcome"] for record in caller.records(2)] == ["ok", "ok"]


def test_content_that_looks_like_a_whole_chunk_stays_content(shared_proxy, upstream):
    client_has_it = threading.Semaphore(0)

    def script(served):
        served.begin()
        for part in (b"a\r\nab", b"3\r\nxyz\r\n", b"\r\n0\r\n\r\n"):
            served.send(part)
            client_has_it.acquire(timeout=1)

    upstream.script = script
    with Client(shared_proxy.port) as client:
        assert client.request("/up/x").status() == 200
        assert b"".join(client_has_it.release() or part for part in client.body_parts()) == b"ab3\r\nxyz\r\n"
