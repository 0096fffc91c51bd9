"""The life of one request: send it, forward the reply, and report exactly one ending.

Invariants:
- The request has its upstream connection to itself. That connection returns to the pool only if the request
  was sent whole and the reply ended on the last byte received. Otherwise it is closed.
- The request is sent a second time only if that is safe, and a pooled connection died at once with no reply.
- The client gets the upstream's reply or our own error, never both. A reply that breaks off is cut visibly.
- Every ending goes through `_end`, once. After that nothing refers to the request, so its memory is freed.

On a pooled connection all of this happens in the sockets' callbacks. A task is started only for what has to
wait: opening a connection, or signing.
"""

import asyncio
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from enum import Enum, auto
from time import perf_counter
from typing import Any, Final

from tokentach.config.routes import Route
from tokentach.config.schema import Limits
from tokentach.diagnostics import describe, log
from tokentach.measure.outcome import Cause, Ending
from tokentach.observe.guard import GuardedObservation
from tokentach.relay import failures
from tokentach.relay.aiohttp_internals.heads import HeadReader, MalformedHead, ReplyHead, RequestHead
from tokentach.relay.dialing import request_head
from tokentach.relay.downstream import ClientConnection
from tokentach.relay.failures import Failure
from tokentach.relay.headers import Headers, headers_for_measuring, reply_head, transfer_codings
from tokentach.relay.idle_timer import IdleTimer
from tokentach.relay.pipe import ReplyPipe
from tokentach.relay.pool import ConnectionPool
from tokentach.relay.resending import RESEND_WITHIN_S, may_resend
from tokentach.relay.rewriting import Rewriting
from tokentach.relay.tunnel import Tunnel
from tokentach.relay.upload import Upload
from tokentach.relay.upstream import UpstreamConnection
from tokentach.resources.budget import Budget
from tokentach.resources.loop_lag import LagMonitor

# After a whole answer, only the usage and the end of the body are still to come.
_READ_ON_S: Final = 2
_COMPLETE: Final = Ending(Cause.COMPLETE)


class State(Enum):
    """An exchange moves down this list, and may skip states. Only a resend goes back, to CONNECTING.

    The request's body goes on arriving independently of these, as a reply can begin before it has ended.
    """

    GATHERING = auto()  # the route changes requests, so the whole body is needed first
    REWRITING = auto()
    CONNECTING = auto()
    AWAITING_REPLY = auto()  # the request is being sent, or has been
    FORWARDING = auto()
    READING_ON = auto()  # the client has left a whole answer, and the end of the body is still to come
    ENDED = auto()


@dataclass(frozen=True, slots=True)
class ExchangeDependencies:
    limits: Limits
    pool: ConnectionPool
    resend_budget: Budget
    lag: LagMonitor
    keeps_clients: Callable[[], bool]  # whether a client may send its next request on the same connection
    on_upload_url: Callable[[Route, str], None]
    on_end: Callable[[], None]


