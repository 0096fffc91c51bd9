"""Inflates a copy of a compressed body, in slices, so that no read can blow up in memory or time."""

import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import Final, Protocol

import brotli

from tokentach.wire.decoding import Unreadable

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

SLICE_BYTES: Final = 32 * 1024

# A long stream may inflate past the limit on a body, so the limit grows by this much for each byte read.
# Real text compresses far less; a decompression bomb compresses far more.
_MAX_RATIO: Final = 100
_MEMBER_COST: Final = 8 * 1024  # starting a gzip member or a zstd frame is as much work as inflating this
_MAX_ZSTD_WINDOW_LOG: Final = 23  # 8 MiB, the most that HTTP's zstd coding allows
_MAX_CODINGS: Final = 2

# When it arrived, and its bytes
Read = tuple[float, bytes]


class _Codec(Protocol):
    held_bytes: int  # of its output, which later input may refer to
    has_more: bool  # the last input is not used up

    def inflate(self, data: bytes) -> bytes:
        """About a slice at most. While the codec `has_more`, it is given no data."""


class _Zlib:
    """gzip, and deflate both with the zlib wrapper and, as some servers send it, without."""

    held_bytes = 0  # its window of 32 KiB is among what every request is expected to take

    def __init__(self) -> None:
        self.has_more = False
        self._state: zlib._Decompress | None = None
        self._unused = b""

    def inflate(self, data: bytes) -> bytes:
        state, data = self._state, data or self._unused
        if state is None:
            wrapped = data[0] == 0x1F or data[0] & 0x8F == 0x08
            state = self._state = zlib.decompressobj(zlib.MAX_WBITS | 32 if wrapped else -zlib.MAX_WBITS)
        plain = state.decompress(data, SLICE_BYTES)
        if state.eof:
            self._state, self._unused = None, state.unused_data
            self.has_more = self._unused != b""
        else:
            self._unused = state.unconsumed_tail
            self.has_more = len(plain) == SLICE_BYTES  # nothing else leaves input unused
        return plain


class _Brotli:
    def __init__(self) -> None:
        self.has_more = False
        self._state = brotli.Decompressor()
        self.held_bytes = self._window = self._inflated = 0

    def inflate(self, data: bytes) -> bytes:
        state = self._state
        self._window = self._window or 1 << 17 + (data[0] >> 1 & 7)  # at most: RFC 7932, section 9.1
        plain: bytes = state.process(data, output_buffer_limit=SLICE_BYTES)
        self.has_more = not state.is_finished() and bool(plain or not state.can_accept_more_data())
        self._inflated += len(plain)
        # The decoder runs ahead of what it hands over, as far as its window goes.
        may_be_ahead = len(plain) > SLICE_BYTES // 2
        self.held_bytes = self._window if may_be_ahead or self._inflated > self._window else self._inflated
        return plain


class _Zstd:
    def __init__(self) -> None:
        self.has_more = False
        self._state: zstd.ZstdDecompressor | None = None
        self.held_bytes = self._window = 0

    def inflate(self, data: bytes) -> bytes:
        state = self._state
        if state is None or state.eof:
            data = (state.unused_data if state else b"") + data
            window: dict[int, int] = {zstd.DecompressionParameter.window_log_max: _MAX_ZSTD_WINDOW_LOG}
            state = self._state = zstd.ZstdDecompressor(options=window)
            self.held_bytes, self._window = 0, _zstd_window(data)
        plain = state.decompress(data, SLICE_BYTES)
        self.has_more = bool(state.unused_data) if state.eof else not state.needs_input
        if self.held_bytes < self._window:
            self.held_bytes += len(plain)
        return plain


def _zstd_window(frame: bytes) -> int:
    """RFC 8878, section 3.1.1.1. A frame of a single segment does not state one."""
    if len(frame) < 6 or frame[4] & 0x20:
        return 1 << _MAX_ZSTD_WINDOW_LOG
    return (8 + (frame[5] & 7)) << 7 + (frame[5] >> 3)


_CODECS: Final[dict[str, Callable[[], _Codec]]] = {
    "gzip": _Zlib,
    "x-gzip": _Zlib,
    "deflate": _Zlib,
    "br": _Brotli,
    "zstd": _Zstd,
}


class Inflater:
    def __init__(self, content_encoding: str, max_bytes: int) -> None:
        self._known = True
        self._codecs: list[_Codec] = []
        self._allowance = max_bytes
        if content_encoding:
            names = (name.strip() for name in reversed(content_encoding.lower().split(",")))
            codings = [name for name in names if name not in ("", "identity")]
            self._known = len(codings) <= _MAX_CODINGS and all(name in _CODECS for name in codings)
            self._codecs = [_CODECS[name]() for name in codings] if self._known else []

    @property
    def held_bytes(self) -> int:
        """A few bytes of input can fill a window of 16 MiB."""
        return sum(codec.held_bytes for codec in self._codecs) if self._codecs else 0

    def release(self) -> None:
        self._known, self._codecs = False, []

    def slices(self, reads: Iterable[Read]) -> Iterator[Read]:
        """Nothing is inflated before it is asked for. Raises Unreadable, then or at once."""
        if not self._known:
            raise Unreadable
        # A codec copies what follows each member, so a large input would take quadratic time.
        slices = _cut(reads)
        for codec in self._codecs:
            slices = _cut(self._inflated(codec, slices))
        return slices

    def _inflated(self, codec: _Codec, slices: Iterable[Read]) -> Iterator[Read]:
        earned_per_byte = _MAX_RATIO if codec is self._codecs[0] else 0
        try:
            for at, data in slices:
                plain = codec.inflate(data)
                self._allowance += len(data) * earned_per_byte - len(plain)
                while self._allowance >= 0:
                    yield at, plain
                    if not codec.has_more:
                        break
                    plain = codec.inflate(b"")
                    self._allowance -= max(len(plain), _MEMBER_COST)
                else:
                    raise Unreadable
        except (zlib.error, brotli.error, zstd.ZstdError):
            raise Unreadable from None


def _cut(reads: Iterable[Read]) -> Iterator[Read]:
    """No slice is empty."""
    for read in reads:
        at, data = read
        if len(data) > SLICE_BYTES:
            for start in range(0, len(data), SLICE_BYTES):
                yield at, data[start : start + SLICE_BYTES]
        elif data:
            yield read
