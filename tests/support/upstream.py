"""Both ends of an HTTP exchange on raw sockets, so that a test decides and sees every byte."""

import json
import socket
import ssl
import struct
import threading
from contextlib import suppress
from dataclasses import dataclass

import trustme

from tests.support.shared_tls import SharedTlsSocket

SSE = {"Content-Type": "text/event-stream"}
TIMEOUT_S = 30


class Peer:
    """One end of a connection."""

    def __init__(self, connection):
        connection.settimeout(TIMEOUT_S)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket = connection
        self.file = connection.makefile("rb")

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.close()

    def send(self, data):
        self.socket.sendall(data)

    def send_head(self, first_line, headers):
        pairs = headers.items() if isinstance(headers, dict) else headers
        lines = [first_line, *(f"{name}: {value}" for name, value in pairs), "", ""]
        self.send("\r\n".join(lines).encode("latin-1"))

    def send_chunk(self, data):
        """An empty chunk ends the body."""
        self.send(b"%x\r\n%b\r\n" % (len(data), data))

    def read_head(self):
        """False if the connection ends first, as it does after the unread part of an abandoned upload."""
        lines = []
        while (line := self.file.readline()) != b"\r\n":
            if not line.endswith(b"\n"):
                return False
            lines.append(line.decode("latin-1").rstrip("\r\n"))
        if not lines:
            return False
        self.first_line = lines[0]
        self.header_list = [tuple(line.split(": ", 1)) for line in lines[1:]]
        self.headers = {name.lower(): value for name, value in self.header_list}
        return True

    def body_parts(self):
        """Raises EOFError if the body is cut."""
        if self.headers.get("transfer-encoding") == "chunked":
            while size := int(self.file.readline() or self._exactly(1), 16):
                yield self._exactly(size + 2)[:-2]
            self._exactly(2)
            return
        left = int(self.headers.get("content-length", 0))
        while left:
            yield (part := self.file.read1(min(left, 1 << 20)) or self._exactly(1))
            left -= len(part)

    def read_body(self):
        return b"".join(self.body_parts())

    def read_until_cut(self):
        """What arrived of a body that must not end cleanly."""
        received = b""
        try:
            for part in self.body_parts():
                received += part
        except (EOFError, ConnectionResetError):
            return received
        raise AssertionError("the body ended as if it were whole")

    def wait_until_closed(self):
        with suppress(ConnectionResetError):
            while self.file.read1(1 << 20):
                pass

    def reset(self):
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.close()

    def close(self):
        self.file.close()
        self.socket.close()

    def _exactly(self, size):
        if len(data := self.file.read(size)) < size:
            raise EOFError
        return data


class Served(Peer):
    """The upstream's end, as a script gets it: the request's head is read, and its body is not."""

    body = None

    def begin(self, status=200, headers=SSE):
        self.body = self.read_body()
        self.send_head(f"HTTP/1.1 {status} Scripted", {**headers, "Transfer-Encoding": "chunked"})

    def stream(self, events, status=200, headers=SSE):
        self.begin(status, headers)
        for event in (*events, b""):
            self.send_chunk(event)

    def reply(self, body=b"{}", status=200, headers=None):
        self.body = self.read_body()
        headers = {"Content-Type": "application/json"} if headers is None else headers
        self.send_head(f"HTTP/1.1 {status} Scripted", {**headers, "Content-Length": len(body)})
        self.send(body)


class Upstream:
    """A server on loopback that hands each request to `script`."""

    def __init__(self, tls=None):
        self._tls = tls
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=512)
        self.port = self._listener.getsockname()[1]
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}"
        self.route = {"upstream": self.url}
        self.connections = []
        self.forget()
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.forget()

    def forget(self):
        """Closes every connection, so that the next test starts with an empty pool."""
        for connection in self.connections:
            with suppress(OSError):
                connection.socket.shutdown(socket.SHUT_RDWR)
        self.script, self.connections, self.request_lines = Served.reply, [], []

    @property
    def last(self):
        return self.connections[-1]

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=[self._listener.accept()[0]], daemon=True).start()

    def _serve(self, connection):
        with suppress(OSError, EOFError):
            if self._tls:
                connection = self._tls.wrap_socket(connection, server_side=True)
            with Served(connection) as peer:
                self.connections.append(peer)
                while not peer.file.closed and peer.read_head():
                    self.request_lines.append(peer.first_line)
                    self.script(peer)


def secure_upstream(folder):
    """An upstream over TLS. Its `route` holds the settings that reach it and trust it."""
    authority = trustme.CA()
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.sslsocket_class = SharedTlsSocket
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(folder / "ca.pem")
    server = Upstream(context)
    server.route["ca_file"] = str(folder / "ca.pem")
    return server


class Client(Peer):
    def __init__(self, port, tls=None):
        connection = socket.create_connection(("127.0.0.1", port))
        super().__init__(tls.wrap_socket(connection, server_hostname="127.0.0.1") if tls else connection)

    def request(self, target, body=b"", method="POST", headers=None):
        body = json.dumps(body).encode() if isinstance(body, dict) else body
        length = {"Content-Length": len(body)} if body else {}
        self.send_head(f"{method} {target} HTTP/1.1", {"Host": "proxy", **length, **(headers or {})})
        self.send(body)
        return self

    def status(self):
        assert self.read_head(), "the connection closed without a reply"
        return int(self.first_line.split()[1])


@dataclass
class Reply:
    status: int
    headers: dict
    body: bytes

    @property
    def error(self):
        """One of the proxy's own errors."""
        error = json.loads(self.body)["error"]
        assert self.headers["x-tokentach-error"] == error["type"]
        return error


def call(port, target, body=b"", **options):
    with Client(port) as client:
        return Reply(client.request(target, body, **options).status(), client.headers, client.read_body())
