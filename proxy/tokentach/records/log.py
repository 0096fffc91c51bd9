"""What reading gives a command."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import repeat
from typing import Any, Final

import numpy as np
from msgspec.structs import astuple, replace

from tokentach.record import Record
from tokentach.records.account import Input, Sample
from tokentach.records.bins import Load
from tokentach.records.fields import FIELDS, named
from tokentach.records.sampling import Strata
from tokentach.records.table import NUMBERS, Floats, Requests, Traits, is_unknown

_ROWS_AT_ONCE: Final = 500  # few enough to stay in the CPU's cache


@dataclass
class Log:
    """The generation requests between --since and --until, each once, in order of their start.

    `other_operations` are the period's embeddings and the like, which count only for their cost.
    `conversations` is `requests` again, unless the log was sampled. It is there only if asked for.
    """

    requests: Requests
    other_operations: Requests
    input: Input
    conversations: Requests | None = None

    def records(self) -> Iterator[Record]:
        """Of `conversations`, in order of their start. A field that the log lacks is None."""
        table = self.conversations
        assert table is not None
        templates = list(map(_template, table.kinds))
        names = [name for name in NUMBERS if FIELDS[name].type is not dict and not is_unknown(table[name])]
        # A command may have reordered the table since. Within one millisecond, the log's own order holds.
        order = np.lexsort((table["stored_at"], table["time"]))
        for start in range(0, len(order), _ROWS_AT_ONCE):
            rows = order[start : start + _ROWS_AT_ONCE]
            milliseconds = (np.round(table["time"][rows] * 1e6) // 1000).astype("datetime64[ms]")
            columns = {name: _values(name, table[name][rows]) for name in names}
            columns["time"] = np.datetime_as_string(milliseconds, timezone="UTC").tolist()
            identifiers = zip(*map(astuple, table.identifiers(rows)), strict=True)
            columns.update(zip(named("identifier"), map(list, identifiers), strict=True))
            records = list(map(replace, map(templates.__getitem__, table.kind[rows].tolist())))
            for name, values in columns.items():  # a field at a time, so that the loop over records runs in C
                deque(map(setattr, records, repeat(name), values), maxlen=0)
            yield from records


def _by_operation(requests: Requests) -> tuple[Requests, Requests]:
    """The generation requests, which are kept in place, and the others."""
    generates = requests.where(lambda kind: kind.generates)
    others = requests.rows(~generates)
    if len(others):
        requests.keep(generates)
    return requests.rows(slice(None)), others


def whole_log(requests: Requests, found: Input, *, conversations: bool) -> Log:
    requests, others = _by_operation(requests)
    return Log(requests, others, found, requests if conversations else None)


def sampled_log(
    sample: Requests, conversations: Requests | None, share: float, strata: Strata, load: Load, found: Input
) -> Log:
    """`share` is that of all conversations which `conversations` holds."""
    load.merge()
    sample.columns["weight"], sample.load = strata.weights(sample), load
    total = strata.counts.total()
    found.sample = Sample(total, len(sample), load.width_s, None if conversations is None else share)
    caveat = (
        f"The log has {total:,} requests, which is more than --max-records. The load and each hour's number "
        f"of requests are exact. All other figures come from a sample of {len(sample):,}, taken in every hour"
    )
    tasks = "" if conversations is None else f", and tasks from {share * 100:.2g}% of the conversations"
    found.add_caveat(f"{caveat}{tasks}.")
    return Log(
        *_by_operation(sample), found, None if conversations is None else _by_operation(conversations)[0]
    )


def _template(kind: Traits) -> Record:
    fields = kind._asdict()
    del fields["tightest_limit"]
    for name, value in fields.items():
        if isinstance(value, tuple):
            fields[name] = dict(value) if FIELDS[name].type is dict else list(value) or None
    return Record(time="", **fields)


def _values(name: str, column: Floats) -> list[Any]:
    missing = np.isnan(column)
    if not missing.any():
        return list(column.astype(FIELDS[name].type).tolist())
    values = np.where(missing, 0, column).astype(FIELDS[name].type).astype(object)
    values[missing] = None
    return list(values.tolist())
