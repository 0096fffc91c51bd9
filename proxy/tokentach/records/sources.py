"""Lines of UTF-8 from a file or a pipe, whatever compressed or encoded them."""

import codecs
import gzip
import io
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import chain, pairwise
from pathlib import Path
from typing import IO, TYPE_CHECKING, Final

from tokentach.errors import UserError
from tokentach.records.log_stores import HEAD_BYTES, is_export, lines_of_export
from tokentach.records.pages import Pages

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

STANDARD_INPUT: Final = "-"

_CHUNK_BYTES: Final = 1 << 18  # a batch then stays in the processor's cache
_LONGEST_LINE: Final = 1 << 20
_GZIP: Final = b"\x1f\x8b"
_OTHER_ARCHIVES: Final = {
    b"PK\x03\x04": ("zip", "unzip -p"),
    b"\x28\xb5\x2f\xfd": ("zstd", "zstd -dc"),
    b"\xfd7zXZ": ("xz", "xz -dc"),
    b"BZh9": ("bzip2", "bzip2 -dc"),
}


@dataclass(frozen=True)
class Span:
    """Whole lines in a plain file, which another process can read for itself."""

    path: Path
    start: int
    size: int

    def batches(self) -> Iterator[list[bytes]]:
        with _explained(str(self.path)), self.path.open("rb") as file:
            file.seek(self.start)
            lengths = (min(_CHUNK_BYTES, self.size - done) for done in range(0, self.size, _CHUNK_BYTES))
            yield from split_lines(map(file.read, lengths))


@contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UserError(f"Cannot read {name}: {error.strerror or error}.") from None


class Source:
    """`on_bytes` is told of each read, for a progress bar. `damage` says why reading stopped early."""

    def __init__(self, path: str, on_bytes: Callable[[int], object], pages: Pages) -> None:
        self.name = "standard input" if path == STANDARD_INPUT else path
        self.damage: str | None = None
        self._path = path
        self._on_bytes = on_bytes
        self._pages = pages

    def batches(self) -> Iterator[list[bytes]]:
        with _explained(self.name), self._open() as file:
            chunks = _as_utf8(self._chunks(file))
            head = b""
            while len(head) < HEAD_BYTES and (chunk := next(chunks, None)) is not None:
                head += chunk
            chunks = chain([head], chunks)
            if is_export(head):
                yield from lines_of_export(chunks, partial(self._pages.add, self.name))
            else:
                yield from split_lines(chunks)

    def spans(self, size: int) -> list[Span]:
        """The source in pieces of about `size` bytes; none if it can only be read from its start."""
        path = Path(self._path)
        with _explained(self.name):
            # /dev/stdin may be a file here and something else in another process.
            if self._path == STANDARD_INPUT or path.parts[1:2] in (("dev",), ("proc",)) or not path.is_file():
                return []
            with path.open("rb") as file:
                head, length = file.read(HEAD_BYTES), path.stat().st_size
                if head.startswith((_GZIP, *_OTHER_ARCHIVES)) or _wide_encoding(head) or is_export(head):
                    return []
                starts = [0]
                while file.seek(starts[-1] + size) < length and file.readline(_LONGEST_LINE).endswith(b"\n"):
                    starts.append(file.tell())
        return [Span(path, start, end - start) for start, end in pairwise([*starts, length]) if end > start]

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


def split_lines(chunks: Iterator[bytes]) -> Iterator[list[bytes]]:
    unfinished = b""
    for chunk in chunks:
        # readlines is ten times as fast as split.
        lines = io.BytesIO(chunk).readlines() or [b""]
        lines[0] = unfinished + lines[0]
        if b"\n" not in chunk:  # then carriage returns alone may be what ends lines
            lines = lines[0].splitlines(keepends=True) or [b""]
        # No record is this long, so a line that is loses nothing by being cut.
        unfinished = b"" if lines[-1].endswith(b"\n") else lines.pop()[:_LONGEST_LINE]
        yield lines
    yield unfinished.splitlines()