class Exchange:
    def __init__(
        self,
        dependencies: ExchangeDependencies,
        client: ClientConnection,
        request: RequestHead,
        route: Route,
        target: str,
        headers: Headers,
        observation: GuardedObservation,
        rewriting: Rewriting | None,
    ) -> None:
        self._state = State.GATHERING
        self._dependencies = dependencies
        self._client = client
        self._request = request
        self._route = route
        self._target = target
        self._headers = headers
        self._observation = observation
        self._rewriting = rewriting
        self._upload = Upload(dependencies.resend_budget)
        self._heads = HeadReader(dependencies.limits)
        self._timer = IdleTimer()
        self._upstream: UpstreamConnection | None = None  # from AWAITING_REPLY on
        self._pipe: ReplyPipe | None = None  # from FORWARDING on
        self._pending: asyncio.Task[None] | asyncio.TimerHandle | None = None  # to cancel at the end
        self._resend_until = 0.0
        self._first_read_at: float | None = None
        self._client_reads = 0

    def start(self, body: bytes) -> None:
        request = self._request
        if request.is_http_1_1 and request.headers.get("expect", "").lower() == "100-continue":
            self._client.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        if self._rewriting:
            self.on_client_data(body, request.body.done)
        else:
            self._send(self._headers, [body], chunked=request.body.length is None)
            self._observation.add_request_bytes(body, request.body.done)

    # Sending the request

    def on_client_data(self, data: bytes, done: bool) -> None:
        self._client_reads += 1
        self._observation.add_request_bytes(data, done)
        if self._state is not State.GATHERING:
            self._upload.add(data, done)
            self.on_upstream_writable()
            return
        assert self._rewriting
        try:
            if not self._rewriting.add(data):
                self._send(self._headers, self._rewriting.parts, chunked=self._request.body.length is None)
            elif done:
                self._enter(State.REWRITING, self._rewrite(self._rewriting))
        except Failure as failure:
            self.fail(failure)

    async def _rewrite(self, rewriting: Rewriting) -> None:
        headers = await rewriting.apply(self._route, self._target, self._headers)
        self._send(headers, rewriting.parts, chunked=False)

    def _send(self, headers: Headers, body: list[bytes], *, chunked: bool) -> None:
        request, route, upload = self._request, self._route, self._upload
        head = request_head(route, request.method, self._target, headers)
        upload.begin(head, body, request.body.done, chunked=chunked)
        # A pooled connection may turn out dead. A new one spares a resend whose copy would be too large.
        may_reuse = not may_resend(route, request.method, self._target) or upload.keep_copy(
            request.body.length
        )
        if may_reuse and (upstream := self._dependencies.pool.take(route)):
            self._resend_until = perf_counter() + RESEND_WITHIN_S
            self._use(upstream)
        else:
            self._dial()

    def _dial(self) -> None:
        async def dial() -> None:
            began = perf_counter()
            upstream, early = await self._dependencies.pool.dial(self._route)
            self._observation.connected(perf_counter() - began)
            self._use(upstream)
            if early:
                self.on_upstream_data(perf_counter(), early)

        self._upstream = None
        self._upload.drop_copy()
        self._enter(State.CONNECTING, dial())
        self.on_upstream_writable()

    def _use(self, upstream: UpstreamConnection) -> None:
        self._state, self._upstream, self._pending = State.AWAITING_REPLY, upstream, None
        upstream.set_receiver(self)
        if self._client.write_blocked:  # by our 100 Continue, and it will not tell us again
            upstream.set_reading(False)
        self.on_upstream_writable()

    def on_upstream_writable(self) -> None:
        upload = self._upload
        if self._upstream:
            upload.write_to(self._upstream)
        # With the body all here, reading goes on, as that is how we learn at once that the client has left.
        self._client.set_reading(upload.done or not upload.is_backed_up)
        if upload.is_sent:
            self._observation.request_sent()
            if self._rewriting:
                self._rewriting.release()

    def _enter(self, state: State, step: Coroutine[Any, Any, None]) -> None:
        """For the states that last as long as a task does."""
        self._state = state
        self._pending = task = asyncio.create_task(step)
        task.add_done_callback(self._after_task)

    def _after_task(self, task: asyncio.Task[None]) -> None:
        if not task.cancelled() and (error := task.exception()):
            if not isinstance(error, Failure):
                log.error("A request failed inside the proxy: %s.", describe(error))
            self.fail(error if isinstance(error, Failure) else failures.internal_error())

    # Forwarding the reply

    def on_upstream_data(self, now: float, data: bytes) -> None:
        """Reads the reply's head. The reads after that go straight to `ReplyPipe.forward`."""
        if self._first_read_at is None:
            self._first_read_at = now
            self._upload.drop_copy()
        try:
            reply = self._heads.read_reply(data, self._request.method)
        except MalformedHead:
            self.fail(failures.bad_reply())
            return
        if reply:
            self._begin_reply(reply, now, self._heads.take_rest())

    def _begin_reply(self, reply: ReplyHead, now: float, data: bytes) -> None:
        request, observation, first_read_at = self._request, self._observation, self._first_read_at or now
        assert self._upstream
        if reply.status == 101 and request.wants_websocket:
            observation.begin_reply(first_read_at, reply.status, reply.headers)
            tunnel = Tunnel(self._client, self._upstream, observation, self._dependencies.on_end)
            self._release()
            tunnel.start(now, reply_head(reply, chunked=False, keep_alive=True), data)
        elif reply.status == 101:
            self.fail(failures.unreachable("bad_response", "the upstream switched protocols unasked"))
        elif not request.is_http_1_1 and transfer_codings(reply.headers):
            self.fail(failures.unreachable("bad_response", "the reply's transfer coding needs HTTP/1.1"))
        else:
            self._state = State.FORWARDING
            pipe = self._pipe = ReplyPipe(
                reply,
                self._client,
                observation,
                self._after_body,
                is_http_1_1=request.is_http_1_1,
                keep_alive=request.keep_alive and self._dependencies.keeps_clients(),
            )
            observation.begin_reply(first_read_at, reply.status, headers_for_measuring(reply.headers))
            if upload_url := reply.headers.get("x-goog-upload-url"):
                self._dependencies.on_upload_url(self._route, upload_url)
            self._upstream.on_data = pipe.forward
            pipe.forward(now, data)

    def on_client_blocked(self, blocked: bool) -> None:
        self._observation.note_client_blocked(perf_counter(), blocked)
        if self._upstream:
            self._upstream.set_reading(not blocked)

    # Ending

    def _after_body(self, reply: ReplyHead) -> None:
        if reply.body.malformed:
            self.fail(failures.broken_reply())
            return
        request, upload, upstream = self._request, self._upload, self._upstream
        assert upstream
        # A server that ignores the body of a GET takes it for a second request, and answers that too.
        body_was_expected = request.body.length == 0 or request.method in ("POST", "PUT", "PATCH")
        sent_whole = upload.is_sent and not upstream.write_blocked and body_was_expected
        self._end(None, reusable=sent_whole and reply.keep_alive and not reply.body.rest)

    def on_upstream_closed(self, error: Exception | None) -> None:
        upload, pipe = self._upload, self._pipe
        if pipe:
            # Closing with an upload unread sends a reset, which then says nothing about the error's body.
            refused_upload = pipe.reply.status >= 400 and not upload.is_sent
            if (error is None or refused_upload) and pipe.end_at_close():
                self._end(None)
            else:
                self.fail(failures.broken_reply())
        elif self._dependencies.lag.earliest_now() < self._resend_until and upload.rewind():
            self._observation.note_resent()
            self._dial()
        else:
            self.fail(failures.disconnection())

    def on_client_gone(self, stopped_reading: bool) -> None:
        if self._state is State.FORWARDING and not stopped_reading and self._observation.answer_is_whole():
            # Nothing more will be billed, and reading to the end keeps the usage and the connection.
            # This needs a timer of its own, because time limits are checked through the client's connection.
            self._state = State.READING_ON
            self._pending = asyncio.get_running_loop().call_later(_READ_ON_S, self._end, None)
            self.on_client_blocked(False)
        else:
            self.fail(failures.departed_client(stopped_reading=stopped_reading))

    def check_time_limits(self, elapsed: float) -> None:
        limits, state, upload, timer = self._dependencies.limits, self._state, self._upload, self._timer
        if self._resend_until and self._dependencies.lag.earliest_now() > self._resend_until:
            self._resend_until = 0
            upload.drop_copy()
        if state is State.REWRITING or state is State.CONNECTING:
            if timer.advance(state, elapsed) >= limits.connect_seconds:
                is_connecting = state is State.CONNECTING
                self.fail(failures.connect_timeout() if is_connecting else failures.credentials_timeout())
        elif self._client.write_blocked:
            timer.advance(None, 0)  # the upstream is not being read; the client's connection has the limit
        elif not (self._request.body.done or upload.is_backed_up):
            if timer.advance(("client", self._client_reads), elapsed) >= limits.client_silence_seconds:
                self.fail(failures.stalled_upload())
        elif self._upstream:
            progress = (self._upstream.last_read_at, upload.parts_written)
            if timer.advance(progress, elapsed) >= limits.upstream_silence_seconds:
                self.fail(failures.silent_upstream(limits.upstream_silence_seconds))

    def fail(self, failure: Failure) -> None:
        self._end(None if self._state is State.READING_ON else failure)

    def _end(self, failure: Failure | None, *, reusable: bool = False) -> None:
        if self._state is State.ENDED:
            return
        client, pipe, upstream, observation = self._client, self._pipe, self._upstream, self._observation
        self._release()
        if upstream and reusable:
            upstream.set_reading(True)
            self._dependencies.pool.give_back(self._route, upstream)
        elif upstream:
            upstream.abort()  # which is what stops the provider generating, and billing
        # The rest of an upload is still shown to measuring, so that the record can name the model.
        if pipe and not failure and not pipe.ends_by_closing:
            client.finish(keep_alive=pipe.keep_alive, on_discarded=observation.add_request_bytes)
        elif pipe and failure and pipe.ends_by_closing:
            client.reset()
        elif pipe or not failure or not failure.status:
            client.hang_up()
        else:
            client.answer(failure, self._request, self._route.name, observation.add_request_bytes)
        ending = failure.as_ending() if failure else _COMPLETE
        self._dependencies.on_end()
        observation.end(upstream.last_read_at if upstream and not failure else perf_counter(), ending)

    def _release(self) -> None:
        self._state = State.ENDED
        if self._pending:
            self._pending.cancel()
        self._upload.release()
        if self._rewriting:
            self._rewriting.release()
        self._pending = self._upstream = self._pipe = None
