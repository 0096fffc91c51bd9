"""Counts tokens on a thread of its own. Text that it cannot take keeps its estimate from characters."""

import asyncio
from binascii import a2b_base64
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Final

from tokentach.measure.token_estimate import CountTokens, TokenEstimate
from tokentach.observe import vocabulary

_MAX_WAITING_CHARS: Final = 2_000_000

# How o200k_base cuts text into pieces before it merges bytes. The rule is part of the encoding, as OpenAI's
# tiktoken (MIT) defines it, and a test compares our counts with tiktoken's own.
_LEAD: Final = r"[^\r\n\p{L}\p{N}]?"
_UPPER: Final = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]"
_LOWER: Final = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_CONTRACTION: Final = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
_PIECES: Final = "|".join(
    (
        f"{_LEAD}{_UPPER}*{_LOWER}+{_CONTRACTION}",
        f"{_LEAD}{_UPPER}+{_LOWER}*{_CONTRACTION}",
        r"\p{N}{1,3}",
        r" ?[^\s\p{L}\p{N}]+[\r\n/]*",
        r"\s*[\r\n]+",
        r"\s+(?!\S)",
        r"\s+",
    )
)


def load_counter() -> CountTokens | None:
    """None without a cached vocabulary."""
    content = vocabulary.read_cached()
    if content is None:
        return None
    import tiktoken

    # Each line is a token in base64 and its rank, which is the line's number.
    ranks = {a2b_base64(token): rank for rank, token in enumerate(content.split()[::2])}
    # `tiktoken.get_encoding` is slower, and downloads whatever it does not find.
    encoding = tiktoken.Encoding("o200k_base", pat_str=_PIECES, mergeable_ranks=ranks, special_tokens={})
    ranks.clear()  # the encoder has a copy of its own, and this one takes 30 MiB
    return lambda text: len(encoding.encode_ordinary(text))


class Tokenizer:
    def __init__(self, count: CountTokens | None, on_error: Callable[[], None]) -> None:
        self._count = count
        self._on_error = on_error
        self._thread = ThreadPoolExecutor(1, "tokenizer")
        self._waiting_chars = 0

    def refine(self, estimates: Iterable[TokenEstimate], *, final: bool) -> asyncio.Future[None] | None:
        """Counts what the estimates hold. They are corrected by the time that the future is done."""
        slices = [(estimate, text) for estimate in estimates for text in estimate.take_slices(final=final)]
        if self._count is None or not slices:
            return None
        chars = sum(len(text) for _, text in slices)
        if self._waiting_chars + chars > _MAX_WAITING_CHARS:
            self._on_error()
            return None

        loop = asyncio.get_running_loop()
        # The thread's own future would not do: it is done a turn before its callback has corrected anything.
        corrected: asyncio.Future[None] = loop.create_future()

        def correct(counting: asyncio.Future[list[int]]) -> None:
            self._waiting_chars -= chars
            for (estimate, text), tokens in zip(slices, counting.result(), strict=False):
                estimate.correct(text, tokens)
            corrected.set_result(None)

        self._waiting_chars += chars
        texts = [text for _, text in slices]
        loop.run_in_executor(self._thread, self._count_all, self._count, texts).add_done_callback(correct)
        return corrected

    def _count_all(self, count: CountTokens, texts: list[str]) -> list[int]:
        try:
            return [count(text) for text in texts]
        except BaseException:  # a panic in tiktoken's Rust is not an Exception
            self._on_error()
            return []
