"""Reads request logs into a table, and keeps account of every line that is not in it."""

import multiprocessing
import os
import signal
import zlib
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Final

import numpy as np

from tokentach import __version__
from tokentach.errors import UserError
from tokentach.record import FORMAT_VERSION
from tokentach.records.account import Input, SkippedLine
from tokentach.records.collector import Collector
from tokentach.records.lines import NULL
from tokentach.records.sources import Source, Span
from tokentach.records.table import Requests
from tokentach.records.text_safety import printable

_SPAN_BYTES: Final = 16 << 20
_FEWEST_SPANS_TO_SHARE: Final = 8  # fewer are read before workers could start
_MOST_WORKERS: Final = 3
_MIXER: Final = np.uint64(0x9E3779B97F4A7C15)


@dataclass
class Log:
    requests: Requests
    input: Input


def read_logs(
    paths: Sequence[str], on_bytes: Callable[[int], object] = lambda _: None, span_bytes: int = _SPAN_BYTES
) -> Log:
    sources = [Source(path, on_bytes) for path in paths]
    spans = [source.spans(span_bytes) for source in sources]
    found, everything = Input(sources=[source.name for source in sources]), Collector()
    source_ends = []
    worth_sharing = sum(span.size for each in spans for span in each) >= _FEWEST_SPANS_TO_SHARE * span_bytes
    with ExitStack() as stack:
        workers = _workers(stack) if worth_sharing else None
        for source, its_spans in zip(sources, spans, strict=True):
            everything.lines = 0
            if workers and its_spans:
                for span, part in zip(its_spans, workers.map(_collect, its_spans), strict=True):
                    everything.extend(part)
                    on_bytes(span.size)
            else:
                for batch in source.batches():
                    everything.add(batch)
            _account_for(source, everything, found)
            source_ends.append(len(everything))
    if not len(everything):
        raise UserError(printable(_why_empty(found)))
    requests = everything.take_requests()
    found.duplicates = _drop_duplicates(requests, source_ends)
    found.records = len(requests)
    return Log(requests, found)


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


def _collect(span: Span) -> Collector:
    collector = Collector()
    for batch in span.batches():
        collector.add(batch)
    return collector


def _account_for(source: Source, collector: Collector, found: Input) -> None:
    if collector.first_newer:
        number, version = collector.first_newer
        raise UserError(
            f"Line {number} of {source.name} has log format version {version}, which is newer than "
            f"tokentach {__version__} can read (version {FORMAT_VERSION}). "
            "Upgrade tokentach to the release that wrote the log."
        )
    if collector.first_skipped and not found.first_skipped:
        found.first_skipped = SkippedLine(source.name, *collector.first_skipped)
    found.skipped_lines = collector.skipped
    if source.damage:
        found.warnings.append(f"{source.name} {source.damage}; what came before that was read.")


def _drop_duplicates(requests: Requests, source_ends: list[int]) -> int:
    """Two dumps of one pod overlap, and counting those requests twice would invent a busy hour."""
    fingerprints = requests.kind.astype(np.uint64)
    for column in requests.columns.values():
        fingerprints *= _MIXER
        fingerprints ^= fingerprints >> np.uint64(29)
        fingerprints += column.view(np.uint64)
    has_id = requests.columns.pop("id") != zlib.crc32(NULL)
    if np.diff(np.sort(fingerprints)).all():
        return 0
    _, firsts, twin = np.unique(fingerprints, return_index=True, return_inverse=True)
    row, original = np.arange(len(requests)), firsts[twin]
    repeated = row != original
    # Sparse records can be alike by chance. Within one source it takes a repeated id to show an overlap.
    if not (repeated & has_id).any():
        repeated &= np.digitize(row, source_ends) != np.digitize(original, source_ends)
    requests.keep(~repeated)
    return int(repeated.sum())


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
