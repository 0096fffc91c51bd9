"""Turns parsed YAML into the typed settings, and names the key of whatever does not fit."""

from contextlib import suppress
from difflib import get_close_matches
from types import NoneType, UnionType
from typing import Annotated, Any, Final, Union, get_args, get_origin

import msgspec

from tokentach.config.schema import FreeText
from tokentach.errors import UserError

KeyPath = tuple[str, ...]

BOOLEANS: Final = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(
    ("false", "no", "off", "0"), False
)
# These come from a word processor or a web page, and are never meant.
_TYPOGRAPHIC: Final = frozenset("\u2018\u2019\u201c\u201d\u00a0\u200b")


class BadSetting(UserError):
    def __init__(self, path: KeyPath, problem: str) -> None:
        super().__init__(f"{'.'.join(path)}: {problem}")
        self.path = path


def convert(value: Any, shape: Any, path: KeyPath = ()) -> Any:
    if get_origin(shape) in (Union, UnionType):
        [shape] = (option for option in get_args(shape) if option is not NoneType)
    if isinstance(shape, type) and issubclass(shape, msgspec.Struct):
        return _struct(_mapping(value, path), shape, path)
    if get_origin(shape) is dict:
        key_shape, item_shape = get_args(shape)
        entries = _mapping(value, path, key_shape).items()
        return {key: convert(item, item_shape, (*path, key)) for key, item in entries}
    if get_origin(shape) is tuple:
        if not isinstance(value, list):
            raise BadSetting(path, f"expected a list, got {_describe(value)}")
        return tuple(convert(item, get_args(shape)[0], path) for item in value)
    return _scalar(value, shape, path)


def _mapping(value: Any, path: KeyPath, key_shape: Any = str) -> dict[str, Any]:
    if value is not None and not isinstance(value, dict):
        found = "a list" if isinstance(value, list) else "a single value"
        example = ', such as {upstream: "https://host"}' if len(path) == 2 and path[0] == "routes" else ""
        raise BadSetting(path, f"expected a mapping of keys to values{example}, got {found}")
    return {_scalar(str(key), key_shape, path): item for key, item in (value or {}).items()}


def _struct(values: dict[str, Any], shape: type[msgspec.Struct], path: KeyPath) -> msgspec.Struct:
    fields = {field.name: field for field in msgspec.structs.fields(shape)}
    for key in values:
        if key not in fields:
            hint = "".join(f" (did you mean {near}?)" for near in get_close_matches(key.lower(), fields, 1))
            raise BadSetting((*path, key), f"unknown key{hint}; expected one of {', '.join(fields)}")
    for name, field in fields.items():
        if field.required and values.get(name) is None:
            raise BadSetting((*path, name), "missing; this key is required")
    given = {key: value for key, value in values.items() if value is not None}
    return shape(**{key: convert(value, fields[key].type, (*path, key)) for key, value in given.items()})


def _scalar(value: Any, shape: Any, path: KeyPath) -> Any:
    expected = "true or false" if shape is bool else "text"
    if get_origin(shape) is Annotated:
        expected = get_args(shape)[1].description
    if isinstance(value, str):
        if shape is str:
            return _plain(value, path)
        if shape == FreeText:
            return _encodable(value, path)
        with suppress(KeyError, ValueError, msgspec.ValidationError):
            if shape is bool:
                return BOOLEANS[value.lower()]
            return msgspec.convert(float(value), shape, strict=False)
    raise BadSetting(path, f"expected {expected}, got {_describe(value)}")


def _plain(text: str, path: KeyPath) -> str:
    if odd := next((char for char in text if char in _TYPOGRAPHIC or not char.isprintable()), None):
        raise BadSetting(path, f"expected plain quotes, spaces and letters, got the character {odd!a}")
    return text


def _encodable(text: str, path: KeyPath) -> str:
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise BadSetting(path, f"expected UTF-8 text, got the character {text[error.start]!a}") from None
    return text


def _describe(value: Any) -> str:
    if isinstance(value, str):
        return repr(value[:40])
    if value is None:
        return "nothing"
    return "a mapping" if isinstance(value, dict) else f"a {type(value).__name__}"
