"""Layers the file, the environment and the flags, and remembers where each value came from."""

from collections.abc import Mapping
from enum import IntEnum
from functools import cache
from pathlib import Path
from typing import Any, Final, NamedTuple, get_origin

import msgspec

from tokentach.config.convert import BadSetting, KeyPath
from tokentach.config.schema import Settings
from tokentach.config.yaml_text import parse_yaml
from tokentach.errors import UserError

_PREFIX: Final = "TOKENTACH_"


class Layer(IntEnum):
    FILE = 1
    VARIABLE = 2
    FLAG = 3


class Origin(NamedTuple):
    layer: Layer
    name: str


class Sources:
    """Later layers win, key by key."""

    def __init__(self) -> None:
        self.values: dict[str, Any] = {}
        self._origins: dict[KeyPath, Origin] = {}

    def add_file(self, path: Path) -> None:
        try:
            text = path.read_bytes()
        except OSError as error:
            raise UserError(f"{path}: cannot read the configuration: {error.strerror}") from None
        self.add_text(str(path), text)

    def add_text(self, name: str, text: bytes | str) -> None:
        document = parse_yaml(text, name)
        if document is not None and not isinstance(document, dict):
            raise UserError(f"{name}: expected a mapping of keys to values, such as `routes:`")
        for key, value in (document or {}).items():
            self.add((str(key),), value, Origin(Layer.FILE, name))

    def add_environment(self, environment: Mapping[str, str]) -> None:
        """Others are ignored: Kubernetes sets TOKENTACH_PORT and more for a Service of that name."""
        for path, structured in _variable_paths(Settings):
            variable = _PREFIX + "_".join(path).upper()
            if text := environment.get(variable):
                value = parse_yaml(text, variable) if structured else text.strip()
                self.add(path, value, Origin(Layer.VARIABLE, variable))

    def add(self, path: KeyPath, value: Any, origin: Origin) -> None:
        parent = self.values
        for key in path[:-1]:
            if parent.get(key) is None:
                parent[key] = {}
            if not isinstance(parent[key], dict):
                return  # the earlier layer's mistake, which is reported under its own name
            parent = parent[key]
        self._origins[path] = origin
        if isinstance(value, dict) and len(path) < 4:
            if not isinstance(parent.get(path[-1]), dict):
                parent[path[-1]] = {}
            for key, item in value.items():
                self.add((*path, str(key)), item, origin)
        else:
            parent[path[-1]] = value

    def layer(self, path: KeyPath) -> Layer:
        """The last layer that gave any part of `path`, which some layer must have."""
        return max(origin.layer for known, origin in self._origins.items() if known[: len(path)] == path)

    def explain(self, error: BadSetting) -> UserError:
        known = (error.path[:length] for length in range(len(error.path), 0, -1))
        origin = next((self._origins[path].name for path in known if path in self._origins), "configuration")
        return UserError(f"{origin}: {error}")


@cache
def _variable_paths(shape: type[msgspec.Struct], parent: KeyPath = ()) -> list[tuple[KeyPath, bool]]:
    """Each key that has a variable, and whether that holds YAML rather than a single value."""
    paths = []
    for field in msgspec.structs.fields(shape):
        path = (*parent, field.name)
        is_section = isinstance(field.type, type) and issubclass(field.type, msgspec.Struct)
        paths.append((path, is_section or get_origin(field.type) in (dict, tuple)))
        if is_section:
            paths += _variable_paths(field.type, path)
    return paths
