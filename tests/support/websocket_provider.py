"""A stand-in for the three WebSocket APIs. It answers each request with the same short response."""

import json
import threading
import time
from contextlib import contextmanager, suppress

import trustme
from websockets.exceptions import ConnectionClosed
from websockets.sync.server import serve

from tests.support.websocket_scripts import (
    GENERATED,
    event,
    live_audio,
    live_content,
    live_end,
    realtime_end,
    response_end,
    sound,
)

WORDS = ["The", " sea", " is", " wide", "."]
THINKING_S = 0.05
AUDIO_S = 0.1  # for each word


def _responses(request, id):
    lane = request.get("stream_id")
    deltas = [event("response.output_text.delta", delta=word, stream_id=lane) for word in WORDS]
    created = event("response.created", response={"id": id}, stream_id=lane)
    return [created, *deltas, response_end(id, len(WORDS), lane=lane)]


def _realtime(request, id):
    messages = [event("response.created", response={"id": id})]
    for word in WORDS:
        messages.append(event("response.output_audio_transcript.delta", response_id=id, delta=word))
        messages.append(event("response.output_audio.delta", response_id=id, delta=sound(AUDIO_S)))
    return [*messages, realtime_end(id, len(WORDS))]


def _live(request, id):
    spoken = [[live_content(outputTranscription={"text": word}), live_audio(AUDIO_S)] for word in WORDS]
    return [*(message for pair in spoken for message in pair), GENERATED, live_end(len(WORDS))]


def answer_each(connection):
    path = connection.request.path
    answer = _realtime if "realtime" in path else _responses if "responses" in path else _live
    if answer is _realtime:
        connection.send(json.dumps(event("session.created", session={"model": "m"})))
    for number, message in enumerate(connection):
        request = json.loads(message)
        if "setup" in request:
            connection.send(b'{"setupComplete":{}}')
        elif answer is _live or request["type"] == "response.create":
            time.sleep(THINKING_S)
            for reply in map(json.dumps, answer(request, f"r{number}")):
                connection.send(reply.encode() if answer is _live else reply)


class WebSocketProvider:
    """A test may replace `handler`. `compressed` says of each connection whether it agreed on deflate."""

    def __init__(self):
        self.handler = answer_each
        self.compressed = []
        self.url = None

    def handle(self, connection):
        self.compressed.append(bool(connection.protocol.extensions))
        with suppress(ConnectionClosed):
            self.handler(connection)


@contextmanager
def running_websocket_provider(*, compression):
    provider = WebSocketProvider()
    with serve(provider.handle, "127.0.0.1", 0, compression="deflate" if compression else None) as server:
        provider.url = f"http://127.0.0.1:{server.socket.getsockname()[1]}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield provider


def listener_certificate(folder):
    """Some clients insist on `wss://`. Returns the proxy's `tls` setting, and the file to trust."""
    authority = trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(folder / "proxy.pem")
    return {"cert_file": str(folder / "proxy.pem"), "key_file": str(folder / "proxy.pem")}, str(
        folder / "ca.pem"
    )


def assert_measured(records, dialect, heard):
    """`heard` is what the client got of each response: its text, and its wait for the first word."""
    *responses, connection = sorted(records, key=lambda record: record["operation"] == "other")
    assert (connection["operation"], connection["status"], connection["outcome"]) == ("other", 101, "ok")
    assert len(responses) == len(heard) == 2
    for record, (text, waited) in zip(responses, heard, strict=True):
        assert text == "".join(WORDS)
        assert (record["transport"], record["dialect"], record["outcome"]) == ("websocket", dialect, "ok")
        assert (record["request_model"], record["input_tokens"], record["output_tokens"]) == (
            "m",
            9,
            len(WORDS),
        )
        assert THINKING_S <= record["ttft_s"] <= waited
        assert record["audio_s"] == (None if dialect == "openai-responses" else AUDIO_S * len(WORDS))
