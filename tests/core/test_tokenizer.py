"""The tokenizer's thread, with a stand-in for its vocabulary."""

import asyncio
import threading

from tokentach.measure.token_estimate import TokenEstimate
from tokentach.observe.tokenizer import Tokenizer


async def test_equal_replies_get_equal_counts_however_many_prompts_wait_before_them():
    errors, counts, may_count = [], asyncio.Queue(), threading.Event()
    tokenizer = Tokenizer(lambda text: may_count.wait() and 2, lambda: errors.append(1))
    for _ in range(800):
        prompt, reply = (
            TokenEstimate.of_prompt(["word " * 7000]),
            TokenEstimate.of_prompt(["a long reply" * 9]),
        )
        tokenizer.count([prompt, reply], final=True, prompt=prompt)
        tokenizer.when_counted([prompt, reply], lambda reply=reply: counts.put_nowait(reply.tokens))
    may_count.set()
    assert {await counts.get() for _ in range(800)} == {2}
    assert 0 < len(errors) < 100  # the prompts that found the queue full
