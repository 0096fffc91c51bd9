"""Follows the content of one reply as it arrives.

Whether reasoning counts towards the speed is known only at the end, so two timings are kept:
one of the answer alone and, once there is reasoning, one of everything.
"""

from bisect import bisect_left
from hashlib import sha256
from typing import Final

from tokentach.measure.content_timing import ContentTiming
from tokentach.measure.gaps import GAP_BOUNDS, Gaps
from tokentach.measure.token_estimate import SLICE_CHARS, TokenEstimate
from tokentach.wire.hashes import squeezed
from tokentach.wire.pieces import (
    EMPTY_DELTA,
    ENCRYPTED_REASONING,
    HIDDEN_REASONING,
    MEDIA,
    NOTICES_END,
    REASONING,
    SERVER_TOOL,
    TEXT,
    TEXTLESS_TOKEN,
    UNREADABLE,
    PieceKind,
)
from tokentach.wire.reply import Event

_THINKING_OPENINGS: Final = (
    "<think",
    "<reasoning>",
    "[THINK]",
    "◁think▷",
    "<seed:think>",
    "<|channel|>analysis",
)
# A chat template may put the opening tag in the prompt, so that the reply has only the closing one.
_THINKING_ENDINGS: Final = ("</think>", "[/THINK]", "◁/think▷", "</seed:think>")
_LONGEST_TAG: Final = max(map(len, _THINKING_OPENINGS + _THINKING_ENDINGS))


class AnswerText(TokenEstimate):
    """Also notices the tags of reasoning that is written into the answer, however deltas split them."""

    __slots__ = ("_has_ending", "_hash", "_head", "_tail")

    def __init__(self) -> None:
        super().__init__()
        self._head = self._tail = ""
        self._has_ending = False
        self._hash = sha256()

    @property
    def digest(self) -> bytes | None:
        """By which the answer is known when the conversation's next request repeats it."""
        return self._hash.digest() if self.utf8_bytes else None

    @property
    def has_thinking_tags(self) -> bool:
        self.condense()
        return self._has_ending or self._head.startswith(_THINKING_OPENINGS)

    def _add(self, text: str) -> None:
        super()._add(text)
        for start in range(0, len(text), SLICE_CHARS):
            self._hash.update(squeezed(text[start : start + SLICE_CHARS]))
        if len(self._head) < _LONGEST_TAG:
            self._head = (self._head + text[:SLICE_CHARS]).lstrip()[:_LONGEST_TAG]
        # A text can be megabytes long, so only its ends are copied.
        seam = self._tail + text[:_LONGEST_TAG]
        self._tail = (self._tail + text[-_LONGEST_TAG:])[-_LONGEST_TAG:]
        if "/" in text or "/" in seam:
            self._has_ending |= any(tag in text or tag in seam for tag in _THINKING_ENDINGS)


class Content:
    def __init__(self) -> None:
        self.has_unreadable_parts = False
        self.first_event_at: float | None = None  # with content or without
        self._start_over()

    def _start_over(self) -> None:
        self.first_at: float | None = None
        self.first_answer_at: float | None = None
        self.first_encrypted_at: float | None = None  # of reasoning
        self.events = 0  # that carried content
        self.text_chars = 0
        self.textless_tokens = 0
        self.gaps = Gaps()

        self.answer = ContentTiming()
        self.with_reasoning: ContentTiming | None = None
        self.answer_text = AnswerText()
        self.reasoning_text = TokenEstimate()

        self.has_hidden_reasoning = False
        self.has_media = False
        self.has_server_tools = False
        self._events_before_unreadable = 0
        self.last_at = 0.0
        self.last_kind: PieceKind | None = None  # of the latest content, or of a pause that followed it
        self.longest_gap = 0.0  # between contents, pauses included

    def add(self, at: float, event: Event) -> None:
        """Runs for every token."""
        if self.first_event_at is None and not self.has_unreadable_parts:
            self.first_event_at = at
        carried_content = False
        for kind, choice, text in event:
            if kind is TEXT:
                self.text_chars += len(text)
            elif kind is REASONING:
                self._add_reasoning(at, choice, text)
                carried_content, self.last_kind = True, kind
                continue
            elif kind is MEDIA:
                self.has_media = True
            elif not text:
                self._add_textless(at, kind, choice)
                carried_content |= kind is TEXTLESS_TOKEN
                continue
            carried_content, self.last_kind = True, kind
            # After an unreadable part, this may not be the first.
            if self.first_answer_at is None and not self.has_unreadable_parts:
                self.first_answer_at = at
            self.answer_text.fragments.append(text)
            self.answer.add(at, kind, choice, len(text))
            if self.with_reasoning:
                self.with_reasoning.add(at, kind, choice, len(text))
        if not carried_content:
            return
        if not self.events:
            self.first_at = None if self.has_unreadable_parts else at
        elif gap := at - self.last_at:
            self.gaps.counts[bisect_left(GAP_BOUNDS, gap)] += 1
            self.gaps.total += gap
            if gap > self.longest_gap:
                self.longest_gap = gap
        self.events += 1
        self.last_at = at

    def note_unreadable_part(self) -> None:
        self.has_unreadable_parts, self._events_before_unreadable = True, self.events

    def merge_choices(self) -> None:
        self.answer.merge_choices()
        if self.with_reasoning:
            self.with_reasoning.merge_choices()

    @property
    def ends_unreadable(self) -> bool:
        """No content came after what could not be read, so that part may have been the stream's ending."""
        return self.has_unreadable_parts and self.events == self._events_before_unreadable

    def _add_reasoning(self, at: float, choice: int, text: str) -> None:
        self.with_reasoning = self.with_reasoning or self.answer.fork()
        self.with_reasoning.add(at, REASONING, choice, len(text))
        self.reasoning_text.fragments.append(text)
        self.answer.pause(choice)

    def _add_textless(self, at: float, kind: PieceKind, choice: int) -> None:
        if kind is not EMPTY_DELTA:
            self.last_kind = kind
        if kind is UNREADABLE:
            self.note_unreadable_part()
        elif kind is NOTICES_END:
            self._start_over()
        elif kind is HIDDEN_REASONING or kind is ENCRYPTED_REASONING:
            self.has_hidden_reasoning = True
            self.answer.pause(choice)
            is_first = self.first_encrypted_at is None and not (self.events or self.has_unreadable_parts)
            if kind is ENCRYPTED_REASONING and is_first:
                self.first_encrypted_at = at
        self.has_server_tools |= kind is SERVER_TOOL
        self.textless_tokens += kind is TEXTLESS_TOKEN
        for timing in filter(None, (self.answer, self.with_reasoning)):
            if kind is SERVER_TOOL:
                timing.pause(choice)
            elif kind is TEXTLESS_TOKEN:
                timing.add(at, kind, choice, 0)
            elif kind is EMPTY_DELTA:
                timing.add_empty_delta(at, choice)
