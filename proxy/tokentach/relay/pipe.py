"""Forwards the body of a reply.

Every read takes one path: `UpstreamConnection.data_received` timestamps it, and `ReplyPipe.forward` takes its
framing off, writes it to the client and gives it to measuring.

Invariants:
- Each read is written to the client within the callback that received it. No task wakes, and no queue waits.
- The read is given to measuring only after that, with the time at which it arrived.
- While the client takes nothing, the upstream is not read, so at most one read waits in the proxy.
- The end of a body is written only if the upstream wrote it. A cut reply never looks whole.
"""

from collections.abc import Callable

from tokentach.observe.guard import GuardedObservation
from tokentach.relay.aiohttp_internals.heads import ReplyHead
from tokentach.relay.bodies import CloseDelimitedBody, as_chunk
from tokentach.relay.downstream import ClientConnection
from tokentach.relay.headers import reply_head


class ReplyPipe:
    """`on_body_end` is called when the body has ended, or cannot be read further."""

    def __init__(
        self,
        reply: ReplyHead,
        client: ClientConnection,
        observation: GuardedObservation,
        on_body_end: Callable[[ReplyHead], None],
        *,
        is_http_1_1: bool,
        keep_alive: bool,
    ) -> None:
        self.reply = reply
        self.keep_alive = keep_alive
        self._body = reply.body
        self._chunked = reply.body.length is None and is_http_1_1
        self._client = client
        self._observation = observation
        self._on_body_end = on_body_end
        self._unsent_head = reply_head(reply, chunked=self._chunked, keep_alive=keep_alive)

    @property
    def ends_by_closing(self) -> bool:
        """The client can tell the end of this body only by the end of the connection."""
        return self._body.length is None and not self._chunked

    def forward(self, now: float, data: bytes) -> None:
        """The first call also writes the head, in one packet with whatever arrived together with it."""
        body = self._body
        content = body.feed(data)
        self._client.write(self._unsent_head + (as_chunk(content, body.done) if self._chunked else content))
        self._unsent_head = b""
        if content:
            self._observation.add_read(now, content)
        if body.ended:
            self._on_body_end(self.reply)

    def end_at_close(self) -> bool:
        """The upstream has closed in good order. True if that is how this body ends."""
        if not isinstance(self._body, CloseDelimitedBody):
            return False
        if self._chunked:
            self._client.write(as_chunk(b"", last=True))
        return True
