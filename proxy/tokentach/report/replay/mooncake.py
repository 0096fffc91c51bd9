"""Writes calls as a Mooncake trace, in which equal `hash_ids` mean an equal prefix.

Each row holds its whole prompt. None has a `session_id`, because AIPerf would then send each on top of the
session's earlier prompts and replies, and a conversation would grow with the square of its length.
"""

import random
from collections import defaultdict
from collections.abc import Hashable, Iterator
from itertools import chain
from typing import IO, Final, NamedTuple

import msgspec

from tokentach.report.replay.calls import Call

_BLOCK_TOKENS: Final = 512
_FURTHEST_SHIFT_S: Final = 30  # of a copy. More would smear the bursts that a schedule makes

_Blocks = list[range]


class Row(NamedTuple):
    timestamp: int  # in milliseconds
    conversation: int
    call: Call
    blocks: _Blocks
    offset: int  # added to the ids that are the conversation's own, so that each copy has others


class Trace(NamedTuple):
    rows: list[Row]
    first_own_id: int  # lower ids are shared among conversations


def build_trace(calls: list[Call], scale: float, seed: int) -> Trace:
    """More traffic is more conversations, each a copy at a nearby time. Less is fewer of them."""
    families, first_own_id = _family_blocks(calls)
    conversations: defaultdict[str, list[tuple[Call, _Blocks]]] = defaultdict(list)
    next_id = first_own_id
    for call in calls:
        earlier = conversations[call.conversation]
        blocks = [families[call.family][: _whole_blocks(call.from_family, call)]]
        if earlier and call.from_previous:
            previous, its_blocks = earlier[-1]
            shared = _whole_blocks(min(call.from_previous, previous.input_tokens), call)
            blocks = _first(its_blocks, shared) if shared >= len(blocks[0]) else blocks
        own = -(-call.input_tokens // _BLOCK_TOKENS) - sum(map(len, blocks))
        earlier.append((call, [*blocks, range(next_id, next_id + own)]))
        next_id += own

    chance, rows, number = random.Random(seed), list[Row](), 0
    start, end = calls[0].time, calls[-1].time
    reach, owed = min(_FURTHEST_SHIFT_S, (end - start) / 4), 0.0
    for conversation in conversations.values():
        owed += scale * len(conversation)  # the calls that rounding leaves out are made up later
        copies = max(int(owed / len(conversation) + 0.5), int(scale))
        owed -= copies * len(conversation)
        earliest = max(-reach, start - conversation[0][0].time)
        latest = max(min(reach, end - conversation[-1][0].time), earliest + reach / 2)
        for copy in range(copies):
            zero = start - (chance.uniform(earliest, latest) if copy else 0)
            offset, number = copy * (next_id - first_own_id), number + 1
            rows += (
                Row(round((call.time - zero) * 1000), number, call, blocks, offset)
                for call, blocks in conversation
            )
    rows.sort(key=lambda row: row.timestamp)
    return Trace(rows, first_own_id)


def _whole_blocks(tokens: int, call: Call) -> int:
    """An id has one length, so a prompt's last block is always its own."""
    return min(tokens, call.input_tokens - 1) // _BLOCK_TOKENS


def _family_blocks(calls: list[Call]) -> tuple[dict[Hashable, range], int]:
    longest: dict[Hashable, int] = {}
    for call in calls:
        longest[call.family] = max(longest.get(call.family, 0), _whole_blocks(call.from_family, call))
    blocks, next_id = {}, 0
    for family, count in longest.items():
        blocks[family], next_id = range(next_id, next_id + count), next_id + count
    return blocks, next_id


def _first(blocks: _Blocks, count: int) -> _Blocks:
    kept = []
    for each in blocks:
        if part := each[:count]:
            kept.append(part)
            count -= len(part)
    return kept


def write_trace(trace: Trace, file: IO[str]) -> None:
    file.writelines(_lines(trace))


def _lines(trace: Trace) -> Iterator[str]:
    for row in trace.rows:
        ids = (
            each
            if each.start < trace.first_own_id
            else range(each.start + row.offset, each.stop + row.offset)
            for each in row.blocks
        )
        line = {
            "timestamp": row.timestamp,
            "input_length": row.call.input_tokens,
            "output_length": row.call.output_tokens,
            "hash_ids": list(chain.from_iterable(ids)),
            "conversation": row.conversation,
        }
        yield msgspec.json.encode(line).decode() + "\n"
