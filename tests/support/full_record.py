"""Records with a value in every field, made from the declaration so that a new field is tested unasked."""

import msgspec

from tests.support.simulated_logs import START
from tokentach.record import Fingerprint, Record, format_time
from tokentach.records.fields import FIELDS


def full_record(number):
    def value(field):
        plain = {
            str: f'{field.name} "é\\{number}',
            bool: number % 2 == 0,
            int: 200 + number,
            float: number / 7,
        }
        if field.items:
            return [plain[field.items]] if field.type is list else {"a'b": plain[field.items]}
        return (
            plain.get(field.type)
            if field.type in plain
            else Fingerprint(opening="ab", turns=2, earlier=("c",))
        )

    fields = {name: value(field) for name, field in FIELDS.items()}
    return Record(time=format_time(START + number), **fields | {"operation": "chat"})


def as_line(record):
    return msgspec.json.encode(record).decode()
