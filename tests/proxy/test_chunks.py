"""However a stream is cut into chunks and reads, it is forwarded and measured in order."""

from itertools import cycle, islice

from tests.support.streams import chat, chat_end


def framed(data):
    return b"%x\r\n%b\r\n" % (len(data), data)


def halves(event):
    return event[:20], event[20:]


# Each gives the writes that carry one event. An event cut in two is unreadable if its halves are swapped.
OTHER_FRAMINGS = [
    lambda event: [framed(half) for half in halves(event)],
    lambda event: [b"".join(map(framed, halves(event)))],
    lambda event: [framed(event[:20]), b"%x;name=value\r\n%b\r\n" % (len(event) - 20, event[20:])],
    lambda event: [b"0" + framed(event[:20]), framed(event[20:])],
    lambda event: halves(framed(event)),
]


def test_every_event_is_forwarded_and_measured_in_order(caller, either_upstream):
    usual = [lambda event: [framed(event)]] * 67
    framings = [*usual, *islice(cycle([*OTHER_FRAMINGS, usual[0]]), 18), *usual]
    texts = [f"{number} " * (1000 if number % 70 == 69 else 1) for number in range(len(framings))]
    either_upstream.script = lambda served: served.begin()
    with caller.start(either_upstream.name) as client:
        assert client.status() == 200
        parts = client.body_parts()
        for text, framing in zip(texts, framings, strict=True):
            event, received = chat(text), b""
            for write in framing(event):
                either_upstream.last.send(write)
                client.file.peek(1)  # so that the next write is a read of its own
            while len(received) < len(event):
                received += next(parts)
            assert received == event
        either_upstream.last.send(framed(chat_end(500)) + framed(b""))
        assert b"".join(parts) == chat_end(500)
    record = caller.record()
    assert (record["outcome"], record["output_tokens"]) == ("ok", 500)
    assert (record["chunks"], record["answer_chars"]) == (len(texts), sum(map(len, texts)))


def test_the_next_caller_on_a_pooled_connection_gets_only_its_own_chunks(caller, upstream):
    upstream.script = lambda served: served.begin()
    with caller.start() as first:
        assert first.status() == 200
        stream(upstream.last, first, "a")
        with caller.start() as second:
            assert second.status() == 200
            stream(upstream.last, second, "bb")
        # A stray chunk would stand before this reply's head.
        assert first.request("/up/x", method="GET").status() == 200
    assert len(upstream.connections) == 1
    assert [record["answer_chars"] for record in caller.records(2)] == [5, 10]


def stream(served, client, text):
    parts = client.body_parts()
    for event in [chat(text)] * 5 + [chat_end(5)]:
        served.send_chunk(event)
        assert next(parts) == event
    served.send_chunk(b"")
    assert list(parts) == []
