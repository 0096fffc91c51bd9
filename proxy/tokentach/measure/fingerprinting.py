"""Gives a record its session and fingerprint, from what its meter read."""

from tokentach.measure.meter import Meter
from tokentach.record import Record
from tokentach.wire.facts import Facts
from tokentach.wire.fingerprint import identify
from tokentach.wire.sessions import Caller


def add_fingerprint(record: Record, meter: Meter, caller: Caller) -> None:
    """`meter` has filled the record."""
    content = meter.content
    digest = None if content.has_unreadable_parts else content.answer_text.digest
    identify(record, meter.request.sent, caller, meter.reply.facts if meter.reply else Facts(), digest)
    if record.fingerprint:
        record.fingerprint.ran_tools = content.has_server_tools
