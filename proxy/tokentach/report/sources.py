"""Lines of UTF-8 from a file or a pipe, whatever compressed or encoded them."""

import codecs
import gzip
import io
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import IO, TYPE_CHECKING, Final

from tokentach.errors import UserError

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

STANDARD_INPUT: Final = "-"

_CHUNK_BYTES: Final = 1 << 20
_LONGEST_LINE: Final = 1 << 20
_GZIP: Final = b"\x1f\x8b"
_OTHER_ARCHIVES: Final = {
    b"PK\x03\x04": ("zip", "unzip -p"),
    b"\x28\xb5\x2f\xfd": ("zstd", "zstd -dc"),
    b"\xfd7zXZ": ("xz", "xz -dc"),
    b"BZh9": ("bzip2", "bzip2 -dc"),
}


class Source:
    """`on_bytes` is told of each read, for a progress bar. `damage` says why reading stopped early."""

    def __init__(self, path: str, on_bytes: Callable[[int], object]) -> None:
        self.name = "standard input" if path == STANDARD_INPUT else path
        self.damage: str | None = None
        self._path = path
        self._on_bytes = on_bytes

    def batches(self) -> Iterator[list[bytes]]:
        try:
            with self._open() as file:
                yield from _lines(_as_utf8(self._chunks(file)))
        except OSError as error:
            raise UserError(f"Cannot read {self.name}: {error.strerror or error}.") from None

    def _open(self) -> AbstractContextManager[IO[bytes]]:
        if self._path == STANDARD_INPUT:
            return nullcontext(sys.stdin.buffer)
        path = Path(self._path)
        if path.is_dir():
            raise UserError(f"{path} is a folder. Name the logs in it, as in: tokentach report {path / '*'}")
        return path.open("rb")

    def _chunks(self, file: IO[bytes]) -> Iterator[bytes]:
        head = file.read(8)
        for signature, (archive, unpack) in _OTHER_ARCHIVES.items():
            if head.startswith(signature):
                raise UserError(
                    f"{self.name} is a {archive} file, and only gzip is read as it is. "
                    f"Unpack it on the way: {unpack} FILE | tokentach report -"
                )
        stream = io.BufferedReader(_Resumed(head, file, self._on_bytes), _CHUNK_BYTES)
        # read1 hands over what has been inflated so far, where read would lose it to a later error.
        read = gzip.GzipFile(fileobj=stream).read1 if head.startswith(_GZIP) else stream.read
        try:
            while chunk := read(_CHUNK_BYTES):
                yield chunk
        except EOFError:
            self.damage = "is a gzip file that was cut short"
        except (gzip.BadGzipFile, zlib.error):
            self.damage = "is a damaged gzip file"


class _Resumed(io.RawIOBase):
    """A stream with its first bytes put back, since a pipe cannot be rewound."""

    def __init__(self, head: bytes, rest: IO[bytes], on_bytes: Callable[[int], object]) -> None:
        self._head, self._rest, self._on_bytes = head, rest, on_bytes

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: "WriteableBuffer") -> int:
        view = memoryview(buffer)
        data, self._head = self._head[: len(view)], self._head[len(view) :]
        data = data or self._rest.read(len(view))
        view[: len(data)] = data
        self._on_bytes(len(data))
        return len(data)


def _wide_encoding(head: bytes) -> str | None:
    """By the byte-order mark or, without one, by the zero bytes that ASCII characters have."""
    if head.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    zeros = [byte == 0 for byte in head[:4]]
    if zeros == [False, True, False, True]:
        return "utf-16-le"
    return "utf-16-be" if zeros == [True, False, True, False] else None


def _as_utf8(chunks: Iterator[bytes]) -> Iterator[bytes]:
    first = next(chunks, b"")
    if not (encoding := _wide_encoding(first)):
        yield first.removeprefix(codecs.BOM_UTF8)
        yield from chunks
        return
    decoder = codecs.getincrementaldecoder(encoding)(errors="replace")
    yield decoder.decode(first).encode()
    for chunk in chunks:
        yield decoder.decode(chunk).encode()


def _lines(chunks: Iterator[bytes]) -> Iterator[list[bytes]]:
    unfinished = b""
    for chunk in chunks:
        data = unfinished + chunk
        # Carriage returns alone end lines only where nothing else does; the last may be half of a CRLF.
        lines = (
            data.split(b"\n")
            if b"\n" in data
            else data.replace(b"\r", b"\n", data.count(b"\r") - 1).split(b"\n")
        )
        # No record is this long, so a line that is loses nothing by being cut.
        unfinished = lines.pop()[:_LONGEST_LINE]
        yield lines
    yield unfinished.splitlines()
