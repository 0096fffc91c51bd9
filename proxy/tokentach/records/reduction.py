"""Takes a log part by part, and keeps all of it up to --max-records.

Of a longer one it keeps the exact counts, the exact load and a sample, so that the table stops growing.
"""

import math
from typing import Final

import numpy as np

from tokentach.records.account import Input
from tokentach.records.bins import Load, one_each
from tokentach.records.collector import Collector
from tokentach.records.columns import Columns
from tokentach.records.coverage import check_coverage
from tokentach.records.duplicates import Duplicates, as_draws, content_hashes, mixed
from tokentach.records.identifiers import IdentifierStore
from tokentach.records.log import Log, sampled_log, whole_log
from tokentach.records.retries import mark_retries
from tokentach.records.sampling import Strata
from tokentach.records.selection import Selection
from tokentach.records.table import NUMBERS, Mask, Requests, unknown

_PART_RECORDS: Final = 20_000


class Reduction:
    def __init__(self, selection: Selection, found: Input, *, conversations: bool) -> None:
        self._selection, self.found, self._conversations = selection, found, conversations
        self.collector = Collector(conversations=conversations)
        self._strata, self._load = Strata(selection), Load()
        self._first, self._last = math.inf, -math.inf
        self._duplicates, self._store, self._kept = Duplicates(), IdentifierStore(), Columns()
        self._sampling, self._thin_at, self._conversation_share = False, selection.max_records, 1.0

    def keep_up(self) -> None:
        """To be called whenever `collector` has been given lines."""
        if len(self.collector) >= min(_PART_RECORDS, self._selection.max_records):
            self._take_part()

    def _take_part(self) -> None:
        if not len(self.collector):
            return
        part, identifiers = self.collector.take()
        wanted = self._wanted(part)
        if self._sampling and wanted.any():
            self._count(part.rows(wanted))
            wanted &= self._is_sampled(part)
        part.keep(wanted)
        lines = [identifiers[row] for row in np.flatnonzero(wanted).tolist()]
        part.columns["stored_at"] = np.array(self._store.add(lines), float)
        self._kept.append(part.columns, part.kind, part.kinds)
        if len(self._kept) > self._thin_at:
            self._thin()

    def _wanted(self, part: Requests) -> Mask:
        hashes = content_hashes(part)
        distinct = ~self._duplicates.among(part, hashes)
        generates = part.where(lambda kind: kind.generates)
        self.found.duplicates += int((~distinct).sum())
        self.found.records += int(distinct.sum())
        self.found.not_generation += int((distinct & ~generates).sum())
        self._first, self._last = min(self._first, part["time"].min()), max(self._last, part["time"].max())
        del part.columns["id"], part.columns["source"]
        part.columns["draw"] = as_draws(mixed(hashes))
        if self._conversations:
            key = part["conversation"]
            part.columns["conversation"] = np.where(
                np.isnan(key), part["draw"], as_draws(mixed(key.view(np.uint64)))
            )
        inside = (part["time"] >= self._selection.since) & (part["time"] < self._selection.until)
        return distinct & inside

    def _count(self, requests: Requests) -> None:
        self._strata.count(requests)
        bins = one_each(requests["time"], *requests.sizes())
        models, codes = requests.encode(
            lambda kind: (kind.route_name, kind.model) if kind.generates and not kind.retry else None
        )
        for code, model in enumerate(models):
            if model:
                self._load.add(model, bins[codes == code])

    def _in_hours(self, requests: Requests) -> Mask:
        return requests["draw"] < self._strata.thresholds(requests, self._selection.sample_size)

    def _in_conversations(self, requests: Requests) -> Mask:
        return requests["conversation"] < self._conversation_share

    def _is_sampled(self, requests: Requests) -> Mask:
        return self._in_hours(requests) | (self._conversations and self._in_conversations(requests))

    def _thin(self) -> None:
        kept, size = Requests(*self._kept.take()), self._selection.sample_size
        if not self._sampling:
            self._sampling = True
            for start in range(0, len(kept), _PART_RECORDS):
                self._count(kept.rows(slice(start, start + _PART_RECORDS)))
        if self._conversations and len(kept) > size:
            first_left_out = float(np.partition(kept["conversation"], size)[size])
            self._conversation_share = min(self._conversation_share, first_left_out)
        kept.keep(self._is_sampled(kept))
        self._kept.append(kept.columns, kept.kind, kept.kinds)
        self._thin_at = len(kept) + size

    def finish(self, extent: tuple[float, float] | None = None) -> Log:
        """`extent` is the period that the source covers, if only a part of the source was read."""
        requests = self.take()
        inside = self._strata.generating or requests.count(requests.where(lambda kind: kind.generates))
        check_coverage(self.found, self._selection, *(extent or (self._first, self._last)), inside)
        if not self._sampling:
            del requests.columns["draw"]
            return whole_log(requests, self.found, conversations=self._conversations)
        conversations = None
        if self._conversations:
            conversations = requests.rows(self._in_conversations(requests))
            requests.keep(self._in_hours(requests))
        return sampled_log(requests, conversations, self._strata, self._load, self.found)

    def take_conversations(self) -> Requests:
        requests = self.take()
        return requests.rows(self._in_conversations(requests)) if self._sampling else requests

    def take(self) -> Requests:
        self._take_part()
        if self._sampling:
            self._thin()
        requests = Requests(*self._kept.take(), self._store)
        if not len(requests):  # it may not even have columns
            requests.columns = dict.fromkeys(("time", "draw", "stored_at", *NUMBERS), unknown(0))
            return requests
        # Requests that started together go by their draws, so that the source's order changes nothing.
        requests.keep(np.lexsort((requests["draw"], requests["time"])))
        # Likewise the kinds go by their first request, because a sum's last digits depend on its order.
        present, firsts = np.unique(requests.kind, return_index=True)
        order = present[np.argsort(firsts)]
        position = np.zeros(len(requests.kinds), np.int64)
        position[order] = range(len(order))
        requests.kind, requests.kinds = position[requests.kind], [requests.kinds[each] for each in order]
        keys = requests.columns.pop("request")
        if not self._sampling:
            mark_retries(requests, keys)
        return requests.rows(slice(None))
