"""Chunked framing gives the same body, or the same refusal, however it is split into reads."""

from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tokentach.relay.bodies import ChunkedBody


def read(reads, strict):
    """The content, and what followed the body: None if it did not end, "malformed" if it cannot."""
    body, content = ChunkedBody(strict=strict), b""
    for number, data in enumerate(reads, 1):
        content += body.feed(data)
        if body.ended:
            assert body.done != body.malformed
            return content, body.rest + b"".join(reads[number:]) if body.done else "malformed"
    return content, None


def read_every_way(data, strict):
    whole = read([data], strict)
    assert read([bytes([byte]) for byte in data], strict) == whole
    assert {read([data[:cut], data[cut:]], strict) for cut in range(len(data))} == {whole}
    return whole


@given(
    st.lists(st.binary(min_size=1, max_size=40) | st.just(b"\r\n0\r\n\r\n"), max_size=4),
    st.sampled_from([b"%x", b"00%X", b"%x;name=value", b'%x ;a="b;c"']),
    st.sampled_from([b"", b"Checksum: 1\r\nOther:\r\n"]),
    st.binary(max_size=5),
    st.sets(st.integers(0, 200), max_size=6),
    st.booleans(),
)
def test_any_valid_body(parts, size, trailers, rest, cuts, strict):
    chunks = b"".join(size % len(part) + b"\r\n%b\r\n" % part for part in parts)
    data = chunks + size % 0 + b"\r\n%b\r\n%b" % (trailers, rest)
    reads = [data[start:end] for start, end in pairwise([0, *sorted(cuts), None])]
    assert read(reads, strict) == (b"".join(parts), rest)


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize(
    "after_content",
    [
        *(
            b"xx0\r\n\r\n",
            b"x\n0\r\n\r\n",
            b"\rx0\r\n\r\n",
            b"0\r\n\r\n",
            b"\r\n\r\n",
            b"\r\nzz",
            b"\r\n-1\r\n",
        ),
        *(
            b"\r\n+1\r\n",
            b"\r\n0x1\r\n",
            b"\r\n1_0\r\n",
            b"\r\n 1\r\n",
            b"\r\n1;a\rb\r\n",
            b"\r\n" + b"f" * 17,
        ),
        b"\r\n0\r\nGET / HTTP/1.1\r\n\r\n",
    ],
)
def test_broken_framing_keeps_what_came_before_it(after_content, strict):
    assert read_every_way(b"2\r\nab" + after_content, strict) == (b"ab", "malformed")


@pytest.mark.parametrize("bare", range(5))
def test_only_a_reply_may_end_a_line_with_a_bare_lf(bare):
    lines = [b"2", b"ab", b"0", b"A: b", b""]
    data = b"".join(line + (b"\n" if number == bare else b"\r\n") for number, line in enumerate(lines))
    assert read_every_way(data, strict=False) == (b"ab", b"")
    assert read_every_way(data, strict=True)[1] == "malformed"


@pytest.mark.parametrize("start", [b"1;", b"0\r\nA: "])
def test_framing_without_an_end_is_not_kept_for_ever(start):
    assert read([start, *[b"a" * 1000] * 70], strict=False) == (b"", "malformed")
