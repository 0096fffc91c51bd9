"""What reading gives a command."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, Final, TypeVar

import numpy as np
from msgspec import Struct
from msgspec.structs import astuple

from tokentach.record import Record, format_time
from tokentach.records.account import Input, Sample
from tokentach.records.bins import Load
from tokentach.records.fields import FIELDS, named
from tokentach.records.sampling import Strata
from tokentach.records.table import NUMBERS, Floats, Ints, Requests, is_unknown

_Shape = TypeVar("_Shape", bound=Struct)

_ROWS_AT_ONCE: Final = 200  # few enough to stay in the CPU's cache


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
        for columns in self._columns(("time", *FIELDS)):
            for time, *values in zip(*columns, strict=True):
                yield Record(time=format_time(time), **dict(zip(FIELDS, values, strict=True)))

    def narrow_records(self, shape: type[_Shape]) -> Iterator[_Shape]:
        """The same, several times faster, in a struct of some of a record's fields. `time` is a Unix time."""
        return chain.from_iterable(map(shape, *columns) for columns in self._columns(shape.__struct_fields__))

    def _columns(self, names: Sequence[str]) -> Iterator[list[Sequence[Any]]]:
        table = self.conversations
        assert table is not None
        traits = {
            name: np.fromiter((_trait(name, getattr(kind, name)) for kind in table.kinds), object)
            for name in set(names) & set(named("trait"))
        }
        numbers = [name for name in names if name in NUMBERS and FIELDS[name].type is not dict]
        order = in_order(table)
        for start in range(0, len(order), _ROWS_AT_ONCE):
            rows = order[start : start + _ROWS_AT_ONCE]
            identifiers = zip(*map(astuple, table.identifiers(rows)), strict=True)
            found: dict[str, Sequence[Any]] = dict(zip(named("identifier"), identifiers, strict=True))
            found["time"], kinds = table["time"][rows].tolist(), table.kind[rows]
            found |= {name: by_kind[kinds].tolist() for name, by_kind in traits.items()}
            found |= {
                name: _values(name, table[name][rows]) for name in numbers if not is_unknown(table[name])
            }
            unknowns = [None] * len(rows)
            yield [found.get(name, unknowns) for name in names]


def in_order(calls: Requests) -> Ints:
    """The rows as `Log.records` gives them. Within one millisecond, the log's own order holds."""
    return np.lexsort((calls["stored_at"], calls["time"]))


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
    sample: Requests, conversations: Requests | None, strata: Strata, load: Load, found: Input
) -> Log:
    load.merge()
    sample.columns["weight"], sample.load = strata.weights(sample), load
    total = strata.counts.total()
    found.sample = Sample(total, len(sample), load.width_s)
    caveat = (
        f"The log has {total:,} requests, which is more than --max-records. The load and each hour's number "
        f"of requests are exact. All other figures come from a sample of {len(sample):,}, taken in every hour"
    )
    if conversations is not None:
        # Conversations that open alike are drawn together, so the share is counted, not assumed.
        found.sample.conversation_share = share = len(conversations) / total
        caveat += (
            f". Tasks, with their counts and sums, are of conversations that hold {share * 100:.3g}% of the "
            "requests"
        )
    found.add_caveat(f"{caveat}.")
    return Log(
        *_by_operation(sample), found, None if conversations is None else _by_operation(conversations)[0]
    )


def _trait(name: str, value: Any) -> Any:
    if not isinstance(value, tuple):
        return value
    return dict(value) if FIELDS[name].type is dict else list(value) or None


def _values(name: str, column: Floats) -> list[Any]:
    missing = np.isnan(column)
    if not missing.any():
        return list(column.astype(FIELDS[name].type).tolist())
    values = np.where(missing, 0, column).astype(FIELDS[name].type).astype(object)
    values[missing] = None
    return list(values.tolist())
