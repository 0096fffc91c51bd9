"""A progress bar for reading logs."""

import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Final

from rich.console import Console
from rich.progress import BarColumn, DownloadColumn, Progress, TimeRemainingColumn

from tokentach.records.reading import Log, read_logs
from tokentach.records.sources import STANDARD_INPUT

_SECONDS_BEFORE_PROGRESS: Final = 0.5


def read_with_progress(paths: Sequence[str]) -> Log:
    """The bar goes to standard error, if that is a terminal and the wait is long enough to notice."""
    if not sys.stderr.isatty():
        return read_logs(paths)
    sizes_known = all(path != STANDARD_INPUT and Path(path).is_file() for path in paths)
    columns = ("Reading", BarColumn(), DownloadColumn(), TimeRemainingColumn())
    progress = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
    task = progress.add_task(
        "", total=sum(Path(path).stat().st_size for path in paths) if sizes_known else None
    )
    show_at = time.monotonic() + _SECONDS_BEFORE_PROGRESS

    def advance(count: int) -> None:
        progress.advance(task, count)
        if not progress.live.is_started and time.monotonic() >= show_at:
            progress.start()

    try:
        return read_logs(paths, advance)
    finally:
        if progress.live.is_started:
            progress.stop()
