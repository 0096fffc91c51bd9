"""Counts tokens on a thread of its own. Text that it cannot take keeps its estimate from characters."""

import asyncio
from binascii import a2b_base64
from collections import Counter, deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Final

from tokentach.measure.token_estimate import CountTokens, TokenEstimate
from tokentach.observe import vocabulary

_MAX_CHARS: Final = 32_000_000  # that may wait; about a thousand prompts, as a long one is sampled
_CROWDED_CHARS: Final = 24_000_000  # past this, only replies are taken
_HUNG_AFTER_S: Final = 2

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
    """A burst waits its turn, so that equal texts get equal counts. Only a hung thread is given up."""

    def __init__(self, count: CountTokens | None, on_error: Callable[[], None]) -> None:
        self._count = count
        self._on_error = on_error
        self._thread = ThreadPoolExecutor(1, "tokenizer")
        self._waiting_chars = 0
        self._unfinished: Counter[TokenEstimate] = Counter()  # how many batches of each are with the thread
        self._waiters: deque[tuple[Sequence[TokenEstimate], Callable[[], None]]] = deque()
        self._watchdog: asyncio.TimerHandle | None = None
        self._batches_done = 0

    def count(
        self, texts: Sequence[TokenEstimate], *, final: bool, prompt: TokenEstimate | None = None
    ) -> None:
        """Counts what the estimates hold, and corrects them later. `prompt` says which of them gives way."""
        estimates = [text for text in texts if text is not prompt or self._waiting_chars < _CROWDED_CHARS]
        slices = [(estimate, text) for estimate in estimates for text in estimate.take_slices(final=final)]
        if self._count is None or not slices:
            return
        chars = sum(len(text) for _, text in slices)
        is_full = self._waiting_chars + chars > _MAX_CHARS
        if is_full or len(estimates) < len(texts):
            self._on_error()
        if is_full:
            return

        def correct(counting: asyncio.Future[list[int]]) -> None:
            self._waiting_chars -= chars
            self._batches_done += 1
            for (estimate, text), tokens in zip(slices, counting.result(), strict=False):
                estimate.correct(text, tokens)
            for estimate in estimates:
                if left := self._unfinished.pop(estimate) - 1:
                    self._unfinished[estimate] = left
            while self._waiters and not any(each in self._unfinished for each in self._waiters[0][0]):
                self._waiters.popleft()[1]()

        self._waiting_chars += chars
        self._unfinished.update(estimates)
        batch = [text for _, text in slices]
        loop = asyncio.get_running_loop()
        loop.run_in_executor(self._thread, self._count_all, self._count, batch).add_done_callback(correct)

    def when_counted(self, estimates: Sequence[TokenEstimate], then: Callable[[], None]) -> None:
        if not any(each in self._unfinished for each in estimates):
            then()
            return
        self._waiters.append((estimates, then))
        if self._watchdog is None:
            self._watch(None)

    def stop_waiting(self) -> None:
        """Whatever waits goes on with its estimates from characters."""
        while self._waiters:
            self._on_error()
            self._waiters.popleft()[1]()

    def _watch(self, done_before: int | None) -> None:
        self._watchdog = None
        if done_before == self._batches_done:
            self.stop_waiting()
        elif self._waiters:
            self._watchdog = asyncio.get_running_loop().call_later(
                _HUNG_AFTER_S, self._watch, self._batches_done
            )

    def _count_all(self, count: CountTokens, texts: list[str]) -> list[int]:
        try:
            return [count(text) for text in texts]
        except BaseException:  # a panic in tiktoken's Rust is not an Exception
            self._on_error()
            return []
