"""The route options that change a request, `aws_sign` and `request_usage`. Both need its whole body."""

from typing import Final, Protocol

from tokentach.config.routes import Route
from tokentach.relay.aiohttp_internals.heads import RequestHead
from tokentach.relay.failures import overload, refusal
from tokentach.relay.headers import Headers, with_length
from tokentach.relay.request_usage import with_usage_requested
from tokentach.resources.budget import Budget, Reservation

_MAX_BYTES: Final = 32 * 1024 * 1024  # above what providers accept
_PART_BYTES: Final = 64 * 1024


class Signer(Protocol):
    def check_allowed(self, route: Route, request: RequestHead, target: str) -> None: ...

    async def sign(self, route: Route, target: str, headers: Headers, body: list[bytes]) -> Headers: ...


class Rewriting:
    """Gathers one request's body, and then changes the request."""

    def __init__(self, budget: Budget, signer: Signer | None, *, ask_for_usage: bool) -> None:
        self.parts: list[bytes] = []
        self._size = 0
        self._reservation = Reservation(budget)
        self._signer = signer
        self._ask_for_usage = ask_for_usage

    def add(self, data: bytes) -> bool:
        """False if the body is too large to gather and may go on unchanged. Raises Failure if it may not."""
        self.parts.append(data)
        self._size += len(data)
        if self._size <= _MAX_BYTES and self._reservation.resize(self._size):
            return True
        if self._signer is None:
            return False
        if self._size > _MAX_BYTES:
            raise refusal(413, "body_too_large", f"a body to be signed can have {_MAX_BYTES} bytes at most")
        raise overload("too many bodies are waiting to be signed")

    async def apply(self, route: Route, target: str, headers: Headers) -> Headers:
        """Returns the headers to send before `parts`."""
        if self._ask_for_usage and (body := with_usage_requested(b"".join(self.parts))):
            self._size = len(body)
            self.parts = [body[start : start + _PART_BYTES] for start in range(0, len(body), _PART_BYTES)]
            # AWS's JavaScript signer sends the old body's hash. The header is optional.
            headers = [header for header in headers if header[0].lower() != b"x-amz-content-sha256"]
        headers = with_length(headers, self._size)
        return await self._signer.sign(route, target, headers, self.parts) if self._signer else headers

    def release(self) -> None:
        self.parts = []
        self._reservation.resize(0)
