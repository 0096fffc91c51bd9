"""What was read, and what was left out. Its JSON form is the `input` of every command that reads logs."""

from msgspec import Struct


class SkippedLine(Struct):
    source: str
    line: int
    reason: str


class Input(Struct):
    sources: list[str] = []
    records: int = 0
    duplicates: int = 0
    not_generation: int = 0
    skipped_lines: int = 0
    first_skipped: SkippedLine | None = None
    warnings: list[str] = []
