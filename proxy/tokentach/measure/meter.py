"""Measures one response: timed events in, the figures of its record out.

Invariants:

- A Meter reads no clock and does no I/O. Times are seconds since the request started and never decrease.
  Events with the same time are one read, so no figure depends on how a read was split or when it was parsed.
- Events come from one source. An HTTP body is decoded here: `begin_reply`, `feed`, `end_reply`. Any other
  transport decodes its own, and has a Meter for each response: `begin_events`, `content.add`.
- The request may be read before or after the reply, or never. Nothing that needs both is decided before
  `texts_to_count` and `fill`, which come last.
- Nothing is raised for a bad reply. What was measured before an unreadable part stands, and whatever
  could depend on that part is unknown.
- No text leaves, other than to the tokenizer. Apart from text that awaits it, and one unfinished event,
  memory does not grow with the reply.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Final

from tokentach.measure.content import Content
from tokentach.measure.outcome import ReplySummary, decide_outcome
from tokentach.measure.speed import Counted, classify_reasoning, measure_speed, select_counted
from tokentach.measure.token_estimate import TokenEstimate
from tokentach.record import Record, SkipReason
from tokentach.wire.billing import Bill
from tokentach.wire.decoding import Unreadable
from tokentach.wire.encodings import SLICE_BYTES, Read
from tokentach.wire.endpoints import Endpoint
from tokentach.wire.facts import Facts
from tokentach.wire.fingerprint import fingerprint_request
from tokentach.wire.model_scanner import ModelScanner
from tokentach.wire.reply import Reply, ReplyReader
from tokentach.wire.request import RequestBody, from_path, from_scan
from tokentach.wire.steps import Steps, at_once

_MAX_NAME_CHARS: Final = 256


def printable(name: str | None) -> str | None:
    """A client's or provider's name for something, made safe for a terminal and for every exporter."""
    if not name:
        return None
    name = name[:_MAX_NAME_CHARS]
    return name if name.isprintable() else "".join(char if char.isprintable() else "\ufffd" for char in name)


def seconds(value: float | None) -> float | None:
    """To the microsecond, which keeps log lines short."""
    return None if value is None else round(value, 6)


class Meter:
    def __init__(self, endpoint: Endpoint, max_bytes: int) -> None:
        self.request = from_path(endpoint)
        self.content = Content()
        self.reading = False  # more of the body is wanted
        self.speed_window_s: float | None = None  # what `output_tps` was taken over; set by `fill`
        self.bill: Bill | None = None  # what `cost` needs beside the record; set by `fill`
        self._endpoint = endpoint
        self._max_bytes = max_bytes
        self._request_is_read = False
        self.prompt: TokenEstimate | None = None
        self.reply: Reply | None = None
        self._reader: ReplyReader | None = None  # the same object, where the reply is an HTTP body
        self._last_read_at = 0.0
        self._uncondensed_bytes = 0

    def read_request(self, body: bytes, content_encoding: str = "") -> None:
        request = self.decode_request(body, content_encoding)
        at_once(self.read_request_in_steps(request))
        if self.needs_prompt_estimate:
            at_once(self.estimate_prompt(request))

    def decode_request(self, body: bytes, content_encoding: str) -> RequestBody:
        """Raises Unreadable for a body that is not a JSON object."""
        return RequestBody(self._endpoint, body, content_encoding, self._max_bytes)

    def read_request_in_steps(self, request: RequestBody) -> Steps[None]:
        """The first step reads what it asks for."""
        self.request = request.facts
        self._adopt_request()
        yield
        if self._endpoint.operation != "embeddings":
            sent = yield from fingerprint_request(request.plain, self._endpoint.model)
            self.request = self.request._replace(sent=sent)

    @property
    def needs_prompt_estimate(self) -> bool:
        return self.reply is None or (self.reply.successful and not self.reply.facts.total_input)

    def estimate_prompt(self, request: RequestBody) -> Steps[None]:
        yield
        if texts := (yield from request.prompt_texts()):
            self.prompt = TokenEstimate.of_prompt(texts)

    def read_scanned(self, scanner: ModelScanner) -> None:
        """In place of `read_request`, for a body too large to keep. The scanner has had all of it."""
        model, stream = scanner.finish()
        self.request = from_scan(self._endpoint, model, stream, scanner.size)
        if model:
            self._adopt_request()

    def _adopt_request(self) -> None:
        self._request_is_read = True
        if (model := printable(self.request.model)) != self.request.model:
            self.request = self.request._replace(model=model)

    def begin_events(self) -> Reply:
        """Starts a stream that the caller decodes. It notes what it learns in the returned object."""
        self.reply = Reply()
        return self.reply

    def begin_reply(self, status: int, headers: Mapping[str, str]) -> None:
        self.reply = self._reader = ReplyReader(self._endpoint, status, headers, self._max_bytes)
        self.reading = True

    def feed(self, at: float, data: bytes) -> None:
        for _ in self.feed_in_steps([(at, data)]):
            pass

    def feed_in_steps(self, reads: list[Read]) -> Iterator[None]:
        """Yields after every few events, so that the caller can let other streams run."""
        reader = self._reader
        if reader is None or not self.reading or not reads:
            return
        self._last_read_at = reads[-1][0]
        try:
            for size in reader.feed_in_steps(reads, self.content.add):
                self._uncondensed_bytes += size
                if self._uncondensed_bytes >= SLICE_BYTES:
                    self.condense_text()
                yield
                if not self.reading:
                    return
        except Unreadable:
            self.stop_reading()

    def condense_text(self) -> None:
        """Text can arrive much faster than the ticks that take it to the tokenizer."""
        self._uncondensed_bytes = 0
        self.content.answer_text.condense()
        self.content.reasoning_text.condense()

    def end_reply(self) -> None:
        """The body has ended as HTTP says it should."""
        reader = self._reader
        if reader is None or not self.reading:
            return
        for event in reader.finish():
            self.content.add(self._last_read_at, event)
        if not self.content.events and self._holds_no_answer(reader):
            reader.facts.fail("not_json" if reader.opens_as_text else "no_answer")

    def _holds_no_answer(self, reply: Reply) -> bool:
        """Vendors report an error under status 200 in fields of their own, so we go by what is missing."""
        facts = reply.facts
        if facts.has_result_or_error or not facts.is_generation or self.content.has_unreadable_parts:
            return False
        if not reply.stream:
            return reply.payloads > 0 and not facts.ended
        # A stream that merely stops is truncated, and one that is only its terminal event is empty.
        return reply.payloads > 1 if facts.ended else reply.opens_as_text

    def stop_reading(self) -> None:
        """What has been measured stands; what has not is unknown."""
        self.reading = False
        self.content.note_unreadable_part()
        if self._reader:
            self._reader.release()

    @property
    def buffered_bytes(self) -> int:
        return self._reader.buffered_bytes if self._reader else 0

    @property
    def answer_is_whole(self) -> bool:
        """The stream's terminal event has come, or a finish reason for every choice."""
        if self.reply is None or not self.reply.stream:
            return False
        facts = self.reply.facts
        finished = facts.finish_reasons.keys()
        if facts.ended or len(finished) < max(self.request.choices, 1):
            return facts.ended
        started = (self.content.with_reasoning or self.content.answer).windows.keys()
        return started <= finished or (self._request_is_read and self._has_one_choice(facts))

    def _has_one_choice(self, facts: Facts) -> bool:
        return self.request.choices <= 1 and len(facts.finish_reasons) <= 1

    @property
    def tokens_so_far(self) -> int:
        """A low estimate, for the counter that rises while a stream runs."""
        size = self.content.answer_text.utf8_bytes + self.content.reasoning_text.utf8_bytes
        return max(min(self.content.events, size // 2), size // 6)

    def texts_to_count(self) -> list[TokenEstimate]:
        """The texts whose estimates the record will use, so the only ones worth a tokenizer's time."""
        reply, content = self.reply, self.content
        if reply is None or not reply.successful:
            return []
        texts = [self.prompt] if self.prompt and not reply.facts.total_input else []
        if self._output_may_be_unreported(reply):
            return [*texts, content.answer_text, content.reasoning_text]
        if reply.stream and (counted := self.counted(reply.facts)).trusted_tokens is None:
            return [*texts, *counted.texts]
        return texts

    def counted(self, facts: Facts) -> Counted:
        if self._has_one_choice(facts):
            self.content.merge_choices()
        return select_counted(self.content, facts)

    def fill(self, record: Record, *, slow_client: bool = False) -> None:
        """Completes a record that holds what the relay saw: its outcome, status and duration."""
        record.request_model = printable(self.request.model)
        record.request_stream = self.request.stream
        record.tools = self.request.tools
        generates = self._endpoint.operation != "embeddings"
        if reply := self.reply:
            record.outcome = decide_outcome(record.outcome, self._summary(reply))
            self._fill_facts(record, reply)
            if not reply.facts.is_generation:
                record.operation = "other"
                return
            if reply.successful:
                self._fill_estimates(record, reply, generates)
            if reply.successful and generates:
                self._fill_content(record, reply, slow_client)
            if reply.successful:
                self.bill = self._final_bill(record, reply.facts)
        if generates:
            record.speed_skipped = self._fill_speed(record, slow_client)

    def _summary(self, reply: Reply) -> ReplySummary:
        facts, whole = reply.facts, self.answer_is_whole
        lacks_ending = reply.stream and not (whole or facts.has_closing_usage)
        is_unread = self.content.ends_unreadable
        return ReplySummary(
            successful=reply.successful,
            failed=facts.failed,
            incomplete=reply.cut_short or (lacks_ending and not is_unread),
            answer_is_whole=whole,
            stream_ended=reply.stream and facts.ended,
            cancelled=facts.cancelled,
            ending_is_unread=is_unread and (lacks_ending or not (reply.stream or self._last_read_at)),
        )

    def _fill_facts(self, record: Record, reply: Reply) -> None:
        facts = reply.facts
        record.stream = reply.stream
        record.response_model = printable(facts.model)
        record.response_id = printable(facts.response_id)
        record.service_tier = printable(facts.service_tier)
        record.backend = record.backend or facts.backend
        record.speed_mode = printable(facts.speed_mode)
        record.finish_reasons = [reason for _, reason in sorted(facts.finish_reasons.items())] or None
        if not self._request_is_read:
            record.request_model = record.request_model or record.response_model
        if facts.failed or record.outcome == "ok":
            record.error_type = facts.error_type
        record.server_queue_s = seconds(facts.server_queue_s)
        record.server_prefill_s = seconds(facts.server_prefill_s)
        record.server_load_s = seconds(facts.server_load_s)

        record.input_tokens = facts.total_input
        record.cached_input_tokens = facts.counts.get("cache_read")
        record.cache_write_input_tokens = facts.counts.get("cache_write")
        record.output_tokens = facts.total_output
        record.reasoning_tokens = facts.counts.get("reasoning")
        record.input_estimated = facts.counts_are_inferred
        if facts.counts_are_inferred or facts.reasoning_is_inferred:
            record.output_estimated = record.output_tokens is not None
        if (parts := facts.bill.parts) is not None:
            record.billed_input_tokens = sum(part.input for part in parts)
            record.billed_output_tokens = sum(part.output for part in parts)
            record.billed_cached_input_tokens = sum(part.cache_read for part in parts)
            record.billed_cache_write_input_tokens = sum(part.cache_write for part in parts)

    def _final_bill(self, record: Record, facts: Facts) -> Bill:
        """Its parts are None where the reply leaves unknown what is charged for."""
        bill = facts.bill
        has_uncounted_media = self.content.has_media and not (bill.audio_output or bill.image_output)
        if has_uncounted_media or bill.has_uncounted_audio:
            return replace(bill, parts=None)
        if bill.parts is not None:
            return bill
        is_embedding = record.operation == "embeddings"
        output = 0 if is_embedding else record.output_tokens
        # An estimate cannot tell how much of a prompt was cached, nor how much reasoning was hidden.
        input_is_known = bool(facts.total_input) or (facts.total_input == 0 and not self.content.events)
        was_cut_in_sight = record.outcome != "ok" and record.reasoning not in ("hidden", "summary")
        output_is_known = is_embedding or output == facts.total_output or was_cut_in_sight
        # The requested model's prices do not apply after a fallback, and only `parts` could say which do.
        if output is None or not (input_is_known and output_is_known) or facts.refusal_categories:
            return bill
        return replace(bill, parts=[facts.billed_as_counted(output)])

    def _output_may_be_unreported(self, reply: Reply) -> bool:
        """Some servers send zeros until the end, and a running count lags behind a stream that is cut."""
        facts = reply.facts
        return not facts.total_output or (
            reply.stream and not (facts.has_closing_usage or self.answer_is_whole)
        )

    def _fill_estimates(self, record: Record, reply: Reply, generates: bool) -> None:
        content = self.content
        if content.events:
            input_unreported = not record.input_tokens
        else:
            input_unreported = record.input_tokens is None and not reply.facts.failed
        if input_unreported and self.prompt:
            record.input_tokens = max(self.prompt.tokens, record.cached_input_tokens or 0)
            record.input_estimated = True
        if not (generates and self._output_may_be_unreported(reply)):
            return
        if content.has_unreadable_parts:
            # A running count may have gone on in what was not read.
            record.output_tokens, record.output_estimated = None, False
            return
        estimate = content.answer_text.tokens + content.reasoning_text.tokens + content.textless_tokens
        if estimate > (record.output_tokens or 0):
            record.output_tokens, record.output_estimated = estimate, True

    def _fill_content(self, record: Record, reply: Reply, slow_client: bool) -> None:
        content = self.content
        if not content.has_unreadable_parts and (reply.stream or record.outcome in ("ok", "provider_error")):
            record.answer_chars = content.text_chars
            reasoning = classify_reasoning(content, reply.facts)
            # Only the usage can show that nothing was generated out of sight.
            is_counted = record.output_tokens is not None and record.output_tokens == reply.facts.total_output
            record.reasoning = reasoning if is_counted or reasoning != "none" else None
        if record.outcome == "ok" and record.output_tokens and record.duration_s and not slow_client:
            record.e2e_tps = round(record.output_tokens / record.duration_s, 3)
        if not reply.stream:
            return
        record.first_chunk_s = seconds(content.first_event_at)
        record.ttft_s = record.first_output_s = seconds(content.first_at)
        if content.first_encrypted_at is not None:
            record.first_output_s = seconds(content.first_encrypted_at)
        record.first_answer_s = seconds(content.first_answer_at)
        if not content.has_unreadable_parts:
            record.chunks = content.events
            if not slow_client:
                timing = self.counted(reply.facts).timing
                record.longest_stall_s = seconds(timing.longest_stall)
                record.longest_stall_at_s = seconds(timing.longest_stall_at)

    def _fill_speed(self, record: Record, slow_client: bool) -> SkipReason | None:
        """Returns why there is no speed, if there is none."""
        if record.outcome == "unknown":
            return "unreadable" if record.stream else "not_streamed"
        if record.outcome != "ok" or self.reply is None:
            return "slow_client" if slow_client and record.stream else "incomplete"
        if not record.stream:
            return "not_streamed"
        if slow_client:
            return "slow_client"
        if self.content.has_unreadable_parts:
            return "unreadable"
        counted = self.counted(self.reply.facts)
        if not counted.timing.windows:
            return "no_content"
        speed = measure_speed(counted)
        if speed is None:
            return "burst"
        self.speed_window_s = speed.window_s
        record.output_tps = round(speed.tokens_per_s, 3)
        record.chars_per_s = round(speed.chars_per_s, 3)
        record.speed_estimated = counted.trusted_tokens is None or record.output_estimated
        return None
