"""The commands' way in: it reads files or ClickHouse, and shows progress meanwhile."""

import sys
import time
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Final

from rich.console import Console
from rich.progress import BarColumn, DownloadColumn, Progress, TimeRemainingColumn

from tokentach.errors import UserError
from tokentach.records.clickhouse.address import Address
from tokentach.records.log import Log
from tokentach.records.reading import read_logs
from tokentach.records.selection import Selection
from tokentach.records.sources import STANDARD_INPUT

_SECONDS_BEFORE_PROGRESS: Final = 0.5


def read_with_progress(
    paths: Sequence[str] | Address, selection: Selection, *, conversations: bool = False
) -> Log:
    """The bar goes to standard error, if that is a terminal and the wait is long enough to notice."""
    if isinstance(paths, Address):
        return _read_database(paths, selection, conversations)
    if not sys.stderr.isatty():
        return read_logs(paths, selection, conversations=conversations)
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
        return read_logs(paths, selection, advance, conversations=conversations)
    finally:
        if progress.live.is_started:
            progress.stop()


def _read_database(address: Address, selection: Selection, conversations: bool) -> Log:
    try:
        from tokentach.records.clickhouse.reading import read_table
    except ModuleNotFoundError:
        raise UserError("--clickhouse needs the extra `clickhouse`: pip install clickhouse-connect") from None
    with Console(stderr=True).status("Reading") if sys.stderr.isatty() else nullcontext():
        return read_table(address, selection, conversations=conversations)
