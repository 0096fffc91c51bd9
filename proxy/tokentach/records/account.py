"""What was read, and what was left out. Its JSON form is the `input` of every command that reads logs."""

from msgspec import Struct


class SkippedLine(Struct):
    source: str
    line: int
    reason: str


class Sample(Struct):
    """The log had more requests than --max-records."""

    requests: int
    kept: int
    load_bin_s: int
    conversation_share: float | None = None  # of the requests, for a command that reads conversations


class Input(Struct):
    sources: list[str] = []
    records: int = 0
    duplicates: int = 0
    not_generation: int = 0
    skipped_lines: int = 0
    first_skipped: SkippedLine | None = None
    warnings: list[str] = []
    caveats: list[str] = []  # those of the warnings that belong beside every result
    sample: Sample | None = None

    def add_caveat(self, text: str) -> None:
        self.warnings.append(text)
        self.caveats.append(text)
