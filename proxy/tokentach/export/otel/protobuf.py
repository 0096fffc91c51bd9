"""Writes the few kinds of protobuf field that OTLP uses, and the messages that its three signals share.

A message is its fields joined, so parts that repeat are encoded once and reused. Generated classes build
objects for every attribute, which takes several times as long. The field numbers are those of
opentelemetry-proto, and the tests read everything back with its generated classes.
"""

from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from operator import call
from struct import Struct
from typing import Any, Final

from tokentach import __version__

Attributes = Mapping[str, Any]

_VARINT, _FIXED64, _LENGTH_DELIMITED, _FIXED32 = 0, 1, 2, 5
_UINT64: Final = 2**64 - 1  # a negative number is sent as its two's complement

# Each takes a field's tag and then its value. OTLP's field numbers are below 16, so a tag is one byte.
_pack_double: Final = Struct("<Bd").pack
_pack_fixed64: Final = Struct("<BQ").pack
_pack_fixed32: Final = Struct("<BI").pack
_pack_two_bytes: Final = Struct("BB").pack


def varint(value: int) -> bytes:
    if value < 0x4000:
        return _pack_two_bytes(value & 0x7F | 0x80, value >> 7) if value > 0x7F else value.to_bytes()
    encoded = bytearray()
    while value > 0x7F:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    encoded.append(value)
    return bytes(encoded)


def integer(field: int, value: int) -> bytes:
    return (field << 3 | _VARINT).to_bytes() + varint(value & _UINT64)


def signed(field: int, value: int) -> bytes:
    """An `sint32`, which is zigzag-encoded."""
    return integer(field, value << 1 ^ value >> 31)


def fixed32(field: int, value: int) -> bytes:
    return _pack_fixed32(field << 3 | _FIXED32, value)


def fixed64(field: int, value: int) -> bytes:
    return _pack_fixed64(field << 3 | _FIXED64, value)


def double(field: int, value: float) -> bytes:
    return _pack_double(field << 3 | _FIXED64, value)


def nested(field: int, content: bytes) -> bytes:
    """A message, a packed list or raw bytes."""
    return _opening(field, len(content)) + content


def _opening(field: int, length: int) -> bytes:
    """What precedes a nested field's content."""
    tag = field << 3 | _LENGTH_DELIMITED
    return _pack_two_bytes(tag, length) if length < 0x80 else tag.to_bytes() + varint(length)


def string(field: int, value: str) -> bytes:
    return nested(field, value.encode(errors="replace"))


def attributes(field: int, values: Attributes) -> bytes:
    """A repeated `KeyValue`. The same keys come again and again, so the encoders for them are kept."""
    encoders = _encoders(field, tuple(values), tuple(map(type, values.values())))
    return b"".join(map(call, encoders, values.values()))


@lru_cache(maxsize=128)
def _encoders(field: int, keys: tuple[str, ...], types: tuple[type, ...]) -> list[Callable[[Any], bytes]]:
    return [_encoder(field, key, value_type) for key, value_type in zip(keys, types, strict=True)]


@lru_cache(maxsize=512)
def _encoder(field: int, key: str, value_type: type) -> Callable[[Any], bytes]:
    """All that precedes a value depends only on its length, and is encoded once for each length."""

    def encode_whole(value: Any) -> bytes:
        return nested(field, string(1, key) + nested(2, _any_value(value)))

    prefixes: dict[int, bytes] = {}

    def encode_scalar(value: int | str) -> bytes:
        content = value.encode(errors="replace") if isinstance(value, str) else varint(value & _UINT64)
        if len(content) not in prefixes:
            whole = encode_whole(value)
            prefixes[len(content)] = whole[: len(whole) - len(content)]
        return prefixes[len(content)] + content

    if value_type is float:
        prefix = encode_whole(0.0)[:-8]
        return partial(Struct(f"<{len(prefix)}sd").pack, prefix)
    if value_type in (int, str, bool):
        return lru_cache(maxsize=4)(encode_scalar)  # most attributes repeat a few values
    encode_array = lru_cache(maxsize=4)(encode_whole)
    return lambda items: encode_array(tuple(items))


def _any_value(value: Any) -> bytes:
    if isinstance(value, str):
        return string(1, value)
    if isinstance(value, bool):
        return integer(2, value)
    if isinstance(value, int):
        return integer(3, value)
    if isinstance(value, float):
        return double(4, value)
    return nested(5, b"".join(nested(1, _any_value(item)) for item in value))


class Envelope:
    """Wraps spans, log records or metrics in an export request. The three have the same field numbers."""

    def __init__(self, resource: Attributes, scope: str = "tokentach", version: str = __version__) -> None:
        self._resource = nested(1, attributes(1, resource))
        self._scope = nested(1, string(1, scope) + string(2, version))

    def wrap(self, items: list[bytes]) -> bytes:
        """The items are copied once, and not for each level: streams wait while a large request is built."""
        scoped = [self._scope]
        for item in items:
            scoped += (_opening(2, len(item)), item)
        scoped_length = sum(map(len, scoped))
        before = self._resource + _opening(2, scoped_length)
        return b"".join([_opening(1, len(before) + scoped_length), before, *scoped])


def rejected_count(response: bytes) -> int:
    """How many items an export response's `partial_success` turns down: field 1 of its field 1."""
    if response[:1] != b"\x0a":
        return 0
    length, start = _read_varint(response, 1)
    return _read_varint(response, start + 1)[0] if length and response[start : start + 1] == b"\x08" else 0


def _read_varint(data: bytes, start: int) -> tuple[int, int]:
    """The value, and the position after it."""
    value = 0
    for number, byte in enumerate(data[start : start + 10]):
        value |= (byte & 0x7F) << 7 * number
        if byte < 0x80:
            return value, start + number + 1
    return 0, len(data)
