"""Estimates the output tokens of recorded replies whose provider did count them, and compares the two."""

import json
import os
import tempfile
from pathlib import Path
from statistics import median, quantiles
from typing import NamedTuple
from unittest import mock

import tiktoken

from benchmarks.accuracy.table import print_table
from tests.support.programs import vocabulary_file
from tokentach.config.schema import Limits
from tokentach.measure.meter import Meter
from tokentach.record import Record
from tokentach.wire.endpoints import find_endpoint

CORPUS = Path(__file__).parents[3] / "shared" / "corpus"
LONG_REPLY_TOKENS = 20
_TIKTOKEN_CACHE_NAME = "fb374d419588a4632f3f557e76b4b70aebbca790"


class Sample(NamedTuple):
    only_text: bool  # no tool call, refusal or transcript
    reported: int
    by_vocabulary: int
    by_characters: int


GROUPS = {
    f"Text, {LONG_REPLY_TOKENS} tokens or more": lambda s: s.only_text and s.reported >= LONG_REPLY_TOKENS,
    "Text, shorter": lambda s: s.only_text and s.reported < LONG_REPLY_TOKENS,
    "Tool calls and refusals": lambda s: not s.only_text,
}


def load_vocabulary():
    with tempfile.TemporaryDirectory() as cache, mock.patch.dict(os.environ, TIKTOKEN_CACHE_DIR=cache):
        (Path(cache) / _TIKTOKEN_CACHE_NAME).symlink_to(vocabulary_file())
        return tiktoken.get_encoding("o200k_base")


def replay(case):
    """The meter that has read a recording, and its record."""
    request, response = (json.loads((case / name).read_bytes()) for name in ("request.json", "response.json"))
    endpoint = find_endpoint(request["method"], request["path"].partition("?")[0])
    meter = Meter(endpoint, Limits().inspect_bytes)
    meter.begin_reply(response["status"], response["headers"] | response.get("bedrock_headers", {}))
    meter.feed(1.0, (case / "response.bin").read_bytes())
    meter.end_reply()
    record = Record(time="", outcome="ok" if response["status"] == 200 else "http_error")
    meter.fill(record)
    return meter, record


def sample(case, vocabulary):
    """None unless the provider's counts say how many tokens it spent on what it sent."""
    meter, record = replay(case)
    if record.outcome != "ok" or record.output_estimated or not record.output_tokens:
        return None
    answer = meter.content.answer_text
    if record.reasoning in ("none", "full"):
        texts, reported = (answer, meter.content.reasoning_text), record.output_tokens
    elif record.reasoning_tokens:
        texts, reported = (answer,), record.output_tokens - record.reasoning_tokens
    else:
        return None
    by_characters = sum(text.tokens for text in texts)
    if not by_characters or reported <= 0 or meter.content.has_media:
        return None

    answer_chars = 0
    for text in texts:
        for part in text.take_slices(final=True):
            text.correct(part, len(vocabulary.encode_ordinary(part)))
            answer_chars += len(part) if text is answer else 0
    by_vocabulary = sum(text.tokens for text in texts)
    return Sample(answer_chars == record.answer_chars, reported, by_vocabulary, by_characters)


def summarise(samples, method):
    tokens = [getattr(sample, method) - sample.reported for sample in samples]
    percents = [100 * error / sample.reported for error, sample in zip(tokens, samples, strict=True)]
    low, *_, high = quantiles(percents, n=10, method="inclusive")
    return (
        f"{median(percents):+.0f}% ({median(tokens):+.0f} tokens)",
        f"{median(map(abs, percents)):.0f}%",
        f"{low:+.0f}% to {high:+.0f}%",
    )


def main():
    cases = sorted(path.parent for path in CORPUS.glob("*/*/response.bin"))
    if not cases:
        print(f"\nThe estimator was not measured: there are no recordings in {CORPUS}.")
        return []
    vocabulary = load_vocabulary()
    samples = list(filter(None, (sample(case, vocabulary) for case in cases)))
    rows = []
    for name, belongs in GROUPS.items():
        if len(group := list(filter(belongs, samples))) > 1:
            rows.append((name, len(group), "vocabulary", *summarise(group, "by_vocabulary")))
            rows.append((name, len(group), "characters", *summarise(group, "by_characters")))
    heading = ("Replies", "Number", "From", "Median error", "Median size of error", "10th to 90th percentile")
    print_table(
        f"Estimate minus the provider's count, {len(samples)} of {len(cases)} recordings", heading, rows
    )
    return []
