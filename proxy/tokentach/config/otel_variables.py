"""Reads OpenTelemetry's variables as its specification asks: a wrong value is a warning, and is ignored.

A sidecar that refused to start over one would hold its application's pod in Init.
"""

from collections.abc import Collection, Mapping
from contextlib import suppress
from importlib.metadata import EntryPoint, entry_points
from typing import Final
from urllib.parse import unquote

_LARGEST: Final = 2**31 - 1


class OtelVariables:
    def __init__(self, environment: Mapping[str, str]) -> None:
        self.environment = environment
        self.warnings: list[str] = []

    def warn(self, warning: str) -> None:
        if warning not in self.warnings:
            self.warnings.append(warning)

    def text(self, name: str) -> str:
        return self.environment.get(name, "").strip()

    def first_set(self, *names: str) -> str:
        """The name of the first variable that has a value, or else the last name."""
        return next(filter(self.text, names), names[-1])

    def choice(self, name: str, default: str, *others: str) -> str:
        value, choices = self.text(name).lower(), (default, *others)
        if value and value not in choices:
            self._ignore(name, value, f"one of {', '.join(choices)}", default)
        return value if value in choices else default

    def choices(self, name: str, choices: Collection[str]) -> list[str]:
        """The known words of a comma-separated list."""
        words = [word for part in self.text(name).lower().split(",") if (word := part.strip())]
        for word in words:
            if word not in choices:
                self.warn(
                    f"{name}: {word[:40]!r} is not supported, and is ignored. Known: {', '.join(choices)}."
                )
        return [word for word in words if word in choices]

    def plug_ins(self, name: str, group: str) -> list[EntryPoint]:
        """Those of a comma-separated list that are installed, be it with the SDK or beside it."""
        if not self.text(name):
            return []
        installed = {each.name.lower(): each for each in entry_points(group=f"opentelemetry_{group}")}
        words = self.choices(name, [*sorted(installed), "none"])
        return [installed[word] for word in words if word in installed]

    def plug_in(self, name: str, group: str) -> EntryPoint | None:
        return next(iter(self.plug_ins(name, group)), None)

    def flag(self, name: str) -> bool:
        return self.choice(name, "false", "true") == "true"

    def number(self, name: str, default: float, low: float = 0, high: float = _LARGEST) -> float:
        if value := self.text(name):
            with suppress(ValueError):
                if low <= float(value) <= high:
                    return float(value)
            self._ignore(name, value, f"a number from {low} to {high}", default)
        return default

    def count(self, name: str, default: int = _LARGEST, low: int = 0) -> int:
        return int(self.number(name, default, low))

    def pairs(self, name: str) -> dict[str, str]:
        """`a=1,b=2`, percent-encoded. A warning never quotes these, as they can hold a key."""
        pairs = {}
        for entry in filter(str.strip, self.text(name).split(",")):
            key, equals, value = entry.partition("=")
            if equals and key.strip():
                pairs[unquote(key.strip())] = unquote(value.strip())
            else:
                self.warn(f"An entry of {name} is not name=value, and is left out.")
        return pairs

    def _ignore(self, name: str, value: str, expected: str, default: object) -> None:
        self.warn(f"{name}: expected {expected}, got {value[:40]!r}. Using {default}.")
