"""Reads one reply: inflates it, finds its framing and hands each payload to the dialect."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Final

from tokentach.wire.decoding import Unreadable, decoder
from tokentach.wire.encodings import Inflater, Read
from tokentach.wire.endpoints import Endpoint
from tokentach.wire.facts import Envelope, Facts
from tokentach.wire.framings import Framing, Payload
from tokentach.wire.framings.aws import AwsEventStream
from tokentach.wire.framings.json_array import JsonArray
from tokentach.wire.framings.json_lines import JsonLines
from tokentach.wire.framings.sse import ServerSentEvents
from tokentach.wire.framings.whole import UntilFirstLine, Vectors, WholeBody
from tokentach.wire.pieces import UNREADABLE, Piece

Event = Sequence[Piece]

_BY_CONTENT_TYPE: Final[dict[str, Callable[[int], Framing]]] = {
    "text/event-stream": ServerSentEvents,
    "application/vnd.amazon.eventstream": AwsEventStream,
    "application/x-ndjson": JsonLines,
    "application/ndjson": JsonLines,
    "application/jsonl": JsonLines,
    "application/stream+json": JsonLines,
}
_PADDING: Final = b" \t\r\n\xef\xbb\xbf"  # keep-alive whitespace, and a byte order mark
UNREADABLE_EVENT: Final[Event] = ((UNREADABLE, 0, ""),)
_OPEN_BRACE: Final = ord("{")
_SSE_FIELDS: Final = (b"data:", b"event:", b"id:", b"retry:", b":")
_SSE_FIELD_PREFIXES: Final = frozenset(name[:size] for name in _SSE_FIELDS for size in range(len(name)))
_JSON_OPENING: Final = re.compile(rb"\{|\[\s*(?:[][{]|-?\d\.\d)")
_BINARY: Final = re.compile(rb"[\x00-\x08\x0e-\x1a]")
# What an answer has in any format, and an error does not: a finish reason, a count of tokens, or a vector.
_SIGN_OF_AN_ANSWER: Final = re.compile(
    rb'"(?:finish|stop)_?reason"\s*:\s*"\w'
    rb'|"(?:input|output|prompt|completion|generated|total)_?token(?:s|_?count)"\s*:\s*"?[1-9]'
    rb'|"(?:embedding|vector|value|data)s?"\s*:[\s[]+-?\d[.e]',
    re.IGNORECASE,
)
_SEARCHED_BYTES: Final = 4096  # at each end of a body
_ACCEPTED: Final = 202
PAUSE_AFTER_BYTES: Final = 1024  # a few events

_decode_envelope: Final = decoder(Envelope)


class Reply:
    """What is known of a reply apart from its content, whatever carried it. As made, it is a stream."""

    def __init__(self) -> None:
        self.facts = Facts()
        self.successful = True  # its status was 2xx
        self.stream = True
        self.cut_short = False  # an unstreamed body stops before the end of its JSON
        self.opens_as_text = False  # it is labelled as a stream, but does not begin as one
        self.payloads = 0  # events, or 1 for a whole body


class ReplyReader(Reply):
    """`headers` must find names in lower case."""

    def __init__(self, endpoint: Endpoint, status: int, headers: Mapping[str, str], max_bytes: int) -> None:
        super().__init__()
        self._inflater = Inflater(headers.get("content-encoding", ""), max_bytes)
        self.successful = 200 <= status < 300
        self._status = status
        self._dialect = endpoint.dialect
        self._max_bytes = max_bytes
        self._framing: Framing | None = None
        self._opening = b""  # too few bytes to tell the framing by

        # The status comes first: an error can be labelled as a stream and hold plain JSON.
        content_type = headers.get("content-type", "").partition(";")[0].strip().lower()
        self._labelled = _BY_CONTENT_TYPE.get(content_type) if self.successful else None
        self._holds_vectors = endpoint.operation == "embeddings"
        self._may_be_array = endpoint.streams
        self.stream = self.successful and (self._labelled is not None or endpoint.streams)
        if not self.successful:
            self.facts.fail(headers.get("x-amzn-errortype", "").partition(":")[0])
        elif self._dialect.read_headers:
            self._dialect.read_headers(headers, self.facts)

    @property
    def buffered_bytes(self) -> int:
        return self._inflater.held_bytes + (self._framing.buffered_bytes if self._framing else 0)

    def feed_in_steps(self, reads: Iterable[Read], add: Callable[[float, Event], None]) -> Iterator[int]:
        """Gives `add` each event, with the time of the read that completes it.

        Where the caller may pause, it yields how many bytes it has read since the last time.
        Raises Unreadable when no more can be read.
        """
        work, facts, read_event = 0, self.facts, self._dialect.read_event
        for at, plain in self._inflater.slices(reads):
            for payload in self._framing.feed(plain) if self._framing else self._open(plain):
                self.payloads += 1
                # As `_event` would, without the cost of the call
                if payload and payload[0] == _OPEN_BRACE:
                    try:
                        add(at, read_event(payload, facts))
                    except Unreadable:
                        add(at, UNREADABLE_EVENT)
                else:
                    add(at, self._event(payload))
            work += len(plain)
            if work >= PAUSE_AFTER_BYTES:
                payload = None  # an event can be large, and a pause would keep it
                yield work
                work = 0

    def finish(self) -> list[Event]:
        """The events that the end of the body completes."""
        payloads = self._framing.finish() if self._framing else []
        self.release()
        if not self.stream:
            events = [self._body(body) if body else UNREADABLE_EVENT for body in payloads if body != b""]
            if self._status == _ACCEPTED and not (any(events) or self.facts.has_result_or_error):
                self.facts.is_generation = False  # the caller fetches the answer later
            elif self.successful and not payloads:
                self.cut_short = True  # it held keep-alive blanks at most
            return events
        self.payloads += len(payloads)
        # An unfinished event that cannot be read was cut off; the client never saw it either.
        events = [self._event(payload) for payload in payloads if payload]
        was_skimmed = [UNREADABLE_EVENT] if None in payloads[:-1] else []
        return was_skimmed + [event for event in events if event is not UNREADABLE_EVENT]

    def release(self) -> None:
        self._framing = None
        self._inflater.release()

    def _open(self, plain: bytes) -> list[Payload]:
        """Chooses the framing once there are enough bytes to tell it by, and feeds them to it."""
        if self._labelled is not AwsEventStream:
            plain = (self._opening + plain).lstrip(_PADDING)
            if plain[:8] in _SSE_FIELD_PREFIXES:
                self._opening = plain
                return []
        kind = self._framing_for(plain)
        self._framing = self._adopt(kind)
        if kind is WholeBody and self.successful and self._dialect.opens_json_lines:
            self._framing = UntilFirstLine(self._max_bytes, self._adopt_by_first_line)
        elif kind is WholeBody and self.successful and self._holds_vectors:
            self._framing = Vectors(self._max_bytes)
        return self._framing.feed(plain)

    def _adopt(self, kind: Callable[[int], Framing]) -> Framing:
        self.stream = kind is not WholeBody
        self._framing = kind(self._max_bytes)
        return self._framing

    def _adopt_by_first_line(self, line: bytes) -> Framing:
        """Gateways relabel JSON lines, whose first byte is that of a whole body."""
        opens_json_lines = self._dialect.opens_json_lines
        return self._adopt(JsonLines if opens_json_lines and opens_json_lines(line) else WholeBody)

    def _framing_for(self, opening: bytes) -> Callable[[int], Framing]:
        """Servers mislabel their replies, so the first bytes decide."""
        if not self.successful:
            return WholeBody
        if self._labelled is AwsEventStream:
            return AwsEventStream
        if opening[0] == _OPEN_BRACE:
            return JsonLines if self._labelled is JsonLines else WholeBody
        if opening.startswith(b"[") and self._may_be_array:
            return JsonArray
        if opening.startswith(_SSE_FIELDS):
            return ServerSentEvents
        self.opens_as_text = True
        return self._labelled or WholeBody

    def _event(self, payload: Payload) -> Event:
        if payload is None:
            return UNREADABLE_EVENT
        payload = payload.strip()
        if not payload.startswith(b"{"):
            self.facts.ended |= payload == b"[DONE]" and self._dialect.ends_at_done
            return ()
        try:
            return self._dialect.read_event(payload, self.facts)
        except Unreadable:
            return UNREADABLE_EVENT

    def _body(self, payload: bytes) -> Event:
        self.payloads += 1
        if self.successful and not _JSON_OPENING.match(payload) and not _BINARY.search(payload, 0, 1024):
            if self._status != _ACCEPTED:
                self.facts.fail("not_json")  # as from a gateway's login page or a wrong base path
            return ()
        try:
            if self.successful:
                event = self._dialect.read_body(payload, self.facts)
                understood = event or self.facts.has_result_or_error
                return event if understood or not _looks_like_an_answer(payload) else UNREADABLE_EVENT
            # Gemini wraps the error of a streaming call in an array.
            bare = payload.strip().removeprefix(b"[").removesuffix(b"]")
            self.facts.note_error(_decode_envelope(bare).error)
        except Unreadable as error:
            if self.successful:
                self.cut_short = error.cut_short and payload[0] == _OPEN_BRACE
                return UNREADABLE_EVENT
        return ()


def _looks_like_an_answer(body: bytes) -> bool:
    """Other APIs use the same paths, and some gateways wrap a reply in fields of their own."""
    return any(map(_SIGN_OF_AN_ANSWER.search, (body[:_SEARCHED_BYTES], body[-_SEARCHED_BYTES:])))
