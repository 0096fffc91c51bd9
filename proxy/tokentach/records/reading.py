"""Reads request logs into a table, and keeps account of every line that is not in it."""

import multiprocessing
import os
import signal
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from contextlib import ExitStack
from functools import partial
from itertools import zip_longest
from typing import Final

from tokentach import __version__
from tokentach.errors import UserError
from tokentach.record import FORMAT_VERSION
from tokentach.records.account import Input, SkippedLine
from tokentach.records.collector import Collector
from tokentach.records.log import Log
from tokentach.records.pages import Pages
from tokentach.records.reduction import Reduction
from tokentach.records.selection import Selection
from tokentach.records.sources import Source, Span
from tokentach.records.text_safety import printable

_SPAN_BYTES: Final = 16 << 20
_FEWEST_SPANS_TO_SHARE: Final = 8  # fewer are read before workers could start
_MOST_WORKERS: Final = 3
_MOST_AHEAD: Final = 8


def read_logs(
    paths: Sequence[str],
    selection: Selection,
    on_bytes: Callable[[int], object] = lambda _: None,
    *,
    conversations: bool = False,
    span_bytes: int = _SPAN_BYTES,
) -> Log:
    pages = Pages()
    sources = [Source(path, on_bytes, pages) for path in paths]
    spans = [source.spans(span_bytes) for source in sources]
    found = Input(sources=[source.name for source in sources])
    reduction = Reduction(selection, found, conversations=conversations)
    collector = reduction.collector
    worth_sharing = sum(span.size for each in spans for span in each) >= _FEWEST_SPANS_TO_SHARE * span_bytes
    with ExitStack() as stack:
        workers = _workers(stack) if worth_sharing else None
        for number, (source, its_spans) in enumerate(zip(sources, spans, strict=True)):
            collector.source, collector.lines = number, 0
            if workers and its_spans:
                for span, part in _in_order(workers, partial(_collect, number, conversations), its_spans):
                    collector.extend(part)
                    reduction.keep_up()
                    on_bytes(span.size)
            else:
                for batch in source.batches():
                    collector.add(batch)
                    reduction.keep_up()
            account_for(source.name, collector, found)
            if source.damage:
                found.add_caveat(f"{source.name} {source.damage}; what came before that was read.")
    for caveat in pages.caveats():
        found.add_caveat(caveat)
    if not found.records and not len(collector):
        raise UserError(printable(_why_empty(found)))
    return reduction.finish()


def _workers(stack: ExitStack) -> ProcessPoolExecutor | None:
    """Parsing JSON is most of a report's time, so large files are shared among the cores."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if cores < 2:
        return None
    try:
        # Ctrl-C is for this process to handle. Forking is unsafe beside the progress bar's thread.
        context, ignore_interrupts = multiprocessing.get_context("spawn"), (signal.SIGINT, signal.SIG_IGN)
        workers = ProcessPoolExecutor(min(cores, _MOST_WORKERS), context, signal.signal, ignore_interrupts)
    except (OSError, NotImplementedError):  # a container without /dev/shm has no semaphores
        return None
    stack.callback(workers.shutdown, cancel_futures=True)
    return workers


def _in_order(
    workers: ProcessPoolExecutor, collect: Callable[[Span], Collector], spans: list[Span]
) -> Iterator[tuple[Span, Collector]]:
    """Unlike `workers.map`, it lets only a few results wait for this process."""
    waiting: deque[Future[Collector]] = deque(workers.submit(collect, span) for span in spans[:_MOST_AHEAD])
    for span, later in zip_longest(spans, spans[_MOST_AHEAD:]):
        if later:
            waiting.append(workers.submit(collect, later))
        yield span, waiting.popleft().result()


def _collect(source: int, conversations: bool, span: Span) -> Collector:
    collector = Collector(source, conversations=conversations)
    for batch in span.batches():
        collector.add(batch)
    return collector


def account_for(source: str, collector: Collector, found: Input) -> None:
    if collector.first_newer:
        number, version = collector.first_newer
        raise UserError(
            f"Line {number} of {source} has log format version {version}, which is newer than "
            f"tokentach {__version__} can read (version {FORMAT_VERSION}). "
            "Upgrade tokentach to the release that wrote the log."
        )
    if collector.first_skipped and not found.first_skipped:
        found.first_skipped = SkippedLine(source, *collector.first_skipped)
    found.skipped_lines = collector.skipped


def _why_empty(found: Input) -> str:
    where = found.sources[0] if len(found.sources) == 1 else f"any of the {len(found.sources)} files"
    if skipped := found.first_skipped:
        what = (
            f"Line {skipped.line} of {skipped.source} {skipped.reason} "
            f"({found.skipped_lines:,} skipped in all)."
        )
    else:
        what = " ".join(found.warnings) or "There was nothing to read."
    return (
        f"No request records in {where}. {what} A request log has one JSON object a line, as "
        "`tokentach serve --request-log FILE` writes it; from Kubernetes, use "
        "`kubectl logs -l app=NAME -c tokentach --tail=-1`."
    )
