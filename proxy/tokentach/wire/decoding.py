"""Typed JSON decoding in which a field of the wrong type costs only that field."""

import re
import sys
from collections.abc import Callable
from functools import cache
from types import UnionType
from typing import Any, Final, Generic, TypeVar, Union, cast, get_args, get_origin

import msgspec
from msgspec import Raw, Struct

_S = TypeVar("_S", bound=Struct)

# Two bytes of JSON can become a hundred bytes of Python objects, so large payloads are sized up first.
SMALL_PAYLOAD: Final = 256 * 1024
_MAX_OBJECTS: Final = 200_000
_MAX_VALUES: Final = 1_000_000
_MAX_SALVAGED_VALUES: Final = 4096
_MAX_RECODED_BYTES: Final = 4 * 1024 * 1024  # replacing broken characters can take ten times their size

DECODE_ERRORS: Final = (msgspec.DecodeError, UnicodeError, RecursionError)

_ESCAPE: Final = re.compile(
    rb"\\\\|\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}|(\\u[dD][89a-fA-F][0-9a-fA-F]{2})"
)
_SURROGATE: Final = re.compile(rb"\\u[dD][89a-fA-F]")
_NOT_A_NUMBER: Final = re.compile(rb'(?<=":) ?(?:-?Infinity|NaN)(?=[,}])')
_DROPPED: Final = object()


class Unreadable(Exception):
    """Not JSON, or more than can be read without holding up traffic."""

    def __init__(self, *, cut_short: bool = False) -> None:
        self.cut_short = cut_short


def decoder(shape: type[_S], *, has_lists: bool = True) -> Callable[[bytes], _S]:
    """Every field of `shape` needs a default, which stands in for a value that does not fit.

    A shape without lists makes few objects of any payload, which then need not be sized up.
    """
    return _Decoder(shape, SMALL_PAYLOAD if has_lists else sys.maxsize).decode


class _Decoder(Generic[_S]):
    def __init__(self, shape: type[_S], safe_bytes: int) -> None:
        self._safe_bytes = safe_bytes
        self._shape = shape
        self._strict = msgspec.json.Decoder(shape).decode

    def decode(self, payload: bytes) -> _S:
        if len(payload) > self._safe_bytes and (
            payload.count(b"{") > _MAX_OBJECTS or payload.count(b",") > _MAX_VALUES
        ):
            raise Unreadable
        try:
            return self._strict(payload)
        except DECODE_ERRORS:
            pass
        try:
            value = _Salvage().value(self._shape, Raw(repair(payload)))
        except DECODE_ERRORS as error:
            raise Unreadable(cut_short="truncated" in str(error)) from None
        if value is _DROPPED:
            raise Unreadable
        return cast(_S, value)


def repair(payload: bytes) -> bytes:
    """Replaces what lax encoders write and JSON forbids: half a character, NaN and Infinity."""
    if len(payload) <= _MAX_RECODED_BYTES and not payload.isascii():
        payload = payload.decode(errors="replace").encode()
    if _SURROGATE.search(payload):
        if payload.count(b"\\") > _MAX_OBJECTS:
            raise Unreadable
        payload = _ESCAPE.sub(lambda match: rb"\ufffd" if match[1] else match[0], payload)
    return _NOT_A_NUMBER.sub(b"null", payload) if len(payload) <= SMALL_PAYLOAD else payload


@cache
def _strict_decoder(shape: Any) -> Callable[[Raw], Any]:
    return msgspec.json.Decoder(shape).decode


@cache
def _fields_as_raw(shape: type[Struct]) -> tuple[type[Struct], tuple[msgspec.structs.FieldInfo, ...]]:
    fields = msgspec.structs.fields(shape)
    names = {field.name: field.encode_name for field in fields}
    return msgspec.defstruct("RawFields", [(name, Raw, Raw()) for name in names], rename=names), fields


class _Salvage:
    """Decodes one payload part by part, dropping the smallest parts that do not fit."""

    def __init__(self) -> None:
        self._values_left = _MAX_SALVAGED_VALUES

    def value(self, shape: Any, raw: Raw) -> Any:
        self._values_left -= 1
        if self._values_left < 0:
            raise Unreadable
        try:
            return _strict_decoder(shape)(raw)
        except msgspec.ValidationError:
            pass
        opening = bytes(memoryview(raw)[:64]).lstrip()[:1]
        for option in get_args(shape) if get_origin(shape) in (Union, UnionType) else (shape,):
            if opening == b"[" and get_origin(option) is list:
                return self._list(get_args(option)[0], raw)
            if opening == b"{" and isinstance(option, type) and issubclass(option, Struct):
                return self._struct(option, raw)
        return _DROPPED

    def _list(self, shape: Any, raw: Raw) -> list[Any]:
        if bytes(raw).count(b",") > _MAX_OBJECTS:
            raise Unreadable
        values = (self.value(shape, item) for item in _strict_decoder(list[Raw])(raw))
        return [value for value in values if value is not _DROPPED]

    def _struct(self, shape: type[Struct], raw: Raw) -> Struct:
        raw_shape, fields = _fields_as_raw(shape)
        parts = msgspec.structs.astuple(_strict_decoder(raw_shape)(raw))
        values = {
            field.name: self.value(field.type, part)
            for field, part in zip(fields, parts, strict=True)
            if part
        }
        return shape(**{name: value for name, value in values.items() if value is not _DROPPED})


def compact(raw: Raw) -> str:
    """A JSON value as the model would have written it, without a pretty-printer's whitespace."""
    return msgspec.json.format(raw, indent=-1).decode(errors="replace") if raw else ""
