"""The hashes of a fingerprint. A reply, and the request that later repeats it, must give the same ones."""

import os
import re
from contextlib import suppress
from functools import cache
from hashlib import blake2b, sha256
from typing import Final

import msgspec
from msgspec import Raw

from tokentach.wire.decoding import DECODE_ERRORS

KEY_VARIABLE: Final = "TOKENTACH_FINGERPRINT_KEY"

_HASH_BYTES: Final = 6
# Some servers number their tool calls, or name them after the tool. Such an id recurs, and could be guessed.
_PREFIXED_ID: Final = re.compile(r"(?:[a-z]{1,10}[-_]){0,2}+([\w=-]{16,})", re.ASCII)
_WORDS_AND_NUMBERS: Final = re.compile(r"(?:[A-Z]?+[a-z]{2,}+|\d++(?![A-Za-z])|[-_])*+")
_LAYOUT: Final = b" \t\r\n{}"  # what clients trim, or add as they write arguments out again
_MAX_SORTED_BYTES: Final = 64 * 1024

# SDKs built on protobuf send 3 back as 3.0.
_decode_arguments: Final = msgspec.json.Decoder(
    float_hook=lambda text: int(number) if (number := float(text)).is_integer() else number
).decode


@cache
def _keyed() -> "blake2b":
    secret = os.environb.get(KEY_VARIABLE.encode(), b"").strip() or os.urandom(32)
    return blake2b(key=sha256(secret).digest(), digest_size=_HASH_BYTES)


def keyed_hash(data: bytes) -> str:
    """For content. Give it a digest of anything long, as SHA-256 has hardware support and BLAKE2 has none."""
    state = _keyed().copy()
    state.update(data)
    return state.hexdigest()


def id_hash(random_id: str) -> str:
    """Needs no key, and so is the same in every pod."""
    return sha256(random_id.encode(errors="replace")).hexdigest()[: 2 * _HASH_BYTES]


def squeezed(text: str) -> bytes:
    return text.encode(errors="replace").translate(None, _LAYOUT)


def is_random(given_id: str) -> bool:
    match = _PREFIXED_ID.fullmatch(given_id)
    return match is not None and not _WORDS_AND_NUMBERS.fullmatch(match[1])


def issued_hash(given_id: str | None) -> str:
    """Empty unless the id is random. Gemini's signatures come back in the other alphabet of base64."""
    given_id = (given_id or "")[:256].replace("+", "-").replace("/", "_").rstrip("=")
    return id_hash(given_id) if is_random(given_id) else ""


def call_without_id(name: str | None, arguments: Raw) -> str:
    """What stands for a tool call of Gemini or Ollama, however its JSON was escaped and its keys ordered."""
    written = b""
    if 0 < len(arguments) <= _MAX_SORTED_BYTES:
        with suppress(*DECODE_ERRORS):
            written = msgspec.json.encode(_decode_arguments(arguments) or {}, order="sorted")
    return f"{name} {sha256(written or b'{}').hexdigest()}"
