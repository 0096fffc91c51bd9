"""A request's body on its way from the client to the upstream."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from time import perf_counter
from typing import Final

from aiohttp import web

from tokentach.observe.budget import HeldBody
from tokentach.relay.failures import Failure, refusal

_SMALL_BYTES: Final = 64 * 1024
_ABSORB_S: Final = 0.05


class Upload:
    def __init__(self, request: web.BaseRequest, held: HeldBody, patience: float) -> None:
        self.failure: Failure | None = None
        self.on_failure: Callable[[Failure], None] | None = None
        self._content = request.content
        self._length = request.content_length
        self._exists = request.body_exists
        self._held = held
        self._patience = patience
        self._whole: bytes | None = None
        self._started = False
        self._awaiting_client = False
        self._progress_at = 0.0
        held.expect(self._length or 0)
        held.complete = not self._exists

    @property
    def can_repeat(self) -> bool:
        return self.failure is None and (
            self._whole is not None or not self._started or self._held.chunks is not None
        )

    def last_progress(self) -> float:
        """Waiting for the client is no silence of the upstream's."""
        return perf_counter() if self._awaiting_client else self._progress_at

    def body(self) -> bytes | AsyncIterator[bytes] | None:
        """The body from its start, for one attempt."""
        if not self._exists:
            return None
        if not self._started and self._content.is_eof() and 0 < (self._length or 0) <= _SMALL_BYTES:
            # It is all here, and can leave in one packet with the head.
            self._whole = self._keep(self._content.read_nowait())
        return self._whole if self._whole is not None else self._stream(list(self._held.chunks or ()))

    async def read_whole(self, max_bytes: int) -> bytes:
        chunks, size = [], 0
        while chunk := await self._next_chunk():
            chunks.append(chunk)
            size += len(chunk)
            if size > max_bytes:
                raise refusal(
                    413, "body_too_large", f"a body to be signed can have {max_bytes} bytes at most"
                )
        self._whole = b"".join(chunks)
        return self._whole

    async def absorb(self) -> None:
        """Reads on for a moment after a failure, so that the record can still name the model."""
        with suppress(TimeoutError, Failure):
            async with asyncio.timeout(_ABSORB_S):
                while (
                    self._held.chunks is not None and not self._awaiting_client and await self._next_chunk()
                ):
                    pass

    def reply_began(self, on_failure: Callable[[Failure], None]) -> None:
        """The body will not be sent again, and aiohttp no longer reports a failure in the rest of it."""
        self._whole, self.on_failure = None, on_failure

    async def _stream(self, sent_before: list[bytes]) -> AsyncIterator[bytes]:
        while sent_before:
            yield sent_before.pop(0)
        while chunk := await self._next_chunk():
            yield chunk

    async def _next_chunk(self) -> bytes:
        self._awaiting_client = True
        try:
            async with asyncio.timeout(self._patience):
                return self._keep(await self._content.readany())
        except TimeoutError:
            self.failure = Failure(
                "client_closed", 408, "client_not_sending", "the request's body stopped coming"
            )
            raise self.failure from None
        except ConnectionError:
            raise  # the client has left, which the exchange learns by being cancelled
        except Exception:
            self.failure = refusal(400, "bad_request", "the request's body is not valid HTTP")
            raise self.failure from None
        finally:
            if self.failure and self.on_failure:
                self.on_failure(self.failure)
            self._awaiting_client = False
            self._progress_at = perf_counter()

    def _keep(self, chunk: bytes) -> bytes:
        self._started = True
        self._held.add(chunk)
        self._held.complete = self._content.at_eof()
        return chunk
