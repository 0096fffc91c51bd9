"""Events of each WebSocket protocol, and a way to run a scripted connection through the measuring core."""

import base64
import struct
import zlib
from random import Random
from typing import NamedTuple

from msgspec.structs import asdict
from pytest import approx

from tests.support.streams import as_json
from tokentach.measure.cost import fill_cost
from tokentach.measure.evidence import delivery_of, progress_of
from tokentach.measure.judgement import Judge
from tokentach.measure.turns.connection_reader import ConnectionReader
from tokentach.record import Record

RESPONSES = "/v1/responses"
REALTIME = "/v1/realtime"
LIVE = "/ws/google.ai.generativelanguage.v1beta.GenerativeService.BidiGenerateContent"
CLIENT, SERVER = True, False
CONTINUATION, TEXT, BINARY, CLOSE, PING = 0, 1, 2, 8, 9
DEFLATE = "permessage-deflate; client_max_window_bits=12"


def frame(payload, *, masked, opcode=TEXT, fin=True, compressed=False):
    """Written from RFC 6455, so that the library under test does not check itself."""
    head = bytes([fin << 7 | compressed << 6 | opcode])
    size, bit = len(payload), masked << 7
    if size < 126:
        head += bytes([bit | size])
    else:
        head += struct.pack(">BH", bit | 126, size) if size < 1 << 16 else struct.pack(">BQ", bit | 127, size)
    if not masked:
        return head + payload
    key = b"\x17\xa2\x00\xfe"
    mask = int.from_bytes((key * (size // 4 + 1))[:size])
    return head + key + (int.from_bytes(payload) ^ mask).to_bytes(size)


class Sender:
    """Frames one side's messages. With `random` it varies all that a sender may vary."""

    def __init__(self, from_client, extensions="", random=None):
        self.masked, self.random, self.extensions = from_client, random, extensions
        self.forgets = f"{'client' if from_client else 'server'}_no_context_takeover" in extensions
        self.compressor = zlib.compressobj(wbits=-12)

    def frames(self, payload):
        random = self.random
        compressed = bool(self.extensions) and (not random or random.random() < 0.8)
        if compressed:
            self.compressor = zlib.compressobj(wbits=-12) if self.forgets else self.compressor
            payload = (self.compressor.compress(payload) + self.compressor.flush(zlib.Z_SYNC_FLUSH))[:-4]
        if not random:
            return frame(payload, masked=self.masked, compressed=compressed)
        cuts = sorted(random.randint(0, len(payload)) for _ in range(random.randrange(4)))
        opcode, wire = random.choice([TEXT, BINARY]), b""
        for index, (start, end) in enumerate(zip([0, *cuts], [*cuts, len(payload)], strict=True)):
            wire += frame(b"?", masked=self.masked, opcode=PING) * random.randrange(2)
            options = {"opcode": opcode, "fin": index == len(cuts), "compressed": compressed}
            wire += frame(payload[start:end], masked=self.masked, **options)
            opcode, compressed = CONTINUATION, False
        return wire


class Close(NamedTuple):
    code: int = 1000


class Raw(NamedTuple):
    """Bytes that go on the wire as they are."""

    data: bytes


class Measured(NamedTuple):
    records: list[Record]
    outcome: str
    error_type: str | None


def measure_script(
    path,
    script,
    *,
    relayed="client_closed",
    extensions="",
    random=None,
    max_bytes=1 << 20,
    lag_s=None,
    slow_client=False,
    prices=None,
    objectives=None,
):
    """`script` is (time, sender, message). The connection ends a second after its last message."""
    records, started = [], []

    def finish(turn):
        started.remove(turn)
        records.append(Record(time=str(turn.started_at), outcome="ok", lag_s=lag_s))
        turn.fill(records[-1], slow_client=slow_client)
        if objectives:
            record, meter = records[-1], turn.meter
            record.route = "r"
            Judge().conclude(
                record, objectives, progress_of(meter), delivery_of(meter, record), record.duration_s
            )
        fill_cost(records[-1], turn.meter.bill, prices or {})

    reader = ConnectionReader(
        path, {"sec-websocket-extensions": extensions}, max_bytes, started.append, finish, lambda: None
    )
    senders = {side: Sender(side, extensions, random) for side in (CLIENT, SERVER)}
    for at, side, message in script:
        if isinstance(message, Close):
            data = frame(message.code.to_bytes(2), masked=side, opcode=CLOSE)
        elif isinstance(message, Raw):
            data = message.data
        else:
            data = senders[side].frames(message if isinstance(message, bytes) else as_json(message))
        cuts = sorted(random.randint(0, len(data)) for _ in range(random.randrange(6))) if random else []
        reads = [
            (at, side, data[start:end]) for start, end in zip([0, *cuts], [*cuts, len(data)], strict=True)
        ]
        for _ in reader.feed_in_steps(reads):
            pass
    ending = reader.close(script[-1][0] + 1, relayed)
    assert not started
    return Measured(records, *ending)


def event(type, **fields):
    return {"type": type, **fields}


def sound(seconds, bytes_per_second=48_000):
    return base64.b64encode(bytes(round(seconds * bytes_per_second))).decode()


def repeated(message, count, start, gap):
    return [(start + index * gap, SERVER, message) for index in range(count)]


def response_end(id, output=21, type="response.completed", status="completed", lane=None, **fields):
    response = {
        "id": id,
        "model": "m-1",
        "status": status,
        "usage": {"input_tokens": 9, "output_tokens": output},
    }
    return event(type, response=response | fields, stream_id=lane)


def realtime_end(id, output=21, status="completed", **details):
    usage = {"input_tokens": 9, "output_tokens": output, "input_token_details": {"cached_tokens": 4}}
    return event(
        "response.done", response={"id": id, "status": status, "status_details": details, "usage": usage}
    )


def live_content(**content):
    return {"serverContent": content}


GENERATED = live_content(generationComplete=True)


def live_audio(seconds, rate=24_000):
    blob = {"mimeType": f"audio/pcm;rate={rate}", "data": sound(seconds, 2 * rate)}
    return live_content(modelTurn={"parts": [{"inlineData": blob}]})


def live_end(output=21, **counts):
    usage = {"promptTokenCount": 9, "responseTokenCount": output, **counts}
    return live_content(turnComplete=True) | {"usageMetadata": usage}


def check(path, script, *expected, **options):
    plain = measure_script(path, script, **options)
    for seed, extensions in enumerate(("", DEFLATE, DEFLATE + "; server_no_context_takeover")):
        assert measure_script(path, script, extensions=extensions, random=Random(seed), **options) == plain
    assert len(plain.records) == len(expected)
    for record, wanted in zip(plain.records, expected, strict=True):
        assert {name: asdict(record)[name] for name in wanted} == approx(wanted)
    return plain


def in_order(*steps):
    return sorted(steps, key=lambda step: step[0])
