"""Estimates the tokens in a text that arrives in fragments, keeping little of it at any time."""

from collections.abc import Callable, Sequence
from typing import Final

# Text is counted in slices of this size. Fragment by fragment, words that span two would count twice;
# all at once, a long text can make tiktoken panic.
SLICE_CHARS: Final = 16 * 1024
_MAX_WAITING_CHARS: Final = 16 * SLICE_CHARS  # where more comes at once, this much is its sample
BYTES_PER_TOKEN: Final = 4
_PROMPT_SAMPLES: Final = 16
_PROMPT_SAMPLE_CHARS: Final = 2 * SLICE_CHARS // _PROMPT_SAMPLES

CountTokens = Callable[[str], int]


def utf8_length(text: str) -> int:
    if text.isascii():
        return len(text)
    # In slices, because encoding first sets aside four bytes for every character.
    slices = (text[start : start + SLICE_CHARS] for start in range(0, len(text), SLICE_CHARS))
    return sum(len(part.encode(errors="replace")) for part in slices)


def tokens_from_characters(text: str) -> float:
    """Without a vocabulary: four ASCII characters a token, and fewer in scripts that take more bytes."""
    return utf8_length(text) / BYTES_PER_TOKEN


class TokenEstimate:
    """Text is first estimated from its characters. A tokenizer may then count it and `correct` that."""

    __slots__ = ("_kept_bytes", "_tokens", "_utf8_bytes", "_waiting", "fragments", "scale")

    def __init__(self) -> None:
        self.fragments: list[str] = []  # appended to directly, as that happens for every token
        self.scale = 1.0  # above 1 when the text is a sample of a longer one
        self._waiting = ""
        self._tokens = 0.0
        self._utf8_bytes = self._kept_bytes = 0

    @classmethod
    def of_prompt(cls, texts: Sequence[str]) -> "TokenEstimate":
        """A long prompt is sampled evenly, which bounds both the work and what is kept during the reply."""
        estimate = cls()
        whole = sample = "\n".join(texts)
        if len(whole) > _PROMPT_SAMPLES * _PROMPT_SAMPLE_CHARS:
            starts = (index * len(whole) // _PROMPT_SAMPLES for index in range(_PROMPT_SAMPLES))
            sample = "".join(whole[start : start + _PROMPT_SAMPLE_CHARS] for start in starts)
            estimate.scale = len(whole) / len(sample)
        estimate.fragments.append(sample)
        return estimate

    @property
    def tokens(self) -> int:
        self.condense()
        if not self._utf8_bytes:
            return 0
        return max(round(self._tokens * self.scale * (self._utf8_bytes / self._kept_bytes)), 1)

    @property
    def utf8_bytes(self) -> int:
        self.condense()
        return self._utf8_bytes

    @property
    def has_full_slice(self) -> bool:
        self.condense()
        return len(self._waiting) >= SLICE_CHARS

    def take_slices(self, *, final: bool) -> list[str]:
        """Hands over the text not yet counted: only full slices until the text is final."""
        self.condense()
        text = self._waiting
        end = len(text) if final else len(text) - len(text) % SLICE_CHARS
        self._waiting = text[end:]
        return [text[start : start + SLICE_CHARS] for start in range(0, end, SLICE_CHARS)]

    def correct(self, text: str, tokens: int) -> None:
        """Replaces the estimate for a slice with the tokenizer's count."""
        self._tokens += tokens - tokens_from_characters(text)

    def condense(self) -> None:
        """Lets go of all but the text that may wait for a tokenizer."""
        if self.fragments:
            self._add("".join(self.fragments))
            self.fragments.clear()

    def _add(self, text: str) -> None:
        size = utf8_length(text)
        self._utf8_bytes += size
        if len(text) > (room := _MAX_WAITING_CHARS - len(self._waiting)):
            text = text[:room]
            size = utf8_length(text)
        self._waiting += text
        self._kept_bytes += size
        self._tokens += size / BYTES_PER_TOKEN
