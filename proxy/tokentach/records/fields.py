"""How each field of `record.Record` is read. That follows from its type, so new ones need no line here."""

from dataclasses import dataclass
from types import NoneType, UnionType
from typing import Annotated, Any, Final, Literal, Union, get_args, get_origin, get_type_hints

from tokentach.record import CODE, UNIQUE, Record

Role = Literal["number", "trait", "identifier"]


@dataclass(frozen=True)
class Field:
    """`type` is str, bool, int, float, list, dict or a struct, and `items` is what a list or a dict holds."""

    name: str
    role: Role
    type: Any
    items: Any


def _field(name: str, hint: Any) -> Field:
    hint, *marks = get_args(hint) if get_origin(hint) is Annotated else (hint,)
    if get_origin(hint) in (Union, UnionType):
        hint = next(each for each in get_args(hint) if each is not NoneType)
    plain = str if get_origin(hint) is Literal else get_origin(hint) or hint
    items = get_args(hint)[-1] if plain in (list, dict) else None
    if UNIQUE in marks:
        return Field(name, "identifier", plain, items)
    is_number = (items or plain) in (int, float) and CODE not in marks
    return Field(name, "number" if is_number else "trait", plain, items)


# All but `v` and `time`, which every record has.
FIELDS: Final = {
    name: _field(name, hint)
    for name, hint in get_type_hints(Record, include_extras=True).items()
    if name not in ("v", "time")
}

# `report` looks at none of these, and a million of each cost time and memory. They are kept only for commands
# that ask for conversations.
ONLY_FOR_CONVERSATIONS: Final = frozenset(
    {"session_id", "fingerprint", "cache_write_input_tokens", "cache_missed_tokens", "cache_miss_price"}
    | {"first_byte_s", "first_chunk_s", "first_output_s", "longest_stall_s", "longest_stall_at_s"}
    | {"answer_chars", "chunks", "audio_s", "first_audio_s", "audio_speed"}
    | {name for name in FIELDS if name.startswith("billed_")}
)


def named(role: Role) -> tuple[str, ...]:
    return tuple(name for name, field in FIELDS.items() if field.role == role)
