"""Finds the unmarked retries that no proxy could, because the failed call went through another replica."""

from collections.abc import Sequence
from typing import Final

import msgspec
import numpy as np

from tokentach.records.lines import NULL
from tokentach.records.table import Floats, Requests, is_unknown, unknown
from tokentach.tasks.retries import Retries


class _Attempt(msgspec.Struct, gc=False):
    request: str = ""
    first_attempt: bool = False


_decode: Final = msgspec.json.Decoder(_Attempt).decode


def request_keys(fingerprints: Sequence[msgspec.Raw]) -> Floats:
    """Each request's hash as a number, which is negative if its client says that it is a first attempt."""
    if fingerprints.count(NULL) == len(fingerprints):
        return unknown(len(fingerprints))
    return np.array([np.nan if each == NULL else _key(each) for each in fingerprints])


def _key(fingerprint: msgspec.Raw) -> float:
    try:
        attempt = _decode(fingerprint)
        return int(attempt.request[:13], 16) * (-1 if attempt.first_attempt else 1)
    except (ValueError, msgspec.DecodeError, RecursionError):
        return np.nan


def mark_retries(requests: Requests, keys: Floats) -> None:
    """`requests` are in order of their start. Only those that share a failed one's key are looked at."""
    if is_unknown(keys):
        return
    failed = requests.where(lambda kind: kind.failed)
    rows = np.flatnonzero(np.isin(np.abs(keys), np.abs(keys[failed])))
    starts = requests["time"][rows]
    columns = (
        rows,
        keys[rows],
        starts,
        starts + np.nan_to_num(requests["duration_s"][rows]),
        requests.kind[rows],
    )
    retries: Retries[bool] = Retries()
    as_retry: dict[int, int] = {}
    for row, key, start, end, position in zip(*(column.data for column in columns), strict=True):
        kind, request = requests.kinds[position], abs(key)
        if retries.take(request, start, marked=bool(kind.retry), first_attempt=key < 0) and not kind.retry:
            if position not in as_retry:
                as_retry[position] = len(requests.kinds)
                requests.kinds.append(kind._replace(retry=True))
            requests.kind[row] = as_retry[position]
        if not kind.failed:
            retries.note_answer(request, end)
        else:
            retries.note_failure(request, start, end, caller_left=kind.outcome == "client_closed", value=True)
