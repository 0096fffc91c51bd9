"""Real recordings through the parsers."""

import random

from msgspec.structs import asdict

from tests.support.corpus import Recording, each_recording
from tests.support.streams import measure, split_bytewise, split_randomly


def measure_recording(recording, reads, headers):
    path = recording.request["path"].partition("?")[0]
    return measure(reads, path, status=recording.status, headers=headers, request=recording.request["body"])


@each_recording
def test_values_are_as_expected_however_the_bytes_are_split(name):
    recording = Recording(name)
    reads = [(1.0, recording.body)]
    whole = measure_recording(recording, reads, recording.headers)
    recording.check(asdict(whole))
    for split in (split_bytewise(reads), *(split_randomly(reads, random.Random(seed)) for seed in range(3))):
        assert measure_recording(recording, split, recording.headers) == whole


@each_recording
def test_first_token_and_first_answer_come_with_the_expected_byte(name):
    recording = Recording(name)
    body = recording.inflated_body
    each_byte_at_its_offset = [(end, body[end - 1 : end]) for end in range(1, len(body) + 1)]
    record = measure_recording(
        recording, each_byte_at_its_offset, recording.headers | {"content-encoding": ""}
    )
    assert record.ttft_s == recording.expected["first_token_end"]
    assert record.first_answer_s == recording.expected["first_answer_end"]
