"""Messages for the operator, on standard error. They never block, flood, or quote traffic."""

import logging
import sys
import time
import traceback
from functools import cache
from pathlib import Path
from typing import Final

from tokentach.line_writer import LineWriter

log: Final = logging.getLogger("tokentach")

_REPEAT_AFTER_S: Final = 60


class DiagnosticsHandler(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.writer = LineWriter(sys.stderr.fileno() if sys.stderr else -1, lambda lines: None)
        self._last_said: dict[tuple[str, int], float] = {}

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.WARNING:
            place, now = (record.pathname, record.lineno), time.monotonic()
            if now - self._last_said.get(place, -_REPEAT_AFTER_S) < _REPEAT_AFTER_S:
                return
            self._last_said[place] = now
        self.writer.write(record.getMessage().encode(errors="replace"))


def start_diagnostics() -> DiagnosticsHandler:
    handler = DiagnosticsHandler()
    # Other libraries' messages can quote URLs and headers.
    logging.getLogger().addHandler(logging.NullHandler())
    logging.captureWarnings(True)
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    return handler


@cache
def log_once(message: str) -> None:
    log.info("%s", message)


def describe(error: BaseException) -> str:
    """An error's type and place. Its text is left out, as that can hold a prompt, a URL or a key."""
    frames = traceback.extract_tb(error.__traceback__)
    place = f" at {Path(frames[-1].filename).name}:{frames[-1].lineno}" if frames else ""
    return type(error).__name__ + place
