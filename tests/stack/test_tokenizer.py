"""The encoding that we build from the cached vocabulary counts as tiktoken's own does."""

import random
import shutil

import tiktoken

from tests.support.programs import vocabulary_file
from tokentach.observe import vocabulary
from tokentach.observe.tokenizer import load_counter

PIECES = [
    *("it", "WE", "Don", "'t", "'LL", "'Re", "camelCase", "HTTPServer", "1234567", "3.14", "<|endoftext|>"),
    *(
        " ",
        "   ",
        "\n",
        "\r\n",
        "\t",
        "//",
        "});",
        "/",
        "?!",
        "naïve",
        "e\u0301",
        "ǅ",
        "日本語",
        "हिन्दी",
        "🙂",
    ),
]


def test_the_counts_are_tiktokens(tmp_path, monkeypatch):
    monkeypatch.setenv("TIKTOKEN_CACHE_DIR", str(tmp_path))
    shutil.copy(vocabulary_file(), vocabulary.cache_path())
    assert vocabulary.is_cached()  # or tiktoken would download it
    ours, theirs, rng = load_counter(), tiktoken.get_encoding("o200k_base"), random.Random(1)
    texts = ["".join(rng.choices(PIECES, k=12)) for _ in range(5000)]
    assert [ours(text) for text in texts] == [len(theirs.encode_ordinary(text)) for text in texts]
