"""The life of one request: send it, forward the reply, and report exactly one ending.

Invariants:
- The request has its upstream connection to itself. That connection returns to the pool only if the request
  was sent whole and the reply ended on the last byte received. Otherwise it is closed.
- The request is sent a second time only if a pooled connection died at once, with no byte of reply.
- The client gets the upstream's reply or our own error, never both. A reply that breaks off is cut visibly.
- Every ending goes through `_end`, once. After that nothing refers to the request, so its memory is freed.

On a pooled connection all of this happens in the sockets' callbacks. A task is started only for what has to
wait: opening a connection, or signing.
"""

import asyncio
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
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
from tokentach.relay.rewriting import Rewriting
from tokentach.relay.tunnel import Tunnel
from tokentach.relay.upload import Upload
from tokentach.relay.upstream import UpstreamConnection
from tokentach.resources.budget import Budget
from tokentach.resources.loop_lag import LagMonitor

# A connection that was already closed fails within a round trip. A later failure may have been billed.
_RESEND_WITHIN_S: Final = 0.25
# After a whole answer, only the usage and the end of the body are still to come.
_READ_ON_S: Final = 2
_COMPLETE: Final = Ending(Cause.COMPLETE)


@dataclass(frozen=True, slots=True)
class Shared:
    """What every exchange uses."""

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
        shared: Shared,
        client: ClientConnection,
        request: RequestHead,
        route: Route,
        target: str,
        headers: Headers,
        observation: GuardedObservation,
    ) -> None:
        self._shared = shared
        self._client = client
        self._request = request
        self._route = route
        self._target = target
        self._headers = headers
        self._observation = observation
        self._rewriting: Rewriting | None = None
        self._upload: Upload | None = None
        self._upstream: UpstreamConnection | None = None
        self._heads = HeadReader(shared.limits)
        self._pipe: ReplyPipe | None = None
        self._task: asyncio.Task[None] | None = None
        self._task_timeout = failures.connect_timeout
        self._resend_until = 0.0
        self._first_read_at: float | None = None
        self._client_reads = 0
        self._reading_on: asyncio.TimerHandle | None = None  # set once the client has left a whole answer
        self._ended = False
        self._timer = IdleTimer()

    def start(self, body: bytes, rewriting: Rewriting | None) -> None:
        request = self._request
        if request.is_http_1_1 and request.headers.get("expect", "").lower() == "100-continue":
            self._client.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        if rewriting:
            self._rewriting = rewriting
            self.on_client_data(body, request.body.done)
        else:
            self._send(self._headers, [body], chunked=request.body.length is None)
            self._observation.add_request_bytes(body, request.body.done)

    # Sending the request

    def on_client_data(self, data: bytes, done: bool) -> None:
        self._client_reads += 1
        self._observation.add_request_bytes(data, done)
        if self._upload:
            self._upload.add(data, done)
            self.on_upstream_writable()
        elif rewriting := self._rewriting:
            try:
                if not rewriting.add(data):
                    self._send(self._headers, rewriting.parts, chunked=self._request.body.length is None)
                elif done:
                    self._wait_for(self._rewrite(rewriting), failures.credentials_timeout)
            except Failure as failure:
                self.fail(failure)

    async def _rewrite(self, rewriting: Rewriting) -> None:
        headers = await rewriting.apply(self._route, self._target, self._headers)
        self._task = None
        self._send(headers, rewriting.parts, chunked=False)

    def _send(self, headers: Headers, body: list[bytes], *, chunked: bool) -> None:
        shared, request, route = self._shared, self._request, self._route
        head = request_head(route, request.method, self._target, headers)
        upload = self._upload = Upload(head, body, request.body.done, chunked=chunked)
        # A pooled connection may turn out dead, so a body that could not be sent again gets a new one.
        may_reuse = not route.settings.resend or upload.keep_copy(request.body.length, shared.resend_budget)
        if may_reuse and (upstream := shared.pool.take(route)):
            self._resend_until = perf_counter() + _RESEND_WITHIN_S
            self._use(upstream)
        else:
            self._dial(upload, resent=False)

    def _dial(self, upload: Upload, *, resent: bool) -> None:
        async def dial() -> None:
            began = perf_counter()
            upstream, early = await self._shared.pool.dial(self._route)
            self._task = None
            self._observation.connected(perf_counter() - began)
            self._use(upstream)
            if early:
                self.on_upstream_data(perf_counter(), early)

        upload.drop_copy()
        if resent:
            self._observation.note_resent()
        self._wait_for(dial(), failures.connect_timeout)
        self.on_upstream_writable()

    def _use(self, upstream: UpstreamConnection) -> None:
        self._upstream = upstream
        upstream.set_receiver(self)
        if self._client.write_blocked:  # by our 100 Continue, and it will not tell us again
            upstream.set_reading(False)
        self.on_upstream_writable()

    def on_upstream_writable(self) -> None:
        if upload := self._upload:
            if self._upstream:
                upload.write_to(self._upstream)
            # With the body all here, reading goes on, as that is how we learn that the client has left.
            self._client.set_reading(upload.done or not upload.is_backed_up)
            if upload.is_sent and self._upstream:
                self._observation.request_sent()
                if self._rewriting:
                    self._rewriting.release()

    def _wait_for(self, step: Coroutine[Any, Any, None], on_timeout: Callable[[], Failure]) -> None:
        self._task, self._task_timeout = asyncio.create_task(step), on_timeout
        self._task.add_done_callback(self._after_task)

    def _after_task(self, task: asyncio.Task[None]) -> None:
        if not task.cancelled() and (error := task.exception()):
            if not isinstance(error, Failure):
                log.error("A request failed inside the proxy: %s.", describe(error))
            self.fail(error if isinstance(error, Failure) else failures.internal_error())

    # Forwarding the reply

    def on_upstream_data(self, now: float, data: bytes) -> None:
        if self._first_read_at is None:
            self._first_read_at = now
            if self._upload:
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
        if reply.status == 101 and request.wants_websocket and self._upstream:
            observation.begin_reply(first_read_at, reply.status, reply.headers)
            tunnel = Tunnel(self._client, self._upstream, observation, self._shared.on_end)
            self._release()
            tunnel.start(now, reply_head(reply, chunked=False, keep_alive=True), data)
        elif reply.status == 101:
            self.fail(failures.unreachable("bad_response", "the upstream switched protocols unasked"))
        elif not request.is_http_1_1 and transfer_codings(reply.headers):
            self.fail(failures.unreachable("bad_response", "the reply's transfer coding needs HTTP/1.1"))
        else:
            assert self._upstream
            pipe = self._pipe = ReplyPipe(
                reply,
                self._client,
                observation,
                self._after_body,
                is_http_1_1=request.is_http_1_1,
                keep_alive=request.keep_alive and self._shared.keeps_clients(),
            )
            observation.begin_reply(first_read_at, reply.status, headers_for_measuring(reply.headers))
            if upload_url := reply.headers.get("x-goog-upload-url"):
                self._shared.on_upload_url(self._route, upload_url)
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
        assert upload and upstream
        # A server that ignores the body of a GET takes it for a second request, and answers that too.
        body_was_expected = request.body.length == 0 or request.method in ("POST", "PUT", "PATCH")
        sent_whole = upload.is_sent and not upstream.write_blocked and body_was_expected
        self._end(None, reusable=sent_whole and reply.keep_alive and not reply.body.rest)

    def on_upstream_closed(self, error: Exception | None) -> None:
        upload, pipe = self._upload, self._pipe
        assert upload
        if pipe:
            # Closing with an upload unread sends a reset, which then says nothing about the error's body.
            refused_upload = pipe.reply.status >= 400 and not upload.is_sent
            if (error is None or refused_upload) and pipe.end_at_close():
                self._end(None)
            else:
                self.fail(failures.broken_reply())
        elif self._shared.lag.earliest_now() < self._resend_until and upload.rewind():
            self._upstream = None
            self._dial(upload, resent=True)
        else:
            self.fail(failures.disconnection())

    def on_client_gone(self, stopped_reading: bool) -> None:
        if stopped_reading or self._pipe is None or not self._observation.answer_is_whole():
            self.fail(failures.departed_client(stopped_reading=stopped_reading))
        else:
            # Nothing more will be billed, and reading to the end keeps the usage and the connection.
            # This needs a timer of its own, because time limits are checked through the client's connection.
            self._reading_on = asyncio.get_running_loop().call_later(_READ_ON_S, self._end, None)
            self.on_client_blocked(False)

    def check_time_limits(self, elapsed: float) -> None:
        limits, upload, timer = self._shared.limits, self._upload, self._timer
        if upload and self._resend_until and self._shared.lag.earliest_now() > self._resend_until:
            self._resend_until = 0
            upload.drop_copy()
        if self._task:
            if timer.advance(id(self._task), elapsed) >= limits.connect_seconds:
                self.fail(self._task_timeout())
        elif self._client.write_blocked:
            timer.advance(None, 0)  # the upstream is not being read; the client's connection has the limit
        elif not self._request.body.done and not (upload and upload.is_backed_up):
            if timer.advance(("client", self._client_reads), elapsed) >= limits.client_silence_seconds:
                self.fail(failures.stalled_upload())
        elif upload and self._upstream:
            progress = (self._upstream.last_read_at, upload.parts_written)
            if timer.advance(progress, elapsed) >= limits.upstream_silence_seconds:
                self.fail(failures.silent_upstream(limits.upstream_silence_seconds))

    def fail(self, failure: Failure) -> None:
        self._end(None if self._reading_on else failure)

    def _end(self, failure: Failure | None, *, reusable: bool = False) -> None:
        if self._ended:
            return
        client, pipe, upstream, observation = self._client, self._pipe, self._upstream, self._observation
        self._release()
        if upstream and reusable:
            upstream.set_reading(True)
            self._shared.pool.give_back(self._route, upstream)
        elif upstream:
            upstream.abort()  # which is what stops the provider generating, and billing
        # The rest of an upload is still shown to measuring, so that the record can name the model.
        if pipe and not failure and not pipe.ends_by_closing:
            client.finish(keep_alive=pipe.keep_alive, on_discarded=observation.add_request_bytes)
        elif pipe or not failure or not failure.status:
            client.hang_up()
        else:
            client.answer(failure, self._request, self._route.name, observation.add_request_bytes)
        ending = failure.as_ending() if failure else _COMPLETE
        self._shared.on_end()
        observation.end(upstream.last_read_at if upstream and not failure else perf_counter(), ending)

    def _release(self) -> None:
        self._ended = True
        if self._task:
            self._task.cancel()
        if self._reading_on:
            self._reading_on.cancel()
        if self._upload:
            self._upload.drop_copy()
        if self._rewriting:
            self._rewriting.release()
        self._task = self._upload = self._rewriting = self._upstream = self._pipe = None
