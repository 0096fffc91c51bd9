"""Events of each dialect, and a way to run (time, bytes) pairs through the measuring core."""

import base64
import json
import struct
import zlib

from tokentach.config.convert import convert
from tokentach.config.schema import Price
from tokentach.measure.cost import fill_cost
from tokentach.measure.evidence import delivery_of, progress_of
from tokentach.measure.judgement import Judge
from tokentach.measure.meter import Meter
from tokentach.record import Record
from tokentach.wire.endpoints import find_endpoint

CHAT = "/v1/chat/completions"
MESSAGES = "/v1/messages"
RESPONSES = "/v1/responses"
DONE = b"data: [DONE]\n\n"


def sse(data, name=None):
    return (f"event: {name}\n" if name else "").encode() + b"data: %b\n\n" % as_json(data)


def as_json(data):
    return json.dumps(data, ensure_ascii=False).encode()


def typed(type, **fields):
    """An event as Anthropic, Cohere and the Responses API write it."""
    return sse({"type": type, **fields}, type)


def chat(content=None, index=0, finish=None, usage=None, **delta):
    choice = {"index": index, "delta": {"content": content, **delta}, "finish_reason": finish}
    return sse({"id": "c1", "model": "m-2026", "choices": [choice], "usage": usage})


def chat_usage(output, input=10, reasoning=None):
    details = {"reasoning_tokens": reasoning}
    return {"prompt_tokens": input, "completion_tokens": output, "completion_tokens_details": details}


def chat_end(output=None, **counts):
    usage = b"" if output is None else sse({"choices": [], "usage": chat_usage(output, **counts)})
    return chat(finish="stop") + usage + DONE


def chat_request(model="m", prompt="Say something", stream=True):
    return {"messages": [{"role": "user", "content": prompt}], "stream": stream, "model": model}


def block_start(type, **fields):
    return typed("content_block_start", content_block={"type": type, **fields})


def block_delta(**delta):
    return typed("content_block_delta", delta=delta)


def anthropic_end(output, **usage):
    delta = typed(
        "message_delta", delta={"stop_reason": "end_turn"}, usage={"output_tokens": output, **usage}
    )
    return delta + typed("message_stop")


def aws_frame(payload, **headers):
    block = b""
    for name, value in {"message_type": "event", **headers}.items():
        name = ":" + name.replace("_", "-")
        block += bytes([len(name)]) + name.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
    body = as_json(payload)
    lengths = struct.pack(">II", 16 + len(block) + len(body), len(block))
    frame = lengths + zlib.crc32(lengths).to_bytes(4) + block + body
    return frame + zlib.crc32(frame).to_bytes(4)


def invoke_chunk(reply):
    return aws_frame({"bytes": base64.b64encode(as_json(reply)).decode()}, event_type="chunk")


def paced(event, count, start, gap):
    return [(start + index * gap, event) for index in range(count)]


def split_bytewise(reads):
    return [(at, data[index : index + 1]) for at, data in reads for index in range(len(data))]


def split_randomly(reads, random):
    parts = []
    for at, data in reads:
        cuts = sorted(random.randrange(len(data) + 1) for _ in range(random.randrange(1, 40)))
        parts += [(at, data[start:end]) for start, end in zip([0, *cuts], [*cuts, len(data)], strict=True)]
    return [(at, part) for at, part in parts if part]


def as_typed(settings):
    """The configuration's reader takes every number as text."""
    return json.loads(json.dumps(settings), parse_int=str, parse_float=str)


def measure(
    reads,
    path=CHAT,
    *,
    status=200,
    headers=None,
    request=None,
    relayed="ok",
    slow_client=False,
    max_bytes=16 << 20,
    count_tokens=None,
    ended_at=None,
    objectives=None,
    judge=None,
    lag_s=None,
    prices=None,
):
    """With `objectives`, the record is judged too: by `judge`, or else by one that has learnt nothing."""
    endpoint = find_endpoint("POST", path)
    meter = Meter(endpoint, max_bytes)
    meter.read_request(as_json(chat_request() if request is None else request))
    meter.begin_reply(status, {"content-type": "text/event-stream"} if headers is None else headers)
    list(meter.feed_in_steps(reads))
    if relayed == "ok":
        meter.end_reply()
    for estimate in meter.texts_to_count() if count_tokens else ():
        for text in estimate.take_slices(final=True):
            estimate.correct(text, count_tokens(text))
    record = Record(
        time="",
        operation=endpoint.operation,
        dialect=endpoint.dialect.name,
        status=status,
        outcome="http_error" if status >= 300 else relayed,
        duration_s=ended_at or (reads[-1][0] if reads else 0),
        lag_s=lag_s,
    )
    meter.fill(record, slow_client=slow_client)
    if objectives:
        record.route = "r"
        evidence = (progress_of(meter), delivery_of(meter, record))
        (judge or Judge()).conclude(record, objectives, *evidence, record.duration_s)
    fill_cost(record, meter.bill, convert(as_typed(prices), dict[str, Price]))
    return record
