"""The life of one request: send it, forward the reply, and report exactly one ending."""

import asyncio
from contextlib import suppress
from time import perf_counter
from typing import TYPE_CHECKING, Final

import aiohttp
from aiohttp import web

from tokentach.config.routes import Route
from tokentach.diagnostics import describe, log
from tokentach.observe.observation import Observation
from tokentach.relay.downstream import AlreadySent, Downstream
from tokentach.relay.failures import Failure, unreachable, upstream_failure
from tokentach.relay.headers import request_headers, wants_websocket
from tokentach.relay.pipe import ReplyPipe
from tokentach.relay.targets import upstream_url
from tokentach.relay.tunnel import run_tunnel
from tokentach.relay.upload import Upload
from tokentach.relay.upstream import Attempt
from tokentach.relay.watchdog import Watchdog

if TYPE_CHECKING:
    from tokentach.relay.relay import Relay

# A connection that was already closed fails within a round trip. A later failure may have been billed.
_RESEND_WITHIN_S: Final = 0.25
# After a whole answer, only the usage and the end of the body are still to come.
_LINGER_S: Final = 2


class Exchange:
    def __init__(
        self,
        relay: "Relay",
        request: web.BaseRequest,
        client: Downstream,
        route: Route,
        target: str,
        observation: Observation,
    ) -> None:
        self._relay = relay
        self._request = request
        self._client = client
        self._route = route
        self._target = target
        self._observation = observation
        self._task = asyncio.current_task()
        self._upload = Upload(request, observation.request_body, relay.limits.client_silence_seconds)
        self._attempt = Attempt()
        self._reply: aiohttp.ClientResponse | None = None
        self._pipe: ReplyPipe | None = None
        self._interruption: Failure | None = None
        self._watchdog = Watchdog(
            relay.limits.upstream_silence_seconds, self._last_progress, self._on_silence
        )

    def interrupt(self, failure: Failure) -> None:
        if self._task and self._interruption is None:
            self._interruption = failure
            self._task.cancel()

    async def run(self) -> web.StreamResponse:
        failure: Failure | None = None
        try:
            await self._relay_reply()
        except Failure as error:
            failure = error
        except asyncio.CancelledError:
            # Unless we interrupted it, this is aiohttp cancelling the handler of a client that has left.
            if self._task:
                self._task.uncancel()
            failure = self._interruption or await self._after_client_left()
        except Exception as error:
            log.error("A request failed inside the proxy: %s.", describe(error))
            failure = unreachable("internal", "the proxy failed to relay the request")
        return self._end(failure)

    async def _relay_reply(self) -> None:
        request = self._request
        if request.headers.get("Expect", "").lower() == "100-continue":
            self._client.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        reply = await self._send()
        attempt = self._attempt
        if reply.status == 101 and not wants_websocket(request):
            reply.close()
            raise unreachable("bad_response", "the upstream switched protocols unasked")
        self._reply = reply
        self._upload.reply_began(self.interrupt)
        self._observation.begin_reply(attempt.first_read_at or perf_counter(), reply.status, reply.headers)
        if reply.status == 101:
            self._watchdog.stop()  # a WebSocket may idle for as long as its two ends like
            await run_tunnel(attempt, reply, self._client)
            return
        keep_alive = request.keep_alive and not self._relay.closing
        self._pipe = ReplyPipe(
            attempt, reply, request, self._client, self._observation.add_read, keep_alive=keep_alive
        )
        self._pipe.start()
        await self._pipe.finished.wait()
        if not self._pipe.whole:
            raise Failure("truncated", 502, "disconnected", "the upstream's reply broke off")

    async def _send(self) -> aiohttp.ClientResponse:
        route, method = self._route, self._request.method
        url, headers = upstream_url(route, self._target), request_headers(self._request)
        if signer := self._relay.signer_for(route):
            signer.check_allowed(route, method, self._target)
            await signer.sign(route, url, headers, await self._upload.read_whole(signer.MAX_BODY_BYTES))
        resent = False
        while True:
            try:
                body = self._upload.body()
                return await self._relay.upstreams.send(
                    self._attempt, route, method, url, headers, body, new_connection=resent
                )
            except (aiohttp.ClientError, OSError) as error:
                if not self._may_resend():
                    await self._upload.absorb()
                    raise self._upload.failure or upstream_failure(error) from None
            finally:
                self._observation.connected(self._attempt.connect_seconds, resent=resent)
            self._attempt, resent = Attempt(), True

    def _may_resend(self) -> bool:
        attempt = self._attempt
        return (
            self._route.settings.resend
            and attempt.connected_at is not None
            and attempt.connect_seconds is None
            and attempt.first_read_at is None
            and perf_counter() - attempt.connected_at < _RESEND_WITHIN_S
            and self._upload.can_repeat
        )

    async def _after_client_left(self) -> Failure | None:
        if self._reply and self._reply.status == 101:
            return None
        if self._client.stopped_reading:
            return Failure("client_closed", 0, "client_not_reading", "")
        if self._pipe is None or not (self._pipe.whole or self._observation.answer_is_whole()):
            return Failure("client_closed", 0, "", "")
        # Nothing more will be billed, and reading to the end keeps the usage and the connection.
        with suppress(TimeoutError, asyncio.CancelledError):
            async with asyncio.timeout(_LINGER_S):
                await self._pipe.finished.wait()
        return None

    def _end(self, failure: Failure | None) -> web.StreamResponse:
        self._watchdog.stop()
        self._task = self._upload.on_failure = None  # without cycles, its memory is freed at once
        pipe, reply = self._pipe, self._reply
        slow_client = pipe is not None and pipe.client_was_slow
        whole = pipe is not None and pipe.whole
        if pipe:
            pipe.stop()
        if reply and not whole:
            reply.close()  # which is what stops the provider generating, and billing
        if failure is None:
            ended_at = self._attempt.last_read_at if pipe else perf_counter()
            self._observation.end(ended_at, "ok", slow_client=slow_client)
            return AlreadySent(keep_alive=whole and pipe is not None and pipe.keep_alive)
        self._observation.end(
            perf_counter(),
            failure.outcome,
            error_type=failure.error_type or None,
            own_status=failure.status or None,
            slow_client=slow_client,
        )
        if reply or not failure.status:
            self._client.force_close()
            return AlreadySent(keep_alive=False)
        return failure.response(self._route.name)

    def _last_progress(self) -> float:
        held_up = self._pipe.last_progress() if self._pipe else 0
        return max(
            self._attempt.last_read_at, self._attempt.connected_at or 0, self._upload.last_progress(), held_up
        )

    def _on_silence(self) -> None:
        seconds = self._relay.limits.upstream_silence_seconds
        self.interrupt(
            Failure(
                "timeout", 504, "upstream_silent", f"timed out: the upstream was silent for {seconds:g} s"
            )
        )
